"""Arrays of rows: one block of a table, and ways to cut and thin it."""

from collections.abc import Callable
from math import ceil
from typing import NamedTuple

import numpy as np

from elmfast._numbers import FLOAT_BYTES
from elmfast._progress import progress
from elmfast._types import Array, Indices

# What a block of rows, with the columns made from it, should stay under.
BLOCK_BYTES = 1 << 23
# The sizes of samples.
GLIMPSE_ROWS = 256  # enough for a rough look at a column or a scale
ENOUGH_ROWS = 4096  # to measure an error, or to see a pattern in the rows' order
MANY_ROWS = 20_000  # from here on a table is large, and even its cheap steps take samples
SAMPLED_CELLS = 1 << 21  # the most in a sample that is held in memory
MOST_COLUMNS = 64  # that a search for a pattern looks at
N_FOLDS = 5
MOST_TARGETS = 4  # more are represented by so many, wherever each one costs a pass
BAND_ROWS = 96  # a matrix product on fewer is slow
_ONE = np.float64(1).tobytes()


def even_weights(n_rows: int) -> Array:
    """A weight of 1 for each row. The array is read-only, and takes no memory however many rows there are."""
    return np.ndarray(n_rows, np.float64, _ONE, strides=0)


def unless_even(weights: Array | None) -> Array | None:
    """For the compiled code, which skips the weights if it is given None."""
    return None if weights is None or weights.strides == (0,) or not np.count_nonzero(weights != 1) else weights


class Block(NamedTuple):
    X: Array  # (rows, inputs)
    Y: Array  # (rows, targets)
    weights: Array

    @classmethod
    def even(cls, X: Array, Y: Array) -> "Block":
        return cls(X, Y, even_weights(len(X)))

    def take(self, which: slice | Array) -> "Block":
        return Block(self.X[which], self.Y[which], self.weights[which])


def evenly(n: int, count: int) -> Indices:
    """At most `count` of n positions, evenly spread."""
    return np.arange(n) if n <= count else np.arange(n, 2 * count * n, 2 * n) // (2 * count)


def thinned(array: Array, count: int) -> Array:
    """At most `count` of its rows, evenly spread."""
    return array[evenly(len(array), count)]


def united(first: Indices, second: Indices) -> Indices:
    """As `np.union1d`, which takes ten times as long."""
    ordered = np.sort(np.concatenate([first, second]))
    return ordered[np.diff(ordered, prepend=-1) > 0]


def row_slices(n_rows: int, n_columns: int) -> list[slice]:
    """Even blocks, each within the byte budget unless that would leave it too few rows."""
    step = ceil(n_rows / ceil(n_rows / max(BLOCK_BYTES // (FLOAT_BYTES * n_columns), BAND_ROWS)))
    return [slice(start, start + step) for start in range(0, n_rows, step)]


def stack_rows(function: Callable[[slice], Array], n_rows: int, n_columns: int) -> Array:
    """Join `function`'s results over the row slices, holding one of them at a time."""
    if FLOAT_BYTES * n_rows * n_columns <= BLOCK_BYTES:
        return function(slice(None))
    for which in progress(row_slices(n_rows, n_columns), "blocks"):
        part = function(which)
        if not which.start:
            stacked = np.empty((n_rows, *part.shape[1:]), part.dtype)
        stacked[which] = part
    return stacked
