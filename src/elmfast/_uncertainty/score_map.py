"""From a regression's ±1 scores to logits, by an affine map that is fitted to out-of-sample scores.

Squared loss blurs a class that lies between others, and knows nothing of how rare a class is on the scale of logits.
The map mends both. It has three parts: one slope, a multiple of the classes' log shares, and a matrix with a bias that
a ridge holds near 0. It is a multinomial regression on the scores, and is fitted by Newton's method.
"""

import numpy as np

from elmfast._numbers import ROUNDING
from elmfast._solvers.newton import Derivatives, newton
from elmfast._types import Array
from elmfast._uncertainty.probabilities import labelled_scores, log_loss, per_class

_MIXED_CLASSES = 32  # more get no matrix
_ROWS_PER_CLASS = 15  # with fewer, held-out errors share a few directions, and a matrix would learn to cancel those
_RIDGE, _BARRIER = 3.0, 0.25  # in log likelihood
_STEEPEST = 250.0


def mapped_log_loss(score_map: Array, targets: Array, residuals: Array, weights: Array) -> float:
    scores, labels, weights = labelled_scores(targets, residuals, weights)
    return log_loss(per_class(scores[-targets.shape[1] :].T @ score_map[:-1] + score_map[-1]), labels, weights)[0]


def fit_score_map(targets: Array, residuals: Array, weights: Array) -> Array:
    """(outputs + 1, outputs): the last row is the bias.

    Leaving a row out speaks against its class where that is tiny, or there is no signal. A matrix must not learn
    to read such scores backwards, and a barrier keeps the slope positive.
    """
    affords = targets.shape[1] <= min(_MIXED_CLASSES, len(targets) / _ROWS_PER_CLASS)
    if affords and (mixed := _fit(targets, residuals, weights, True)).diagonal().min() > 0:
        return mixed
    return _fit(targets, residuals, weights, False)


def _fit(targets: Array, residuals: Array, weights: Array, mixes: bool) -> Array:
    scores, labels, each = labelled_scores(targets, residuals, weights)
    (n_classes, n), n_outputs = scores.shape, targets.shape[1]
    shares = np.average(per_class(targets) > 0, axis=1, weights=weights) + 1 / (len(targets) * n_classes)
    shared = np.stack([scores, np.broadcast_to(np.log(shares)[:, None], scores.shape)])
    inputs = np.vstack([scores[-n_outputs:], np.ones(n)]) if mixes else np.empty((0, n))
    ridge = np.append([0, 1], np.full(n_classes * len(inputs), _RIDGE)) / n
    blocks = 2 + np.arange(n_classes * len(inputs)).reshape(n_classes, -1)

    def derivatives(theta: Array) -> Derivatives:
        if (slope := theta[0]) <= 0:
            return np.inf, theta, theta
        loss, p = log_loss(np.tensordot(theta[:2], shared, 1) + theta[blocks] @ inputs, labels, each)
        excess, weighted = (p - labels) * each, shared * (p * each)
        gradient = np.append(np.tensordot(shared, excess), excess @ inputs.T) + ridge * theta
        means = np.vstack([(shared * p).sum(axis=1), (p[:, None] * inputs).reshape(-1, n)])
        curvature = np.diag(ridge) - (means * each) @ means.T
        curvature[:2, :2] += weighted.reshape(2, -1) @ shared.reshape(2, -1).T
        curvature[2:, :2] += (weighted @ inputs.T).reshape(2, -1).T
        curvature[blocks[:, :, None], blocks[:, None]] += ((p * each)[:, None] * inputs) @ inputs.T
        gradient[0] += _BARRIER / n * (1 / _STEEPEST - 1 / slope)
        curvature[0, 0] += _BARRIER / n / slope**2
        return loss + ridge @ theta**2 / 2 + _BARRIER / n * (slope / _STEEPEST - np.log(slope)), gradient, curvature

    theta = newton(derivatives, np.eye(len(ridge))[0], ROUNDING)[0]
    columns = np.vstack([theta[0] * per_class(np.eye(n_outputs)).T, theta[1] * np.log(shares)])
    if mixes:
        columns += theta[blocks].T
    return np.diff(columns, axis=1) / 2 if n_outputs == 1 else columns
