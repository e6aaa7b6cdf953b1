"""Give a sharp dead time a narrow bin of its own.

A bin of the past is about 40% as wide as it is old, which blurs a sensor that moves faster than that. So the sensors
that matter most are tried at single lags around the pilot's peak. Each is scored by how much of the pilot's error
it would remove, beyond what the bins explain already.
"""

from dataclasses import replace

import numpy as np

from elmfast._sensor.lags import peak_lag
from elmfast._sensor.pilot import SensorPilot
from elmfast._sensor.roles import held
from elmfast._sensor.survey import SensorSurvey

_MOST_SENSORS = 4
_MOST_TRIED = 48  # lags


def sharpen_lags(survey: SensorSurvey, pilot: SensorPilot) -> bool:
    """Whether any sensor gets a narrow bin. The survey then reads the rows again, with the bins' edges as new lags."""
    step, longest = survey.timing.step, survey.timing.lags[-1]
    found = []
    for column in np.argsort(-pilot.relevance[: len(survey.profiles)], kind="stable")[:_MOST_SENSORS]:
        own = pilot.groups.sensors == column
        peak = peak_lag(pilot.tuned.gains[1:][own], survey.timing.lags[pilot.groups.lags[own]], step) / step
        first, last = max(round(0.6 * peak), 2), int(min(1.5 * peak + 1, longest / step))
        width = 1 + (last - first) // _MOST_TRIED
        if last > first:
            lags = np.arange(first, last + 1, width)
            latest = np.searchsorted(survey.row_times, pilot.lab.times[:, None] - lags * step, "right") - 1
            lagged = held(survey.readings(column), 0)[latest.clip(0)]
            if (removed := pilot.error_removed_by(lagged)).max() > pilot.convincing:
                edges = lags[removed.argmax()] + np.array([-((width + 1) // 2), width // 2])
                found += list(np.minimum(edges * step, longest))
    if found:
        survey.timing = replace(survey.timing, lags=np.union1d(survey.timing.lags, found))
        survey.read()
    return bool(found)
