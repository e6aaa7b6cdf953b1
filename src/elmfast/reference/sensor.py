"""The soft sensor's parts. Times and durations are numbers in any one unit."""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


def lag_averages(times: Array, X: Array, at: Array, lags: Array, step: float, stale: float = np.inf) -> Array:
    """(at, lags, sensors): the held readings' average over each lag and one more step of the current reading.

    Rows before a gap longer than `stale` do not count. The first row after it stands in for them.
    """
    averages = np.empty((len(at), len(lags), X.shape[1]))
    for i, now in enumerate(at):
        rows = np.flatnonzero(times <= now)
        rows = rows[np.flatnonzero(np.diff(times[rows], prepend=-np.inf) >= np.nextafter(stale, np.inf))[-1] :]
        edges = np.concatenate([[-np.inf], times[rows[1:]], [now + step]])
        for k, lag in enumerate(lags):
            averages[i, k] = np.diff(np.maximum(edges, now - lag)) @ X[rows] / (lag + step)
    return averages


def batch_averages(times: Array, X: Array, began: Array, at: Array, lags: Array, step: float) -> Array:
    """As `lag_averages`, with a column of ones added and zeros before the batch. The last lag takes the whole batch.

    `began` has the time of the first row of each row's batch.
    """
    averages, X = np.empty((len(at), len(lags), X.shape[1] + 1)), np.column_stack([X, np.ones(len(X))])
    for i, now in enumerate(at):
        rows = np.flatnonzero((times <= now) & (began == began[times <= now][-1]))
        edges = np.append(times[rows], now + step)
        for k, lag in enumerate(lags):
            since = now - lag if k + 1 < len(lags) else -np.inf
            averages[i, k] = np.diff(np.maximum(edges, since)) @ X[rows] / (lag + step)
    return averages


def sensor_nodes(units: Array, centers: Array, metric: Array) -> Array:
    """Three sigmoids of each unit, and a wide and a narrow Gaussian at each centre."""
    distances = np.square(units[:, None] - centers) @ metric
    sigmoids = [np.tanh(1.5 * units + bias) for bias in (1.8, 0, -1.8)]
    return np.hstack([*sigmoids, np.exp(-distances), np.exp(-4 * distances)])


def reconstruct(x: Array, failed: NDArray[np.bool_], covariance: Array) -> Array:
    """A centred row, with the failed sensors at their mean given the others."""
    filled = x.copy()
    filled[failed] = covariance[failed][:, ~failed] @ np.linalg.solve(covariance[~failed][:, ~failed], x[~failed])
    return filled


def soft_sensor(
    sampled_at: Array,
    features: Array,
    y: Array,
    at: Array,
    features_at: Array,
    delay: float,
    drift: Array,
    wander: float = 0.0,
    since: float = 0.0,
    starts: Array | tuple[float, ...] = (),
) -> Array:
    """One member's estimates, each from the lab values known at its time: a Gaussian process with noise of variance 1.

    The gains on the features have variance 1. All but the first then wander, by `wander` in each unit of time from
    `since`. `drift` holds the variance and the time constant of a Matérn 3/2 term and of two exponential terms.
    Only the last of them outlasts a batch. `starts` has the sorted times at which batches begin.
    """

    def covariance(s: Array, A: Array, t: Array, B: Array) -> Array:
        smooth, rough, slow = (np.abs(s[:, None] - t) / constant for constant in drift[1::2])
        same_batch = np.searchsorted(starts, s, "right")[:, None] == np.searchsorted(starts, t, "right")
        drifting = same_batch * (drift[0] * (1 + smooth) * np.exp(-smooth) + drift[2] * np.exp(-rough))
        drifting += drift[4] * np.exp(-slow)
        return A @ B.T + wander * (np.minimum(s[:, None], t) - since) * (A[:, 1:] @ B[:, 1:].T) + drifting

    gram = covariance(sampled_at, features, sampled_at, features) + np.eye(len(y))
    cross = covariance(at, features_at, sampled_at, features)
    known = [(sampled_at + delay <= now) & (sampled_at < now) for now in at]
    return np.array([row[k] @ np.linalg.solve(gram[k][:, k], y[k]) for row, k in zip(cross, known, strict=True)])
