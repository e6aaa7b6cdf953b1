"""Inputs as their ranks among the training rows, which are the same in any units and under any tail."""

from typing import Annotated

import numpy as np

from elmfast._data.blocks import MOST_TARGETS
from elmfast._ext.layers import interpolate, join_columns
from elmfast._invariants import require
from elmfast._numbers import TIE, TINY
from elmfast._records import Sizes
from elmfast._stages.core import Stage
from elmfast._types import Array, Indices

_KNOTS = 33
_WINDOWS = 40
_CONVINCING = 30.0  # in variances. By chance, the largest of a million jumps has about 25


def mid_ranks(ordered: Array, values: Array) -> Array:
    """From 0 to 1, among some sorted values. Tied values share their middle rank."""
    tie = TIE * (ordered[-1] - ordered[0])
    return (ordered.searchsorted(values - tie) + ordered.searchsorted(values + tie, "right")) / (2 * len(ordered))


def _largest_jump(ordered: Array, targets: Array) -> tuple[int, float]:
    """The first row after the targets' largest jump along one sorted input, and its squared size or else 0.

    Let d be the targets' mean in the m rows after a place, less that in the m rows before it, and D the same for 2m
    rows. On a slope D is twice d, and at a jump they are equal. So 2d - D is the jump. Independent noise gives it 5/m
    times its own variance. A rough curve gives it more, which the usual place shows. A real jump is far beyond both,
    and has no near rival elsewhere, as the steepest place of a fast wave has.
    """
    m, sums = 1 + len(ordered) // _WINDOWS, np.cumsum(targets, axis=0)
    places = np.arange(2 * m, len(ordered) - 2 * m)
    if not len(places := places[ordered[places + 1] - ordered[places] > TIE * np.ptp(ordered)]):
        return 0, 0.0
    d, D = ((sums[places + k] - 2 * sums[places] + sums[places - k]) / k for k in (m, 2 * m))
    sizes, noise = np.square(2 * d - D).sum(axis=1), np.square(np.diff(targets, axis=0)).sum() / (2 * len(ordered))
    best = places[sizes.argmax()]
    elsewhere = sizes[np.abs(places - best) > 2 * m].max(initial=0)
    is_real = sizes.max() > max(_CONVINCING * max(5 / m * noise, 2 * np.sort(sizes)[len(sizes) // 2]), 2 * elsewhere)
    return (best + 1, sizes.max()) if is_real else (0, 0.0)


class Ranks(Stage):
    """Some columns' ranks, from 0 to 1: a broken line through a few quantiles, which is flat beyond them."""

    columns: Annotated[Indices, "outputs", "[0, inputs)"]
    knots: Annotated[Array, "outputs knots"]
    heights: Annotated[Array, "outputs knots"]

    def check(self, sizes: Sizes) -> None:
        require(sizes["knots"] > 1 and (np.diff(self.knots) >= 0).all(), "Ranks.knots do not ascend")

    @classmethod
    def of(cls, X: Array, Y: Array, columns: Indices) -> "Ranks":
        """Where the targets jump at a threshold, so does the line. A kernel would otherwise blur the jump."""
        # The targets count by their ranks, so that neither a skew nor a bad lab value matters.
        targets = np.column_stack([mid_ranks(np.sort(y), y) for y in Y.T[:MOST_TARGETS]])
        targets = (targets - 1 / 2) * 2 / (targets.std(axis=0) + TINY)
        knots, heights = np.empty((2, len(columns), _KNOTS + 2))
        for values, at, height in zip(X.T[columns], knots, heights, strict=True):
            ordered = values[order := np.argsort(values)]
            after, size = _largest_jump(ordered, targets[order])
            places = np.sort([after - 1, after, *np.linspace(0, len(X) - 1, _KNOTS).round().astype(np.intp)])
            at[:] = ordered.take(places, mode="clip")
            height[:] = (mid_ranks(ordered, at) + size * (places >= after)) / (1 + size)
        return cls(columns, knots, heights)

    def only(self, columns: Indices) -> "Ranks | None":
        """None unless it has all of these columns."""
        kept = np.isin(self.columns, columns)
        return Ranks(columns, self.knots[kept], self.heights[kept]) if kept.sum() == len(columns) else None

    def __call__(self, X: Array) -> Array:
        return interpolate(X, self.columns, self.knots, self.heights)


class Beside(Stage):
    """Two stages' outputs, side by side."""

    left: Annotated[Stage, "inputs left"]
    right: Annotated[Stage, "inputs right"]

    def check(self, sizes: Sizes) -> None:
        sizes["outputs"] = sizes["left"] + sizes["right"]

    def __call__(self, X: Array) -> Array:
        return join_columns(self.left(X), self.right(X))
