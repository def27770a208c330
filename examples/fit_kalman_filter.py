"""Signal processing: likelihood of a constant-velocity track with missing fixes."""

import numpy as np
from scipy.optimize import minimize

import ad_compiler as ad

POSITIONS = (0, 1)  # the arguments of `objective` that it can be differentiated by


def motion_model(dt, acceleration_noise):
    F = np.eye(4)
    F[0, 2] = F[1, 3] = dt
    G = np.array([[0.5 * dt**2, 0], [0, 0.5 * dt**2], [dt, 0], [0, dt]])
    return F, acceleration_noise**2 * G @ G.T


def objective(log_noise, start, fixes, dt):
    q, r = np.exp(log_noise)
    F, Q = motion_model(dt, q)
    H = np.hstack([np.eye(2), np.zeros((2, 2))])
    R = np.diag([r**2, r**2])
    x, P = start.copy(), np.identity(4)
    nll = 0.0
    for z in fixes:
        x = F @ x
        P = F @ P @ F.T + Q
        if np.isnan(z).any():
            continue
        innovation = z - H.dot(x)
        S = H @ P @ H.T + R
        K = P @ H.T @ np.linalg.inv(S)
        x += K @ innovation
        P = (np.eye(len(x)) - K @ H) @ P
        _, logdet = np.linalg.slogdet(2 * np.pi * S)
        nll += 0.5 * (logdet + innovation @ np.linalg.solve(S, innovation))
    return nll


def inputs():
    rng = np.random.default_rng(1)
    fixes = np.cumsum(rng.normal(0.5, 0.3, (12, 2)), axis=0)
    fixes[[3, 7]] = np.nan
    return np.log([0.4, 0.3]), np.array([0.1, -0.1, 1.0, 0.8]), fixes, 0.5


def main():
    """Recover the two noise levels of a simulated track by maximum likelihood."""
    rng, dt, acceleration, measurement = np.random.default_rng(0), 0.5, 0.8, 0.3
    pushes = rng.normal(0, acceleration, (400, 2))
    velocity = dt * np.cumsum(pushes, axis=0)
    fixes = dt * np.cumsum(velocity - 0.5 * dt * pushes, axis=0)
    fixes += rng.normal(0, measurement, fixes.shape)
    fixes[rng.random(len(fixes)) < 0.1] = np.nan

    with_gradient = ad.value_and_grad(objective)
    fit = minimize(with_gradient, [0.0, 0.0], (np.zeros(4), fixes, dt), "L-BFGS-B", jac=True)
    print(f"true noise:   {acceleration:.2f} {measurement:.2f}")
    print("fitted noise: {:.2f} {:.2f}".format(*np.exp(fit.x)))


if __name__ == "__main__":
    main()
