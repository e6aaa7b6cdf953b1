"""How much to trust each member, and how wide the interval is, by the age of the last lab value.

The training record is replayed, and each sample is estimated from the lab values that were at least so old. The
weights at that age minimise the blend's squared error, are not negative, and sum to 1 (stacking). The members'
errors are taken to be a little more independent than they were, which spreads the weight. The estimate's variance is
a width for that age, plus the members' disagreement. The width follows the estimate's level as far as the errors did,
and makes the interval hold 90% of the replay.

A batch that has no result of its own yet is much less known than one that has. So such estimates are scored apart, and
a result from an earlier batch counts as older than any from the same one.

In service, each result scores the estimate that was made for its sample. The weights for the youngest age follow the
recent errors. The interval's scale rises after a miss and falls after a hit, so that 90% are hits in the long run.
"""

from functools import partial
from typing import Annotated, NamedTuple

import numpy as np
from scipy.special import ndtri

from elmfast._diagnosis.filling import FEWEST_SAMPLES
from elmfast._ext.sensing import DRIFT_STATES, OTHER_BATCH, Filters, Tracker, stack
from elmfast._numbers import LOOSE_TIE, TIE, TRACE
from elmfast._records import Record
from elmfast._sensor.lab import Lab
from elmfast._sensor.lags import Timing
from elmfast._sensor.members import SensorMembers
from elmfast._sensor.times import NEVER
from elmfast._solvers.factor import add_to_diagonal
from elmfast._types import Array
from elmfast._uncertainty.intervals import spread_costs

_EXTRA_AGES = np.append(0, 4 ** np.arange(6))  # in lab intervals
_LEARNING = 0.3  # the share of the record that only teaches
_COVERAGE = 0.9
# At ages beyond the replay, the interval is so much wider, and the members without drift get this much more weight.
_UNSEEN_WIDTH, _UNSEEN_SHARE = 1.6, 0.4
_MOST_RECENT = 1024
_RATIOS = 2.0 ** np.arange(-9, 10)  # of the width at the highest level to that at the lowest


class Blend(Record):
    ages: Annotated[Array, "ages"]
    weights: Annotated[Array, "ages members"]
    widths: Annotated[Array, "ages 2"]  # for an estimate at each of the two `levels`
    scatter: Annotated[Array, "members members"]  # of the members' errors at the youngest age
    narrowing: Annotated[Array, "ages"]  # how far a quiet spell among the recent results narrows the interval
    levels: tuple[float, float] = (0.0, 1.0)  # the lowest and the highest lab value in training
    tuned_until: float = NEVER  # the last sample in training


class Belief(Record):
    """All that the lab values so far have taught. `Filters` in the compiled module describes the layout."""

    recent: Annotated[Array, "recent states"]
    covariances: Annotated[Array, "covariances"]
    scatter: Annotated[Array, "members members"]
    newest: int = 0
    scale: float = 1.0
    streak: float = 0.0  # of surprising values on one side
    excess: float = 0.0  # how far the sensors were beyond their ranges at the last sample, as in `Monitor`
    least: float = -np.inf  # of the values
    alarm: float = 0.0  # the evidence that the errors have grown since the fit

    @classmethod
    def of(cls, tracker: Tracker) -> "Belief":
        arrays = tracker.recent.copy(), tracker.covariances.copy(), tracker.scatter.copy()
        return cls(*arrays, tracker.newest, tracker.scale, tracker.streak, tracker.excess, tracker.least, tracker.alarm)

    @property
    def time(self) -> float:
        return float(self.recent[self.newest, 0])

    def timeless(self) -> "Belief":
        """The same gains, with a drift that has long faded."""
        recent = self.recent.copy()
        recent[:, 0] = NEVER
        return Belief(recent, self.covariances, self.scatter, self.newest, self.scale, least=self.least)


class Replay(NamedTuple):
    """Errors on the later training samples, each estimated from the lab values known when it was taken."""

    blend: Array
    linear: Array
    last_value: Array
    mean: Array
    gains: Array  # as `mean_gains` gives them


def _scatter(errors: Array) -> Array:
    return add_to_diagonal(errors.T @ errors / len(errors), TIE**2)


