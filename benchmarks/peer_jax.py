"""The thirteen workloads as a JAX expert would write them.

Inputs are already on the device when timing starts, integers are static, and the
training steps donate their state.
"""

import math
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

import data
import programs

Params = dict[str, Array]

# Compile a loop with a small body into one kernel instead of interpreting it operation
# by operation: several times faster on the scalar recurrences. Read at first use.
os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + (
    " --xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=65536"
)
jax.config.update("jax_enable_x64", True)
# Every call is awaited at once, so a hand-off to another thread is pure overhead.
jax.config.update("jax_cpu_enable_async_dispatch", False)

# Recomputing a loop body often costs less than storing its intermediates.
remat = partial(jax.checkpoint, prevent_cse=False)


def logsumexp(x: Array) -> Array:
    """The library version."""
    return jax.nn.logsumexp(x)


def gmm(alphas: Array, means: Array, icf: Array, x: Array, gamma: Array, dof: Array) -> Array:
    """All components in one matrix product."""
    (n, d), k = x.shape, len(alphas)
    rows, cols = np.tril_indices(d, -1)
    q = (jnp.exp(icf[:, :d, None]) * jnp.eye(d)).at[:, rows, cols].set(icf[:, d:])
    logdet = icf[:, :d].sum(1)
    z = (q.reshape(-1, d) @ x.T).reshape(k, d, n) - q @ means[..., None]
    logp = (alphas + logdet)[:, None] - 0.5 * (z * z).sum(1)
    prior = dof * logdet.sum() - 0.5 * gamma**2 * (q * q).sum()
    constant = jax.nn.logsumexp(alphas) + 0.5 * d * math.log(2 * math.pi)
    return jax.nn.logsumexp(logp, axis=0).sum() - n * constant + prior


def bundle(cams: Array, points: Array, weights: Array, obs: Array, pixels: Array) -> Array:
    """Batched, with trigonometry per camera; the branch is a double `where`."""
    theta2 = (cams[:, :3] ** 2).sum(1)
    small = theta2 < 1e-20
    safe = jnp.where(small, 1.0, theta2)
    theta = jnp.sqrt(safe)
    cos = jnp.where(small, 1.0, jnp.cos(theta))
    sinc = jnp.where(small, 1.0, jnp.sin(theta) / theta)
    table = jnp.column_stack([cams, cos, sinc, (1 - cos) / safe])
    seen = table.at[obs[:, 0]].get(mode="promise_in_bounds")
    rx, ry, rz, cx, cy, cz, f, u0, v0, k1, k2, a, b, c = jnp.unstack(seen, axis=1)
    px, py, pz = jnp.unstack(points.at[obs[:, 1]].get(mode="promise_in_bounds"), axis=1)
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


def pendulum(params: Array, y0: Array, observed: Array, dt: Array) -> Array:
    """A scan over RK4 steps."""
    m1, m2, l1, l2, damping = params

    def rhs(y: Array) -> Array:
        a1, a2, w1, w2 = y
        s, c = jnp.sin(a1 - a2), jnp.cos(a1 - a2)
        f1 = -m2 * l2 * w2**2 * s - (m1 + m2) * programs.GRAVITY * jnp.sin(a1)
        f2 = l1 * w1**2 * s - programs.GRAVITY * jnp.sin(a2)
        det = m1 + m2 * s**2
        dw1 = (f1 - m2 * c * f2) / (l1 * det) - damping * w1
        dw2 = ((m1 + m2) * f2 - c * f1) / (l2 * det) - damping * w2
        return jnp.stack([w1, w2, dw1, dw2])

    def step(y: Array, _: None) -> tuple[Array, Array]:
        k1 = rhs(y)
        k2 = rhs(y + 0.5 * dt * k1)
        k3 = rhs(y + 0.5 * dt * k2)
        k4 = rhs(y + dt * k3)
        y = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return y, y[:2]

    _, path = lax.scan(step, y0, length=len(observed))
    return ((path - observed) ** 2).sum() / len(observed)


def adaptive(
    rates: Array, coupling: Array, y0: Array, t_end: Array, tol: Array, capacity: int
) -> Array:
    """A masked scan of `capacity` attempts, as `while_loop` has no reverse mode.

    The value is NaN if `capacity` is too small.
    """

    def rhs(y: Array) -> Array:
        return y * (rates + (coupling * y).sum(1))

    def attempt(state: tuple[Array, ...], _: None) -> tuple[tuple[Array, ...], None]:
        y, t, h, total = state
        live = t < t_end
        h = jnp.where(live, jnp.minimum(h, t_end - t), 0.01)
        k1 = rhs(y)
        k2 = rhs(y + 0.5 * h * k1)
        k3 = rhs(y + 0.75 * h * k2)
        new = y + h * (2 * k1 + 3 * k2 + 4 * k3) / 9
        err = h * jnp.linalg.norm(-5 * k1 + 6 * k2 + 8 * k3 - 9 * rhs(new)) / 72
        accept = live & (err <= tol)
        taken = jnp.where(accept, h, 0.0)
        total += 0.5 * taken * (y * y + new * new).sum()
        h *= jnp.clip(0.9 * (tol / (err + 1e-30)) ** (1 / 3), 0.2, 5.0)
        return (jnp.where(accept, new, y), t + taken, h, total), None

    start = (y0, jnp.zeros(()), jnp.full((), 0.01), jnp.zeros(()))
    (_, t, _, total), _ = lax.scan(remat(attempt), start, length=capacity)
    return jnp.where(t < t_end, jnp.nan, total / t_end)


