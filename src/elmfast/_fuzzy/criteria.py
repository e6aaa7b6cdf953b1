"""How the fuzzy models choose their ridge, their bandwidth and their number. Targets have a spread of 1."""

from math import lgamma
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from elmfast._ext.layers import evaluate
from elmfast._fuzzy.loop import ROUNDING
from elmfast._solvers.factor import spectrum
from elmfast._types import Array

_RELATIVE_ALPHAS = np.logspace(2, -11, 105)
_DEVIATIONS_PER_BANDWIDTH = 3
_LEAST_DEVIATION = 1e-7
_OUTLIER_RANGE = 10
_MIXTURE_STEPS = 6
_TAILS = (100, 2.5)


class Spectra(NamedTuple):
    """The models' ridge problems, diagonalised: all that the marginal likelihood needs."""

    values: list[Array]  # per model, the eigenvalues of its columns' scatter
    explained: Array  # per eigenvalue, over all models: the squared cross moment with the targets
    total: float  # the targets' scatter
    n_targets: int

    @classmethod
    def of(cls, moments: Array, n_targets: int) -> "Spectra":
        values, explained, total, p = [], [], 0.0, moments.shape[1] - 1 - n_targets
        for model in moments:
            sums = model[1:, 0]
            scatter = model[1:, 1:] - np.outer(sums, sums / (model[0, 0] or 1))
            eigenvalues, vectors = spectrum(scatter[:p, :p])
            values.append(eigenvalues)
            explained.append(np.square(np.einsum("kj,tj->kt", vectors, scatter[p:, :p])).sum(axis=1))
            total += scatter.diagonal()[p:].sum()
        return cls(values, np.concatenate(explained), total, n_targets)

    @property
    def largest(self) -> float:
        return max(float(values.max(initial=0)) for values in self.values) or 1.0

    def best_alpha(self, n_rows: int) -> tuple[float, float]:
        """The ridge of greatest marginal likelihood under one noise variance, and -2·log of that, up to a constant."""
        values, alphas = np.concatenate(self.values), self.largest * _RELATIVE_ALPHAS[:, None]
        misfit = np.maximum(self.total - (self.explained / (values + alphas)).sum(axis=1), 1e-12 * self.total)
        scores = max(n_rows - len(self.values), 1) * np.log(np.maximum(misfit, 1e-300))
        scores += np.log1p(values / alphas).sum(axis=1)
        # Where the likelihood is level, rounding must not be what decides.
        best = np.argmax(scores <= scores.min() + 0.01)
        return float(alphas[best, 0]), float(scores[best])

    def degrees_of_freedom(self, alpha: float) -> Array:
        return np.array([1 + np.sum(values / (values + alpha)) for values in self.values])


def weighted_quantile(values: Array, weights: Array, share: float) -> float:
    order = np.argsort(values)
    reached = np.cumsum(weights[order])
    return float(values[order[np.searchsorted(reached, (share - 1e-9) * reached[-1])]])


def weighted_deviation(sizes: Array, weights: Array, least: float = _LEAST_DEVIATION) -> float:
    """From the median of absolute residuals, or from a higher quantile where most of them are exactly 0."""
    for share in (0.5, 0.75, 0.9):
        size = weighted_quantile(sizes, weights, share)
        if size > least:
            return size / float(ndtri((1 + share) / 2))
    return least


def automatic_bandwidth(memberships: Array, sizes: Array, weights: Array) -> float:
    """Set by the noisiest model that holds a fair share of the rows, so that a quiet regime cannot outlaw the rest."""
    n_models, nearest = memberships.shape[1], memberships.argmax(axis=1)
    held = np.bincount(nearest, weights, n_models)
    groups = (nearest == model for model in np.flatnonzero(held >= 0.5 * held.mean()))
    return _DEVIATIONS_PER_BANDWIDTH * max(weighted_deviation(sizes[rows], weights[rows]) for rows in groups)


def _mixture_likelihood(errors: Array, weights: Array, n_targets: int, tails: float, outliers: bool) -> float:
    """The log-likelihood under Student's t with `tails` degrees of freedom, after EM on the shares and variances."""
    n_models, least = len(errors), errors.min(axis=0)
    pooled = weighted_deviation(np.sqrt(least), weights) ** 2 if outliers else np.average(least, weights=weights)
    pooled = max(pooled / n_targets, ROUNDING)
    variances, shares = np.full((n_models, 1), pooled), np.ones((n_models + outliers, 1))
    scores = np.full((len(shares), len(weights)), -n_targets * np.log(_OUTLIER_RANGE))
    power = (tails + n_targets) / 2
    for _ in range(_MIXTURE_STEPS):
        stretch = 1 + errors / (tails * variances)
        peak = lgamma(power) - lgamma(tails / 2) - n_targets / 2 * np.log(np.pi * tails * variances)
        scores[:n_models] = peak - power * np.log(stretch)
        joint = scores + np.log(shares / shares.sum())
        top = joint.max(axis=0)
        joint = evaluate("decay", joint - top)
        total = joint.sum(axis=0)
        joint *= weights / total
        shares = joint.sum(axis=1, keepdims=True) + 1
        spread = np.einsum("ik,ik->i", joint[:n_models], errors / stretch)[:, None] * (2 * power / tails)
        variances = (spread / n_targets + pooled) / shares[:n_models]
    return float(np.sum(weights * (top + np.log(total))))


def information_criterion(errors: Array, weights: Array, freedom: Array, n_targets: int, outliers: bool) -> float:
    """BIC, corrected for few rows, of the mixture that has these models as its means.

    Its noise is nearly Gaussian or heavy-tailed, whichever fits better: otherwise extra models would pose as the tails.
    With `outliers`, a uniform component takes the rows that no model explains.
    """
    n_rows, n_models = errors.shape
    n_values, n_parameters = n_rows * n_targets, n_targets * freedom.sum() + 2 * n_models - 1
    if n_parameters >= n_values - 1:
        return np.inf
    errors, weights = np.minimum(errors.T, 1e100, order="C"), weights * (n_rows / weights.sum())
    likelihood = max(_mixture_likelihood(errors, weights, n_targets, tails, outliers) for tails in _TAILS)
    return float(-2 * likelihood + n_parameters * np.log(n_rows) * n_values / (n_values - n_parameters - 1))
