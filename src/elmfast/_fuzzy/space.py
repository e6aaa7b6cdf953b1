"""The columns that fuzzy models regress on, centred and seen along orthonormal axes.

Such axes change neither a ridge fit nor a distance. They leave out directions in which no row varies, so that there
are at most as many columns as rows.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np

from elmfast._data.rows import Rows
from elmfast._data.summary import Summary
from elmfast._ext import layers, linalg
from elmfast._ext.layers import rescale
from elmfast._solvers.factor import spectrum
from elmfast._solvers.statistics import Statistics, measure
from elmfast._stages.core import Chain, Dense, Expansion, Scale, Stage, chain
from elmfast._stages.mixture import Clip
from elmfast._types import Array

# Curved columns follow an input this far beyond its training range, as a share of that range, and then stay level.
_REACH = 0.25


class Columns(Protocol):
    def space(self, rows: Rows) -> "Space": ...

    def attributes(self, space: "Space", weights: Array, bias: Array) -> dict[str, Any]:
        """The fitted attributes of models with these (columns, models·targets) weights."""


class Space(NamedTuple):
    columns: Columns
    hidden: Stage  # raw rows to the columns h
    mean: Array
    axes: Array  # (columns, components), orthonormal
    Z: Array  # (h - mean)·axes of the training rows

    def on_columns(self, coefficients: Array) -> tuple[Array, Array]:
        """From (outputs, 1 + components) coefficients to (columns, outputs) weights and a bias."""
        weights = linalg.matmul(self.axes, np.ascontiguousarray(coefficients[:, 1:].T))
        return weights, coefficients[:, 0] - np.einsum("j,jk->k", self.mean, weights)


def followed_by(stage: Stage, weights: Array, bias: Array) -> Chain:
    """stage(x)·weights + bias, folded into the last step where that spares building its columns."""
    *first, last = chain(stage).stages
    if isinstance(last, Expansion):
        folded_bias = np.einsum("j,jk->k", last.bias, weights) + bias
        return chain(*first, Expansion(last.nodes, linalg.matmul(last.coefficients, weights), folded_bias))
    if isinstance(last, Dense):
        return chain(*first, Expansion(last, weights, bias))
    return chain(stage, Dense(weights, bias))


def within_reach(summary: Summary, scale: Scale) -> Chain:
    """Scaled inputs that cannot drive a polynomial or a smooth expansion far from its training values."""
    low, high = scale(np.array([summary.low, summary.high]))
    return chain(scale, Clip(low - _REACH * (high - low), high + _REACH * (high - low)))


def _leading(vectors: Array, most: int | None) -> Array:
    """From unit rows by rising variance to columns by falling variance, with fixed signs. There is at least one."""
    if not len(vectors):
        return np.eye(vectors.shape[1], 1)
    vectors = vectors[::-1][:most]
    signs = np.sign(vectors[np.arange(len(vectors)), np.abs(vectors).argmax(axis=1)])
    return np.ascontiguousarray(vectors.T * signs)


def axes_from(statistics: Statistics, most: int | None = None) -> tuple[Array, Array]:
    """The columns' mean, and their (columns, components) principal axes."""
    return statistics.mean, _leading(spectrum(statistics.scatter)[1], most)


def principal_axes(table: Array, weights: Array | None, most: int | None = None) -> tuple[Array, Array]:
    """As `axes_from`. With fewer rows than columns, it decomposes the rows' smaller Gram matrix."""
    if len(table) >= table.shape[1]:
        return axes_from(measure(layers.Columns(table), weights), most)
    mean = Summary.of(table, weights).mean
    centered = rescale(table, mean, row_scale=None if weights is None else np.sqrt(weights))
    values, vectors = spectrum(linalg.syrk(centered))
    return mean, _leading(linalg.matmul(vectors / np.sqrt(values)[:, None], centered), most)
