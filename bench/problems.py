"""Seeded regression problems that mix awkward targets with bad lab values, sizes and orders of rows."""

from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

TEST_ROWS = 1500


class Problem(NamedTuple):
    name: str
    X: np.ndarray
    y: np.ndarray  # as the user holds it
    X_test: np.ndarray
    y_test: np.ndarray  # new lab values, none of them bad
    n_values: int  # the distinct lab samples in y


def smooth(X, rng):
    a, b = rng.uniform(0.8, 2), rng.uniform(0, 0.7)
    return np.sin(a * X[:, 0]) + 0.7 * X[:, 1] + b * X[:, 0] * X[:, -1]


def noise(X, rng):
    return rng.choice([0.05, 0.2, 0.5]) * rng.normal(size=len(X))


def beyond(z, share):
    return z > np.quantile(z, 1 - share)


def plain(X, rng):
    return smooth(X, rng) + noise(X, rng)


def linear(X, rng):
    return X @ rng.normal(size=X.shape[1]) / np.sqrt(X.shape[1]) + noise(X, rng)


def regime(X, rng):
    share = rng.uniform(0.04, 0.15)
    corner = beyond(X[:, 0], share**0.5) & beyond(X[:, 1], share**0.5)
    return plain(X, rng) + rng.choice([-50, -8, 6, 20]) * corner


def rare_event(X, rng):
    happens = beyond(X[:, 0] + rng.uniform(-1, 1) * X[:, 1], rng.uniform(0.03, 0.1))
    return happens * (10 + rng.normal(size=len(X))) + rng.choice([0, 0.1]) * rng.normal(size=len(X))


def mostly_zero(X, rng):
    chance = 1 / (1 + np.exp(rng.uniform(1, 3) - 1.5 * X[:, 0]))
    return (rng.random(len(X)) < chance) * np.exp(1 + 0.3 * X[:, 1]) * rng.gamma(4, 0.25, len(X))


def censored(X, rng):
    y = plain(X, rng)
    return np.maximum(y, np.quantile(y, rng.uniform(0.3, 0.9)))


def skewed(X, rng):
    return np.exp(0.5 * smooth(X, rng) + rng.uniform(0.4, 1.5) * rng.normal(size=len(X)))


def noisy_region(X, rng):
    return smooth(X, rng) + np.where(beyond(X[:, -1], rng.uniform(0.08, 0.3)), 1, 0.1) * rng.normal(size=len(X))


def counts(X, rng):
    return rng.poisson(np.exp(smooth(X, rng).clip(max=3))).astype(float)


def unrelated(X, rng):
    return rng.normal(size=len(X))


TARGETS = [plain, linear, regime, rare_event, mostly_zero, censored, skewed, noisy_region, counts, unrelated]
FAULTS = ["clean", "clean", "typos", "outliers"]
ORDERS = ["random", "random", "sorted by x", "sorted by y", "replicates", "record", "forward", "backward", "lines"]
FILLS = ORDERS[-3:]


def spoil(y, fault, rng):
    share = {"clean": 0, "typos": 2 / len(y), "outliers": rng.uniform(0.03, 0.2)}[fault]
    bad, y = rng.permutation(len(y))[: round(share * len(y))], y.copy()
    if fault == "typos":
        y[bad] = rng.choice([99999, -9999], len(bad))
    else:
        y[bad] += rng.choice([-1, 1], len(bad), p=[0.25, 0.75]) * rng.uniform(4, 10, len(bad)) * y.std()
    return y


def fill(samples, gap, how):
    """A value on every row, from one on every `gap`-th."""
    rows = np.arange((len(samples) - 1) * gap + 1)
    if how == "lines":
        return np.interp(rows, rows[::gap], samples)
    return samples[rows // gap if how == "forward" else -(-rows // gap)]


def problem(seed, sizes=(60, 120, 250, 500, 1000)):
    rng = np.random.default_rng(seed)
    target, fault, order = (options[rng.integers(len(options))] for options in (TARGETS, FAULTS, ORDERS))
    n, d, gap = int(rng.choice(sizes)), int(rng.choice([2, 4, 8, 15])), int(rng.integers(4, 13))
    n_rows = (n - 1) * gap + 1 if order in FILLS else n
    X = rng.normal(size=(n_rows + TEST_ROWS, d))
    if order in ("record", *FILLS):
        memory = 0.8 if order == "record" else 0.9
        X[:n_rows] = lfilter([np.sqrt(1 - memory**2)], [1, -memory], X[:n_rows], axis=0)
    y = target(X, rng)
    (X, X_test), (y, y_test) = np.split(X, [n_rows]), np.split(y, [n_rows])
    y = fill(spoil(y[::gap], fault, rng), gap, order) if order in FILLS else spoil(y, fault, rng)
    if order.startswith("sorted"):
        rows = np.argsort(X[:, 0] if order == "sorted by x" else y, kind="stable")
        X, y = X[rows], y[rows]
    elif order == "replicates":
        rows = rng.permutation(np.repeat(np.arange(n), 3))
        X, y = X[rows] + rng.normal(0, 0.005, (3 * n, d)), y[rows]
    return Problem(f"{seed}: {target.__name__}, {fault}, {order}, {n} × {d}", X, y, X_test, y_test, n)
