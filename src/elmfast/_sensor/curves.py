"""Bend a sensor's readings before they are averaged, if that is how they act: the mean of 359° and 1° is not 180°.

The hidden nodes bend a sensor's averages, which is enough for most. The few sensors whose squares or cubes would remove
much of the pilot's error are also tried with a curve of straight pieces, followed by a filter over the lags (a
Hammerstein model). Curve and filter are fitted in turn. The curve stays if it clearly beats a bend of the whole
estimate, which is the work of the members' warp.
"""

from dataclasses import replace

import numpy as np

from elmfast._numbers import TRACE
from elmfast._sensor.pilot import SensorPilot
from elmfast._sensor.survey import SensorSurvey
from elmfast._types import Array

_MOST_TRIED = 3  # sensors
_KNOTS = 13
_CLEARLY = 0.8  # of the rival's squared error


def _regress(columns: Array, target: Array, penalty: Array | float = 0.0) -> tuple[float, Array]:
    """The squared error and the gains."""
    gains = np.linalg.solve(columns.T @ columns + penalty + TRACE * np.eye(columns.shape[1]), target @ columns)
    return float(np.square(target - columns @ gains).sum()), gains


def _curve(survey: SensorSurvey, pilot: SensorPilot, column: int) -> Array | None:
    """Its values at the knots, standardised over the samples."""
    low, high = survey.checks.low[column], survey.checks.high[column]
    positions = (survey.readings(column)[:, None] - low) / (high - low) * (_KNOTS - 1)
    # Each reading is shared between the two knots beside it. These are the shares' averages, as (samples, lags, knots).
    shares = survey.averaged(np.maximum(1 - np.abs(positions - np.arange(_KNOTS)), 0), pilot.lab.times)
    shares -= shares.mean(axis=0)
    whitened = pilot.whitened(shares.reshape(len(shares), -1)).reshape(shares.shape)
    own = pilot.whitened(pilot.averages[:, :, column] @ pilot.gains[column, :, None])
    target, bends = pilot.errors + own[:, 0], np.diff(np.eye(_KNOTS), 2, axis=0)
    roughness = bends.T @ bends
    curve = min((_regress(each, target, roughness) for each in whitened.swapaxes(0, 1)), key=lambda fit: fit[0])[1]
    for _ in range(2):
        weights = _regress(whitened @ curve, target, pilot.tuned.noise * np.eye(pilot.n_lags))[1]
        error, curve = _regress(weights @ whitened, target, roughness)
    powers = np.vander(pilot.basis.design.columns @ pilot.tuned.gains, 4)
    rival = _regress(np.hstack([pilot.whitened(powers), own]), target)[0]
    by_chance = 2 * (_KNOTS + pilot.n_lags) / len(target)
    if not error < rival * min(_CLEARLY, 1 - by_chance):
        return None
    bent = np.interp(pilot.averages[:, 0, column], np.linspace(low, high, _KNOTS), curve)
    return (curve - bent.mean()) / (bent.std() or 1)


def bend_sensors(survey: SensorSurvey, pilot: SensorPilot) -> bool:
    """Whether any sensor gets a curve. The survey then reads the rows again."""
    some = pilot.averages[:, : 1 + 2 * pilot.n_lags // 3 : 4].reshape(len(pilot.averages), -1)
    hints = pilot.error_removed_by(np.hstack([some * some, some * some * some])).reshape(-1, pilot.n_sensors).max(0)
    # The square of a long mean is only a faint hint of the mean of squares, which a composite or a batch sums up.
    needed = 0 if survey.timing.window or survey.timing.has_batches else pilot.convincing
    tried = [k for k in np.argsort(-hints[: len(survey.profiles)])[:_MOST_TRIED] if hints[k] > needed]
    curves = {k: curve for k in tried if (curve := _curve(survey, pilot, k)) is not None}
    if curves:
        survey.checks = replace(survey.checks, curved=np.array([*curves]), curves=np.array([*curves.values()]))
        survey.read()
    return bool(curves)
