"""Class probabilities: a softmax of the scores, whose one slope is fitted to out-of-sample scores.

One positive slope keeps the order of the scores, so the likeliest class is always the predicted one.
"""

import numpy as np

from elmfast._ext.layers import evaluate
from elmfast._types import Array

_MOST_SCORES, _FEWEST_ROWS = 200_000, 1000
_SLOPES = 1e-3, 1e3
_STEPS = 60
_FURTHEST = 1.0  # that optimism moves a score: to the border between ±1


def per_class(scores: Array) -> Array:
    """One contiguous row per class, because NumPy is slow to reduce a short axis. Two classes share one score."""
    return np.concatenate([-scores.T, scores.T]) if scores.shape[1] == 1 else np.ascontiguousarray(scores.T)


def softmax(scores: Array, slope: float) -> Array:
    shares = evaluate("decay", slope * (scores - scores.max(axis=0)))
    return shares / shares.sum(axis=0)


def labelled_scores(targets: Array, residuals: Array, weights: Array | None) -> tuple[Array, Array, Array]:
    """The usable rows' scores and their labels as probabilities, both by class, and their weights summing to 1."""
    weights = np.ones(len(targets)) if weights is None else weights
    rows = np.flatnonzero((weights > 0) & np.isfinite(np.einsum("ij->i", residuals)))
    if len(rows) > (most := max(_MOST_SCORES // targets.shape[1], _FEWEST_ROWS)):
        rows = np.random.default_rng(0).choice(rows, most, replace=False)
    weights, targets = weights[rows] / weights[rows].sum(), targets.take(rows, axis=0)
    # A score beyond this is an extrapolation, and one such row would set the slope for all.
    scores = per_class(np.clip(targets - residuals.take(rows, axis=0), -3, 3))
    # As if one more row had a label drawn at random, so that the slope is finite when no row is misclassified.
    doubt = 1 / (len(rows) + 1)
    return scores, (1 - doubt) * (per_class(targets) > 0) + doubt / len(scores), weights


def _likeliest_slope(scores: Array, labels: Array, weights: Array) -> float:
    (low, high), slope, wanted = _SLOPES, 2.0, weights @ (scores * labels).sum(axis=0)
    for _ in range(_STEPS):  # Newton's method, kept within a bracket: the expected score rises with the slope
        weighted = softmax(scores, slope) * scores
        expected = weighted.sum(axis=0)
        excess, variance = weights @ expected - wanted, weights @ ((weighted * scores).sum(axis=0) - expected**2)
        low, high = (low, slope) if excess > 0 else (slope, high)
        previous, slope = slope, slope - excess / max(variance, 1e-30)
        if not low <= slope <= high:
            slope = np.sqrt(low * high)
        if abs(slope - previous) <= 1e-9 * slope:
            break
    return float(slope)


def fit_slope(targets: Array, residuals: Array, weights: Array | None) -> float:
    """The likeliest slope for ±1 targets. Rows whose residual is NaN are left out."""
    return _likeliest_slope(*labelled_scores(targets, residuals, weights))


def log_loss(logits: Array, labels: Array, weights: Array) -> float:
    logits = logits - logits.max(axis=0)
    return float(weights @ (np.log(np.exp(logits).sum(axis=0)) - (logits * labels).sum(axis=0)))


def held_out_log_loss(targets: Array, residuals: Array, weights: Array | None) -> float:
    """The mean log loss at that slope."""
    scores, labels, weights = labelled_scores(targets, residuals, weights)
    return log_loss(_likeliest_slope(scores, labels, weights) * scores, labels, weights)


def less_flattering(targets: Array, residuals: Array, weights: Array | None, optimism: float) -> Array:
    """Residuals whose log loss is higher by about `optimism`.

    A row that took part in the tuning has pulled its own scores along the gradient of its likelihood, so they go back
    that way.
    """
    scores, labels, each = labelled_scores(targets, residuals, weights)
    slope = _likeliest_slope(scores, labels, each)
    pulls = labels - softmax(scores, slope)
    steepness = slope * each @ np.square(pulls).sum(axis=0)
    # No further than to where the scores say nothing, or they would tell the labels backwards.
    centered = (labels - (labels @ each)[:, None]) * each
    told, most = max(float(np.sum(centered * scores)), 0), float(np.sum(centered * pulls))
    back = min(optimism / (steepness + 1e-300), told / most if most > 0 else 0, _FURTHEST)
    probabilities = softmax(per_class(np.nan_to_num(targets - residuals)), slope)[-targets.shape[1] :].T
    return residuals + back * np.subtract(targets > 0, probabilities)
