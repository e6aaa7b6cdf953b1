"""Refuse numbers whose squares or sums leave the range of floating point, as a fit on them is silently wrong."""

import numpy as np

from elmfast._data.rows import Block, Rows
from elmfast._types import Array

_MOST_SQUARABLE, _MOST_IN_FLOAT32 = 1e150, 1e30


def _beyond(sizes: Array, most: float) -> Array:
    return (sizes > most) | ((sizes > 0) & (sizes < 1 / most))


def require_visible_ranges(ranges: Array) -> None:
    """A column whose deviation underflows would be taken for a stuck one."""
    if np.count_nonzero(faint := (ranges > 0) & (ranges < 1 / _MOST_SQUARABLE)):
        raise ValueError(f"X, column {faint.argmax()}, holds values too small to square: use another unit.")


def require_squarable_targets(sample: Array) -> None:
    """Judged by the median, as a few huge values are bad lab values."""
    if _beyond(np.median(np.abs(sample), axis=0), _MOST_SQUARABLE).any():
        raise ValueError("y holds values too large or too small to square: use another unit.")


def _largest_targets(block: Block) -> Array:
    return np.abs(block.Y).max(axis=0)


def require_float32_targets(rows: Rows) -> None:
    if _beyond(rows.map_merge(_largest_targets, np.maximum), _MOST_IN_FLOAT32).any():
        raise ValueError("y holds values too large or too small for dtype=float32: use another unit, or float64.")
