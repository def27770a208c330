"""Six programs of `tests/programs/corpus/` as a JAX expert would write them.

Integer arrays and whatever fixes a shape are known while tracing; floats are on the device.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import logsumexp
from jax.scipy.linalg import cho_solve

import peer_jax  # noqa: F401  (for its settings: float64, and small loops as one kernel)


@jax.custom_vjp
def gaussian_energy(covariance: Array, y: Array) -> Array:
    """Half of y' K^-1 y + log det K, whose known gradient beats that of the factorisation."""
    return _energy_forward(covariance, y)[0]


def _energy_forward(covariance: Array, y: Array) -> tuple[Array, tuple[Array, Array]]:
    factor = lax.linalg.cholesky(covariance, symmetrize_input=False)
    alpha = cho_solve((factor, True), y)
    return 0.5 * y @ alpha + jnp.log(jnp.diagonal(factor)).sum(), (factor, alpha)


def _energy_backward(saved: tuple[Array, Array], seed: Array) -> tuple[Array, Array]:
    factor, alpha = saved
    inverse = cho_solve((factor, True), jnp.eye(len(alpha)))
    return 0.5 * seed * (inverse - jnp.outer(alpha, alpha)), seed * alpha


gaussian_energy.defvjp(_energy_forward, _energy_backward)


def gaussian_process(params: dict[str, Array], x: Array, y: Array) -> Array:
    """Triangular solves in place of general ones."""
    n = len(x)
    scaled = x / jnp.exp(params["log_lengths"])
    norms = (scaled**2).sum(1)
    distances = norms[:, None] + norms - 2 * scaled @ scaled.T
    covariance = (
        jnp.exp(2 * params["log_amplitude"] - 0.5 * distances)
        + params["slope"] ** 2 * (x @ x.T)
        + (jnp.exp(2 * params["log_noise"]) + 1e-8) * jnp.eye(n)
    )
    prior = sum((value**2).sum() for value in params.values()) / 200
    energy = gaussian_energy(covariance, (y - y.mean()) / y.std())
    return energy + 0.5 * n * math.log(2 * math.pi) + prior


def hidden_markov(
    logits: Array, means: Array, factors: Array, frames: Array, lengths: np.ndarray
) -> Array:
    """One scan over time for all utterances, padded to the longest."""
    states, width = means.shape
    log_transition = jax.nn.log_softmax(logits, axis=1)
    covariance = jnp.tril(factors) @ jnp.tril(factors).mT + 0.1 * jnp.eye(width)
    centred = frames - means[:, None]
    mahalanobis = (centred @ jnp.linalg.inv(covariance) * centred).sum(-1)
    log_emission = -0.5 * (mahalanobis.T + jnp.linalg.slogdet(2 * math.pi * covariance)[1])
    times = np.arange(lengths.max())[:, None]
    padded = log_emission[np.cumsum(lengths) - lengths + np.minimum(times, lengths - 1)]

    def step(alpha: Array, frame: tuple[Array, Array]) -> tuple[Array, None]:
        emission, is_inside = frame
        following = logsumexp(alpha[:, :, None] + log_transition, axis=1) + emission
        return jnp.where(is_inside[:, None], following, alpha), None

    alpha, _ = lax.scan(step, padded[0] - math.log(states), (padded[1:], times[1:] < lengths))
    return -logsumexp(alpha, axis=1).sum() / lengths.sum()


@jax.custom_jvp
def solve_kepler(mean_anomaly: Array, e: Array) -> Array:
    """Newton's method. `while_loop` has no reverse mode, so the derivative is implicit."""

    def improve(state: tuple[Array, Array, int]) -> tuple[Array, Array, int]:
        anomaly, _, count = state
        step = (anomaly - e * jnp.sin(anomaly) - mean_anomaly) / (1 - e * jnp.cos(anomaly))
        return anomaly - step, jnp.abs(step).max(), count + 1

    start = mean_anomaly + e * jnp.sin(mean_anomaly), jnp.inf, 0
    return lax.while_loop(lambda s: (s[1] >= 1e-13) & (s[2] < 50), improve, start)[0]


