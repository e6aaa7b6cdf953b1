"""The one source of training rows: blocks, with a map-and-merge over them."""

from collections.abc import Callable, Iterator
from copy import copy
from functools import reduce
from typing import Any, Self, TypeVar

import numpy as np

from elmfast._data.blocks import Block, even_weights, row_slices, stack_rows, thinned
from elmfast._data.cells import in_memory
from elmfast._data.encoded import EncodedTable, HeldOutEffects
from elmfast._data.schema import Schema
from elmfast._data.tables import read_vector
from elmfast._progress import progress
from elmfast._types import Array, Indices

Result = TypeVar("Result")


def require_equal_lengths(of_inputs: int, of_targets: int) -> None:
    if of_inputs != of_targets:
        raise ValueError(f"Inconsistent numbers of samples: X has {of_inputs} rows and y has {of_targets}.")


class Rows:
    """X and Y are anything whose rows this process can slice, such as an array or a `Table` on disk."""

    levels: Array  # for each input: 0 for a number, and for a category's codes the count of its levels
    origins: Indices | None = None  # for each input, the user's column that it comes from, if they are not the same
    raw: "Rows | None" = None  # the same rows before a schema encoded them, if it did
    summary: Any = None  # the inputs' Summary under these weights, if it is known already

    def __init__(self, X: Any, Y: Any, weights: Array, levels: Array | None = None) -> None:
        self.X, self.Y, self.weights = X, Y, weights
        (self.n_rows, self.n_inputs), self.n_targets = X.shape, Y.shape[1]
        require_equal_lengths(self.n_rows, Y.shape[0])
        self.levels = np.zeros(self.n_inputs, np.intp) if levels is None else levels

    @staticmethod
    def of(block: Block, levels: Array | None = None) -> "Rows":
        return Rows(np.ascontiguousarray(block.X), np.ascontiguousarray(block.Y), block.weights, levels)

    def take(self, which: slice | Indices) -> Block:
        """Load some rows; indices ascend. The arrays may be views, so leave them unchanged."""
        return Block(self.X[which], self.Y[which], self.weights[which])

    def load(self) -> Block:
        return self.take(slice(None))

    def targets(self) -> Array:
        return self.Y[:]

    def blocks(self) -> Iterator[Block]:
        return map(self.take, progress(row_slices(self.n_rows, self.n_inputs + self.n_targets), "blocks"))

    def map_merge(self, function: Callable[[Block], Result], merge: Callable[[Result, Result], Result]) -> Result:
        """Merge the results of all blocks, in a fixed order. Dask ships the functions with all that they refer to."""
        return reduce(merge, map(function, self.blocks()))

    def map_rows(self, function: Callable[[Block], Array]) -> Array:
        """Stack a result that has one entry per row."""
        return stack_rows(lambda which: function(self.take(which)), self.n_rows, self.n_inputs + self.n_targets)

    @property
    def counted(self) -> Indices:
        """The rows that have weight."""
        return self.weights.nonzero()[0]

    def spread(self, count: int) -> Block:
        """At most `count` of the rows that have weight, from all over the table."""
        return self.take(thinned(self.counted, count))

    def with_weights(self, weights: Array) -> Self:
        if weights is self.weights:
            return self
        other = copy(self)
        other.weights, other.summary = weights, None
        return other

    def with_targets(self, Y: Array) -> Self:
        other = copy(self)
        other.Y, other.n_targets = np.ascontiguousarray(Y), Y.shape[1]
        return other

    def through(self, schema: Schema, held_out: HeldOutEffects | None = None, warns: bool = False) -> "Rows":
        """From rows of a vocabulary's `Numbers`, gaps and all, to the rows that the models read."""
        rows = Rows(EncodedTable(self.X, schema, warns, held_out), self.Y, self.weights, schema.levels)
        rows.raw = self
        return rows


def read_sample_weight(sample_weight: Any, n_rows: int) -> Array:
    if sample_weight is None:
        return even_weights(n_rows)
    values = np.full(n_rows, sample_weight) if np.isscalar(sample_weight) else in_memory(sample_weight)
    weights = read_vector(values, "sample_weight", n_rows)
    if weights.min() < 0:
        raise ValueError(f"Negative values in sample_weight, first at row {np.argmax(weights < 0)}.")
    if weights.max() == 0:
        raise ValueError("sample_weight is zero for every row.")
    return weights
