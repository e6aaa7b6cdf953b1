"""Fit a soft sensor: clean the rows → average over the lags → judge the lab values → tune the members → blend them.

Before the tuning, the pilot may show that a sensor was misread, needs a curve, or has a sharp dead time. The rows are
then read again.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from elmfast._diagnosis.filling import FEWEST_SAMPLES
from elmfast._ext.linalg import matmul
from elmfast._ext.sensing import Tracker
from elmfast._sensor.blend import Belief, Replay, first_belief, measure_blend
from elmfast._sensor.codes import overrule_guesses
from elmfast._sensor.curves import bend_sensors
from elmfast._sensor.dead_times import sharpen_lags
from elmfast._sensor.designs import Groups
from elmfast._sensor.export import Export
from elmfast._sensor.features import Features, make_bank, periods_seen
from elmfast._sensor.influence import Influence, influence_of, probe
from elmfast._sensor.judge import judged_pilot
from elmfast._sensor.lab import Lab
from elmfast._sensor.lags import SensorSettings
from elmfast._sensor.members import tune_members
from elmfast._sensor.model import SensorModel, SensorState
from elmfast._sensor.pilot import SensorPilot
from elmfast._sensor.survey import SensorSurvey
from elmfast._types import Array, Indices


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
    survey = SensorSurvey(export, lab, settings)
    ranks = survey.sample._replace(values=np.argsort(np.argsort(survey.sample.values)).astype(float))
    return SensorPilot(ranks, survey.averages, survey.timing, settings.seed).misfit / len(ranks.times) * len(lab.times)


def _tune(survey: SensorSurvey, pilot: SensorPilot, averages: Array, bounds: Any) -> tuple[SensorModel, Replay]:
    """The `averages` are those of moments, also if the samples are composites."""
    lab, timing, rng = pilot.lab, survey.timing, np.random.default_rng(pilot.seed)
    filters = pilot.filters, np.ones((pilot.n_sensors, 1))
    banks = tuple(make_bank(averages, each, pilot.relevance, rng) for each in filters)
    features = Features(pilot.features.taps, periods_seen(lab.times), banks)
    values = survey.features_at(features, lab, pilot.averages)
    members = tune_members(pilot, values, Groups(features, timing, pilot.n_sensors), timing)
    blend, replay = measure_blend(members, lab, matmul(values, members.projection.T), timing)
    # A moment varies more than a composite does, and so does its error. Without a window the two are the same.
    growth = max(pilot.variance_on(averages) / pilot.variance_on(pilot.averages) - 1, 0)
    unknown = pilot.unknown(averages) * (not timing.has_batches) + growth * np.mean(replay.blend**2)
    target = pilot.center, pilot.spread, bounds, unknown
    return SensorModel(survey.export.reader, timing, survey.checks, features, members, blend, *target), replay


def _follow(survey: SensorSurvey, model: SensorModel, rejected: Array) -> tuple[SensorState, Array]:
    """Learn every lab value in turn, as in service. Also returns the times of the samples that have rows."""
    timing, lab, end = model.timing, survey.lab, survey.export.times[-1]
    tracker = Tracker(model.members, model.blend, first_belief(model.members, model.blend, survey.within, timing.delay))
    recent, used = [], []
    for block, features in survey.features(model.features):
        (times, values, batches), reduced = block, matmul(features, model.members.projection.T)
        is_old, is_bad = times < end - timing.lateness, np.isin(times, rejected)
        standard = (values - model.center) / model.spread
        tracker.learn(*(each[is_old & ~is_bad] for each in (block.clocks, reduced, standard)))
        reduced[is_bad] = np.nan
        results = np.column_stack([times, values, reduced, 0 * times, batches])  # training rows have no excess
        recent.append(results[~is_old & (block.known_at(timing.delay) <= end)])
        used.append(times)
    # Results that are still at the lab when the rows end must wait their turn.
    waiting = lab.take((lab.known_at(timing.delay) > end) & ~np.isin(lab.times, rejected)).waiting(timing.delay)
    state = SensorState.of(survey.front, Belief.of(tracker), np.vstack(recent), waiting)
    return state, np.concatenate([*used, lab.times[lab.times > end]])


def fit(export: Export, lab: Lab, settings: SensorSettings) -> SensorFit:
    survey = SensorSurvey(export, lab, settings)
    pilot = judged_pilot(survey, settings.seed)
    for revise in (overrule_guesses, bend_sensors, sharpen_lags):
        if revise(survey, pilot):
            pilot = judged_pilot(survey, settings.seed)
    times, averages = survey.moments_in(pilot.lab) if settings.window else (pilot.lab.times, pilot.averages)
    model, replay = _tune(survey, pilot, averages, settings.bounds)
    effect, weights = probe(model, replay.gains, times, averages)
    # The results have long fitted without a sensor that failed well before the end, so that failure is the new normal.
    since = survey.front.monitor.failing_since()
    lost_since = np.where(since < survey.within.times[-FEWEST_SAMPLES], since, np.inf)
    model = replace(model, checks=replace(model.checks, effect=effect[: len(since)], lost_since=lost_since))
    rejected, n_gaps = np.setdiff1d(survey.sample.times, pilot.lab.times), [each.n_gaps for each in survey.profiles]
    state, used = _follow(survey, model, rejected)
    return SensorFit(
        model, state, influence_of(model, weights, pilot, survey), replay, used, rejected, np.array(n_gaps)
    )
