"""The two models that any fit must beat: the mean, and a ridge regression on the scaled inputs.

With the centred, weighted inputs U = L·diag(s)·Rᵀ, every ridge alpha fits L·diag(s²/(s² + alpha))·Lᵀy. So one
decomposition, of the smaller of UᵀU and UUᵀ, gives the held-out errors of all ridges. An infinite ridge is the mean.
"""

import numpy as np

from elmfast._data.effects import level_effects
from elmfast._data.embedding import EXACT_LEVELS
from elmfast._data.rows import Block, TableRows, evenly
from elmfast._diagnosis.diagnosis import Diagnosis
from elmfast._ext import linalg
from elmfast._solvers.factor import spectrum
from elmfast._stages.codes import standardised
from elmfast._types import Array, Indices

_ALPHAS = np.append(10 ** np.arange(-9, 2.1, 0.5), np.inf)  # per unit of the rows' total weight
_MOST_TARGETS = 128  # more share one ridge, which this many choose
_MOST_VALUES = 1 << 21  # of X, beyond the tested rows


def _path_residuals(train: Block, test: Block | None, alphas: Array) -> Array:
    """(rows, alphas, targets). Without test rows they are the training rows' leave-one-out residuals."""
    weights = np.ones(len(train.X)) if train.weights is None else train.weights
    share = weights / weights.sum()
    center, level, root = share @ train.X, share @ train.Y, np.sqrt(share)[:, None]
    U = (train.X - center) * root
    if len(U) >= U.shape[1]:
        values, axes = spectrum(linalg.syrk(U.T))
    else:
        values, left = spectrum(linalg.syrk(U))
        axes = left @ U / np.sqrt(values)[:, None]
    shrink = 1 / (values[:, None] + alphas)
    projections = axes @ (U.T @ ((train.Y - level) * root))
    X, Y, _ = test or train
    rotated = (X - center) @ axes.T
    residuals = (Y - level)[:, None] - np.tensordot(rotated, shrink[:, :, None] * projections[:, None], 1)
    if test is None:
        residuals /= np.maximum(1 - share[:, None] * (1 + rotated**2 @ shrink), 1e-12)[:, :, None]
    return residuals


def _columns(diagnosis: Diagnosis, block: Block, indices: Indices) -> Array:
    """The scaled inputs. A category with too many levels to be one-hot gives their effects."""
    levels, groups = diagnosis.rows.levels, diagnosis.groups
    U, large = standardised(diagnosis.summary, levels)(block.X), np.flatnonzero(levels > EXACT_LEVELS)
    if not len(large):
        return U
    coded = block._replace(X=np.hstack([block.X[:, large], U]))
    groups = None if groups is None else groups[indices]
    return np.hstack(
        [U, level_effects(TableRows.of(coded), coded, np.arange(len(large)), levels[large], groups).of_rows]
    )


def simple_residuals(diagnosis: Diagnosis, tested: Indices) -> tuple[Array, Array, float]:
    """The tuned linear model's and the mean's held-out residuals at these rows, under the diagnosis's folds.

    Also gives the linear model's ridge, for all the rows.
    """
    others = diagnosis.counted[evenly(len(diagnosis.counted), min(_MOST_VALUES // diagnosis.rows.n_inputs, 16_000))]
    indices = np.union1d(tested, others)
    weights = diagnosis.weights
    indices = indices if weights is None else indices[weights[indices] > 0]
    block = diagnosis.rows.with_weights(weights).take(indices)
    block = block._replace(X=_columns(diagnosis, block, indices))
    places = np.searchsorted(indices, tested)

    def path(block: Block, alphas: Array) -> Array:
        if not diagnosis.folds or not diagnosis.scheme:
            return _path_residuals(block, None, alphas)[places]
        residuals = np.zeros((len(indices), len(alphas), block.Y.shape[1]))
        for train, test in diagnosis.scheme(indices):
            residuals[test] = _path_residuals(block.take(train), block.take(test), alphas)
        return residuals[places]

    alphas = _ALPHAS
    if (n_targets := block.Y.shape[1]) > _MOST_TARGETS:
        some = path(block._replace(Y=block.Y[:, evenly(n_targets, _MOST_TARGETS)]), alphas)
        alphas = alphas[[np.einsum("iat,iat->a", some, some).argmin(), -1]]
    residuals = path(block, alphas)
    best = np.einsum("iat,iat->at", residuals, residuals).argmin(axis=0)
    alpha = min(alphas[best].min(), 1e6) * (diagnosis.rows.n_rows if weights is None else weights.sum())
    return residuals[:, best, np.arange(len(best))], residuals[:, -1], float(alpha)
