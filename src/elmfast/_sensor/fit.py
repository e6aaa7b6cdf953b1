"""Fit a soft sensor: clean the rows → average over the lags → judge the lab values → tune the members → blend them.

Before the tuning, the pilot may show that a sensor was misread, needs a curve, or has a sharp dead time. The rows are
then read again.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from elmfast._diagnosis.filling import FEWEST_SAMPLES
from elmfast._ext.linalg import matmul
from elmfast._ext.sensing import FeatureMap, Tracker
from elmfast._sensor.blend import Belief, Replay, first_belief, measure_blend
from elmfast._sensor.codes import overruled_guesses
from elmfast._sensor.curves import bend_sensors
from elmfast._sensor.dead_times import sharpened
from elmfast._sensor.designs import Groups
from elmfast._sensor.export import Export
from elmfast._sensor.features import Features, make_bank, periods_seen
from elmfast._sensor.influence import Influence, influence_of, probe
from elmfast._sensor.judge import judged_pilot
from elmfast._sensor.lab import Lab
from elmfast._sensor.members import tune_members
from elmfast._sensor.model import SensorModel, SensorState
from elmfast._sensor.pilot import SensorPilot
from elmfast._sensor.survey import SensorSurvey
from elmfast._types import Array, Indices


class SensorSettings(NamedTuple):
    delay: float
    max_lag: float | None
    bounds: tuple[float, float]
    seed: int


class SensorFit(NamedTuple):
    model: SensorModel
    state: SensorState
    influence: Influence
    replay: Replay
    used: Array  # the times of the samples that have rows
    rejected: Array  # and of those whose values were not believed
    n_gaps: Indices  # in each column


def misfit(export: Export, settings: SensorSettings, lab: Lab) -> float:
    """The negative log likelihood of these samples, on their ranks so that bad values do no harm."""
    survey = SensorSurvey(export, lab, settings.delay, settings.max_lag)
    ranks = Lab(survey.sample.times, np.argsort(np.argsort(survey.sample.values)).astype(float))
    return SensorPilot(ranks, survey.averages, survey.timing, settings.seed).misfit / len(ranks.times) * len(lab.times)


def _tune(survey: SensorSurvey, pilot: SensorPilot, bounds: tuple[float, float]) -> tuple[SensorModel, Replay]:
    lab, averages, timing, rng = pilot.lab, pilot.averages, survey.timing, np.random.default_rng(pilot.seed)
    filters = pilot.filters, np.ones((pilot.n_sensors, 1))
    banks = tuple(make_bank(averages, each, pilot.relevance, rng) for each in filters)
    features = Features(pilot.features.taps, periods_seen(lab.times), banks)
    values = FeatureMap(features, *averages.shape[1:])(lab.times, averages)
    members = tune_members(pilot, values, Groups(features, timing, pilot.n_sensors))
    blend, replay = measure_blend(members, lab, matmul(values, members.projection.T), timing)
    target = pilot.center, pilot.spread, bounds, pilot.unknown()
    return SensorModel(survey.export.reader, timing, survey.checks, features, members, blend, *target), replay


def _follow(survey: SensorSurvey, model: SensorModel, rejected: Array) -> tuple[SensorState, Array]:
    """Learn every lab value in turn, as in service. Also returns the times of the samples that have rows."""
    timing, lab, end = model.timing, survey.lab, survey.export.times[-1]
    tracker = Tracker(model.members, model.blend, first_belief(model.members, model.blend, survey.within, timing.delay))
    feature_map, recent, used = FeatureMap(model.features, *survey.averages.shape[1:]), [], []
    for block, averages in survey.every_sample():
        (times, values), reduced = block, matmul(feature_map(block.times, averages), model.members.projection.T)
        is_old, is_bad = times < end - timing.lateness, np.isin(times, rejected)
        tracker.learn(*(each[is_old & ~is_bad] for each in (times, reduced, (values - model.center) / model.spread)))
        reduced[is_bad] = np.nan
        results = np.column_stack([times, values, reduced, np.zeros(len(times))])  # training rows have no excess
        recent.append(results[~is_old & (block.known_at(timing.delay) <= end)])
        used.append(times)
    # Results that are still at the lab when the rows end must wait their turn.
    late = lab.take((lab.known_at(timing.delay) > end) & ~np.isin(lab.times, rejected))
    waiting = np.column_stack([late.known_at(timing.delay), *late])
    monitor, rows = survey.front.monitor, survey.front.history.recent().copy()
    state = SensorState(monitor.clock, monitor.state, rows, Belief.of(tracker), np.vstack(recent), waiting)
    return state, np.concatenate([*used, lab.times[lab.times > end]])


def fit(export: Export, lab: Lab, settings: SensorSettings) -> SensorFit:
    survey = SensorSurvey(export, lab, settings.delay, settings.max_lag)
    pilot = judged_pilot(survey, settings.seed)
    if overruled := overruled_guesses(survey, pilot):
        survey.learn(survey.timing, overruled)
        pilot = judged_pilot(survey, settings.seed)
    if bend_sensors(survey, pilot):
        pilot = judged_pilot(survey, settings.seed)
    pilot = sharpened(survey, pilot)
    model, replay = _tune(survey, pilot, settings.bounds)
    effect, weights = probe(model, replay.gains, pilot.lab.times, pilot.averages)
    # The results have long fitted without a sensor that failed well before the end, so that failure is the new normal.
    since = survey.front.monitor.failing_since()
    lost_since = np.where(since < survey.within.times[-FEWEST_SAMPLES], since, np.inf)
    model = replace(model, checks=replace(model.checks, effect=effect, lost_since=lost_since))
    rejected, n_gaps = np.setdiff1d(survey.sample.times, pilot.lab.times), [each.n_gaps for each in survey.profiles]
    state, used = _follow(survey, model, rejected)
    return SensorFit(
        model, state, influence_of(model, weights, pilot, survey), replay, used, rejected, np.array(n_gaps)
    )
