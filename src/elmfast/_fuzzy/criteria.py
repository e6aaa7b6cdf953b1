"""How the fuzzy models choose their ridge and their bandwidth, once the rows are shared out.

A ridge alpha stands for a normal prior on the coefficients. Let s be the eigenvalues of a model's weighted scatter, and
p the targets' cross moments along its eigenvectors. With one noise variance for all models, -2·log of the marginal
likelihood is n·log(Σy² - Σp²/(s + alpha)) + Σlog(1 + s/alpha), up to a constant (MacKay's evidence).
"""

from typing import NamedTuple

import numpy as np

from elmfast._fuzzy.loop import LEAST_RESIDUAL, Sharing
from elmfast._numbers import ROUNDING, TINY
from elmfast._robust.correntropy import DEVIATIONS_PER_BANDWIDTH
from elmfast._robust.deviation import robust_deviation
from elmfast._solvers.factor import row_squares
from elmfast._solvers.ridge_path import Moments, RidgePath
from elmfast._solvers.statistics import Statistics
from elmfast._types import Array

_RELATIVE_ALPHAS = np.logspace(2, -11, 105)


class LikeliestRidge(NamedTuple):
    alpha: float
    cost: float  # -2·log of the marginal likelihood
    eigenvalues: Array  # of all models


def _path(moments: Array, n_rows: int, n_targets: int) -> RidgePath:
    weight, sums = moments[0, 0] or 1, moments[1:, 0]
    statistics = Statistics(n_rows, weight, sums / weight, moments[1:, 1:] - np.outer(sums, sums / weight))
    return RidgePath(Moments(statistics, n_targets, fit_intercept=True))


def likeliest_ridge(moments: Array, n_rows: int, n_targets: int) -> LikeliestRidge:
    paths = [_path(model, n_rows, n_targets) for model in moments]
    values, total = np.concatenate([path.values for path in paths]), sum(path.moments.total.sum() for path in paths)
    explained = np.concatenate([row_squares(path.projections) for path in paths])
    alphas = (values.max(initial=0) or 1) * _RELATIVE_ALPHAS[:, None]
    misfit = np.maximum(total - (explained / (values + alphas)).sum(axis=1), ROUNDING * abs(total) + TINY)
    costs = max(n_rows - len(paths), 1) * np.log(misfit) + np.log1p(values / alphas).sum(axis=1)
    # Where the likelihood is level, rounding must not be what decides.
    best = np.argmax(costs <= costs.min() + 0.01)
    return LikeliestRidge(float(alphas[best, 0]), float(costs[best]), values)


def automatic_bandwidth(sharing: Sharing) -> float:
    """Set by the noisiest model that holds a fair share of the rows, so that a quiet regime cannot outlaw the rest."""
    nearest = sharing.memberships.argmax(axis=1)
    held = np.bincount(nearest, minlength=sharing.memberships.shape[1])
    groups = (sharing.sizes[nearest == model] for model in np.flatnonzero(held >= held.mean() / 2))
    return DEVIATIONS_PER_BANDWIDTH * max(LEAST_RESIDUAL, *map(robust_deviation, groups))
