"""Every ridge of one regression, from one eigendecomposition.

Let the centred, weighted columns have the scatter V·diag(s)·Vᵀ, and let p be their products with a target along V. The
ridge alpha then has the coefficients V·p/(s + alpha), and a row u has the leverage Σ(uᵀV)²/(s + alpha). It uses
Σs/(s + alpha) degrees of freedom. So each further ridge costs only a division.
"""

import numpy as np

from elmfast._data.blocks import Block
from elmfast._ext.layers import Columns
from elmfast._numbers import ROUNDING, TINY
from elmfast._solvers.base import Folds
from elmfast._solvers.factor import spectrum
from elmfast._solvers.statistics import Statistics, measure
from elmfast._types import Array, Indices

_CANDIDATES = 10 ** np.arange(1, -11.1, -1 / 3)  # times the columns' total scatter
LINEAR_ALPHAS = np.logspace(-9, 2, 23)  # for a regression on standardised columns, per unit of the rows' weight
_FLOAT32_FLOOR = 1e-7  # smaller ridges would fit the rounding errors
AS_GOOD = 0.01  # in log squared error. Of such ridges the largest wins: it is the safest on unusual rows


def log_error(squared_errors: Array) -> Array:
    """The mean logarithm over the targets, which are the last axis."""
    return np.log(squared_errors + TINY).mean(axis=-1)


class Moments:
    """All that a ridge regression of the last columns of some statistics on the others needs to know."""

    def __init__(self, statistics: Statistics, n_targets: int, fit_intercept: bool, dtype: str = "float64") -> None:
        moments, p = statistics.moments(fit_intercept), len(statistics.mean) - n_targets
        self.count, self.weight, self.fit_intercept = statistics.count, statistics.weight, fit_intercept
        self.scatter, self.cross, self.total = moments[:p, :p], moments[p:, :p], moments.diagonal()[p:]
        self.center, self.level = np.split(statistics.mean * fit_intercept, [p])
        # They descend. The total scatter of constant columns can round below 0.
        shares = _CANDIDATES[(_CANDIDATES >= _FLOAT32_FLOOR) | (dtype == "float64")]
        self.alphas = shares * (abs(self.scatter.trace()) or 1)

    def generalised_errors(self, explained: Array, freedom: Array) -> Array:
        """Generalised cross-validation's mean squared errors, from the sums of squares that a fit explains."""
        # Counting the freedom 1.4 times guards against the dip near interpolation.
        slack = np.maximum(1 - 1.4 * (freedom + self.fit_intercept) / self.count, ROUNDING)
        return np.maximum(self.total - explained, ROUNDING * self.total) / self.weight / slack**2


class RidgePath:
    def __init__(self, moments: Moments) -> None:
        self.moments = moments
        self.values, self.vectors = spectrum(moments.scatter)
        self.projections = self.vectors @ moments.cross.T  # (rank, targets)

    @classmethod
    def of(cls, block: Block) -> "RidgePath":
        """Of the targets on the columns X, with an intercept."""
        return cls(Moments(measure(Columns(block.X, block.Y), block.weights), block.Y.shape[1], True))

    def best_alpha(self) -> float:
        """By generalised cross-validation."""
        alphas = self.moments.alphas
        shrunk = self.values + alphas[:, None]
        explained = (shrunk + alphas[:, None]) / shrunk**2 @ self.projections**2
        errors = log_error(self.moments.generalised_errors(explained, (self.values / shrunk).sum(1, keepdims=True)))
        return float(alphas[np.argmax(errors <= errors.min() + AS_GOOD)])

    def residuals(self, block: Block, alphas: Array, leave_out: bool) -> Array:
        """(rows, alphas, targets). The alphas are per unit of weight. `leave_out` is for the path's own rows."""
        moments, shrink = self.moments, 1 / (self.values[:, None] + alphas * self.moments.weight)
        rotated = (block.X - moments.center) @ self.vectors.T
        fitted = np.tensordot(rotated, shrink[:, :, None] * self.projections[:, None], 1)
        leverage = rotated**2 @ shrink + moments.fit_intercept / moments.weight
        slack = np.maximum(1 - leave_out * block.weights[:, None] * leverage, ROUNDING)
        return ((block.Y - moments.level)[:, None] - fitted) / slack[:, :, None]


def held_out_ridges(block: Block, alphas: Array, folds: Folds = ()) -> Array:
    """(rows, alphas, targets) residuals of ridge regressions on X: on the folds, or else leaving one out.

    The alphas are per unit of the rows' weight, and an infinite one gives the mean. A row that no fold tests has 0.
    """
    if block.X.shape[1] > len(block.X):  # the same regression, on as many columns as rows
        block = block._replace(X=np.ascontiguousarray(np.transpose(np.linalg.qr(block.X.T, "r"))))
    if not folds:
        return RidgePath.of(block).residuals(block, alphas, leave_out=True)
    residuals = np.zeros((len(block.X), len(alphas), block.Y.shape[1]))
    for train, test in folds:
        residuals[test] = RidgePath.of(block.take(train)).residuals(block.take(test), alphas, leave_out=False)
    return residuals


def best_ridges(residuals: Array) -> Indices:
    """For each target, the place of the alpha with the least squared error."""
    return np.einsum("iat,iat->at", residuals, residuals).argmin(axis=0)