def _widths(levels: tuple[float, float], errors: Array, weights: Array, y: Array) -> Array:
    """For an estimate at each of the levels. In between, the width follows a straight line."""
    blended = (errors @ weights)[:, None]
    position = ((y[:, None] + blended - levels[0]) / (levels[1] - levels[0])).clip(0, 1)
    growths, disagreement = np.square(1 + position * (_RATIOS - 1)), np.square(errors) @ weights[:, None] - blended**2
    needed, level = np.square(blended / ndtri((1 + _COVERAGE) / 2)), min(_COVERAGE * (1 + 1 / len(errors)), 1)
    beside, alone = np.quantile([(needed - disagreement) / growths, needed / growths], level, axis=1)
    variances = np.maximum(beside, alone / 4) + TIE**2
    costs = spread_costs(np.abs(blended), np.sqrt(variances * growths + disagreement.clip(0)))
    best = np.argmin(costs * len(y) + np.abs(np.log(_RATIOS)))
    return np.sqrt(variances[best]) * np.array([1, _RATIOS[best]])


def measure_blend(members: SensorMembers, lab: Lab, reduced: Array, timing: Timing) -> tuple[Blend, Replay]:
    n, (times, y, batches) = len(lab.times), lab
    known = np.searchsorted(lab.known_at(timing.delay), times - _EXTRA_AGES[:, None] * timing.interval, "right")
    # On a record that is short beside the delay, each sample is estimated from all the earlier ones.
    usable = (known > _LEARNING * n).sum(axis=1) >= n / 4
    known = known[usable] if usable.any() else np.arange(n)[None]
    filters = Filters(members, *members.untaught(n + 1))
    all_errors = filters.replay(lab.clocks, reduced, y, known) - y[:, None]
    scored, is_first = known > _LEARNING * n, times[known - 1] < batches
    all_ages = (times - times[known - 1]) * np.where(is_first, OTHER_BATCH, 1)
    groups = [(k, np.flatnonzero(rows)) for side in (~is_first, is_first) for k, rows in enumerate(scored & side)]
    fewest = min(FEWEST_SAMPLES, max(len(rows) for _, rows in groups[:: len(known)]))
    groups = [(k, rows) for k, rows in groups if len(rows) >= fewest]
    ages, errors = [np.median(all_ages[group]) for group in groups], [all_errors[group] for group in groups]
    weights = [stack(_scatter(each)) for each in errors]
    levels = float(y.min()), float(y.max() + LOOSE_TIE)
    widths = np.maximum.accumulate(
        list(map(partial(_widths, levels), errors, weights, (y[rows] for _, rows in groups)))
    )
    ages = list(np.maximum.accumulate(ages) * (1 + TRACE * np.arange(len(ages))))
    # Of the members without drift, the best takes nearly all.
    steady = (members.drifts[:, 0] == 0) / _scatter(errors[-1]).diagonal() ** 4
    blend = Blend(
        np.append(ages, 2 * ages[-1]),
        np.array([*weights, (1 - _UNSEEN_SHARE) * weights[-1] + _UNSEEN_SHARE * steady / steady.sum()]),
        np.vstack([widths, _UNSEEN_WIDTH * widths[-1]]),
        _scatter(errors[0]),
        np.eye(len(ages) + 1)[0],
        levels,
        times[-1],
    )
    fresh = [(rows, all_errors[k, rows] @ each) for (k, rows), each in zip(groups, weights, strict=True) if k == 0]
    rows, blended = map(np.concatenate, zip(*fresh, strict=True))
    plain = y[known[0, rows] - 1] - y[rows], np.cumsum(y)[known[0, rows] - 1] / known[0, rows] - y[rows]
    return blend, Replay(blended, all_errors[0, rows, 0], *plain, mean_gains(members, blend, filters))


def mean_gains(members: SensorMembers, blend: Blend, filters: Filters) -> Array:
    """On the features: the members' last gains, with their average weights. A warp's mean slope is 1."""
    states = np.split(filters.recent[filters.newest, 1:], np.cumsum(members.ranks + DRIFT_STATES)[:-1])
    weighed = [state[DRIFT_STATES:] * weight for state, weight in zip(states, blend.weights.mean(axis=0), strict=True)]
    return np.concatenate(weighed) @ members.projection


def first_belief(members: SensorMembers, blend: Blend, lab: Lab, delay: float) -> Belief:
    """The ring reaches back over the samples that are usually at the lab."""
    at_the_lab = np.arange(len(lab.times)) - np.searchsorted(lab.known_at(delay), lab.times, "right")
    return Belief(*members.untaught(min(1 + int(np.median(at_the_lab)), _MOST_RECENT)), blend.scatter, least=np.inf)
