"""Boosted trees as a model's partner, if held-out rows give them a share.

One sequence of trees is grown for each fold, and the partner is their mean. So the same trees give the held-out
predictions that set their length and their share, and none is grown twice.
"""

from dataclasses import astuple

import numpy as np

from elmfast._choices import ScoreChoices
from elmfast._data.blocks import ENOUGH_ROWS, Block, united
from elmfast._data.summary import NEAR
from elmfast._diagnosis.diagnosis import Diagnosis
from elmfast._diagnosis.folds import few_folds
from elmfast._diagnosis.repeats import order_by_values
from elmfast._ext.runtime import parallel_map
from elmfast._numbers import TINY
from elmfast._partners.boosting import Grower, askable
from elmfast._report.check import Check
from elmfast._solvers.base import Folds
from elmfast._stages.core import Clip
from elmfast._stages.partners import Inside, Partner
from elmfast._stages.trees import Trees
from elmfast._types import Array, Indices
from elmfast._uncertainty.probabilities import log_loss, per_class

_FEWEST_ROWS, _MOST_ROWS, _MOST_OUTPUTS = 40, 4 * ENOUGH_ROWS, 32
_N_FOLDS = 4
_LENGTHS = range(16, 97, 16)  # in trees
_SHARES = np.linspace(0, 1, 21)
_BY_CHANCE = 1.0  # in log likelihood: what the share may gain without being of any use
_SLIGHT = 1e-3  # a share of the error that is not worth the trees' time in `predict`
_WILD_SCORE = 3


def _folds(order: Indices, tested: Indices) -> Folds:
    """Of independent rows, in turns along their `order`. The more rows are never tested, the fewer folds are needed."""
    is_tested = np.isin(order, tested)
    count = max(2, round(_N_FOLDS * is_tested.mean()))
    return [(order[~np.isin(order, test)], test) for test in (order[is_tested][k::count] for k in range(count))]


def _part(trees: Trees, start: int, stop: int) -> Trees:
    return Trees(trees.columns[start:stop], trees.bounds[start:stop], trees.leaves[start:stop])


def _cost(check: Check, outputs: Array) -> float:
    """The negated log likelihood of the rows, from their predictions or their logits."""
    _, Y, weights = check.block
    if check.of_classes:
        return len(Y) * log_loss(per_class(outputs), per_class(Y) > 0, weights / weights.sum())[0]
    return len(Y) / 2 * float(np.log(weights @ np.square(Y - outputs) + TINY).sum())


def _grown(grower: Grower, block: Block, folds: Folds, outputs: Array) -> list[Trees]:
    """Writes each fold's predictions into the (lengths, rows, outputs) array."""

    def grow_fold(number: int) -> Trees:
        train, test = folds[number]
        trees, X = grower(train, _LENGTHS[-1], number), block.X[test]
        outputs[:, test] = np.cumsum([_part(trees, end - _LENGTHS.step, end)(X) for end in _LENGTHS], axis=0)
        return trees

    return parallel_map(grow_fold, range(len(folds)))


def _trees_beside(diagnosis: Diagnosis, check: Check, own: Array) -> tuple[Trees, float, Array] | None:
    """For a model with these held-out predictions or logits: the trees, their share, and the two's together."""
    rows = united(check.rows, diagnosis.trusted(_MOST_ROWS).indices)
    block, tested = diagnosis.rows.take(rows), np.searchsorted(rows, check.rows)
    if not len(columns := np.flatnonzero(diagnosis.summary.varies & askable(block.X))):
        return None
    folds = few_folds(diagnosis.folds_of(rows)) or _folds(order_by_values(block, diagnosis.scale)[0], tested)
    outputs = np.zeros((len(_LENGTHS), len(rows), own.shape[1]))
    outputs[:, tested] = own  # where no fold tests the row
    grown = _grown(Grower(block, columns, diagnosis.rows.levels > 0, check.of_classes), block, folds, outputs)

    length = int(np.argmin([_cost(check, each) for each in outputs[:, tested]]))
    blends = [own + share * (outputs[length, tested] - own) for share in _SHARES]
    costs = np.array([_cost(check, each) for each in blends])
    if not costs[best := costs.argmin()] < costs[0] - max(
        _BY_CHANCE, _SLIGHT * (costs[0] if check.of_classes else len(own))
    ):
        return None
    parts = (astuple(_part(trees, 0, _LENGTHS[length])) for trees in grown)
    asked, bounds, leaves = map(np.concatenate, zip(*parts, strict=True))
    return Trees(asked, bounds, leaves / len(grown)), float(_SHARES[best]), blends[best]


def _inside(diagnosis: Diagnosis) -> Inside:
    """Trees stay level beyond the training range, so there they give way to the model, which can carry a trend on."""
    summary = diagnosis.summary
    is_number = summary.varies & (diagnosis.rows.levels == 0)
    slopes = is_number / (NEAR * (summary.high - summary.low) + TINY)
    return Inside(Clip(summary.low, summary.high), slopes[:, None])


def tree_partner(diagnosis: Diagnosis, check: Check, scores: ScoreChoices | None) -> tuple[Partner, Check] | None:
    """With the check of the model and its partner together. `scores` turn a classifier's outputs into logits."""
    own, slope = check.block.Y - check.residuals, scores.probability_slope if scores else 1.0
    if own.shape[1] > _MOST_OUTPUTS or len(own) < _FEWEST_ROWS:
        return None
    if scores:
        own = own.clip(-_WILD_SCORE, _WILD_SCORE)
        own = own if scores.score_map is None else scores.mapping(own)
    if not (found := _trees_beside(diagnosis, check, slope * own)):
        return None
    trees, share, together = found
    plain_map = None if check.score_map is None else slope * np.eye(*check.score_map.shape)
    check = check._replace(residuals=check.block.Y - together / slope, score_map=plain_map)
    return Partner(trees.but(leaves=trees.leaves / slope), share, None if scores else _inside(diagnosis)), check
