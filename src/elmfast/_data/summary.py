"""Each column's weighted mean, deviation and range, mergeable across blocks."""

from typing import Annotated

import numpy as np

from elmfast._data.magnitudes import require_visible_ranges
from elmfast._data.rows import Block, Rows
from elmfast._ext.columns import summarise
from elmfast._records import Record
from elmfast._types import Array


class Summary(Record):
    weight: float
    mean: Annotated[Array, "columns"]
    squares: Annotated[Array, "columns"]  # Σw(x - mean)²
    low: Annotated[Array, "columns"]
    high: Annotated[Array, "columns"]

    @classmethod
    def of(cls, X: Array, weights: Array | None = None) -> "Summary":
        return cls(*summarise(X, weights))

    def merge(self, other: "Summary") -> "Summary":
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight, gap = self.weight + other.weight, other.mean - self.mean
        squares = self.squares + other.squares + gap**2 * (self.weight * other.weight / weight)
        mean = self.mean + gap * (other.weight / weight)
        return Summary(weight, mean, squares, np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    @property
    def deviation(self) -> Array:
        return np.sqrt(self.squares / self.weight)

    @property
    def varies(self) -> Array:
        """False for a stuck column, also one that flickers in its last bits."""
        return self.high - self.low > 1e-15 * np.abs(self.mean)

    @property
    def inverse_deviation(self) -> Array:
        """0 for a stuck column, which then has no effect if it moves later."""
        deviation = self.deviation
        return np.divide(1, deviation, out=np.zeros(len(deviation)), where=self.varies & (deviation > 0))


def summarise_block(block: Block) -> Summary:
    return Summary.of(block.X, block.weights)


def summarise_inputs(rows: Rows) -> Summary:
    summary: Summary = rows.summary or rows.map_merge(summarise_block, Summary.merge)
    if not np.isfinite(summary.squares).all():
        raise ValueError(f"X, column {np.argmin(np.isfinite(summary.squares))}, holds values too large to square.")
    require_visible_ranges(summary.high - summary.low)
    return summary
