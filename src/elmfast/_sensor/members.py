"""Several small models of one record, each followed by a Kalman filter as lab values arrive.

No single model is safe. Drift is the best guide to the next sample, but can explain away what the sensors knew,
which then hurts once the last lab value is old. Lags and hidden nodes help on some plants, and overfit on others.
So the members differ in just these things, and `blend.py` weighs them by their errors.

A member's state is its drift and its gains. The gains are kept along the directions that the training samples
say most about, scaled to a prior variance of 1.

If the lab value y is skewed, most members model z = log(1 + bend·y)/bend. The mean of y is larger than the y of the
mean z, so the way back has a factor, `smear`, at which the member's estimates have the lab's mean.
"""

from typing import Annotated, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from elmfast._ext import linalg
from elmfast._ext.runtime import parallel_map
from elmfast._ext.sensing import DRIFT_STATES, whiten
from elmfast._invariants import require
from elmfast._records import Record, Sizes
from elmfast._sensor.designs import Group, Groups, MemberBasis
from elmfast._sensor.lags import Timing
from elmfast._sensor.pilot import SensorPilot
from elmfast._sensor.relevance import CLEARLY_LIKELIER, Posterior, tune
from elmfast._sensor.times import NEVER
from elmfast._types import Array, Indices

_ROUNDS = 2  # of tuning: more fit the training samples better, but not the future
_SPARE_RANK = 12
_MOST_RANK = 256
_WANDER = 0.3  # the variance that wandering gains gather over the length of the record
# What a plant did in the past, it does only roughly in the future. So some members shrink their gains' tuned deviation.
_CAUTION = 1 / 3
_ORIGINS = 2.0 ** np.arange(-5, 3)  # of the logarithm, in deviations beyond the lab's short tail


class SensorMembers(Record):
    ranks: Annotated[Indices, "members", "(0, inf)"]
    projection: Annotated[Array, "gains features"]  # each member's directions in turn, its intercept first
    drifts: Annotated[Array, "members 6"]
    wander: Annotated[Array, "members"]  # the gains' variance per microsecond,
    longest: float  # for no longer than this
    warps: Annotated[Array, "members 4"]  # bend or 0, a floor for 1 + bend·y, a top for its logarithm, and smear

    def check(self, sizes: Sizes) -> None:
        require(self.ranks.sum() == sizes["gains"], "the members' ranks do not fit")

    def untaught(self, n_recent: int) -> tuple[Array, Array]:
        """The ring of recent states and the covariances, before any lab value."""
        recent = np.zeros((n_recent, 1 + int(np.sum(self.ranks + DRIFT_STATES))))
        recent[:, 0] = NEVER
        priors = (
            np.append(drift[[0, 0, 2, 4]], np.ones(rank)) for drift, rank in zip(self.drifts, self.ranks, strict=True)
        )
        return recent, np.concatenate([np.diag(prior).ravel() for prior in priors])


class MemberPlan(NamedTuple):
    groups: list[Group]
    bend: float = 0.0
    drifts: bool = False
    wander: float = 0.0
    caution: float = 1.0


def _likeliest_bend(pilot: SensorPilot) -> float:
    """The one under which the pilot's columns explain the lab values best, as in Box and Cox's method."""
    y = pilot.lab.values
    side = np.copysign(1, np.mean(y**3))
    bends = side / (_ORIGINS - np.min(side * y))
    logs = np.log1p(np.outer(y, bends))
    unexplained = pilot.unexplained(np.column_stack([y, logs / bends]))
    # The pilot was tuned to the unwarped values, so those must win clearly.
    costs = len(y) / 2 * np.log(unexplained) + np.append(CLEARLY_LIKELIER, logs.sum(axis=0))
    return float(np.append(0, bends)[costs.argmin()])


def _roster(groups: Groups, bend: float, has_batches: bool) -> list[MemberPlan]:
    """The first is the linear model that reports are compared with. Bank 0 sees the lags, and bank 1 does not.

    Every batch begins without a result, so there the members without drift get all the nodes. Their gains do not
    wander, as samples at one age would drag them from what holds at the others.
    """
    simple = [[groups.averages(), groups.sigmoids(0)], [groups.current(), groups.sigmoids(1)]]
    rich = [each + groups.gaussians(bank) for bank, each in enumerate(simple)]
    steady, caution, wander = (rich, 1, 0) if has_batches else (simple, _CAUTION, _WANDER)
    return [
        MemberPlan([groups.averages(learned=False)]),
        *(MemberPlan(each, bend, caution=caution) for each in steady),
        MemberPlan(simple[1], bend, drifts=True, caution=_CAUTION),
        *(MemberPlan(each, bend, True, wander) for each in ([groups.averages(), *groups.cycles()], *rich)),
    ]


def _directions(found: Posterior) -> Array:
    """(rank, gains): the intercept, and the leading eigenvectors of the rest, by two steps of subspace iteration."""
    size = len(found.scales)
    determined = size - found.factor.inverse_diagonal().sum()
    rank = min(int(1.3 * determined) + _SPARE_RANK, _MOST_RANK)
    if rank >= size - 1:
        return np.diag(found.scales)
    gram = linalg.mirror(found.gram[1:, 1:].copy())
    leading = gram[np.sort(np.argsort(-gram.diagonal(), kind="stable")[:rank])].T
    leading = np.linalg.qr(gram @ np.linalg.qr(leading)[0])[0]
    return block_diag(1, leading.T) * found.scales


def tune_members(pilot: SensorPilot, features: Array, groups: Groups, timing: Timing) -> SensorMembers:
    """The pilot becomes the last of them. A mean of logarithms is not a composite's, so there none may bend."""
    clocks, y, length = pilot.lab.clocks, pilot.lab.values, float(np.ptp(pilot.lab.times))

    def tune_one(recipe: MemberPlan) -> tuple[Array, Array, tuple[float, ...]]:
        basis, bend, units = MemberBasis(features, recipe.groups), recipe.bend, 1 + recipe.bend * y
        values = np.log1p(bend * y) / bend if bend else y
        found = tune(clocks, basis.design, values, pilot.start if recipe.drifts else None, pilot.seed, _ROUNDS)
        directions = _directions(found)
        directions[1:] *= recipe.caution
        errors, deviations = whiten(clocks, found.drift, (values - basis.design.columns @ found.gains)[:, None])
        smear = units.sum() / (units @ np.exp(-bend * errors[:, 0] * deviations))
        return basis.on_features(directions), found.drift, (bend, units.min() / 2, np.log(2 * units.max()), smear)

    recipes = _roster(groups, 0 if timing.window else _likeliest_bend(pilot), timing.has_batches)
    directions, drifts, warps = zip(*parallel_map(tune_one, recipes), strict=True)
    own = pilot.basis.on_features(_directions(pilot.tuned))
    directions += (np.pad(own, [(0, 0), (0, features.shape[1] - own.shape[1])]),)
    ranks, wander = np.array(list(map(len, directions))), np.append([each.wander for each in recipes], 0) / length
    all_drifts, all_warps = np.array([*drifts, pilot.tuned.drift]), np.array([*warps, (0, 0, 0, 1)])
    return SensorMembers(ranks, np.vstack(directions), all_drifts, wander, length, all_warps)
