"""Several small models of one record, each followed by a Kalman filter as lab values arrive.

No single model is safe. Drift is the best guide to the next sample, but can explain away what the sensors knew,
which then hurts once the last lab value is old. Lags and hidden nodes help on some plants, and overfit on others.
So the members differ in just these things, and `blend.py` weighs them by their errors.

A member's state is its drift and its gains. The gains are kept along the directions that the training samples
say most about, scaled to a prior variance of 1. Wandering gains move by that much over the length of the record.
"""

from typing import Annotated, NamedTuple

import numpy as np

from elmfast._ext import linalg
from elmfast._ext.runtime import parallel_map
from elmfast._ext.sensing import DRIFT_STATES
from elmfast._invariants import require
from elmfast._records import Record, Sizes
from elmfast._sensor.designs import Basis, Group, Groups
from elmfast._sensor.pilot import Pilot
from elmfast._sensor.relevance import Posterior, tune
from elmfast._sensor.times import NEVER
from elmfast._types import Array, Indices

_ROUNDS = 2  # of tuning: more fit the training samples better, but not the future
_SPARE_RANK = 12
_MOST_RANK = 256


class Members(Record):
    ranks: Annotated[Indices, "members"]
    projection: Annotated[Array, "gains features"]  # each member's directions in turn, its intercept first
    drifts: Annotated[Array, "members 6"]
    wander: Annotated[Array, "members"]  # the gains' variance per microsecond,
    longest: float  # for no longer than this
    bends: Annotated[Array, "members"]  # a member models log(1 + bend·y)/bend, or y if this is 0
    tops: Annotated[Array, "members"]  # the largest log(1 + bend·y) in training

    def check(self, sizes: Sizes) -> None:
        require(self.ranks.min() > 0 and self.ranks.sum() == sizes["gains"], "the members' ranks do not fit")

    def untaught(self, n_recent: int) -> tuple[Array, Array]:
        """The ring of recent states and the covariances, before any lab value."""
        recent = np.zeros((n_recent, 1 + int(np.sum(self.ranks + DRIFT_STATES))))
        recent[:, 0] = NEVER
        priors = (
            np.append(drift[[0, 0, 2, 4]], np.ones(rank)) for drift, rank in zip(self.drifts, self.ranks, strict=True)
        )
        return recent, np.concatenate([np.diag(prior).ravel() for prior in priors])


class Recipe(NamedTuple):
    groups: list[Group]
    drifts: bool = False
    wanders: bool = False
    bend: float = 0.0


def _bend_for(y: Array) -> float:
    """A logarithm that starts half a deviation beyond the short tail of the standardised values, if they are skewed."""
    skew = float(np.clip(np.mean(y**3), -1, 1))
    return skew / (0.5 - np.min(np.sign(skew) * y)) if abs(skew) > 0.1 else 0.0


def _roster(groups: Groups, y: Array) -> list[Recipe]:
    """The first is the linear model that reports are compared with. Bank 0 sees the lags, and bank 1 does not."""
    lagged, unlagged = [groups.averages(), groups.sigmoids(0)], [groups.current(), groups.sigmoids(1)]
    return [
        Recipe([groups.averages(learned=False)]),
        Recipe(lagged),
        Recipe(unlagged),
        Recipe(unlagged, drifts=True),
        Recipe([groups.averages(), *groups.cycles()], drifts=True, wanders=True),
        Recipe([*lagged, *groups.gaussians(0)], drifts=True, wanders=True, bend=_bend_for(y)),
        Recipe([*unlagged, *groups.gaussians(1)], drifts=True, wanders=True),
    ]


def _directions(found: Posterior) -> Array:
    """(rank, gains): the intercept, and the leading eigenvectors of the rest, by two steps of subspace iteration."""
    size = len(found.scales)
    determined = size - linalg.inverse_diagonal(found.factor).sum()
    rank = min(int(1.3 * determined) + _SPARE_RANK, _MOST_RANK)
    if rank >= size - 1:
        return np.diag(found.scales)
    gram = linalg.mirror(found.gram[1:, 1:].copy())
    leading = gram[np.sort(np.argsort(-gram.diagonal(), kind="stable")[:rank])].T
    leading = np.linalg.qr(gram @ np.linalg.qr(leading)[0])[0]
    directions = np.zeros((rank + 1, size))
    directions[0, 0], directions[1:, 1:] = 1, leading.T
    return directions * found.scales


def tune_members(pilot: Pilot, features: Array, groups: Groups) -> Members:
    """The pilot becomes the last of them."""
    (times, y), length = pilot.lab, float(np.ptp(pilot.lab.times))

    def tune_one(recipe: Recipe) -> tuple[Array, Array]:
        basis, values = Basis(features, recipe.groups), np.log1p(recipe.bend * y) / recipe.bend if recipe.bend else y
        found = tune(times, basis.design, values, pilot.start if recipe.drifts else None, pilot.seed, _ROUNDS)
        return basis.on_features(_directions(found)), found.drift

    recipes = _roster(groups, y)
    directions, drifts = zip(*parallel_map(tune_one, recipes), strict=True)
    own = pilot.basis.on_features(_directions(pilot.tuned))
    directions += (np.pad(own, [(0, 0), (0, features.shape[1] - own.shape[1])]),)
    wanders, bends = np.array([*((recipe.wanders, recipe.bend) for recipe in recipes), (False, 0.0)]).T.copy()
    ranks, tops = np.array(list(map(len, directions))), np.log1p(np.outer(bends, y).max(axis=1))
    return Members(
        ranks, np.vstack(directions), np.array([*drifts, pilot.tuned.drift]), wanders / length, length, bends, tops
    )
