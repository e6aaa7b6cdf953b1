"""Refuse numbers whose squares or sums leave the range of floating point, as a fit on them is silently wrong."""

import numpy as np

from elmfast._data.rows import Rows
from elmfast._numbers import TINY_ROOT
from elmfast._types import Array

_LEAST_IN_FLOAT32 = 1e-30


def _beyond(sizes: Array, least: float) -> Array:
    return (sizes > 1 / least) | ((sizes > 0) & (sizes < least))


def require_visible_ranges(ranges: Array) -> None:
    """A column whose deviation underflows would be taken for a stuck one."""
    if np.count_nonzero(faint := (ranges > 0) & (ranges < TINY_ROOT)):
        raise ValueError(f"X, column {faint.argmax()}, holds values too small to square: use another unit.")


def require_squarable_targets(sample: Array) -> None:
    """Judged by the median, as a few huge values are bad lab values."""
    if _beyond(np.median(np.abs(sample), axis=0), TINY_ROOT).any():
        raise ValueError("y holds values too large or too small to square: use another unit.")


def require_float32_targets(rows: Rows) -> None:
    if _beyond(np.abs(rows.targets()).max(axis=0), _LEAST_IN_FLOAT32).any():
        raise ValueError("y holds values too large or too small for dtype=float32: use another unit, or float64.")
