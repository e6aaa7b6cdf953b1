"""The ridge of an explicit layer: decompose once, then score every candidate in closed form."""

from functools import partial
from typing import NamedTuple

import numpy as np

from elmfast._data.rows import Block, row_slices
from elmfast._ext.linalg import matmul
from elmfast._solvers.base import Folds
from elmfast._solvers.factor import spectrum
from elmfast._solvers.statistics import Statistics, measure_basis
from elmfast._stages.basis import Basis
from elmfast._types import Array

_CANDIDATES = 10 ** np.arange(1, -11.1, -1 / 3)  # times the columns' total scatter
AS_GOOD = 0.01  # in log squared error. Of such ridges the largest wins: it is the safest on unusual rows
_FLOAT32_FLOOR = 1e-7  # smaller ridges would fit the rounding errors


class Scored(NamedTuple):
    alpha: float
    error: float  # the mean over the targets of the log mean squared error


def candidate_alphas(scatter: float, dtype: str) -> Array:
    """Descending. The total scatter of constant columns can round below 0."""
    return _CANDIDATES[(_CANDIDATES >= _FLOAT32_FLOOR) | (dtype == "float64")] * (abs(scatter) or 1)


def log_error(squared_errors: Array, variances: Array) -> Array:
    """The mean over the targets, which are the last axis."""
    return np.log(np.maximum(squared_errors, 1e-20 * variances + 1e-300)).mean(axis=-1)


def generalised(statistics: Statistics, left: Array, total: Array, freedom: Array) -> Array:
    """Generalised cross-validation's mean squared error, from the sum of squares that is `left` of the `total`."""
    # Counting the freedom 1.4 times guards against the dip near interpolation.
    slack = np.maximum(1 - 1.4 * freedom / statistics.count, 1e-9)
    return np.maximum(left, 1e-13 * total) / statistics.weight / slack**2


class RidgePath:
    def __init__(self, statistics: Statistics, n_targets: int, fit_intercept: bool, dtype: str = "float64") -> None:
        moments, p = statistics.moments(fit_intercept), len(statistics.mean) - n_targets
        self.statistics, self.fit_intercept = statistics, fit_intercept
        self.center = statistics.mean * fit_intercept
        self.total = moments.diagonal()[p:].copy()
        self.alphas = candidate_alphas(moments.diagonal()[:p].sum(), dtype)
        self.values, self.vectors = spectrum(moments[:p, :p])
        self.projections = self.vectors @ moments[p:, :p].T  # (rank, targets)

    def best(self, squared_errors: Array) -> Scored:
        """From (alphas, targets) mean squared errors."""
        errors = log_error(squared_errors, self.total / self.statistics.weight)
        index = np.argmax(errors <= errors.min() + AS_GOOD)
        return Scored(float(self.alphas[index]), float(errors[index]))

    def generalised_errors(self) -> Array:
        shrink = self.values[:, None] + self.alphas
        explained = ((shrink + self.alphas) / shrink**2).T @ self.projections**2
        freedom = (self.values[:, None] / shrink).sum(axis=0) + self.fit_intercept
        return generalised(self.statistics, self.total - explained, self.total, freedom[:, None])

    def squared_errors(self, basis: Basis, block: Block, alphas: Array, leave_out: bool) -> Array:
        """Σw·r² over the block, as (alphas, targets). `leave_out` is for rows that the statistics contain."""
        p, shrink = self.vectors.shape[1], 1 / (self.values[:, None] + alphas)
        coefficients = (shrink[:, :, None] * self.projections[:, None, :]).reshape(len(shrink), -1)
        total = np.zeros((len(alphas), len(self.total)))
        for which in row_slices(len(block.X), 2 * (p + total.size)):
            X, Y, weights = block.take(which)
            weights = np.ones(len(X)) if weights is None else weights
            rotated = matmul(basis.columns(X) - self.center[:p], self.vectors.T)
            residuals = (Y - self.center[p:])[:, None] - matmul(rotated, coefficients).reshape(len(X), *total.shape)
            if leave_out:
                leverage = matmul(rotated**2, shrink) + self.fit_intercept / self.statistics.weight
                residuals /= np.maximum(1 - weights[:, None] * leverage, 1e-12)[:, :, None]
            total += np.einsum("i,iat,iat->at", weights, residuals, residuals)
        return total


def alpha_by_gcv(statistics: Statistics, n_targets: int, fit_intercept: bool, dtype: str = "float64") -> float:
    """Generalised cross-validation, for rows that are many or gone."""
    path = RidgePath(statistics, n_targets, fit_intercept, dtype)
    return path.best(path.generalised_errors()).alpha


def score_basis(
    basis: Basis, block: Block, folds: Folds | None, fit_intercept: bool, statistics: Statistics | None = None
) -> Scored:
    """The best ridge for the block and its held-out error, by leave-one-out unless there are folds."""
    make_path = partial(RidgePath, n_targets=block.Y.shape[1], fit_intercept=fit_intercept, dtype=basis.nodes.dtype)
    path = make_path(statistics or measure_basis(basis, block))
    if not len(path.values):
        return Scored(float(path.alphas[0]), np.inf)
    total = path.squared_errors(basis, block, path.alphas, leave_out=True) if not folds else 0.0
    for train, test in folds or ():
        fold = make_path(measure_basis(basis, block.take(train)))
        alphas = path.alphas * fold.statistics.weight / path.statistics.weight
        total = total + fold.squared_errors(basis, block.take(test), alphas, leave_out=False)
    return path.best(np.asarray(total) / path.statistics.weight)
