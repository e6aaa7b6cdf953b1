"""Find the bad lab values, with the judge that the other models use and the pilot as its model."""

import numpy as np

from elmfast._data.rows import Block, TableRows
from elmfast._ext import linalg
from elmfast._ext.sensing import FeatureMap, whiten
from elmfast._robust.judge import judge
from elmfast._sensor.habits import sound_range
from elmfast._sensor.lab import Lab
from elmfast._sensor.pilot import Pilot
from elmfast._sensor.survey import Survey
from elmfast._solvers.base import HeldOut
from elmfast._types import Array

_IGNORED = 1e12  # a noise variance
_ABSURD = 100  # ranges beyond the others: such a value would leave no digits to judge them by


def _held_out(pilot: Pilot, lab: Lab, averages: Array, kept: Array) -> HeldOut:
    """Each value's error from the earlier samples or from the later ones, whichever is smaller.

    A real step surprises from one side only, and so does the neighbour of a bad value.
    """
    tuned, features = pilot.tuned, FeatureMap(pilot.features, *averages.shape[1:])(lab.times, averages)
    columns = np.column_stack(
        [pilot.basis.columns_for(features) * tuned.scales, (lab.values - pilot.center) / pilot.spread]
    )
    sides = []
    for way in (1, -1):
        noise = np.where(kept, 1, _IGNORED)[::way].copy()
        whitened, deviations = whiten((way * lab.times)[::way].copy(), tuned.drift, columns[::way].copy(), noise)
        errors = (whitened[:, -1] - whitened[:, :-1] @ tuned.mean) * deviations
        leverage = np.square(linalg.solve_rows(tuned.factor, whitened[:, :-1].copy())).sum(axis=1)
        slack, variance = np.maximum(1 - leverage, 1e-6), deviations**2 - noise + 1
        doubt = np.sqrt(variance + leverage * deviations**2 / slack)
        sides.append(np.array([errors / slack, doubt])[:, ::way])
    errors, doubt = np.where(np.abs(sides[0][0]) < np.abs(sides[1][0]), *sides)
    return HeldOut(pilot.spread * errors[:, None], doubt)


def judged_pilot(survey: Survey, seed: int) -> Pilot:
    """The pilot, on the good values."""
    lab, averages, timing = survey.sample, survey.averages, survey.timing
    lowest, highest = sound_range(lab.values, _ABSURD)
    if not (sound := (lowest <= lab.values) & (lab.values <= highest)).all():
        lab, averages = lab.take(sound), averages[sound]

    def refit(kept: Array, earlier: Pilot | None) -> tuple[Pilot, HeldOut]:
        pilot = Pilot(lab.take(kept), averages[kept], timing, seed, earlier.features.taps if earlier else None)
        return pilot, _held_out(pilot, lab, averages, kept)

    return judge(TableRows.of(Block(averages[:, 0].copy(), lab.values[:, None], None)), refit, in_time=True).fitted
