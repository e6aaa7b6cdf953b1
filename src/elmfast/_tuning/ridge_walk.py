"""The ridge of a wide layer, from a good guess. A few Cholesky factors cost far less than one eigendecomposition.

With G the columns' scatter and c their products with the target, a ridge alpha has the coefficients
β = (G + alpha·I)⁻¹c, leaves the squared error yᵀy - βᵀc - alpha·βᵀβ, and uses p - alpha·tr((G + alpha·I)⁻¹) degrees of
freedom. So generalised cross-validation needs no pass over the rows.
"""

from functools import cache

import numpy as np

from elmfast._data.rows import Block
from elmfast._solvers.base import left_out
from elmfast._solvers.factor import add_to_diagonal, try_cholesky
from elmfast._solvers.statistics import Statistics
from elmfast._stages.basis import Basis
from elmfast._tuning.ridge import AS_GOOD, Scored, candidate_alphas, generalised, log_error

LEFT_OUT_ROWS = 1024  # fewer rows differ too much in leverage for its mean to stand for all


def walk_ridge(
    basis: Basis, statistics: Statistics, n_targets: int, block: Block | None, fit_intercept: bool, guess: float
) -> Scored:
    """The nearest optimum: by leave-one-out if `block` holds the statistics' rows, and else by their mean leverage."""
    moments, p = statistics.moments(fit_intercept), len(statistics.mean) - n_targets
    cross, total, center = moments[p:, :p], moments.diagonal()[p:], statistics.mean * fit_intercept
    alphas = candidate_alphas(moments.diagonal()[:p].sum(), basis.nodes.dtype)[::2]
    H = None if block is None else basis.columns(block.X) - center[:p]

    @cache
    def error(index: int) -> float:
        if not 0 <= index < len(alphas):
            return np.inf
        if (factor := try_cholesky(add_to_diagonal(moments[:p, :p].copy(), alpha := alphas[index]))) is None:
            return np.inf
        coefficients = factor.solve(cross.copy())
        if block is None or H is None:
            explained = ((cross + alpha * coefficients) * coefficients).sum(axis=1)
            freedom = p - alpha * factor.inverse_diagonal().sum() + fit_intercept
            squares = generalised(statistics, total - explained, total, freedom)
        else:
            whitened = factor.whiten(H.copy())
            leverage = np.einsum("ij,ij->i", whitened, whitened) + fit_intercept / statistics.weight
            residuals = left_out(block.Y - center[p:] - H @ coefficients.T, leverage, block.weights).residuals
            squares = np.average(np.square(residuals), 0, block.weights)
        return float(log_error(squares, total / statistics.weight))

    index = int(np.abs(np.log(alphas / guess)).argmin())
    lowest = error(index)
    while index and error(index - 1) <= lowest + AS_GOOD / 2:
        index, lowest = index - 1, min(lowest, error(index - 1))
    while error(index + 1) < error(index) - AS_GOOD / 2:
        index += 1
    return Scored(float(alphas[index]), error(index))
