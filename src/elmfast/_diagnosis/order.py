"""Whether the rows' order is that of a record in time.

In a record, neighbouring rows are much more alike than rows a little further apart, in the target and in inputs that
wander. Sorting and sweeping also make neighbours alike. But there the inputs only follow the sort keys, or a smooth
trend, and never return to a setting: the future of such a table is not what its user will ask about.
"""

import numpy as np

from elmfast._data.blocks import MOST_COLUMNS, thinned
from elmfast._numbers import TINY
from elmfast._types import Array

FEWEST_IN_A_RECORD = 40  # rows
_LEAST_WANDERING = 0.02  # the share of an input's variance that its trend must leave


def _sort_keys(columns: Array) -> Array:
    """The columns that the rows are sorted by: monotone, or monotone within the ties of earlier keys."""
    steps, keys = np.diff(columns, axis=0), np.zeros(columns.shape[1], bool)
    while len(steps) > len(columns) / 2:
        found = ~keys & ((steps >= 0).all(axis=0) | (steps <= 0).all(axis=0))
        if not found.any():
            break
        keys |= found
        steps = steps[~steps[:, found].any(axis=1)]
    return keys


def _persists(columns: Array) -> Array:
    n = len(columns)
    lags = [3 + n // 50, 4 + n // 30, 6 + n // 20]  # several, as one may be a period
    far = np.mean([np.abs(columns[lag:] - columns[:-lag]).mean(axis=0) for lag in lags], axis=0)
    return np.abs(np.diff(columns, axis=0)).mean(axis=0) < 0.6 * far


def _without_trend(X: Array, keys: Array) -> Array:
    """Less a polynomial in the row's position and in each of the first sort keys."""
    drivers = np.column_stack([np.arange(len(X)), keys[:, :3]])
    drivers = (drivers - drivers.mean(axis=0)) / np.ptp(drivers, axis=0).clip(min=TINY)
    powers = np.polynomial.polynomial.polyvander(drivers, 4).reshape(len(X), -1)
    return X - powers @ np.linalg.lstsq(powers, X)[0]


def is_time_ordered(X: Array, Y: Array) -> bool:
    if len(X) < FEWEST_IN_A_RECORD:
        return False
    X, Y = (thinned(part.T, MOST_COLUMNS).T for part in (X, Y))
    if not (persistent_targets := _persists(Y)).any():
        return False
    keys, sorted_targets = np.split(_sort_keys(np.hstack([X, Y])), [X.shape[1]])
    free = X[:, ~keys] - X[:, ~keys].mean(axis=0)
    left = _without_trend(free, X[:, keys])
    wanders = _persists(left) & (left.var(axis=0) > _LEAST_WANDERING * free.var(axis=0))
    return bool((persistent_targets & ~sorted_targets).any() and wanders.sum() >= max(1, len(wanders) / 4))
