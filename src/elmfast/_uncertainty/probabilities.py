"""Class probabilities: a softmax of the scores, whose one slope is fitted to out-of-sample scores.

One positive slope keeps the order of the scores, so the likeliest class is always the predicted one.
"""

import numpy as np

from elmfast._ext.layers import evaluate
from elmfast._numbers import ROUNDING, TINY, TRACE
from elmfast._solvers.newton import Derivatives, newton
from elmfast._types import Array

_MOST_SCORES, _FEWEST_ROWS = 200_000, 1000
_FURTHEST = 1.0  # that optimism moves a score: to the border between ±1


def per_class(scores: Array) -> Array:
    """One contiguous row per class, because NumPy is slow to reduce a short axis. Two classes share one score."""
    return np.concatenate([-scores.T, scores.T]) if scores.shape[1] == 1 else np.ascontiguousarray(scores.T)


def softmax(scores: Array, slope: float) -> Array:
    shares = evaluate("decay", slope * (scores - scores.max(axis=0)))
    return shares / shares.sum(axis=0)


def labelled_scores(targets: Array, residuals: Array, weights: Array) -> tuple[Array, Array, Array]:
    """The usable rows' scores and their labels as probabilities, both by class, and their weights summing to 1."""
    rows = np.flatnonzero((weights > 0) & np.isfinite(np.einsum("ij->i", residuals)))
    if len(rows) > (most := max(_MOST_SCORES // targets.shape[1], _FEWEST_ROWS)):
        rows = np.random.default_rng(0).choice(rows, most, replace=False)
    weights, targets = weights[rows] / weights[rows].sum(), targets.take(rows, axis=0)
    # A score beyond this is an extrapolation, and one such row would set the slope for all.
    scores = per_class(np.clip(targets - residuals.take(rows, axis=0), -3, 3))
    # As if one more row had a label drawn at random, so that the slope is finite when no row is misclassified.
    smoothing = 1 / (len(rows) + 1)
    return scores, (1 - smoothing) * (per_class(targets) > 0) + smoothing / len(scores), weights


def log_loss(logits: Array, labels: Array, weights: Array) -> tuple[float, Array]:
    """Its weighted mean, and the probabilities."""
    logits = logits - logits.max(axis=0)
    totals = (shares := evaluate("decay", logits.copy())).sum(axis=0)
    return float(weights @ (np.log(totals) - (logits * labels).sum(axis=0))), shares / totals


def _likeliest_slope(scores: Array, labels: Array, weights: Array) -> tuple[float, float]:
    """With its log loss. Scores that say nothing, or tell the labels backwards, get a slope that is nearly level."""

    def derivatives(slope: Array) -> Derivatives:
        loss, shares = log_loss(slope * scores, labels, weights)
        offsets = scores - (shares * scores).sum(axis=0)
        gradient, variance = ((each * offsets).sum(axis=0) @ weights for each in (-labels, shares * offsets))
        return loss, np.array([gradient]), np.array([[variance + ROUNDING]])

    (slope,), loss, _ = newton(derivatives, np.array([2.0]), ROUNDING)
    return (float(slope), loss) if slope > TRACE else (TRACE, log_loss(TRACE * scores, labels, weights)[0])


def fit_slope(targets: Array, residuals: Array, weights: Array) -> tuple[float, float]:
    """The likeliest slope for ±1 targets, and its mean log loss. Rows whose residual is NaN are left out."""
    return _likeliest_slope(*labelled_scores(targets, residuals, weights))


def less_flattering(targets: Array, residuals: Array, weights: Array, optimism: float) -> Array:
    """Residuals whose log loss is higher by about `optimism`.

    A row that took part in the tuning has pulled its own scores along the gradient of its likelihood, so they go back
    that way.
    """
    scores, labels, each = labelled_scores(targets, residuals, weights)
    slope, _ = _likeliest_slope(scores, labels, each)
    pulls = labels - softmax(scores, slope)
    steepness = slope * each @ np.square(pulls).sum(axis=0)
    # No further than to where the scores say nothing, or they would tell the labels backwards.
    centered = (labels - (labels @ each)[:, None]) * each
    told, most = max(float(np.sum(centered * scores)), 0), float(np.sum(centered * pulls))
    back = min(optimism / (steepness + TINY), told / most if most > 0 else 0, _FURTHEST)
    probabilities = softmax(per_class(np.nan_to_num(targets - residuals)), slope)[-targets.shape[1] :].T
    return residuals + back * np.subtract(targets > 0, probabilities)
