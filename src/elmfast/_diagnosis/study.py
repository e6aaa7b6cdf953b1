"""What every automatic choice starts from: distinct rows, a sample of them, their folds and their outliers."""

from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from elmfast._data.rows import Block, Rows, TableRows, evenly
from elmfast._data.summary import summarise_inputs
from elmfast._diagnosis.folds import Scheme, as_listed, by_group, is_time_ordered, time_blocks
from elmfast._diagnosis.repeats import find_distinct, holds_values, merge_repeats, run_starts
from elmfast._robust.correntropy import ACCEPTED, combined
from elmfast._solvers.base import Folds
from elmfast._stages.inputs import standard_scale
from elmfast._types import Array, Indices

_LOADED_VALUES = 1 << 20  # tables up to this size are searched for repeats whole; of larger ones, a sample
_ORDER_ROWS = 4000
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_NEGLIGIBLE = 0.02  # of the usual weight: such rows do not steer the tuning


def usual_weight(weights: Array | None) -> float:
    """The mean positive weight, which a few very heavy rows, such as an idle plant's, do not move."""
    if weights is None:
        return 1.0
    positive = weights[weights > 0]
    ordered = np.sort(positive[evenly(len(positive), _ORDER_ROWS)])
    return float(np.minimum(ordered, ordered[int(0.9 * (len(ordered) - 1))]).mean())


class Sample(NamedTuple):
    indices: Indices  # into the study's rows
    block: Block

    def take(self, which: Array) -> "Sample":
        return Sample(self.indices[which], self.block.take(which))

    def at_most(self, count: int) -> "Sample":
        return self.take(evenly(len(self.indices), count))


class Holdout(NamedTuple):
    """What the user said about dependent rows."""

    splits: list[tuple[Indices, Indices]] | None = None
    groups: Indices | None = None

    def after_merging(self, of_row: Indices, weights: Array | None) -> "Holdout":
        """By the positions of the distinct rows. A copy of weight 0 has no say in where its twin belongs."""
        counts = np.ones(len(of_row), bool) if weights is None else weights > 0
        if self.splits is not None:
            return Holdout([(of_row[train[counts[train]]], of_row[test[counts[test]]]) for train, test in self.splits])
        if self.groups is None:
            return self
        groups = np.zeros(of_row.max() + 1, np.intp)
        groups[of_row[counts]] = self.groups[counts]
        return Holdout(groups=groups)


