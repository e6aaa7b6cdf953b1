"""Which rows to hold out together. A scheme turns any ascending subset of the rows into folds."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from elmfast._data.rows import evenly
from elmfast._solvers.base import Folds
from elmfast._types import Array, Indices

Scheme = Callable[[Indices], Folds]  # the folds hold positions in the subset

N_FOLDS = 5
_FEW_GROUPS = 200
_MOST_COLUMNS = 64
_GAP = 0.02  # of the record, left out on each side of a held-out block


class Holdout(NamedTuple):
    """What the user said about dependent rows."""

    splits: list[tuple[Indices, Indices]] | None = None
    groups: Indices | None = None

    @property
    def tests_blocks(self) -> bool:
        """Shuffled folds declare that the rows' order means nothing."""
        return all(np.all(np.diff(test) == 1) for _, test in self.splits or ())

    def after_merging(self, of_row: Indices | None, weights: Array | None) -> "Holdout":
        """By the positions of the distinct rows. A copy of weight 0 has no say in where its twin belongs."""
        if of_row is None:
            return self
        counts = np.ones(len(of_row), bool) if weights is None else weights > 0
        if self.splits is not None:
            return Holdout([(of_row[train[counts[train]]], of_row[test[counts[test]]]) for train, test in self.splits])
        if self.groups is None:
            return self
        groups = np.zeros(of_row.max() + 1, np.intp)
        groups[of_row[counts]] = self.groups[counts]
        return Holdout(groups=groups)


def _usable(masks: list[tuple[Array, Array]]) -> Folds:
    """A fold with hardly any training rows beside the others' says nothing about a model of all the rows."""
    least = max(2, max((train.sum() for train, _ in masks), default=0) / 20)
    return [
        (np.flatnonzero(train), np.flatnonzero(test)) for train, test in masks if train.sum() >= least and test.any()
    ]


def time_blocks(n_rows: int) -> Scheme:
    def split(rows: Indices) -> Folds:
        distances = [np.abs((rows + 0.5) / n_rows - (fold + 0.5) / N_FOLDS) - 0.5 / N_FOLDS for fold in range(N_FOLDS)]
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


def _sort_keys(columns: Array) -> Array:
    """The columns that the rows are sorted by: monotone, or monotone within the ties of earlier keys."""
    steps, keys = np.diff(columns, axis=0), np.zeros(columns.shape[1], bool)
    while len(steps) > len(columns) / 2:
        found = ~keys & ((steps >= 0).all(axis=0) | (steps <= 0).all(axis=0))
        if not found.any():
            break
        keys |= found
        steps = steps[~steps[:, found].any(axis=1)]
    return keys


def is_time_ordered(X: Array, Y: Array) -> bool:
    """Whether neighbouring rows are much more alike than rows a little further apart.

    Sorting also makes neighbours alike, but only in the key: the other columns scatter about a smooth trend.
    """
    if len(X) < 40:
        return False
    X, Y = (part[:, evenly(part.shape[1], _MOST_COLUMNS)] for part in (X, Y))
    columns, d = np.hstack([X, Y]), X.shape[1]
    free = ~_sort_keys(columns)
    lags = [3 + len(X) // 50, 4 + len(X) // 30, 6 + len(X) // 20]  # several, as one may be a period
    near = np.abs(np.diff(columns, axis=0)).mean(axis=0)
    far = np.mean([np.abs(columns[lag:] - columns[:-lag]).mean(axis=0) for lag in lags], axis=0)
    persistent = free & (near < 0.6 * far)
    return bool(persistent[d:].any() and persistent[:d].sum() >= max(1, free[:d].sum() / 4))
