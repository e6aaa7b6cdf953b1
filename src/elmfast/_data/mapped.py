"""The same rows with other targets, which are a function of their own."""

from collections.abc import Callable
from functools import partial

from elmfast._data.rows import Block, Result, Rows
from elmfast._types import Array, Indices


def _on_mapped(mapping: Callable[[Array], Array], function: Callable[[Block], Result], block: Block) -> Result:
    return function(block._replace(Y=mapping(block.Y)))


class MappedTargets(Rows):
    def __init__(self, rows: Rows, mapping: Callable[[Array], Array], n_targets: int) -> None:
        """`mapping` must be picklable."""
        self.rows, self.mapping, self.n_targets = rows, mapping, n_targets
        self.n_rows, self.n_inputs, self.weights = rows.n_rows, rows.n_inputs, rows.weights
        self.levels, self.origins, self.summary = rows.levels, rows.origins, rows.summary

    def map_merge(self, function: Callable[[Block], Result], merge: Callable[[Result, Result], Result]) -> Result:
        return self.rows.with_weights(self.weights).map_merge(partial(_on_mapped, self.mapping, function), merge)

    def map_rows(self, function: Callable[[Block], Array]) -> Array:
        return self.rows.with_weights(self.weights).map_rows(partial(_on_mapped, self.mapping, function))

    def take(self, which: slice | Indices) -> Block:
        block = self.rows.with_weights(self.weights).take(which)
        return block._replace(Y=self.mapping(block.Y))
