"""Give a sharp dead time a narrow bin of its own.

A bin of the past is about 40% as wide as it is old, which blurs a sensor that moves faster than that. So the sensors
that matter most are tried at single lags around the pilot's peak. Each is scored by how much of the pilot's error
it would remove, beyond what the bins explain already.
"""

from dataclasses import replace

import numpy as np

from elmfast._sensor.lags import peak_lag
from elmfast._sensor.pilot import SensorPilot
from elmfast._sensor.survey import SensorSurvey
from elmfast._types import Array

_MOST_SENSORS = 4
_MOST_TRIED = 48  # lags


def _narrow_bins(survey: SensorSurvey, pilot: SensorPilot) -> dict[int, Array]:
    """By column: the bin's two edges."""
    step, longest = survey.timing.step, survey.timing.lags[-1]
    found = {}
    for column in np.argsort(-pilot.relevance[: len(survey.profiles)], kind="stable")[:_MOST_SENSORS]:
        own = pilot.groups.sensors == column
        peak = peak_lag(pilot.tuned.gains[1:][own], survey.timing.lags[pilot.groups.lags[own]], step) / step
        first, last = max(round(0.6 * peak), 2), int(min(1.5 * peak + 1, longest / step))
        width = 1 + (last - first) // _MOST_TRIED
        if last > first:
            lags, readings = np.arange(first, last + 1, width), survey.readings(column)
            rows = np.flatnonzero(~np.isnan(readings))
            latest = np.searchsorted(survey.row_times[rows], pilot.lab.times[:, None] - lags * step, "right") - 1
            if (removed := pilot.error_removed_by(readings[rows[latest.clip(0)]])).max() > pilot.convincing:
                edges = lags[removed.argmax()] + np.array([-((width + 1) // 2), width // 2])
                found[column] = np.minimum(edges * step, longest)
    return found


def sharpened(survey: SensorSurvey, pilot: SensorPilot) -> SensorPilot:
    """If it finds any, the survey reads the rows again with the new lags."""
    if not (bins := _narrow_bins(survey, pilot)):
        return pilot
    before, width = survey.timing.lags, pilot.n_sensors
    survey.read(replace(survey.timing, lags=np.unique(np.concatenate([before, *bins.values()]))))
    taps = [np.searchsorted(survey.timing.lags, before)[pilot.groups.lags] * width + pilot.groups.sensors]
    taps += [np.searchsorted(survey.timing.lags, edges) * width + column for column, edges in bins.items()]
    joined, kept = np.unique(np.concatenate(taps)), np.isin(survey.sample.times, pilot.lab.times)
    by_sensor = joined[np.argsort(joined % width, kind="stable")]
    return SensorPilot(survey.sample.take(kept), survey.averages[kept], survey.timing, pilot.seed, by_sensor)
