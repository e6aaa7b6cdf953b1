"""The one source of training rows: blocks, with a map-and-merge over them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from elmfast._data.tables import BLOCK_BYTES, Table
from elmfast._progress import progress
from elmfast._types import Array, Indices

Result = TypeVar("Result")


class Block(NamedTuple):
    X: Array  # (rows, inputs)
    Y: Array  # (rows, targets)
    weights: Array | None = None  # None is all ones

    def take(self, which: slice | Array) -> "Block":
        return Block(self.X[which], self.Y[which], None if self.weights is None else self.weights[which])


class Rows(ABC):
    n_rows: int
    n_inputs: int
    n_targets: int
    weights: Array | None
    levels: Array  # for each input: 0 for a number, and for a category's codes the count of its levels
    origins: Indices | None = None  # for each input, the user's column that it comes from, if they are not the same
    raw: "Rows | None" = None  # the same rows before a schema encoded them, if it did
    summary: Any = None  # the inputs' Summary under these weights, if it is known already

    @abstractmethod
    def map_merge(self, function: Callable[[Block], Result], merge: Callable[[Result, Result], Result]) -> Result:
        """Merge the results of all blocks, in a fixed order. Both functions must be picklable."""

    @abstractmethod
    def map_rows(self, function: Callable[[Block], Array]) -> Array:
        """Stack a result that has one entry per row."""

    @abstractmethod
    def take(self, which: slice | Indices) -> Block:
        """Load some rows; indices ascend."""

    @staticmethod
    def require_equal_lengths(of_inputs: int, of_targets: int) -> None:
        if of_inputs != of_targets:
            raise ValueError(f"Inconsistent numbers of samples: X has {of_inputs} rows and y has {of_targets}.")

    def load(self) -> Block:
        return self.take(slice(None))

    def with_weights(self, weights: Array | None) -> Self:
        if weights is self.weights:
            return self
        reweighted = object.__new__(type(self))
        reweighted.__dict__ = self.__dict__ | {"weights": weights, "summary": None}
        return reweighted


def evenly(n: int, count: int) -> Indices:
    """At most `count` of n positions, evenly spread."""
    return np.arange(n) if n <= count else np.arange(n, 2 * count * n, 2 * n) // (2 * count)


def row_slices(n_rows: int, n_columns: int) -> Iterator[slice]:
    """Even blocks, each within the byte budget unless that would leave too few rows to be efficient."""
    count = -(-n_rows // max(BLOCK_BYTES // (8 * n_columns), 96))
    step = -(-n_rows // count)
    return (slice(start, start + step) for start in range(0, n_rows, step))


def stack_rows(function: Callable[[slice], Array], n_rows: int, n_columns: int) -> Array:
    """Join `function`'s results over the row slices, holding one of them at a time."""
    slices = iter(progress(list(row_slices(n_rows, n_columns)), "blocks"))
    first = function(next(slices))
    if len(first) == n_rows:
        return first
    stacked = np.empty((n_rows, *first.shape[1:]), first.dtype)
    stacked[: len(first)] = first
    for which in slices:
        stacked[which] = function(which)
    return stacked


class TableRows(Rows):
    """Rows that this process can slice: arrays, frames, sparse matrices, memory maps and HDF5 datasets."""

    def __init__(self, X: Table, Y: Table, weights: Array | None = None, levels: Array | None = None) -> None:
        self.require_equal_lengths(X.shape[0], Y.shape[0])
        self.X, self.Y, self.weights = X, Y, weights
        (self.n_rows, self.n_inputs), self.n_targets = X.shape, Y.shape[1]
        self.levels = np.zeros(self.n_inputs, np.intp) if levels is None else levels

    @classmethod
    def of(cls, block: Block, levels: Array | None = None) -> Self:
        return cls(Table(block.X, "X"), Table(block.Y, "y"), block.weights, levels)

    def take(self, which: slice | Indices) -> Block:
        return Block(self.X.read(which), self.Y.read(which), None if self.weights is None else self.weights[which])

    def map_merge(self, function: Callable[[Block], Result], merge: Callable[[Result, Result], Result]) -> Result:
        slices = progress(list(row_slices(self.n_rows, self.n_inputs + self.n_targets)), "blocks")
        return reduce(merge, (function(self.take(which)) for which in slices))

    def map_rows(self, function: Callable[[Block], Array]) -> Array:
        return stack_rows(lambda which: function(self.take(which)), self.n_rows, self.n_inputs + self.n_targets)
