"""Inputs as their ranks among the training rows, which are the same in any units and under any tail."""

from typing import Annotated, NamedTuple

import numpy as np

from elmfast._ext.layers import interpolate
from elmfast._invariants import require
from elmfast._records import Sizes
from elmfast._stages.core import Stage
from elmfast._types import Array, Indices

_KNOTS = 33
_TIE = 1e-9  # of a column's range: 0.1 + 0.2 ties with 0.3


class Jump(NamedTuple):
    column: int
    below: float  # the nearest values on either side
    above: float
    length: float  # in units of the column's ranks


class Ranks(Stage):
    """Some columns' ranks, from 0 to 1: a broken line through a few quantiles, which is flat beyond them."""

    columns: Annotated[Indices, "outputs"]
    knots: Annotated[Array, "outputs knots"]
    heights: Annotated[Array, "outputs knots"]

    def check(self, sizes: Sizes) -> None:
        require(0 <= self.columns.min() <= self.columns.max() < sizes["inputs"], "Ranks.columns names no input")
        require(sizes["knots"] > 1 and (np.diff(self.knots) >= 0).all(), "Ranks.knots do not ascend")

    @classmethod
    def of(cls, X: Array, columns: Indices) -> "Ranks":
        """Tied values share their middle rank."""
        ordered = np.sort(X.T[columns], axis=1)
        knots = ordered.take(np.linspace(0, len(X) - 1, _KNOTS).round().astype(np.intp), axis=1)
        ties = _TIE * (knots[:, -1:] - knots[:, :1])
        heights = np.empty_like(knots)
        for values, at, tie, height in zip(ordered, knots, ties, heights, strict=True):
            height[:] = values.searchsorted(at - tie) + values.searchsorted(at + tie, "right")
        return cls(columns, knots, heights / (2 * len(X)))

    def with_jumps(self, jumps: list[Jump]) -> "Ranks":
        """Each line rises by the length of its column's jumps, and is scaled back to run from 0 to 1."""
        by_column = [[jump for jump in jumps if jump.column == column] for column in self.columns]
        if not (most := max(map(len, by_column))):
            return self
        knots = np.pad(self.knots, ((0, 0), (0, 2 * most)), "edge")
        heights = np.empty_like(knots)
        for at, height, plain, its_jumps in zip(knots, heights, self.heights, by_column, strict=True):
            before = at[: len(plain)].copy()
            at[len(at) - 2 * len(its_jumps) :] = [side for jump in its_jumps for side in (jump.below, jump.above)]
            at.sort()
            height[:] = np.interp(at, before, plain) + sum(jump.length * (at >= jump.above) for jump in its_jumps)
            height /= 1 + sum(jump.length for jump in its_jumps)
        return Ranks(self.columns, knots, heights)

    def __call__(self, X: Array) -> Array:
        return interpolate(X, self.columns, self.knots, self.heights)


class Beside(Stage):
    """Two stages' outputs, side by side."""

    left: Annotated[Stage, "inputs left"]
    right: Annotated[Stage, "inputs right"]

    def check(self, sizes: Sizes) -> None:
        sizes["outputs"] = sizes["left"] + sizes["right"]

    def __call__(self, X: Array) -> Array:
        return np.concatenate([self.left(X), self.right(X)], axis=1)
