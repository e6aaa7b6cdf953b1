"""Fit a soft sensor: clean the rows → average over the lags → judge the lab values → tune the members → blend them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from elmfast._ext.linalg import matmul
from elmfast._ext.sensing import FeatureMap, Front, History, Monitor, Tracker
from elmfast._sensor.blend import Belief, Replay, first_belief, measure_blend
from elmfast._sensor.checks import Checks, learn_checks, sound_range
from elmfast._sensor.designs import Groups
from elmfast._sensor.export import Export
from elmfast._sensor.features import Features, make_bank, periods_seen
from elmfast._sensor.influence import Influence, column_effects, influence_of
from elmfast._sensor.judge import fit_pilot, judged_pilot
from elmfast._sensor.lab import Lab
from elmfast._sensor.lags import Timing, choose_timing
from elmfast._sensor.members import Members, roster, tune_members
from elmfast._sensor.model import SensorModel, SensorState
from elmfast._sensor.pilot import Pilot
from elmfast._sensor.session import Session
from elmfast._sensor.times import describe_time
from elmfast._types import Array, Indices

_FEWEST_SAMPLES = 8
_MOST_TUNED = 4096  # samples
_STRETCH = 256  # consecutive samples, which show the drift


class Settings(NamedTuple):
    delay: float
    max_lag: float | None
    bounds: tuple[float, float]
    seed: int


class Fitted(NamedTuple):
    model: SensorModel
    state: SensorState
    influence: Influence
    replay: Replay
    used: Array  # the times of the samples that have rows
    rejected: Array  # and of those whose values were not believed
    n_gaps: Indices  # in each column


def _require_samples(export: Export, lab: Lab, usable: int) -> None:
    if usable < _FEWEST_SAMPLES:
        spans = [
            " to ".join(describe_time(t, export.zoned) for t in each[[0, -1]]) if len(each) else "nowhere"
            for each in (export.times, lab.times)
        ]
        raise ValueError(
            f"A fit needs {_FEWEST_SAMPLES} lab values that overlap the sensors in time; got {usable}. "
            f"The sensors run from {spans[0]}, and the lab's {len(lab.times)} values from {spans[1]}."
        )


def _new_front(checks: Checks, timing: Timing) -> Front:
    return Front(Monitor(checks, timing.stale), History(timing, len(checks.center)))


def _averages_at(export: Export, front: Front, lab: Lab) -> Iterator[tuple[Lab, Array]]:
    """In blocks, and only for the samples that have rows. The front ends after the last row."""
    start = 0
    for block in export.feed(front, lab.times, to_the_end=True):
        has_rows = ~np.isnan(block[:, 0])
        yield lab.take(start + np.flatnonzero(has_rows)), block[has_rows]
        start += len(block)


def _joined(blocks: list[tuple[Lab, Array]]) -> tuple[Lab, Array]:
    labs, averages = zip(*blocks, strict=True)
    return Lab(*map(np.concatenate, zip(*labs, strict=True))), np.concatenate(averages)


def _for_tuning(n: int) -> Indices:
    starts = np.linspace(0, n - _STRETCH, _MOST_TUNED // _STRETCH).astype(np.intp)
    return np.arange(n) if n <= _MOST_TUNED else np.unique(starts[:, None] + np.arange(_STRETCH))


def _tune(pilot: Pilot, seed: int) -> tuple[Features, Array, Members]:
    lab, averages, rng = pilot.lab, pilot.averages, np.random.default_rng(seed)
    filters = pilot.filters, np.ones((pilot.n_sensors, 1))
    banks = tuple(make_bank(averages, each, pilot.relevance, rng) for each in filters)
    features = Features(pilot.features.taps, periods_seen(lab.times), banks)
    values = FeatureMap(features, *averages.shape[1:])(lab.times, averages)
    recipes = roster(Groups(features, pilot.timing, pilot.n_sensors), lab.values)
    return features, values, tune_members(lab, values, recipes, pilot.recipe, pilot.tuned, pilot.start, seed)


def _follow(
    model: SensorModel, front: Front, blocks: Iterator[tuple[Lab, Array]], belief: Belief, rejected: Array, end: float
) -> tuple[SensorState, Array]:
    """Learn every lab value in turn, as in service. Also returns the times of the samples that have rows."""
    tracker, timing = Tracker(model.members, model.blend, belief), model.timing
    feature_map, recent, used = FeatureMap(model.features, len(timing.lags), len(model.checks.center)), [], []
    for (times, values), averages in blocks:
        reduced = matmul(feature_map(times, averages), model.members.projection.T)
        is_old, is_bad = times < end - timing.lateness, np.isin(times, rejected)
        counts = is_old & ~is_bad
        tracker.learn(times[counts], reduced[counts], (values[counts] - model.center) / model.spread)
        reduced[is_bad] = np.nan
        recent.append(np.column_stack([times, values, reduced])[~is_old])
        used.append(times)
    monitor, rows = front.monitor, front.history.recent().copy()
    state = SensorState(monitor.clock, monitor.state, rows, Belief.of(tracker), np.vstack(recent), np.empty((0, 3)))
    return state, np.concatenate(used)


class _Survey:
    """One pass over the rows, which gives the averages at the samples that tuning will see."""

    def __init__(self, export: Export, lab: Lab, settings: Settings) -> None:
        self.within = lab.take((export.times[0] <= lab.times) & (lab.times <= export.times[-1]))
        _require_samples(export, lab, len(self.within.times))
        self.timing = choose_timing(export.times, self.within.times, settings.delay, settings.max_lag)
        self.checks, self.n_gaps = learn_checks(export, self.within.times, self.timing)
        self.front, chosen = _new_front(self.checks, self.timing), self.within.take(_for_tuning(len(self.within.times)))
        self.sample, averages = _joined(list(_averages_at(export, self.front, chosen)))
        _require_samples(export, lab, len(self.sample.times))
        self.averages = averages.reshape(len(averages), len(self.timing.lags), -1)


def misfit(export: Export, settings: Settings, lab: Lab) -> float:
    """The negative log likelihood of these samples, on their ranks so that bad values do no harm."""
    survey = _Survey(export, lab, settings)
    ranks = Lab(survey.sample.times, np.argsort(np.argsort(survey.sample.values)).astype(float))
    pilot = fit_pilot(ranks, survey.averages, survey.timing, settings.seed).pilot
    return pilot.misfit / len(ranks.times) * len(lab.times)


def fit(export: Export, lab: Lab, settings: Settings) -> Fitted:
    survey, (delay, _, bounds, seed), end = _Survey(export, lab, settings), settings, export.times[-1]
    timing, checks, front, sample, averages, within = (
        survey.timing,
        survey.checks,
        survey.front,
        survey.sample,
        survey.averages,
        survey.within,
    )
    pilot, center, spread = judged_pilot(sample, averages, timing, seed)
    features, values, members = _tune(pilot, seed)
    blend, replay = measure_blend(members, pilot.lab, matmul(values, members.projection.T), timing)
    effects = column_effects(pilot, features, replay.gains)
    model = SensorModel(
        export.reader,
        timing,
        replace(checks, effect=effects),
        features,
        members,
        blend,
        center,
        spread,
        bounds,
        pilot.unknown(),
    )

    lowest, highest = sound_range(sample.values)
    rejected = np.union1d(
        np.setdiff1d(sample.times, pilot.lab.times), within.times[(within.values < lowest) | (within.values > highest)]
    )
    blocks = iter([(sample, averages)])
    if len(within.times) > _MOST_TUNED:
        blocks = _averages_at(export, front := _new_front(checks, timing), within)
    state, used = _follow(model, front, blocks, first_belief(members, blend, within, delay), rejected, end)
    # Results that are still at the lab when the rows end must wait their turn.
    is_known = state.results[:, 0] + max(delay, 1) <= end
    session = Session(model, replace(state, results=state.results[is_known]))
    session.expect(lab.take((lab.known_at(delay) > end) & ~np.isin(lab.times, rejected)))
    return Fitted(
        model,
        session.state(),
        influence_of(model, pilot),
        replay,
        np.union1d(used, lab.times[lab.times > end]),
        rejected,
        survey.n_gaps,
    )