def _neighbours(u: Array) -> Array:
    p = jnp.pad(u, 1)
    return p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2]


# The sum of the four neighbours is its own adjoint.
neighbours = jax.custom_vjp(_neighbours)
neighbours.defvjp(lambda u: (_neighbours(u), None), lambda _, g: (_neighbours(g),))


def heat(u0: Array, kappa: Array, beta: Array, target: Array, steps: int) -> Array:
    """A scan over the whole grid, with `kappa` zero on the border."""
    kappa = jnp.pad(kappa, 1)

    def step(u: Array, _: None) -> tuple[Array, None]:
        return u + kappa * (1 + beta * u * u) * (neighbours(u) - 4 * u), None

    u, _ = lax.scan(remat(step), u0, length=steps)
    return jnp.mean((u - target) ** 2)


def seidel(u0: Array, source: Array, omega: Array, sweeps: int) -> Array:
    """Rewritten by hand, as `.at[i, j]` in nested loops is about 100 times slower.

    Each row is vectorised except for a linear recurrence on the left neighbour.
    """

    def cell(left: Array, terms: tuple[Array, Array]) -> tuple[Array, Array]:
        new = terms[0] * left + terms[1]
        return new, new

    def row(above: Array, rows: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        old, below, forcing = rows
        gain = omega / (4 + 0.1 * old[1:-1] ** 2)
        known = (above + below + forcing)[1:-1] + old[2:]
        _, inner = lax.scan(cell, old[0], (gain, (1 - omega) * old[1:-1] + gain * known))
        new = jnp.concatenate([old[:1], inner, old[-1:]])
        return new, new

    def sweep(u: Array, _: None) -> tuple[Array, None]:
        _, inner = lax.scan(row, u[0], (u[1:-1], u[2:], source[1:-1]))
        return jnp.concatenate([u[:1], inner, u[-1:]]), None

    u, _ = lax.scan(sweep, u0, length=sweeps)
    return (u * u).sum()


def lennard_jones(pos: Array, epsilon: Array, sigma: Array, box: Array, cutoff: Array) -> Array:
    """Every pair once, since shapes are static; the cutoff is a mask."""
    i, j = np.triu_indices(len(pos), 1)
    d = pos[i] - pos[j]
    r2 = ((d - box * jnp.round(d / box)) ** 2).sum(1)
    s6 = (sigma**2 / r2) ** 3
    shift = (sigma / cutoff) ** 12 - (sigma / cutoff) ** 6
    return 4 * epsilon * jnp.where(r2 <= cutoff**2, s6 * s6 - s6 - shift, 0.0).sum()


def dense(p: Params, name: str, x: Array) -> Array:
    """Apply a dense layer whose weight is (in, out)."""
    return x @ p[f"{name}.w"] + p[f"{name}.b"]


def norm(p: Params, name: str, x: Array) -> Array:
    """Apply a layer normalisation."""
    x = x - x.mean(-1, keepdims=True)
    x = x * lax.rsqrt((x * x).mean(-1, keepdims=True) + data.NORM_EPS)
    return x * p[f"{name}.w"] + p[f"{name}.b"]


def tiny_mlp(p: Params, x: Array) -> Array:
    """Logits of the two-layer perceptron."""
    return dense(p, "head", jax.nn.relu(dense(p, "fc1", x)))


def mlp(p: Params, x: Array) -> Array:
    """Logits of the three-layer perceptron."""
    x = jax.nn.relu(dense(p, "fc1", x))
    return dense(p, "head", jax.nn.relu(dense(p, "fc2", x)))


def lenet(p: Params, x: Array) -> Array:
    """Channels-last, pooling by reshape before the ReLU."""
    x = x.transpose(0, 2, 3, 1)
    for name in ("conv1", "conv2"):
        x = lax.conv_general_dilated(
            x,
            p[f"{name}.w"],
            (1, 1),
            "VALID",
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
        )
        n, height, width, channels = x.shape
        x = x.reshape(n, height // 2, 2, width // 2, 2, channels).max((2, 4))
        x = jax.nn.relu(x + p[f"{name}.b"])
    return mlp(p, x.transpose(0, 3, 1, 2).reshape(len(x), -1))


def lstm(p: Params, x: Array) -> Array:
    """A scan over a hand-written cell, with the input product hoisted."""
    w_x, w_h = jnp.split(p["gates.w"], [x.shape[2]])

    def cell(state: tuple[Array, Array], z: Array) -> tuple[tuple[Array, Array], None]:
        h, c = state
        i, f, g, o = jnp.split(z + h @ w_h, 4, axis=1)
        c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
        return (jax.nn.sigmoid(o) * jnp.tanh(c), c), None

    zeros = jnp.zeros((len(x), len(w_h)), x.dtype)
    (h, _), _ = lax.scan(cell, (zeros, zeros), x.swapaxes(0, 1) @ w_x + p["gates.b"])
    return dense(p, "head", h)


def transformer(p: Params, ids: Array) -> Array:
    """Tokens are kept flat, so that every dense layer is one 2-D product."""
    x = (p["tokens"][ids] + p["positions"]).reshape(-1, data.WIDTH)
    for i in range(data.BLOCKS):
        qkv = dense(p, f"qkv_{i}", norm(p, f"norm1_{i}", x))
        qkv = qkv.reshape(*ids.shape, 3, data.HEADS, -1).transpose(2, 0, 3, 1, 4)
        q, k, v = jnp.unstack(qkv)
        mixed = jax.nn.softmax(q @ k.mT / math.sqrt(q.shape[-1])) @ v
        x = x + dense(p, f"proj_{i}", mixed.swapaxes(1, 2).reshape(x.shape))
        up = dense(p, f"up_{i}", norm(p, f"norm2_{i}", x))
        x = x + dense(p, f"down_{i}", jax.nn.gelu(up, approximate=True))
    return dense(p, "head", norm(p, "norm", x).reshape(*ids.shape, -1).mean(1))


OBJECTIVES = (logsumexp, gmm, bundle, pendulum, adaptive, heat, seidel, lennard_jones)
NETWORKS = (tiny_mlp, mlp, lenet, lstm, transformer)
FUNCTIONS = {fn.__name__: fn for fn in (*OBJECTIVES, *NETWORKS)}
ATTEMPTS = 950  # `adaptive` makes 929 at scale 1, which only running it reveals.


def prepare_program(name: str, scale: int) -> Callable[[], Any]:
    """A blocking call that returns (value, gradients)."""
    _, inputs, positions = programs.PROGRAMS[name]
    args = [a if isinstance(a, int) else jnp.asarray(a) for a in inputs(scale)]
    if name == "adaptive":
        args.append(ATTEMPTS * scale)
    static = [i for i, a in enumerate(args) if isinstance(a, int)]
    fn = jax.jit(jax.value_and_grad(FUNCTIONS[name], positions), static_argnums=static)
    return lambda: jax.block_until_ready(fn(*args))


def train(name: str, state: tuple[Any, ...], x: Array, labels: Array) -> tuple[Any, Array]:
    """One training step; `state` is the weights followed by the optimizer's own."""
    kind, rate = data.OPTIMIZERS[name]

    def loss_fn(p: Params) -> Array:
        logp = jax.nn.log_softmax(FUNCTIONS[name](p, x))
        return -(logp * jax.nn.one_hot(labels, 10, dtype=logp.dtype)).sum() / len(x)

    p = state[0]
    loss, g = jax.value_and_grad(loss_fn)(p)
    if kind == "sgd":
        return ({k: p[k] - rate * g[k] for k in p},), loss
    if kind == "momentum":
        m = {k: data.MOMENTUM * state[1][k] + g[k] for k in p}
        return ({k: p[k] - rate * m[k] for k in p}, m), loss
    m = {k: 0.9 * state[1][k] + 0.1 * g[k] for k in p}
    v = {k: 0.999 * state[2][k] + 0.001 * g[k] ** 2 for k in p}
    t = state[3] + 1
    size = rate * jnp.sqrt(1 - 0.999**t) / (1 - 0.9**t)
    return ({k: p[k] - size * m[k] / (jnp.sqrt(v[k]) + 1e-8) for k in p}, m, v, t), loss


def prepare_model(name: str, scale: int) -> Callable[[], Any]:
    """A blocking call that trains one step and returns the loss."""
    p = {}
    for key, w in data.weights(name).items():
        if key.endswith(".w"):
            w = w.transpose(2, 3, 1, 0) if w.ndim == 4 else w.T
        p[key] = jnp.array(w)
    m, v = (jax.tree.map(jnp.zeros_like, p) for _ in range(2))
    states = {"sgd": (p,), "momentum": (p, m), "adam": (p, m, v, jnp.float32(0))}
    state = states[data.OPTIMIZERS[name][0]]
    x, labels = map(jnp.asarray, data.batch(name, scale))
    step = jax.jit(partial(train, name), donate_argnums=0)

    def call() -> Array:
        nonlocal state
        state, loss = step(state, x, labels)
        return loss.block_until_ready()  # All outputs become ready together.

    return call


def prepare(name: str, scale: int) -> Callable[[], Any]:
    """A call that runs one workload."""
    return (prepare_program if name in programs.PROGRAMS else prepare_model)(name, scale)
