"""The columns that fuzzy models regress on, centred and seen along orthonormal axes.

Such axes change neither a ridge fit nor a distance. They leave out directions in which no row varies, so that there
are at most as many columns as rows.
"""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.linalg import svd

from elmfast._data.rows import row_slices
from elmfast._data.summary import Summary
from elmfast._ext import linalg
from elmfast._features.mixture import Clip
from elmfast._features.stages import Chain, Dense, Expansion, Scale, Stage, chain
from elmfast._solvers.factor import EPSILON, spectrum
from elmfast._solvers.statistics import Columns, Statistics, measure
from elmfast._types import Array

# Curved columns follow an input this far beyond its training range, as a share of that range, and then stay level.
_REACH = 0.25


class Space(NamedTuple):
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
    return (
        chain(*first, Expansion(last, weights, bias)) if isinstance(last, Dense) else chain(stage, Dense(weights, bias))
    )


def within_reach(summary: Summary, scale: Scale) -> Chain:
    """Scaled inputs that cannot drive a polynomial or a smooth expansion far from its training values."""
    low, high = scale(np.array([summary.low, summary.high]))
    return chain(scale, Clip(low - _REACH * (high - low), high + _REACH * (high - low)))


def principal_axes(
    columns_of: Callable[[slice], Columns], shape: tuple[int, int], weights: Array | None, most: int | None = None
) -> tuple[Array, Array]:
    """The columns' weighted mean, and their (columns, components) axes by falling variance. There is at least one."""
    n_rows, width = shape
    if n_rows < width:
        table = columns_of(slice(None)).fill(slice(None), np.empty(shape), np.zeros(width))
        mean = Summary.of(table, weights).mean
        centered = table - mean if weights is None else (table - mean) * np.sqrt(weights)[:, None]
        _, sizes, vectors = svd(centered, full_matrices=False, check_finite=False, lapack_driver="gesvd")
        vectors = vectors[sizes**2 > width * EPSILON * sizes[0] ** 2]
    else:
        parts = (measure(columns_of(at), None if weights is None else weights[at]) for at in row_slices(*shape))
        statistics = reduce(Statistics.merge, parts)
        mean, vectors = statistics.mean, spectrum(statistics.moments(True))[1][::-1]
    if not len(vectors):
        return mean, np.eye(width, 1)
    vectors = vectors[:most]
    signs = np.sign(vectors[np.arange(len(vectors)), np.abs(vectors).argmax(axis=1)])
    return mean, np.ascontiguousarray(vectors.T * signs)
