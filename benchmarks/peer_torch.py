"""The thirteen workloads as a PyTorch expert would write them, eager and compiled.

`torch.compile` unrolls Python loops, so the long time loops stay in Python and only
their bodies, passed through `region`, are compiled.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

import data
import programs

Params = dict[str, Tensor]
Region = Callable[[Callable[..., Any]], Callable[..., Any]]

torch.set_flush_denormal(True)


def logsumexp(x: Tensor) -> Tensor:
    """Written out with a detached maximum, so that the backward pass reuses `exp`."""
    top = x.detach().max()
    return top + (x - top).exp_().sum().log()


def gmm(alphas: Tensor, means: Tensor, icf: Tensor, x: Tensor, gamma: float, dof: float) -> Tensor:
    """All components in one matrix product."""
    (n, d), k = x.shape, len(alphas)
    rows, cols = torch.tril_indices(d, d, -1)
    q = torch.diag_embed(icf[:, :d].exp())
    q[:, rows, cols] = icf[:, d:]
    logdet = icf[:, :d].sum(1)
    z = torch.addmm(-(q @ means[..., None]).view(-1, 1), q.view(-1, d), x.T)
    logp = (alphas + logdet)[:, None] - 0.5 * (z * z).view(k, d, n).sum(1)
    prior = dof * logdet.sum() - 0.5 * gamma**2 * (q * q).sum()
    constant = alphas.logsumexp(0) + 0.5 * d * math.log(2 * math.pi)
    return logp.logsumexp(0).sum() - n * constant + prior


def bundle(cams: Tensor, points: Tensor, weights: Tensor, obs: Tensor, pixels: Tensor) -> Tensor:
    """Batched, with trigonometry per camera; the branch is a double `where`."""
    theta2 = (cams[:, :3] ** 2).sum(1)
    small = theta2 < 1e-20
    safe = torch.where(small, 1.0, theta2)
    theta = safe.sqrt()
    cos = torch.where(small, 1.0, theta.cos())
    sinc = torch.where(small, 1.0, theta.sin() / theta)
    table = torch.cat([cams.T, torch.stack([cos, sinc, (1 - cos) / safe])])
    rx, ry, rz, cx, cy, cz, f, u0, v0, k1, k2, a, b, c = table.index_select(1, obs[:, 0])
    px, py, pz = points.T.contiguous().index_select(1, obs[:, 1])
    x, y, z = px - cx, py - cy, pz - cz
    along = c * (rx * x + ry * y + rz * z)
    depth = a * z + b * (rx * y - ry * x) + along * rz
    u = (a * x + b * (ry * z - rz * y) + along * rx) / depth
    v = (a * y + b * (rz * x - rx * z) + along * ry) / depth
    r2 = u * u + v * v
    gain = f * (1 + r2 * (k1 + k2 * r2))
    err2 = (gain * u + u0 - pixels[:, 0]) ** 2 + (gain * v + v0 - pixels[:, 1]) ** 2
    w2 = weights * weights
    return (w2 * err2 + (1 - w2) ** 2).sum()


def pendulum(region: Region, params: Tensor, y0: Tensor, observed: Tensor, dt: float) -> Tensor:
    """A Python loop over RK4 steps, with the misfit taken once at the end."""
    m1, m2, l1, l2, damping = params
    mass = m1 + m2
    consts = (m1, m2, l1, l2, damping, mass, -m2 * l2, mass * programs.GRAVITY)
    step = region(pendulum_step)
    y, path = y0, []
    for _ in range(len(observed)):
        y = step(y, consts, dt)
        path.append(y)
    return ((torch.stack(path)[:, :2] - observed) ** 2).sum() / len(observed)


def pendulum_step(y: Tensor, consts: tuple[Tensor, ...], dt: float) -> Tensor:
    """One RK4 step."""
    m1, m2, l1, l2, damping, mass, arm, weight = consts

    def rhs(y: Tensor) -> Tensor:
        a1, a2, w1, w2 = y.unbind()
        delta = a1 - a2
        s, c = delta.sin(), delta.cos()
        f1 = arm * w2**2 * s - weight * a1.sin()
        f2 = l1 * w1**2 * s - programs.GRAVITY * a2.sin()
        det = m1 + m2 * s**2
        dw1 = (f1 - m2 * c * f2) / (l1 * det) - damping * w1
        dw2 = (mass * f2 - c * f1) / (l2 * det) - damping * w2
        return torch.stack([w1, w2, dw1, dw2])

    k1 = rhs(y)
    k2 = rhs(y.add(k1, alpha=dt / 2))
    k3 = rhs(y.add(k2, alpha=dt / 2))
    k4 = rhs(y.add(k3, alpha=dt))
    return y.add((k1 + k4).add(k2 + k3, alpha=2), alpha=dt / 6)


def adaptive(
    region: Region,
    rates: Tensor,
    coupling: Tensor,
    y0: Tensor,
    t_end: float,
    tol: float,
) -> Tensor:
    """The `while` and the accept test stay in Python and read scalars back."""
    attempt = region(adaptive_attempt)
    t, h, total = (y0.new_tensor(v, requires_grad=True) for v in (0.0, 0.01, 0.0))
    y = y0
    while t.item() < t_end:
        err, h, *accepted = attempt(rates, coupling, y, t, h, total, t_end, tol)
        if err.item() <= tol:
            y, t, total = accepted
    return total / t_end


def adaptive_attempt(
    rates: Tensor,
    coupling: Tensor,
    y: Tensor,
    t: Tensor,
    h: Tensor,
    total: Tensor,
    t_end: float,
    tol: float,
) -> tuple[Tensor, ...]:
    """One trial step: its error, the next step size and the state if accepted."""

    def rhs(y: Tensor) -> Tensor:
        return y * torch.addmv(rates, coupling, y)

    h = torch.minimum(h, t_end - t)
    k1 = rhs(y)
    k2 = rhs(torch.addcmul(y, h, k1, value=0.5))
    k3 = rhs(torch.addcmul(y, h, k2, value=0.75))
    new = torch.addcmul(y, h, k1.add(k2, alpha=1.5).add(k3, alpha=2), value=2 / 9)
    gap = k1.add(k2, alpha=-1.2).add(k3, alpha=-1.6).add(rhs(new), alpha=1.8)
    err = h * gap.norm() * (5 / 72)
    factor = (0.9 * (tol / (err + 1e-30)) ** (1 / 3)).clamp(0.2, 5.0)
    total = torch.addcmul(total, h, y @ y + new @ new, value=0.5)
    return err.detach(), h * factor, new, t + h, total


def heat(
    region: Region, u0: Tensor, kappa: Tensor, beta: Tensor, target: Tensor, steps: int
) -> Tensor:
    """Out of place, as autograd refuses the in-place update; five steps per region."""
    advance = region(heat_steps)
    u, kappa = u0, F.pad(kappa, (1, 1, 1, 1))
    slope = kappa * beta
    for done in range(0, steps, 5):
        u = advance(u, kappa, slope, min(5, steps - done))
    return F.mse_loss(u, target)


class Neighbours(torch.autograd.Function):
    """The neighbour sum is its own adjoint, which spares four slice gradients."""

    @staticmethod
    def forward(ctx: Any, u: Tensor) -> Tensor:
        p = F.pad(u, (1, 1, 1, 1))
        return p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return Neighbours.forward(ctx, grad)


def heat_steps(u: Tensor, kappa: Tensor, slope: Tensor, steps: int) -> Tensor:
    """Advance the whole grid; `kappa` and `slope` are zero on the border."""
    for _ in range(steps):
        lap = Neighbours.apply(u).sub(u, alpha=4)
        u = torch.addcmul(u, torch.addcmul(kappa, slope, u * u), lap)
    return u


def seidel(region: Region, u0: Tensor, source: Tensor, omega: Tensor, sweeps: int) -> Tensor:
    """Rescheduled by hand as a wavefront, since element writes are far too slow.

    Sweep s reaches cell (i, j) at time i + j + 2 s, which keeps every dependency.
    """
    n, m = u0.shape
    wave = torch.arange(n - 2)[:, None] + torch.arange(m - 2)
    wave = F.pad(wave, (1, 1, 1, 1), value=-4 * sweeps)
    front = region(seidel_front)
    u = u0
    for now in torch.arange(n + m + 2 * sweeps - 7):
        u = front(u, source, omega, wave, now, sweeps)
    return (u * u).sum()


def seidel_front(
    u: Tensor, source: Tensor, omega: Tensor, wave: Tensor, now: Tensor, sweeps: int
) -> Tensor:
    """Relax the cells that some sweep reaches at time `now`."""
    age = now - wave
    active = (age >= 0) & (age < 2 * sweeps) & (age & 1 == 0)
    new = (Neighbours.apply(u) + source) / (4 + 0.1 * u * u)
    return torch.lerp(u, new, omega * active)


def lennard_jones(pos: Tensor, epsilon: Tensor, sigma: Tensor, box: float, cutoff: float) -> Tensor:
    """Find the close pairs without a tape, then differentiate only those."""
    xyz = pos.T.contiguous()
    with torch.no_grad():
        d = xyz[:, :, None] - xyz[:, None, :]
        d -= (d / box).round_().mul_(box)
        close = (d.square_().sum(0) <= cutoff**2).triu_(1)
    i, j = close.nonzero().T
    d = xyz.index_select(1, i) - xyz.index_select(1, j)
    d = d - box * (d.detach() / box).round()
    s6 = (sigma**2 / (d * d).sum(0)) ** 3
    shift = (sigma / cutoff) ** 12 - (sigma / cutoff) ** 6
    return 4 * epsilon * (s6 * s6 - s6 - shift).sum()


def dense(p: Params, name: str, x: Tensor) -> Tensor:
    """Apply a dense layer."""
    return F.linear(x, p[f"{name}.w"], p[f"{name}.b"])


def norm(p: Params, name: str, x: Tensor) -> Tensor:
    """Apply a layer normalisation."""
    return F.layer_norm(x, x.shape[-1:], p[f"{name}.w"], p[f"{name}.b"], data.NORM_EPS)


def tiny_mlp(p: Params, x: Tensor) -> Tensor:
    """Logits of the two-layer perceptron."""
    return dense(p, "head", dense(p, "fc1", x).relu_())


def mlp(p: Params, x: Tensor) -> Tensor:
    """Logits of the three-layer perceptron."""
    return dense(p, "head", dense(p, "fc2", dense(p, "fc1", x).relu_()).relu_())


def lenet(p: Params, x: Tensor) -> Tensor:
    """Channels-last, pooling before the ReLU."""
    for name in ("conv1", "conv2"):
        x = F.conv2d(x, p[f"{name}.w"], p[f"{name}.b"])
        x = F.max_pool2d(x.contiguous(memory_format=torch.channels_last), 2).relu()
    return mlp(p, x.flatten(1))


def lstm(region: Region, p: Params, x: Tensor) -> Tensor:
    """A hand-written cell, not `nn.LSTM`; input product hoisted, 8 steps per region."""
    w_x, w_h = p["gates.w"].split([x.shape[2], p["head.w"].shape[1]], dim=1)
    advance, w_h = region(lstm_steps), w_h.T.contiguous()
    h, c = (x.new_zeros(len(x), len(w_h), requires_grad=True) for _ in range(2))
    for chunk in F.linear(x.transpose(0, 1), w_x, p["gates.b"]).split(8):
        h, c = advance(chunk, w_h, h, c)
    return dense(p, "head", h)


def lstm_steps(inputs: Tensor, w_h: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    """Run the cell over projected inputs."""
    for z in inputs.unbind():
        i, f, g, o = torch.addmm(z, h, w_h).chunk(4, dim=1)
        c = torch.addcmul(f.sigmoid() * c, i.sigmoid(), g.tanh())
        h = o.sigmoid() * c.tanh()
    return h, c


def transformer(p: Params, ids: Tensor) -> Tensor:
    """Uses the fused attention kernel."""
    x = F.embedding(ids, p["tokens"]) + p["positions"]
    for i in range(data.BLOCKS):
        qkv = dense(p, f"qkv_{i}", norm(p, f"norm1_{i}", x))
        q, k, v = qkv.view(*ids.shape, 3, data.HEADS, -1).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v)
        x = x + dense(p, f"proj_{i}", mixed.transpose(1, 2).flatten(2))
        up = dense(p, f"up_{i}", norm(p, f"norm2_{i}", x))
        x = x + dense(p, f"down_{i}", F.gelu(up, approximate="tanh"))
    return dense(p, "head", norm(p, "norm", x).mean(1))


WHOLE = (logsumexp, gmm, bundle, lennard_jones, tiny_mlp, mlp, lenet, transformer)
LOOPS = (pendulum, adaptive, heat, seidel, lstm)
FUNCTIONS = {fn.__name__: fn for fn in (*WHOLE, *LOOPS)}


def prepare_program(name: str, scale: int, region: Region) -> Callable[[], Any]:
    """A call that returns (value, gradients)."""
    _, inputs, positions = programs.PROGRAMS[name]
    fn = FUNCTIONS[name]
    fn = partial(fn, region) if fn in LOOPS else region(fn)
    args = [
        torch.tensor(np.asarray(a), requires_grad=i in positions)
        if i in positions or isinstance(a, np.ndarray)
        else a
        for i, a in enumerate(inputs(scale))
    ]
    leaves = [args[i] for i in positions]

    def call() -> Any:
        value = fn(*args)
        return value.detach(), torch.autograd.grad(value, leaves)

    return call


def prepare_model(name: str, scale: int, region: Region) -> Callable[[], Any]:
    """A call that trains one step, with a fused optimizer, and returns the loss."""
    p = {k: torch.tensor(w, requires_grad=True) for k, w in data.weights(name).items()}
    x, labels = map(torch.from_numpy, data.batch(name, scale))
    labels, leaves, net = labels.long(), list(p.values()), FUNCTIONS[name]
    kind, rate = data.OPTIMIZERS[name]
    if kind == "adam":
        optimizer = torch.optim.Adam(leaves, rate, fused=True)
    else:
        optimizer = torch.optim.SGD(leaves, rate, data.MOMENTUM, fused=True)
    logits = partial(net, region) if net in LOOPS else net

    def loss_fn(p: Params, x: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(logits(p, x), labels)

    forward = loss_fn if net in LOOPS else region(loss_fn)

    def call() -> Tensor:
        loss = forward(p, x, labels)
        grads = torch.autograd.grad(loss, leaves)
        if kind == "sgd":  # `optimizer.step` would cost more than the update itself.
            with torch.no_grad():
                torch._foreach_add_(leaves, grads, alpha=-rate)
        else:
            for leaf, grad in zip(leaves, grads, strict=True):
                leaf.grad = grad.contiguous()
            optimizer.step()
        return loss.detach()

    return call


def prepare(name: str, scale: int, compiled: bool) -> Callable[[], Any]:
    """A call that runs one workload."""
    region = cache(partial(torch.compile, dynamic=False)) if compiled else lambda fn: fn
    build = prepare_program if name in programs.PROGRAMS else prepare_model
    return build(name, scale, region)
