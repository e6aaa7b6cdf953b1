"""Tune one member, y = Φw + drift + noise, by its marginal likelihood.

Each gain wᵢ has a normal prior with a variance vᵢ of its own: automatic relevance determination. The log variances
have a joint normal prior, which ties together the lags of one sensor, and neighbouring lags of all sensors.
Whitening by the drift leaves a ridge regression. If γᵢ is the share of wᵢ that the data determine, and
aᵢ = wᵢ²/(vᵢ·noise), the likelihood's slope in log vᵢ is (aᵢ - γᵢ)/2, and its curvature about (aᵢ + γᵢ)/4. Newton steps
on those alternate with steps on the drift, which sees the residual and a few draws of its uncertainty (EM).
"""

from typing import Any, NamedTuple

import numpy as np

from elmfast._ext import linalg
from elmfast._ext.sensing import whiten
from elmfast._numbers import LOOSE_TIE, ROUNDING, TIE
from elmfast._sensor.drift import LONGEST_STEP, NO_DRIFT, improve_drift
from elmfast._solvers.factor import Cholesky, add_to_diagonal
from elmfast._types import Array

_INTERCEPT_SCALE = 300.0  # over the noise
_LARGEST = 15.0  # of a log variance over the noise: beyond it, rounding shows in the filters
_DRAWS = 7
CLEARLY_LIKELIER = 5  # a difference in log likelihood


class MemberDesign(NamedTuple):
    columns: Array  # (samples, gains): ones, then centred features
    typical: Array  # the features' log variances, up to a constant,
    prior: Array  # and the covariance of those


class Posterior(NamedTuple):
    """In units of the gains' prior deviations, `scales`."""

    scales: Array
    drift: Array
    gram: Array  # of the whitened columns
    factor: Cholesky  # of the precision
    mean: Array
    noise: float

    @property
    def gains(self) -> Array:
        return self.mean * self.scales


def moments_of(clocks: Array, design: MemberDesign, y: Array, drift: Array) -> Array:
    """The lower triangle of the moments of the whitened columns and y."""
    return linalg.syrk(whiten(clocks, drift, np.column_stack([design.columns, y]))[0].T)


def _cholesky(matrix: Array, ridge: Any) -> Cholesky:
    """Overwrites the matrix."""
    linalg.cholesky(add_to_diagonal(matrix, ridge))
    return Cholesky(matrix)


def posterior(moments: Array, scales: Array, drift: Array, n: int) -> Posterior:
    gram, projection = moments[:-1, :-1] * scales * scales[:, None], moments[-1, :-1] * scales
    factor = _cholesky(gram.copy(), 1 + ROUNDING * gram.diagonal())
    half = factor.whiten(projection[None])
    noise = max(moments[-1, -1] - float(np.vdot(half, half)), TIE * n) / n
    return Posterior(scales, drift, gram, factor, factor.whiten(half, transposed=True)[0], noise)


def _newton_step(found: Posterior, prior: Array, offsets: Array) -> Array:
    """The new offsets of the log variances from their typical values."""
    determined = np.maximum(1 - found.factor.inverse_diagonal()[1:], ROUNDING)
    used = found.mean[1:] ** 2 / found.noise
    root = np.sqrt((determined + used) / 4)
    pull = root * offsets + (used - determined) / (2 * root)
    step = prior @ (root * _cholesky(prior * root * root[:, None], 1).solve(pull[None])[0]) - offsets
    return offsets + step / max(1, np.abs(step).max() / LONGEST_STEP)


def tune(clocks: Array, design: MemberDesign, y: Array, start: Array | None, seed: int, rounds: int) -> Posterior:
    """`start` is the drift to begin with, or None for a member without any."""
    n, size = design.columns.shape
    typical = design.typical + np.log(4 / (np.exp(design.typical) @ design.columns[:, 1:].var(axis=0) + LOOSE_TIE))
    offsets, drift = np.zeros(size - 1), NO_DRIFT if start is None else start
    draws = np.random.default_rng(seed).choice([-1.0, 1.0], (_DRAWS, size)) / np.sqrt(_DRAWS)

    def current() -> Posterior:
        scales = np.append(_INTERCEPT_SCALE, np.exp(np.minimum(typical + offsets, _LARGEST) / 2))
        return posterior(moments, scales, drift, n)

    moments = moments_of(clocks, design, y, drift)
    for _ in range(rounds):
        for _ in range(2):
            offsets = _newton_step(found := current(), design.prior, offsets)
        if start is not None:
            wobble = found.factor.whiten(draws * np.sqrt(found.noise), transposed=True)
            residuals = linalg.matmul(design.columns, (np.vstack([found.mean, wobble]) * found.scales).T)
            residuals[:, 0] -= y
            drift, noise = improve_drift(clocks, residuals, drift, start)
            typical = typical + np.log(found.noise / noise)  # the gains' prior stays what it was, in units of y
            moments = moments_of(clocks, design, y, drift)
    return current()
