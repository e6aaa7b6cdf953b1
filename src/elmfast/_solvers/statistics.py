"""The weighted mean and scatter of some columns: all that a ridge fit needs of its rows, and mergeable."""

from collections.abc import Iterable
from typing import Annotated, Literal, TypeAlias

import numpy as np

from elmfast._data.blocks import Block, evenly, thinned, unless_even
from elmfast._ext import linalg
from elmfast._ext.layers import Columns
from elmfast._ext.runtime import thread_limit
from elmfast._ext.updates import absorb, add_columns, add_gram
from elmfast._memory import fits_in_memory
from elmfast._numbers import FLOAT_BYTES
from elmfast._records import Record
from elmfast._solvers.roots import add_root
from elmfast._stages.basis import Basis
from elmfast._stages.core import chain
from elmfast._types import Array

# How rows are summed: products in float32 or in float64, or by QR. Each takes about twice as long as the one before.
Precision: TypeAlias = Literal["float32", "float64", "root"]

# Threads share one matrix, unless it is narrow, or it is of middle size and the rows are so many that joining a matrix
# from each thread costs little.
_NARROW, _WIDE, _ROWS_FOR_JOINING = 256, 768, 2000
_LEAST_LANE_WORK = 5e5
_CENTER_ROWS = 12


class Statistics(Record):
    count: int  # rows of positive weight
    weight: Annotated[float, "(0, inf)"]
    mean: Annotated[Array, "columns"]
    scatter: Annotated[Array, "columns columns"]  # Σw(z - mean)(z - mean)ᵀ, lower triangle
    root: Annotated[Array, "columns columns"] | None = None  # upper R with RᵀR = scatter, good to twice the digits

    def merge(self, other: "Statistics") -> "Statistics":
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight, gap = self.weight + other.weight, other.mean - self.mean
        between = gap[None] * np.sqrt(self.weight / weight * other.weight)
        scatter, root = add_gram(between, self.scatter + other.scatter), None
        if self.root is not None and other.root is not None:
            root = absorb(between, add_root(self.root.copy(), other.root))
        return Statistics(self.count + other.count, weight, self.mean + gap * (other.weight / weight), scatter, root)

    def faded(self, factor: float) -> "Statistics":
        """With every row's weight multiplied by `factor`, and counting for that much of a row."""
        if factor == 1:
            return self
        root = None if self.root is None else self.root * np.sqrt(factor)
        return Statistics(round(self.count * factor), self.weight * factor, self.mean, self.scatter * factor, root)

    def moments(self, centered: bool) -> Array:
        """A new lower triangle: the scatter, or Σw·zzᵀ."""
        scatter = self.scatter.copy()
        return scatter if centered else linalg.syrk(self.mean[:, None], scatter, self.weight)


def sum_rows(blocks: Iterable[Columns], n_rows: int, shape: tuple[int, int], precision: Precision) -> Array:
    """ZᵀZ's lower triangle, or the first rows of its root, where Z is the blocks' rows.

    The rows are cut into one lane for each thread, and the lanes' sums are joined in order.
    """
    order, width = shape
    by_qr = precision == "root"
    n_lanes = max(1, min(thread_limit(), int(n_rows * (order + 16) * (width + 16) / _LEAST_LANE_WORK)))
    if by_qr:
        n_lanes = (
            max(1, min(n_lanes, n_rows // order)) if fits_in_memory(2 * FLOAT_BYTES * n_lanes * order * width) else 1
        )
    elif width > (_WIDE if n_rows >= _ROWS_FOR_JOINING * n_lanes**2 else _NARROW):
        n_lanes = 1
    total, *others = totals = [np.zeros(shape) for _ in range(n_lanes)]
    for columns in blocks:
        add_columns(columns, totals, precision)
    for other in others:
        total = add_root(total, other) if by_qr else np.add(total, other, out=total)
    return total


def measure(columns: Columns, weights: Array, precision: Precision | None = None) -> Statistics:
    """By default in the columns' own precision."""
    precision = precision or ("float32" if columns.is_float32 else "float64")
    n, size = columns.n_rows, columns.width + 1
    # Sums about a point among the rows lose no digits to the intercept.
    if unless_even(weights) is None:
        count, weight, shift = n, float(n), columns.center(evenly(n, _CENTER_ROWS), None)
    else:
        count, weight = int(np.count_nonzero(weights)), float(weights.sum())
        shift = columns.center(thinned(np.flatnonzero(weights >= weight / (2 * n)), _CENTER_ROWS), np.sqrt(weights))
    total = sum_rows((columns,), n, (size, size), precision)
    if precision == "root":
        root = total[1:, 1:]
        return Statistics(count, weight, shift + total[0, 1:] / (total[0, 0] or 1), linalg.syrk(root.T), root)
    offset = total[1:, 0] / (total[0, 0] or 1)
    return Statistics(count, weight, shift + offset, linalg.syrk(offset[:, None], total[1:, 1:], -total[0, 0]))


def measure_basis(
    basis: Basis, block: Block, precision: Precision | None = None, lower: Array | None = None
) -> Statistics:
    """Of the basis's columns, then the targets. The triangle `lower` whitens those of its nodes."""
    links = () if basis.links is None else (basis.links(block.X),)
    lower = None if lower is None else np.require(lower, basis.nodes.dtype, "A")  # a Dask worker unpickles it in place
    inputs, before = chain(basis.inputs).defer(block.X)
    columns = Columns(*links, block.Y, layer=basis.nodes.layer, inputs=inputs, before=before, lower=lower)
    return measure(columns, block.weights, precision)
