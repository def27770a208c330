"""Finance: fit a volatility smile to American put prices on a binomial tree."""

import math

import numpy as np

POSITIONS = (0, 1, 2)


def normal_cdf(x):
    return 0.5 * (1.0 + math.erf(x / math.sqrt(2.0)))


def black_scholes_put(spot, strike, rate, sigma, maturity):
    d1 = (math.log(spot / strike) + (rate + sigma**2 / 2) * maturity) / (sigma * maturity**0.5)
    d2 = d1 - sigma * math.sqrt(maturity)
    return strike * math.exp(-rate * maturity) * normal_cdf(-d2) - spot * normal_cdf(-d1)


def binomial_put(spot, strike, rate, sigma, maturity, steps=25, american=True):
    dt = maturity / steps
    up = math.exp(sigma * math.sqrt(dt))
    p = (math.exp(rate * dt) - 1 / up) / (up - 1 / up)
    prices = spot * up ** np.arange(-steps, steps + 1, 2)
    values = np.maximum(strike - prices, 0)
    for _ in range(steps - 1, -1, -1):
        prices = prices[:-1] * up
        values = math.exp(-rate * dt) * (p * values[1:] + (1 - p) * values[:-1])
        if american:
            values = np.maximum(values, strike - prices)
    return values[0]


def objective(smile, spot, rate, quotes):
    errors = []
    for strike, maturity, price in quotes:
        sigma = np.polyval(smile, math.log(strike / spot))
        contract = (spot, strike, rate, sigma, maturity)
        control = black_scholes_put(*contract) - binomial_put(*contract, american=False)
        errors.append(binomial_put(*contract) + control - price)
    return np.sqrt(np.mean(np.array(errors) ** 2))


def inputs():
    quotes = np.array([[90, 0.5, 2.1], [97, 0.5, 4.0], [104, 1.0, 9.3], [112, 1.5, 15.8]])
    return np.array([0.4, -0.1, 0.22]), 100.0, 0.03, quotes
