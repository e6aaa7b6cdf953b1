"""Ask the lab about readings that may be real or failures: a value that a sensor leaps to, or those far from the rest.

A pump's 0 is real, and a thermometer's is a failure code. A rare dose is real, and a spike is not. The first guess, in
`habits.py`, goes by distance. It is overruled if the pilot explains the lab values clearly better with the sensor read
the other way.
"""

from collections.abc import Iterator

import numpy as np

from elmfast._sensor.pilot import SensorPilot
from elmfast._sensor.relevance import CLEARLY_LIKELIER
from elmfast._sensor.survey import SensorSurvey
from elmfast._types import Array

_MOST_TRIED = 6
_ABSURD = 1e6  # deviations


def _other_ways(survey: SensorSurvey, column: int) -> Iterator[tuple[str, Array]]:
    """For each doubt about a column: its name, and the column's averages if the first guess is wrong."""
    (target, near), checks, doubted = survey.profiles[column].ambiguities, survey.checks, {}
    if np.isnan(target) and not near:
        return
    raw, readings = survey.export.column(column), survey.readings(column)
    as_real = ((raw - checks.center[column]) * checks.factor[column]).clip(-_ABSURD, _ABSURD)
    if not np.isnan(target):
        doubted["target"] = np.where(raw == target, as_real if checks.code[column] == target else np.nan, readings)
    if near:
        doubted["far"] = np.where((raw != raw.clip(*near)) & (raw != target), as_real, readings)
    for name, other in doubted.items():
        averages = survey.averaged(other[:, None], survey.sample.times)[:, :, 0]
        yield name, averages / (averages.std() or 1)


def overrule_guesses(survey: SensorSurvey, judged: SensorPilot) -> bool:
    """Whether any guess was wrong. The survey then learns its checks again.

    The judge rejects the very samples that a wrong guess spoils, so here they count, held in range.
    """
    others = [(k, *each) for k in range(len(survey.profiles)) for each in _other_ways(survey, k)]
    believed = judged.center + judged.spread * judged.lab.values
    lab = survey.sample._replace(values=survey.sample.values.clip(believed.min(), believed.max()))

    def pilot_on(averages: Array) -> SensorPilot:
        return SensorPilot(lab, averages, survey.timing, judged.seed, judged.features.taps)

    pilot = pilot_on(survey.averages) if others and len(believed) < len(lab.times) else judged
    hints = np.array([pilot.error_removed_by(other).max() for *_, other in others])
    found: dict[int, list[str]] = {}
    for column, name, other in (others[k] for k in np.argsort(-hints)[:_MOST_TRIED] if hints[k] > 4 * CLEARLY_LIKELIER):
        averages = survey.averages.copy()
        averages[:, :, column] = other
        if pilot_on(averages).misfit < pilot.misfit - CLEARLY_LIKELIER:
            found.setdefault(column, []).append(name)
    if found:
        survey.learn(found)
    return bool(found)
