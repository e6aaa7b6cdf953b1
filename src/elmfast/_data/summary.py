"""Each column's weighted mean, deviation and range, mergeable across blocks."""

from typing import Annotated

import numpy as np

from elmfast._data.blocks import unless_even
from elmfast._data.magnitudes import require_visible_ranges
from elmfast._data.rows import Rows
from elmfast._ext.columns import all_finite, summarise
from elmfast._records import Record
from elmfast._types import Array

# How far a new value may lie beyond its column's training range, as a share of that range. Beyond NEAR a row is out
# of the domain, and polynomials stay level. Beyond FAR a cell is not believed, and even a straight line stays level.
NEAR, FAR = 0.25, 2.0


class Summary(Record):
    weight: Annotated[float, "(0, inf)"]
    mean: Annotated[Array, "columns"]
    squares: Annotated[Array, "columns"]  # Σw(x - mean)²
    low: Annotated[Array, "columns"]
    high: Annotated[Array, "columns"]

    @classmethod
    def of(cls, X: Array, weights: Array | None = None) -> "Summary":
        return cls(*summarise(X, unless_even(weights)))

    @np.errstate(invalid="ignore")  # infinity is refused later, by a message that says where it stands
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

    def widened(self, margin: float) -> tuple[Array, Array]:
        """Each column's range, with this share of its width added at both ends."""
        extra = margin * (self.high - self.low)
        return self.low - extra, self.high + extra


def summarise_rows(rows: Rows) -> Summary:
    """Of the inputs."""
    return rows.summary or rows.map_merge(lambda block: Summary.of(block.X, block.weights), Summary.merge)


def require_squarable(summary: Summary, name: str) -> Summary:
    if not all_finite(summary.squares):
        raise ValueError(f"{name}, column {np.argmin(np.isfinite(summary.squares))}, holds values too large to square.")
    return summary


def summarise_inputs(rows: Rows) -> Summary:
    summary = require_squarable(summarise_rows(rows), "X")
    require_visible_ranges(summary.high - summary.low)
    return summary
