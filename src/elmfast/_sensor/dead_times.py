"""Give a sharp dead time a narrow bin of its own.

A bin of the past is about 40% as wide as it is old, which blurs a sensor that moves faster than that. So the sensors
that matter most are tried at single lags around the pilot's peak. Each is scored by how much of the pilot's error
it would remove, beyond what the bins explain already.
"""

from dataclasses import replace

import numpy as np

from elmfast._ext import linalg
from elmfast._ext.sensing import whiten
from elmfast._sensor.pilot import Pilot
from elmfast._sensor.survey import Survey
from elmfast._types import Array

_MOST_SENSORS = 4
_MOST_TRIED = 48  # lags
_CONVINCING = 25  # the squared error removed, in noise variances
_WORTH_A_PASS = 0.05  # and as a share of all


def _readings(survey: Survey, column: int, times: Array) -> Array:
    """Roughly cleaned, which is enough to choose by."""
    checks, values = survey.checks, survey.export.column(column)
    values = (values - checks.center[column]) * checks.factor[column]
    rows = np.flatnonzero(np.abs(values) <= checks.fence[column])
    held = values[rows[np.maximum(np.searchsorted(survey.export.times[rows], times, "right") - 1, 0)]]
    return held.clip(checks.low[column], checks.high[column])


def _narrow_bins(survey: Survey, pilot: Pilot) -> dict[int, Array]:
    """By column: the bin's two edges."""
    (times, y), tuned, (step, longest) = pilot.lab, pilot.tuned, (survey.timing.step, survey.timing.lags[-1])
    whitened = whiten(times, tuned.drift, np.column_stack([pilot.basis.design.columns * tuned.scales, y]))[0]
    errors, peaks, found = whitened[:, -1] - whitened[:, :-1] @ tuned.mean, pilot.delays() / step, {}
    for column in np.argsort(-pilot.relevance, kind="stable")[:_MOST_SENSORS]:
        first, last = max(round(0.6 * peaks[column]), 2), int(min(1.5 * peaks[column] + 1, longest / step))
        width = 1 + (last - first) // _MOST_TRIED
        if last > first:
            lags = np.arange(first, last + 1, width)
            tried = whiten(times, tuned.drift, _readings(survey, column, times[:, None] - lags * step))[0]
            known = linalg.solve_rows(tuned.factor, linalg.matmul(tried.T, whitened[:, :-1]))
            new = np.square(tried).sum(axis=0) - np.square(known).sum(axis=1)
            removed = (errors @ tried) ** 2 / np.maximum(new, 1e-9)
            if removed.max() > tuned.noise * max(_CONVINCING, _WORTH_A_PASS * len(times)):
                edges = lags[removed.argmax()] + np.array([-((width + 1) // 2), width // 2])
                found[column] = np.minimum(edges * step, longest)
    return found


def sharpened(survey: Survey, pilot: Pilot) -> Pilot:
    """If it finds any, the survey reads the rows again with the new lags."""
    if not (bins := _narrow_bins(survey, pilot)):
        return pilot
    before, width = survey.timing.lags, pilot.n_sensors
    survey.read(replace(survey.timing, lags=np.unique(np.concatenate([before, *bins.values()]))))
    taps = [np.searchsorted(survey.timing.lags, before)[pilot.groups.lags] * width + pilot.groups.sensors]
    taps += [np.searchsorted(survey.timing.lags, edges) * width + column for column, edges in bins.items()]
    joined, kept = np.unique(np.concatenate(taps)), np.isin(survey.sample.times, pilot.lab.times)
    by_sensor = joined[np.argsort(joined % width, kind="stable")]
    return Pilot(survey.sample.take(kept), survey.averages[kept], survey.timing, pilot.seed, by_sensor)
