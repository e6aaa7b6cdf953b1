"""The ridge of a wide layer, from a good guess. A few Cholesky factors cost far less than one eigendecomposition.

With G the columns' scatter and c their products with the target, a ridge alpha has the coefficients
β = (G + alpha·I)⁻¹c, leaves the squared error yᵀy - βᵀc - alpha·βᵀβ, and uses p - alpha·tr((G + alpha·I)⁻¹) degrees of
freedom. So generalised cross-validation needs no pass over the rows.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from elmfast._data.rows import Block
from elmfast._solvers.base import left_out
from elmfast._solvers.factor import Factor, factor_ridged
from elmfast._solvers.statistics import Statistics
from elmfast._stages.basis import Basis
from elmfast._tuning.ridge import AS_GOOD, Scored, candidate_alphas, generalised, log_error
from elmfast._types import Array

LEFT_OUT_ROWS = 1024  # fewer rows differ too much in leverage for its mean to stand for all
# A few rows' errors may be small by luck where the fit is free to swing. So they are multiplied by this power of the
# factor by which that freedom raises the expected squared error, which no luck moves.
_CAUTION = 0.2


class Ridges:
    """The fits of some rows. Errors are the targets' mean squared ones, as a function of alpha."""

    def __init__(self, basis: Basis, statistics: Statistics, n_targets: int, fit_intercept: bool) -> None:
        self.basis, self.statistics, self.fit_intercept = basis, statistics, fit_intercept
        moments, p = statistics.moments(fit_intercept), len(statistics.mean) - n_targets
        self.scatter, self.cross, self.total = moments[:p, :p], moments[p:, :p], moments.diagonal()[p:]
        self.center, self.level = np.split(statistics.mean * fit_intercept, [p])

    def _solve(self, alpha: float) -> tuple[Array, Factor]:
        factor = factor_ridged(self.scatter.copy, alpha)
        return factor.solve(self.cross.copy()), factor

    def generalised_errors(self, alpha: float) -> Array:
        coefficients, factor = self._solve(alpha)
        explained = ((self.cross + alpha * coefficients) * coefficients).sum(axis=1)
        freedom = len(self.scatter) - alpha * factor.inverse_diagonal().sum() + self.fit_intercept
        return generalised(self.statistics, self.total - explained, self.total, freedom)

    def left_out_errors(self, block: Block) -> Callable[[float], Array]:
        """`block` holds the rows."""
        H, Y = self.basis.columns(block.X) - self.center, block.Y - self.level

        def errors(alpha: float) -> Array:
            coefficients, factor = self._solve(alpha)
            whitened = factor.whiten(H.copy())
            leverage = np.einsum("ij,ij->i", whitened, whitened) + self.fit_intercept / self.statistics.weight
            residuals, deviation, _ = left_out(Y - H @ coefficients.T, leverage, block.weights)
            return np.average(np.square(residuals), 0, block.weights) * np.mean(np.square(deviation)) ** _CAUTION

        return errors

    def walk(self, errors: Callable[[float], Array], guess: float) -> Scored:
        """To the optimum that is nearest to the guess."""
        alphas = candidate_alphas(self.scatter.trace(), self.basis.nodes.dtype)[::2]

        @cache
        def error(index: int) -> float:
            return float(log_error(errors(alphas[index]), self.total / self.statistics.weight))

        index = int(np.abs(np.log(alphas / guess)).argmin())
        lowest = error(index)
        while index and error(index - 1) <= lowest + AS_GOOD / 2:
            index, lowest = index - 1, min(lowest, error(index - 1))
        while index + 1 < len(alphas) and error(index + 1) < error(index) - AS_GOOD / 2:
            index += 1
        return Scored(float(alphas[index]), error(index))
