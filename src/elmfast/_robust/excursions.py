"""Tell an upset of the process from a run of bad lab values.

A model may miss either by far. But a bad value is a jump, while a process gets there step by step.
"""

import numpy as np

from elmfast._types import Array


def gradual(suspect: Array, residuals: Array) -> Array:
    """Of consecutive rows, the suspects in runs where no step in or out comes to half of the largest residual."""
    steps = np.abs(np.diff(residuals, axis=0, prepend=residuals[:1], append=residuals[-1:])).max(axis=1)
    run, (largest, steepest) = np.cumsum(~suspect), np.zeros((2, len(suspect) + 1))
    np.maximum.at(largest, run[suspect], np.abs(residuals[suspect]).max(axis=1))
    np.maximum.at(steepest, run[suspect], np.maximum(steps[:-1], steps[1:])[suspect])
    return suspect & (2 * steepest < largest)[run]


def is_detour(X: Array, y: Array) -> Array:
    """Marks a run along some input whose values leap far off and back, as in other units, while no input leaps too.

    Such values vouch for each other, so the judge must take its first look without them.
    """
    ordered = np.sort(y)
    gaps = np.diff(ordered, append=ordered[-1])
    far = (y > ordered[gaps.argmax()]) == (2 * gaps.argmax() >= len(y))
    if not (2 < far.sum() <= len(y) / 3 and gaps.max() > np.ptp(y[~far])):
        return np.zeros_like(far)
    below, above = X[~far] < X[far].min(axis=0), X[~far] > X[far].max(axis=0)
    return far & (below | above).all(axis=0).any() & ~(below.all(axis=0) | above.all(axis=0)).any()