@solve_kepler.defjvp
def _kepler_tangent(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> Any:
    anomaly, e = solve_kepler(*primals), primals[1]
    return anomaly, (tangents[0] + jnp.sin(anomaly) * tangents[1]) / (1 - e * jnp.cos(anomaly))


def orbit_fit(planets: list[Any], jitter: Array, t: Array, observed: Array, errors: Array) -> Array:
    """Planet by planet, so that each stops iterating as early as it can."""
    residual = observed
    for period, amplitude, e, periastron, epoch in planets:
        half = solve_kepler(jnp.mod(2 * math.pi * (t - epoch) / period, 2 * math.pi), e) / 2
        nu = 2 * jnp.arctan2(jnp.sqrt(1 + e) * jnp.sin(half), jnp.sqrt(1 - e) * jnp.cos(half))
        omega = jnp.deg2rad(periastron)
        residual -= amplitude * (jnp.cos(nu + omega) + e * jnp.cos(omega))
    variance = errors**2 + jitter**2
    residual -= jnp.average(residual, weights=1 / variance)
    return 0.5 * (residual**2 / variance + jnp.log(variance)).sum()


def positive_quantile(x: Array, fraction: float) -> Array:
    """Positive floats sort as their bits do, and XLA sorts integers far faster than floats."""
    bits, (rank, weight) = (
        lax.bitcast_convert_type(x, jnp.int64),
        divmod(fraction * (len(x) - 1), 1),
    )
    low, high = (x[jnp.argmax(bits == key)] for key in jnp.sort(bits)[int(rank) : int(rank) + 2])
    return low + weight * (high - low)


def rainfall_runoff(params: Array, rain: Array, temperature: Array, gauged: np.ndarray) -> Array:
    """A scan with selects for the branches; the gauge's statistics are constants."""
    melt_factor, capacity, shape, recession, base = params

    def day(stores: tuple[Array, ...], weather: tuple[Array, Array]) -> Any:
        (snow, soil, ground), (p, t) = stores, weather
        melt = jnp.where(t < 0, -p, jnp.minimum(snow, melt_factor * t))
        water = p + melt
        recharge = water * (soil / capacity) ** shape
        evaporation = jnp.maximum(0.0, 0.2 * t) * jnp.minimum(1.0, soil / (0.7 * capacity))
        runoff = recession * (ground + recharge)
        soil += water - recharge - evaporation
        return (snow - melt, soil, ground + recharge - runoff), runoff

    _, runoff = lax.scan(day, (0.0, 0.4 * capacity, 5.0), (rain, temperature))
    ordinates = jnp.diff(jnp.minimum(np.arange(7) / base, 1.0) ** 2.5)
    ordinates, delayed = ordinates / ordinates.sum(), jnp.pad(runoff, (5, 0))
    routed = sum(ordinates[k] * delayed[5 - k : 5 - k + len(rain)] for k in range(6))
    valid = np.flatnonzero(~np.isnan(gauged))
    sim, obs = routed[valid], gauged[valid]
    r = ((sim - sim.mean()) * (obs - obs.mean())).mean() / (sim.std() * obs.std())
    spread, bias = sim.std() / obs.std(), sim.mean() / obs.mean()
    low_flow = positive_quantile(sim, 0.2) - np.percentile(obs, 20)
    return jnp.sqrt((r - 1) ** 2 + (spread - 1) ** 2 + (bias - 1) ** 2) + 0.1 * abs(low_flow)


def robot_arm(arm: list[Any], trajectory: Array, obstacle: Array, goal: Array, dt: Array) -> Array:
    """A pose is a rotation and a position. On a CPU, `lax.map` over them beats `vmap`."""

    def pose(angles: Array) -> tuple[Array, Array]:
        rotation, position = np.eye(3), 0.0
        for joint, angle in zip(arm, angles, strict=True):
            skew = np.cross(np.eye(3), joint.axis)
            turn = np.eye(3) + jnp.sin(angle) * skew + (1 - jnp.cos(angle)) * (skew @ skew)
            rotation = rotation @ turn
            position += rotation @ joint.offset
        return rotation, position

    rotation, position = lax.map(pose, trajectory)
    clearance = jnp.linalg.norm(position - obstacle, axis=1) - 0.6
    cost = 50 * (jnp.minimum(clearance, 0) ** 2).sum()
    to_goal = goal - position[-1]
    misalignment = jnp.cross(rotation[-1, :, 0], to_goal)
    effort = jnp.trapezoid((jnp.gradient(trajectory, dt, axis=0) ** 2).sum(1), dx=dt)
    return cost + 10 * to_goal @ to_goal + misalignment @ misalignment + 0.1 * effort


def seismic_inversion(
    sponge: Callable[..., np.ndarray],
    velocity: Array,
    frequency: Array,
    observed: Array,
    receivers: np.ndarray,
) -> Array:
    """A scan over time, with the coefficients computed outside it."""
    h, dt, steps = 10.0, 0.002, len(observed)
    a = (math.pi * frequency * (dt * np.arange(steps) - 1 / frequency)) ** 2
    damping, courant = sponge(velocity.shape), (velocity * dt / h) ** 2

    def step(fields: tuple[Array, Array], pulse: Array) -> Any:
        previous, u = fields
        p = jnp.pad(u, 1)
        laplacian = p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2] - 4 * u
        following = (2 * u - previous + courant * laplacian).at[1, u.shape[1] // 2].add(pulse)
        following *= damping
        return (u * damping, following), following[0]

    still = jnp.zeros_like(velocity)
    _, surface = lax.scan(step, (still, still), (1 - 2 * a) * jnp.exp(-a))
    misfit = (((surface[:, receivers] - observed) * np.hanning(steps)[:, None]) ** 2).sum()
    dz, dx = jnp.gradient(velocity)
    return 0.5 * misfit + 1e-5 * jnp.sqrt(dz**2 + dx**2 + 1).sum()


def prepare(name: str, program: dict[str, Any], arguments: tuple[Any, ...]) -> Callable[[], Any]:
    """A blocking call that gives the value and the gradients of a loaded program's port."""
    # name -> (port, how many trailing arguments are known while tracing)
    port, known = {
        "gaussian_process": (gaussian_process, 0),
        "hidden_markov": (hidden_markov, 1),
        "orbit_fit": (orbit_fit, 0),
        "rainfall_runoff": (rainfall_runoff, 1),
        "robot_arm": (partial(robot_arm, program.get("ARM")), 0),
        "seismic_inversion": (partial(seismic_inversion, program.get("sponge")), 1),
    }[name]
    split = len(arguments) - known
    traced = jax.tree.map(partial(jnp.asarray, dtype=float), arguments[:split])
    gradient = jax.value_and_grad(lambda *a: port(*a, *arguments[split:]), program["POSITIONS"])
    compiled = jax.jit(gradient)
    return lambda: jax.block_until_ready(compiled(*traced))
