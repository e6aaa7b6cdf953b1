"""Find the bad lab values, with the judge that the other models use and the pilot as its model."""

import numpy as np

from elmfast._data.blocks import Block
from elmfast._data.rows import Rows
from elmfast._ext.sensing import whiten
from elmfast._numbers import LOOSE_TIE
from elmfast._robust.judge import judge
from elmfast._sensor.habits import is_wild
from elmfast._sensor.lab import Lab
from elmfast._sensor.pilot import SensorPilot
from elmfast._sensor.survey import SensorSurvey
from elmfast._solvers.base import HeldOut
from elmfast._solvers.factor import row_squares
from elmfast._tuning.likelihood import REJECTED_NOISE
from elmfast._types import Array

_ABSURD = 100  # ranges beyond the others: such a value would leave no digits to judge them by


def _held_out(pilot: SensorPilot, lab: Lab, averages: Array, kept: Array) -> HeldOut:
    """Each value's error from the earlier samples or from the later ones, whichever is smaller.

    A real step surprises from one side only, and so does the neighbour of a bad value.
    """
    tuned, own = pilot.tuned, pilot.basis.columns_for(pilot.features.at(lab.times, averages))
    columns = np.column_stack([own * tuned.scales, (lab.values - pilot.center) / pilot.spread])
    sides = []
    for way in (1, -1):
        noise = np.where(kept, 1, REJECTED_NOISE)[::way].copy()
        whitened, deviations = whiten((way * lab.clocks)[::way].copy(), tuned.drift, columns[::way].copy(), noise)
        errors = (whitened[:, -1] - whitened[:, :-1] @ tuned.mean) * deviations
        leverage = row_squares(tuned.factor.whiten(whitened[:, :-1].copy()))
        slack, variance = np.maximum(1 - leverage, LOOSE_TIE), deviations**2 - noise + 1
        difficulty = np.sqrt(variance + leverage * deviations**2 / slack)
        sides.append(np.array([errors / slack, difficulty])[:, ::way])
    errors, difficulty = np.where(np.abs(sides[0][0]) < np.abs(sides[1][0]), *sides)
    return HeldOut(pilot.spread * errors[:, None], difficulty)


def judged_pilot(survey: SensorSurvey, seed: int) -> SensorPilot:
    """The pilot, on the good values."""
    sound = ~is_wild(survey.sample.values, _ABSURD)
    lab, averages = survey.sample.take(sound), survey.averages[sound]

    def refit(kept: Array, earlier: SensorPilot | None) -> tuple[SensorPilot, HeldOut]:
        taps = earlier.features.taps if earlier else None
        pilot = SensorPilot(lab.take(kept), averages[kept], survey.timing, seed, taps)
        return pilot, _held_out(pilot, lab, averages, kept)

    return judge(Rows.of(Block.even(averages[:, 0].copy(), lab.values[:, None])), refit, in_time=True).witness
