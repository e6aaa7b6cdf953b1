"""Which rows to hold out together. A scheme turns any ascending subset of the rows into folds."""

from collections.abc import Callable
from functools import reduce
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from elmfast._data.blocks import ENOUGH_ROWS, N_FOLDS, thinned
from elmfast._solvers.base import Folds
from elmfast._types import Array, Indices

Scheme = Callable[[Indices], Folds]  # the folds hold positions in the subset

_FEW_GROUPS = 200
_GAP = 0.02  # of the record, left out on each side of a held-out block


class Holdout(NamedTuple):
    """What the user said about dependent rows."""

    splits: list[tuple[Indices, Indices]] | None = None
    groups: Indices | None = None

    @property
    def tests_blocks(self) -> bool:
        """Shuffled folds declare that the rows' order means nothing."""
        return all(np.all(np.diff(test) == 1) for _, test in self.splits or ())

    def after_merging(self, of_row: Indices | None, weights: Array) -> "Holdout":
        """By the positions of the distinct rows. A copy of weight 0 has no say in where its twin belongs."""
        if of_row is None:
            return self
        counts = weights > 0
        if self.splits is not None:
            return Holdout([(of_row[train[counts[train]]], of_row[test[counts[test]]]) for train, test in self.splits])
        if self.groups is None:
            return self
        groups = np.zeros(of_row.max() + 1, np.intp)
        groups[of_row[counts]] = self.groups[counts]
        return Holdout(groups=groups)


def random_folds(rows: Indices, enough: int, seed: int) -> Folds:
    """For a model of independent rows that has no formula to leave one out: as few folds as test `enough` of them.

    Each fold tests a fifth of the rows, or less if that is more than enough. A single row is tested on itself.
    """
    parts = np.array_split(np.random.default_rng(seed).permutation(rows), max(N_FOLDS, len(rows) // enough))
    tests = [np.sort(part) for part in parts[: ceil(enough / len(parts[0]))] if len(part)]
    return [(np.setdiff1d(rows, test, True) if len(rows) > 1 else rows, test) for test in tests]


def few_folds(folds: Folds) -> Folds:
    """For a model that is trained for each: neighbouring folds are held out together, when there are too many."""
    merged = []
    for part in np.array_split(np.arange(len(folds)), min(len(folds), N_FOLDS)) if folds else ():
        trains, tests = zip(*(folds[k] for k in part.tolist()), strict=True)
        train, test = reduce(np.intersect1d, trains), reduce(np.union1d, tests)
        train, test = (train, test) if 2 * len(train) >= len(trains[0]) else (trains[0], tests[0])
        merged.append((train, thinned(test, ENOUGH_ROWS)))
    return merged


def _usable(masks: list[tuple[Array, Array]]) -> Folds:
    """A fold with hardly any training rows beside the others' says nothing about a model of all the rows."""
    least = max(2, max((train.sum() for train, _ in masks), default=0) / 20)
    return [
        (np.flatnonzero(train), np.flatnonzero(test)) for train, test in masks if train.sum() >= least and test.any()
    ]


def time_blocks(n_rows: int) -> Scheme:
    def split(rows: Indices) -> Folds:
        distances = [
            np.abs((2 * rows + 1) / n_rows - (2 * fold + 1) / N_FOLDS) / 2 - 1 / N_FOLDS / 2 for fold in range(N_FOLDS)
        ]
        return _usable([(distance > _GAP, distance <= 0) for distance in distances])

    return split


def by_group(labels: Indices) -> Scheme:
    def split(rows: Indices) -> Folds:
        # With few groups, a model that lacks a fifth of them is much worse than the final one.
        names, codes = np.unique(labels[rows], return_inverse=True)
        count = N_FOLDS if len(names) > _FEW_GROUPS else 2 * N_FOLDS
        return _usable([(codes % count != fold, codes % count == fold) for fold in range(count)])

    return split


def as_listed(splits: list[tuple[Any, Any]]) -> Scheme:
    """A row that a fold tests is never in its training rows, which matters once repeats are merged."""

    def split(rows: Indices) -> Folds:
        masks = [(np.isin(rows, train), np.isin(rows, test)) for train, test in splits]
        return _usable([(train & ~test, test) for train, test in masks])

    return split
