"""The weighted mean and scatter of some columns: all that a ridge fit needs of its rows, and mergeable."""

from collections.abc import Callable
from functools import partial
from typing import Literal, TypeAlias

import numpy as np

from elmfast._data.rows import Block
from elmfast._ext import linalg
from elmfast._ext.layers import Layer, rescale
from elmfast._ext.runtime import parallel_map, thread_limit
from elmfast._ext.updates import absorb, add_gram
from elmfast._features.basis import Basis
from elmfast._memory import fits_in_memory
from elmfast._records import Record
from elmfast._solvers.roots import add_root
from elmfast._types import Array

# How rows are summed: products in float32 or in float64, or by QR. Each takes about twice as long as the one before.
Precision: TypeAlias = Literal["float32", "float64", "root"]

# Up to this many columns each thread sums into its own matrix; above, the threads share one.
_NARROW = 768
_STRIP_ROWS = 384  # whole slabs of the compiled updates
_STRIP_VALUES = 1 << 17
_LEAST_LANE_WORK = 4e6
_ROUND_WORK = 4e9  # what a thread does before Ctrl-C can stop it


class Statistics(Record):
    count: int  # rows of positive weight
    weight: float
    mean: Array
    scatter: Array  # Σw(z - mean)(z - mean)ᵀ, lower triangle
    root: Array | None = None  # an upper triangle R with RᵀR = scatter, good to twice as many digits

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


class Columns:
    """A layer's columns beside plain ones, made a cache-sized strip at a time."""

    def __init__(self, *plain: Array, layer: Layer | None = None, inputs: Array | None = None) -> None:
        self.plain, self.layer, self.inputs = plain, layer, inputs
        self.n_rows = len(plain[0])
        self.width = (0 if layer is None else layer.n_nodes) + sum(part.shape[1] for part in plain)
        self.dtype = np.dtype(np.float64) if layer is None else layer.dtype

    @classmethod
    def of(cls, basis: Basis, block: Block) -> "Columns":
        """The basis's columns, then the targets."""
        links = () if basis.links is None else (basis.links(block.X),)
        return cls(*links, block.Y, layer=basis.nodes.layer, inputs=basis.inputs(block.X))

    def fill(self, which: slice | Array, out: Array, shift: Array, row_scale: Array | None = None) -> Array:
        at = 0
        if self.layer is not None and self.inputs is not None:
            at = self.layer.n_nodes
            self.layer.columns(self.inputs[which], out[:, :at], shift=shift[:at], row_scale=row_scale)
        for part in self.plain:
            end = at + part.shape[1]
            rescale(part[which], shift[at:end], None, row_scale, out[:, at:end])
            at = end
        return out

    def rough_mean(self, weights: Array | None) -> Array:
        """Sums about a point among the rows lose no digits to the intercept."""
        counted = range(self.n_rows) if weights is None else np.flatnonzero(weights >= weights.mean() / 2)
        some = counted[:: -(-len(counted) // 12)]
        which = slice(None, None, some.step) if isinstance(some, range) else some
        return np.add.reduce(self.fill(which, np.empty((len(some), self.width)), np.zeros(self.width))) / len(some)


def sum_rows(
    fill: Callable[[slice, Array], object], n_rows: int, shape: tuple[int, int], precision: Precision
) -> Array:
    """ZᵀZ's lower triangle, or the first rows of its root. `fill(rows, out)` writes a strip of Z.

    The rows are cut into one lane for each thread, and the lanes' sums are joined in order.
    """
    order, width = shape
    by_qr, row_work = precision == "root", (order + 16) * (width + 16)
    n_lanes = max(1, min(thread_limit(), int(n_rows * row_work / _LEAST_LANE_WORK)))
    if by_qr:
        n_lanes = max(1, min(n_lanes, n_rows // order)) if fits_in_memory(16 * n_lanes * order * width) else 1
    elif width > _NARROW:
        n_lanes = 1
    step = _STRIP_ROWS * max(1, _STRIP_VALUES // (_STRIP_ROWS * width))
    lanes = [range(n_rows * lane // n_lanes, n_rows * (lane + 1) // n_lanes) for lane in range(n_lanes)]
    totals = [np.zeros(shape) for _ in lanes]
    dtype = np.float32 if precision == "float32" else np.float64
    strips = [np.empty((min(len(lane), step), width), dtype) for lane in lanes]

    def advance(numbers: slice, lane: int) -> None:
        for start in lanes[lane][::step][numbers]:
            stop = min(start + step, lanes[lane].stop)
            Z = strips[lane][: stop - start]
            fill(slice(start, stop), Z)
            (absorb if by_qr else add_gram)(Z, totals[lane])

    per_round = max(1, int(_ROUND_WORK / (step * row_work)))
    for first in range(0, -(-len(lanes[-1]) // step), per_round):
        parallel_map(partial(advance, slice(first, first + per_round)), range(n_lanes))
    total, *others = totals
    for other in others:
        total = add_root(total, other) if by_qr else np.add(total, other, out=total)
    return total


def measure(columns: Columns, weights: Array | None, precision: Precision | None = None) -> Statistics:
    """By default in the columns' own precision."""
    precision = precision or ("float32" if columns.dtype == np.float32 else "float64")
    n, size = columns.n_rows, columns.width + 1
    shift, row_scales = columns.rough_mean(weights), None if weights is None else np.sqrt(weights)

    def fill(which: slice, Z: Array) -> None:
        """Z = √w·[1, columns - shift]"""
        row_scale = None if row_scales is None else row_scales[which]
        columns.fill(which, Z[:, 1:], shift, row_scale)
        Z[:, 0] = 1 if row_scale is None else row_scale

    total = sum_rows(fill, n, (size, size), precision)
    count, weight = (n, float(n)) if weights is None else (int(np.count_nonzero(weights)), float(weights.sum()))
    if precision == "root":
        root = total[1:, 1:]
        return Statistics(count, weight, shift + total[0, 1:] / (total[0, 0] or 1), linalg.syrk(root.T), root)
    offset = total[1:, 0] / (total[0, 0] or 1)
    return Statistics(count, weight, shift + offset, linalg.syrk(offset[:, None], total[1:, 1:], -total[0, 0]))


def measure_basis(basis: Basis, block: Block, precision: Precision | None = None) -> Statistics:
    return measure(Columns.of(basis, block), block.weights, precision)
