"""The weighted mean and scatter of some columns: all that a ridge fit needs of its rows, and mergeable."""

from functools import partial

import numpy as np

from elmfast._data.rows import Block
from elmfast._ext import linalg
from elmfast._ext.layers import Layer, rescale
from elmfast._ext.runtime import parallel_map, thread_limit
from elmfast._features.basis import Basis
from elmfast._records import Record
from elmfast._types import Array

# Up to this many columns each thread sums into its own matrix; above, the threads share one by tiles.
_NARROW = 768
_STRIP_ROWS = 768
_FLOAT32_STRIPS = 8  # summed in float32 before they are added in float64


class Statistics(Record):
    count: int  # rows of positive weight
    weight: float
    mean: Array
    scatter: Array  # Σw(z - mean)(z - mean)ᵀ, lower triangle

    def merge(self, other: "Statistics") -> "Statistics":
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight, gap = self.weight + other.weight, other.mean - self.mean
        scatter = linalg.syrk(gap[:, None], self.scatter + other.scatter, self.weight * other.weight / weight)
        return Statistics(self.count + other.count, weight, self.mean + gap * (other.weight / weight), scatter)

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
        counted = np.arange(self.n_rows) if weights is None else np.flatnonzero(weights >= weights.mean() / 2)
        some = counted[:: -(-len(counted) // 12)]
        return self.fill(some, np.empty((len(some), self.width)), np.zeros(self.width)).mean(axis=0)


def _sum_strips(columns: Columns, shift: Array, root: Array | None, lane: range) -> Array:
    """ZᵀZ over the lane's rows, for Z = √w·[columns - shift, 1]."""
    size = columns.width + 1
    strip = np.empty((min(len(lane), _STRIP_ROWS), size), columns.dtype)
    total, recent = np.zeros((size, size)), None
    for number, start in enumerate(lane[::_STRIP_ROWS], 1):
        which = slice(start, min(start + _STRIP_ROWS, lane.stop))
        Z, row_scale = strip[: which.stop - start], None if root is None else root[which]
        columns.fill(which, Z, shift, row_scale)
        Z[:, -1] = 1 if row_scale is None else row_scale
        if columns.dtype == np.float64:
            linalg.syrk(Z.T, total)
        else:
            recent = linalg.syrk(Z.T, recent)
            if number % _FLOAT32_STRIPS == 0 or which.stop == lane.stop:
                total, recent = np.add(total, recent, out=total), None
    return total


def measure(columns: Columns, weights: Array | None) -> Statistics:
    n, width = columns.n_rows, columns.width
    shift, root = columns.rough_mean(weights), None if weights is None else np.sqrt(weights)
    n_lanes = 1 if width > _NARROW else max(1, min(thread_limit(), n * (width + 16) ** 2 // 4_000_000))
    lanes = [range(n * lane // n_lanes, n * (lane + 1) // n_lanes) for lane in range(n_lanes)]
    total, *others = parallel_map(partial(_sum_strips, columns, shift, root), lanes)
    for other in others:
        total += other
    weight = float(total[-1, -1])
    offset = total[-1, :-1] / (weight or 1)
    scatter = linalg.syrk(offset[:, None], total[:-1, :-1], -weight)
    return Statistics(n if weights is None else int(np.count_nonzero(weights)), weight, shift + offset, scatter)


def measure_basis(basis: Basis, block: Block) -> Statistics:
    return measure(Columns.of(basis, block), block.weights)
