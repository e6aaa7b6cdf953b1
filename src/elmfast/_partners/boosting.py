"""Grow boosted trees on some rows.

Each tree takes a short Newton step on what the earlier ones have left (Friedman, Annals of Statistics 29, 2001). All
nodes of a level ask one question, as in CatBoost, which restrains the tree and lets it predict without branching.
"""

from math import ceil

import numpy as np

from elmfast._data.blocks import ENOUGH_ROWS, Block, thinned
from elmfast._data.summary import Summary
from elmfast._diagnosis.diagnosis import usual_weight
from elmfast._ext.boosting import BINS, DEPTH, GROUP, bins_of, grow
from elmfast._numbers import TINY
from elmfast._stages.trees import Trees
from elmfast._tuning.likelihood import snapped
from elmfast._types import Array, Indices
from elmfast._uncertainty.probabilities import per_class

_MOST_CANDIDATES = 32  # columns, for one question
_RATE, _RIDGE = 0.2, 10.0  # a step's length, and the rows' worth of weight that holds a leaf at 0
_CLASS_RATE, _CLASS_RIDGE = 0.25, 0.5  # a rare class has little curvature, so its ridge must be small
# The cuts are finer in the tails, where a rare event begins.
_QUANTILES = (1 - np.cos(np.linspace(0, np.pi, BINS + 1)[1:-1])) / 2
_NEARLY_HALF = 0.49  # a new value often lies exactly halfway between two, and rounding must not decide its side


def _questions(values: Array, is_code: bool) -> tuple[Array, Array]:
    """Each row's bin, and the (low, high) of each cut's question. A category's rarest levels share its last bin."""
    some = np.sort(thinned(values, ENOUGH_ROWS))
    levels, counts = np.unique(some, return_counts=True)
    if is_code:
        common = np.sort(levels[np.argsort(-counts, kind="stable")[: BINS - 1]])
        bins = np.where(np.isin(values, common), common.searchsorted(values), len(common))
        return bins, common[:, None] + [-1 / 2, 1 / 2]
    below = np.arange(len(levels) - 1)
    if len(levels) > BINS:
        below = np.unique(levels.searchsorted(some[(_QUANTILES * len(some)).astype(np.intp)]).clip(max=below[-1]))
    cuts = levels[below] + _NEARLY_HALF * (levels[below + 1] - levels[below])
    return bins_of(values, cuts), np.column_stack([cuts, np.full(len(cuts), 1 / TINY)])


def askable(X: Array) -> Array:
    """Marks the columns that have a cut."""
    return np.ptp(thinned(X, ENOUGH_ROWS), axis=0) > 0


class Grower:
    """It sorts these `columns` of the block into bins once, for all the trees that it grows."""

    def __init__(self, block: Block, columns: Indices, is_code: Array, of_classes: bool) -> None:
        X, Y, weights = block
        self.columns, self.of_classes, self.weights = columns, of_classes, weights / usual_weight(weights)
        bins, questions = zip(*map(_questions, np.ascontiguousarray(X.T[columns]), is_code[columns]), strict=True)
        counts = np.array(list(map(len, questions)))
        self.bins, self.n_bins = np.array(bins, np.uint8), np.where(is_code[columns], -1, 1) * (counts + 1)
        self.questions, self.firsts = np.concatenate(questions), np.cumsum(counts) - counts
        self.summary = summary = Summary.of(Y, weights)
        self.targets = (
            1.0 * (per_class(Y) > 0) if of_classes else snapped(((Y - summary.mean) * summary.inverse_deviation).T)
        )

    def _draws(self, n_trees: int, rng: np.random.Generator) -> tuple[Indices, Array]:
        """Each question picks among half of the columns, and each tree serves half of the outputs."""
        n_columns, n_outputs = len(self.columns), len(self.targets)
        width = GROUP * ceil(min(n_columns / 2, _MOST_CANDIDATES) / GROUP)
        turns = np.tile(np.arange(n_columns), (n_trees * DEPTH * width // n_columns + 1, 1))
        candidates = np.resize(rng.permuted(turns, axis=1), (n_trees, DEPTH, width))
        return candidates, rng.permuted(np.tile(2 * np.arange(n_outputs) < n_outputs, (n_trees, 1)), axis=1)

    def __call__(self, rows: Indices, n_trees: int, seed: int) -> Trees:
        """Their outputs are the targets, or the classes' logits."""
        targets, weights = self.targets[:, rows], self.weights[rows]
        start, rate, ridge = targets @ weights / weights.sum(), _RATE, _RIDGE
        if self.of_classes:  # each logit takes its step as if the others stayed
            start, rate, ridge = np.log(start + 1 / len(rows)), _CLASS_RATE * (1 - 1 / len(targets)), _CLASS_RIDGE
        draws = self._draws(n_trees, np.random.default_rng(seed))
        columns, cuts, leaves = grow(
            self.bins[:, rows], self.n_bins, targets, weights, start, *draws, rate, ridge, self.of_classes
        )
        leaves[0] += start
        if not self.of_classes:
            leaves *= self.summary.deviation
            leaves[0] += self.summary.mean
        elif len(targets) == 2:
            leaves = np.diff(leaves) / 2
        return Trees(self.columns[columns], self.questions[self.firsts[columns] + cuts], leaves)
