"""In a record, tell an upset of the process from a run of bad lab values.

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
