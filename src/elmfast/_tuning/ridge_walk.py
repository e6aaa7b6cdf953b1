"""The ridge of a layer, from a good guess. A few Cholesky factors cost far less than one eigendecomposition.

With G the columns' scatter and c their products with the target, a ridge alpha has the coefficients
β = (G + alpha·I)⁻¹c, leaves the squared error yᵀy - βᵀc - alpha·βᵀβ, and uses p - alpha·tr((G + alpha·I)⁻¹) degrees of
freedom. So generalised cross-validation needs no pass over the rows. It serves for many independent rows. Few rows are
left out one by one, and dependent ones by folds.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np

from elmfast._data.blocks import Block
from elmfast._numbers import TINY
from elmfast._solvers.base import Folds, left_out
from elmfast._solvers.factor import Factor, factor_ridged, row_squares
from elmfast._solvers.ridge_path import AS_GOOD, Moments, log_error
from elmfast._solvers.statistics import measure_basis
from elmfast._stages.basis import Basis
from elmfast._tuning.walk import walk
from elmfast._types import Array
from elmfast._uncertainty.probabilities import fit_slope

LEFT_OUT_ROWS = 1024  # fewer rows differ too much in leverage for its mean to stand for all
# A few rows' errors may be small by luck where the fit is free to swing. So they are multiplied by this power of the
# factor by which that freedom raises the expected squared error, which no luck moves.
_CAUTION = 0.2

Cost: TypeAlias = Callable[[float], float]  # of a ridge: the logarithm of a held-out error


class Scored(NamedTuple):
    alpha: float
    cost: float


def log_cost(block: Block, residuals: Array, of_classes: bool) -> float:
    """The logarithm of the log loss, or the mean over the targets of that of the squared error."""
    if of_classes:
        return float(np.log(fit_slope(block.Y, residuals, block.weights)[1] + TINY))
    return float(log_error(block.weights @ np.square(residuals) / block.weights.sum()))


def _solve(moments: Moments, alpha: float) -> tuple[Array, Factor]:
    factor = factor_ridged(moments.scatter.copy, alpha)
    return factor.solve(moments.cross.copy()), factor


def by_gcv(moments: Moments) -> Cost:
    def cost(alpha: float) -> float:
        coefficients, factor = _solve(moments, alpha)
        explained = ((moments.cross + alpha * coefficients) * coefficients).sum(axis=1)
        freedom = len(moments.scatter) - alpha * factor.inverse_diagonal().sum()
        return float(log_error(moments.generalised_errors(explained, freedom)))

    return cost


def by_leaving_out(moments: Moments, tested: Block, of_classes: bool) -> Cost:
    """The tested rows are among those of the moments, and hold the layer's columns."""
    H = tested.X - moments.center

    def cost(alpha: float) -> float:
        coefficients, factor = _solve(moments, alpha)
        leverage = row_squares(factor.whiten(H.copy())) + moments.fit_intercept / moments.weight
        residuals, deviation, _ = left_out(tested.Y - moments.level - H @ coefficients.T, leverage, tested.weights)
        caution = 0 if of_classes else _CAUTION * np.log(np.mean(np.square(deviation)))
        return log_cost(tested, residuals, of_classes) + caution

    return cost


def by_folds(moments: Moments, basis: Basis, block: Block, folds: Folds, of_classes: bool) -> Cost:
    """The moments are the block's."""
    n_targets, tested = block.Y.shape[1], block.take(np.concatenate([test for _, test in folds]))
    parts = [Moments(measure_basis(basis, block.take(train)), n_targets, moments.fit_intercept) for train, _ in folds]
    columns = [basis.columns(block.X[test]) - part.center for part, (_, test) in zip(parts, folds, strict=True)]

    def cost(alpha: float) -> float:
        predictions = [
            part.level + H @ _solve(part, alpha * part.weight / moments.weight)[0].T
            for part, H in zip(parts, columns, strict=True)
        ]
        return log_cost(tested, tested.Y - np.concatenate(predictions), of_classes)

    return cost


def walk_ridge(moments: Moments, cost: Cost, guess: float) -> Scored:
    """To the optimum that is nearest to the guess."""
    alphas = moments.alphas[::2][::-1]
    start = np.abs(np.log(alphas / guess)).argmin()
    cost_at = cache(lambda place: cost(alphas[place]))
    place = walk(cost_at, int(start), range(len(alphas)), (-AS_GOOD / 2, AS_GOOD / 2))
    return Scored(float(alphas[place]), cost_at(place))
