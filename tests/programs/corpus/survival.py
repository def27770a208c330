"""Medical statistics: Cox partial likelihood with hospital effects and an elastic net."""

import numpy as np

POSITIONS = (0, 1)


def standardise(X):
    return (X - X.mean(axis=0)) / X.std(axis=0, ddof=1)


def elastic_net(beta, strength=0.1, l1_ratio=0.5):
    return strength * (l1_ratio * np.linalg.norm(beta, 1) + (1 - l1_ratio) * beta.T @ beta / 2)


def objective(beta, frailty, X, hospital, time, event):
    risk = standardise(X) @ beta + frailty[hospital]
    order = np.argsort(-time)
    risk, died = risk[order], event[order].astype(bool)
    shift = risk.max()
    log_at_risk = np.log(np.cumsum(np.exp(risk - shift))) + shift
    partial = np.sum((risk - log_at_risk)[died]) / np.count_nonzero(died)

    # Breslow's baseline hazard gives each hospital's expected number of deaths.
    hazard = np.where(died, np.exp(-log_at_risk), 0)[::-1].cumsum()[::-1]
    expected = np.zeros(frailty.shape)
    np.add.at(expected, hospital[order], hazard * np.exp(risk))
    observed = np.bincount(hospital, weights=event, minlength=len(frailty))
    calibration = np.mean((observed - expected) ** 2 / (expected + 1))
    return -partial + elastic_net(beta, l1_ratio=0.3) + frailty.var() + 0.1 * calibration


def inputs():
    rng = np.random.default_rng(13)
    X, hospital = rng.normal(size=(30, 4)), rng.integers(0, 3, 30)
    time, event = rng.exponential(5, 30), rng.integers(0, 2, 30)
    return rng.normal(0, 0.5, 4), rng.normal(0, 0.3, 3), X, hospital, time, event