class Study:
    """`rows` holds each distinct row once, in the original order, if `merge` is set and the table is not huge."""

    def __init__(
        self, rows: Rows, holdout: Holdout, loss: str, standardize: bool, fit_intercept: bool, merge: bool
    ) -> None:
        self.rows, self.holdout, self.fit_intercept = rows, holdout, fit_intercept
        self._tests_blocks = all(np.all(np.diff(test) == 1) for _, test in holdout.splits or ())
        self.summary = summarise_inputs(rows)
        self.scale = standard_scale(self.summary, standardize)
        self.loss = loss  # "auto" until the rows have been searched for outliers
        self.robust: Array | None = None  # a weight per row, once they have been
        self.of_row: Indices | None = None  # each original row's position in `rows`, if any were merged
        self._most_rows = max(2048, _LOADED_VALUES // (rows.n_inputs + rows.n_targets))
        if merge and rows.n_rows <= self._most_rows:
            block = rows.load()
            distinct = find_distinct(block, self.scale)
            if len(distinct.first) < rows.n_rows:
                self.rows, self.of_row = TableRows.of(merge_repeats(block, distinct)), distinct.of_row
                self.holdout = holdout.after_merging(distinct.of_row, rows.weights)

    @property
    def weights(self) -> Array | None:
        """The rows' own weights, less the outliers found so far."""
        return combined(self.rows.weights, self.robust)

    @property
    def n_counted(self) -> int:
        weights = self.weights
        return self.rows.n_rows if weights is None else int(np.count_nonzero(weights))

    def _counted(self, indices: Indices) -> Indices:
        weights = self.rows.weights
        if weights is None:
            return indices
        return indices[weights[indices] >= _NEGLIGIBLE * usual_weight(weights)]

    def spread_rows(self, count: int) -> Indices:
        """At most `count` rows that count, from all over the table."""
        if self.rows.weights is None:
            return evenly(self.rows.n_rows, count)
        counted = self._counted(np.arange(self.rows.n_rows))
        return counted[evenly(len(counted), count)]

    def sample_at(self, indices: Indices) -> Sample:
        return Sample(indices, self.rows.take(indices))

    def _middle(self, indices: Indices | range) -> Block:
        """A stretch of consecutive rows that count."""
        start = max(0, len(indices) - _ORDER_ROWS) // 2
        return self.rows.take(self._counted(np.asarray(indices[start : start + _ORDER_ROWS])))

    @cached_property
    def runs(self) -> Indices | None:
        """Each row's run of equal targets, if the targets look carried forward and the user named no groups."""
        if self.holdout.groups is not None or not holds_values(self._middle(range(self.rows.n_rows)).Y):
            return None
        return np.cumsum(run_starts(self.rows.map_rows(attrgetter("Y")))) - 1

    @cached_property
    def _representatives(self) -> Indices | None:
        """One row of each run, at varying places in it: a run holds one lab value, however long it is."""
        if self.runs is None:
            return None
        rows = self._counted(np.arange(self.rows.n_rows))
        _, starts, lengths = np.unique(self.runs[rows], return_index=True, return_counts=True)
        return rows[starts + (np.arange(len(starts)) * _GOLDEN_RATIO % 1 * lengths).astype(np.intp)]

    @cached_property
    def in_time(self) -> bool:
        """Whether the rows are a record whose future is to be predicted. Shuffled folds say that it is not."""
        if not self._tests_blocks:
            return False
        X, Y, _ = self._middle(range(self.rows.n_rows) if self._representatives is None else self._representatives)
        return is_time_ordered(X[:, self.summary.varies], Y)

    @cached_property
    def sample(self) -> Sample:
        """Distinct rows. Independent ones are ordered by their values, so the table's own order cannot matter."""
        count, chosen = min(self._most_rows, 1 << 16), self._representatives
        sample = self.sample_at(self.spread_rows(count) if chosen is None else chosen[evenly(len(chosen), count)])
        distinct = find_distinct(sample.block, self.scale)
        return sample.take(distinct.first if self.in_time else distinct.first[np.argsort(distinct.rank)])

    def trusted(self, count: int) -> Sample:
        """At most `count` rows of the sample, without the outliers found so far."""
        sample = self.sample
        if self.robust is not None:
            weights = self.robust[sample.indices]
            sample = sample.take(weights >= ACCEPTED * weights.max())
        return sample.at_most(count)

    def ridge_growth(self, sample: Sample) -> float:
        """From a ridge for the sample to one for all rows. Rows that repeat the sample's must not outvote it."""
        if self.in_time:
            return self.n_counted / len(sample.indices)
        return 1.0 if self.runs is None else len(self.runs) / (self.runs[-1] + 1)

    def discard(self, unwanted: Array) -> None:
        """Give rows weight 0, and forget all that was derived with them."""
        self.rows = self.rows.with_weights(combined(self.rows.weights, 1.0 - unwanted))
        for name in ("_representatives", "in_time", "sample", "scheme", "folds"):
            self.__dict__.pop(name, None)
        self.runs = None

    @cached_property
    def scheme(self) -> Scheme | None:
        """None when the rows are independent, and leave-one-out is honest."""
        splits, groups = self.holdout
        if splits is not None:
            return as_listed(splits)
        if groups is not None:
            return by_group(groups)
        if self.in_time:
            return time_blocks(self.rows.n_rows)
        return None if self.runs is None else by_group(self.runs)

    def folds_of(self, sample: Sample) -> Folds | None:
        return (self.scheme(sample.indices) or None) if self.scheme else None

    @cached_property
    def folds(self) -> Folds | None:
        """Over `rows`, for calibration. A large table is thinned, so that all the refits cost about one fit."""
        if self.scheme is None:
            return None
        indices = self.spread_rows(max(4000, min(self.rows.n_rows // 4, 250_000)))
        return [(indices[train], indices[test]) for train, test in self.scheme(indices)] or None
