"""How much to trust each member, and how wide the interval is, by the age of the last lab value.

The training record is replayed, and each sample is estimated from the lab values that were at least so old. The
weights at that age minimise the blend's squared error, are not negative, and sum to 1 (stacking). The members'
errors are taken to be a little more independent than they were, which spreads the weight. The estimate's variance is
a width for that age, plus the members' disagreement; the width makes the interval hold 90% of the replay.

In service, each result scores the estimate that was made for its sample. The weights for the youngest age follow the
recent errors. The interval's scale rises after a miss and falls after a hit, so that 90% are hits in the long run.
"""

from typing import Annotated, NamedTuple

import numpy as np

from elmfast._ext.sensing import DRIFT_STATES, Filters, Tracker, stack
from elmfast._records import Record
from elmfast._sensor.lab import Lab
from elmfast._sensor.lags import Timing
from elmfast._sensor.members import Members
from elmfast._sensor.times import NEVER
from elmfast._types import Array

_EXTRA_AGES = np.array([0, 4, 16, 64, 256, 1024])  # in lab intervals
_LEARNING = 0.3  # the share of the record that only teaches
_NORMAL_90 = 1.645
# At ages beyond the replay, the interval is so much wider, and the members without drift get this much more weight.
_UNSEEN_WIDTH, _UNSEEN_SHARE = 1.6, 0.4
_MOST_RECENT = 1024


class Blend(Record):
    ages: Annotated[Array, "ages"]
    weights: Annotated[Array, "ages members"]
    widths: Annotated[Array, "ages"]
    scatter: Annotated[Array, "members members"]  # of the members' errors at the youngest age


class Belief(Record):
    """All that the lab values so far have taught. `Filters` in the compiled module describes the layout."""

    recent: Annotated[Array, "recent states"]
    covariances: Annotated[Array, "covariances"]
    scatter: Annotated[Array, "members members"]
    newest: int = 0
    scale: float = 1.0
    streak: float = 0.0  # of surprising values on one side

    @classmethod
    def of(cls, tracker: Tracker) -> "Belief":
        arrays = tracker.recent.copy(), tracker.covariances.copy(), tracker.scatter.copy()
        return cls(*arrays, tracker.newest, tracker.scale, tracker.streak)

    @property
    def time(self) -> float:
        return float(self.recent[self.newest, 0])

    def timeless(self) -> "Belief":
        """The same gains, with a drift that has long faded."""
        recent = self.recent.copy()
        recent[:, 0] = NEVER
        return Belief(recent, self.covariances, self.scatter, self.newest, self.scale)


class Replay(NamedTuple):
    """Errors on the later training samples, each estimated from the lab values known when it was taken."""

    blend: Array
    linear: Array
    last_value: Array
    mean: Array
    gains: Array  # on the features: the members' last ones, with their average weights


def _scatter(errors: Array) -> Array:
    """A few large errors must not decide the weights."""
    sizes = np.square(errors).mean(axis=1) + 1e-30
    errors = errors * np.sqrt(np.minimum(1, 16 * sizes.mean() / sizes))[:, None]
    return errors.T @ errors / len(errors) + 1e-20 * np.eye(errors.shape[1])


def _width(errors: Array, weights: Array) -> float:
    blended = errors @ weights
    disagreement = np.square(errors) @ weights - blended**2
    needed = np.square(blended / _NORMAL_90)
    level = min(0.9 * (1 + 1 / len(errors)), 1)
    return float(np.sqrt(max(np.quantile(needed - disagreement, level), np.quantile(needed, level) / 4, 1e-18)))


def measure_blend(members: Members, lab: Lab, reduced: Array, timing: Timing) -> tuple[Blend, Replay]:
    n, (times, y) = len(lab.times), lab
    known = np.searchsorted(lab.known_at(timing.delay), times - _EXTRA_AGES[:, None] * timing.interval, "right")
    # On a record that is short beside the delay, each sample is estimated from all the earlier ones.
    usable = (known > _LEARNING * n).sum(axis=1) >= n / 4
    known = known[usable] if usable.any() else np.arange(n)[None]
    filters = Filters(members, *members.untaught(n + 1))
    all_errors = filters.replay(times, reduced, y, known) - y[:, None]
    scored = known > _LEARNING * n
    ages = [np.median(times[rows] - times[sources[rows] - 1]) for sources, rows in zip(known, scored, strict=True)]
    errors = [each[rows] for each, rows in zip(all_errors, scored, strict=True)]
    weights = [stack(_scatter(each)) for each in errors]
    widths = np.maximum.accumulate(list(map(_width, errors, weights)))
    ages = list(np.maximum.accumulate(ages) * (1 + 1e-3 * np.arange(len(ages))))
    steady = (members.drifts[:, 0] == 0) / _scatter(errors[-1]).diagonal()
    blend = Blend(
        np.append(ages, 3 * ages[-1]),
        np.array([*weights, (1 - _UNSEEN_SHARE) * weights[-1] + _UNSEEN_SHARE * steady / steady.sum()]),
        np.append(widths, _UNSEEN_WIDTH * widths[-1]),
        _scatter(errors[0]),
    )
    sources, scored_y = known[0, scored[0]], y[scored[0]]
    plain = y[sources - 1] - scored_y, np.cumsum(y)[sources - 1] / sources - scored_y
    states = np.split(filters.recent[filters.newest, 1:], np.cumsum(members.ranks + DRIFT_STATES)[:-1])
    gains = np.concatenate(
        [state[DRIFT_STATES:] * w for state, w in zip(states, blend.weights.mean(axis=0), strict=True)]
    )
    return blend, Replay(errors[0] @ weights[0], errors[0][:, 0], *plain, gains @ members.projection)


def first_belief(members: Members, blend: Blend, lab: Lab, delay: float) -> Belief:
    """The ring reaches back over the samples that are usually at the lab."""
    at_the_lab = np.arange(len(lab.times)) - np.searchsorted(lab.known_at(delay), lab.times, "right")
    return Belief(*members.untaught(min(1 + int(np.median(at_the_lab)), _MOST_RECENT)), blend.scatter)
