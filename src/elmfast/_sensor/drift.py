"""The part of the lab value that the sensors do not explain, and that lasts.

It is the sum of three Gaussian processes in time: a smooth one (Matérn 3/2), a rough one and a slow one (both
exponential), each with a variance and a time constant. Together they have four states, so a Kalman filter gives their
likelihood in one pass, however uneven the times. Variances are in units of the lab's noise.

The first two start afresh with each batch, and so they also hold its own offset.
"""

import numpy as np

from elmfast._ext.sensing import whiten
from elmfast._numbers import ROUNDING
from elmfast._types import Array

NO_DRIFT = np.array([0.0, 1, 0, 1, 0, 1])
_PRIOR = 1 / np.array([3, 1.5] * 3) ** 2  # the precision of each log parameter
_FURTHEST = 9  # from the start, in any log parameter
LONGEST_STEP = 2.0  # in any log parameter
_NUDGE = 1e-4
_WORTH_A_STEP = 0.5  # in log likelihood


def first_drift(times: Array, interval: float) -> Array:
    return np.array([1, 2 * interval, 1, 8 * interval, 0.5, max((times[-1] - times[0]) / 4, 16 * interval)])


def improve_drift(clocks: Array, residuals: Array, drift: Array, start: Array) -> tuple[Array, float]:
    """A few steps of Fisher scoring on the columns' joint likelihood. Also returns the noise variance."""
    n = len(clocks)

    def evaluate(offset: Array) -> tuple[float, Array, Array, float]:
        errors, deviations = whiten(clocks, start * np.exp(offset), residuals)
        noise, logs = float(np.vdot(errors, errors)) / n + ROUNDING, np.log(deviations)
        return n / 2 * np.log(noise) + logs.sum() + _PRIOR @ offset**2 / 2, errors[:, 0] * deviations, logs, noise

    offset = np.log(drift / start)
    point = evaluate(offset)
    for _ in range(3):
        cost, _, logs, noise = point
        nudged = zip(*(evaluate(offset + nudge)[:-1] for nudge in _NUDGE * np.eye(len(offset))), strict=True)
        gradient, of_errors, of_logs = ((np.array(new) - old) / _NUDGE for new, old in zip(nudged, point, strict=False))
        of_errors, of_logs = of_errors * np.exp(-logs), of_logs - of_logs.mean(axis=1, keepdims=True)
        information = of_errors @ of_errors.T / noise + 2 * of_logs @ of_logs.T + np.diag(_PRIOR)
        step = -np.linalg.solve(information + np.diag(np.abs(gradient)) / LONGEST_STEP**2, gradient)
        if -step @ gradient < _WORTH_A_STEP:
            break
        trial = np.clip(offset + step * min(1, LONGEST_STEP / np.abs(step).max()), -_FURTHEST, _FURTHEST)
        if not (found := evaluate(trial))[0] < cost:
            break
        offset, point = trial, found
    return start * np.exp(offset), point[-1]
