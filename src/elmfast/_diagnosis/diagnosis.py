"""What is known of the rows before any model is chosen: which count, and which must be held out together."""

from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from elmfast._data.blocks import ENOUGH_ROWS, SAMPLED_CELLS, Block, evenly, thinned, unless_even
from elmfast._data.rows import Rows
from elmfast._data.summary import Summary, summarise_inputs
from elmfast._diagnosis.folds import Scheme
from elmfast._diagnosis.order import FEWEST_IN_A_RECORD, is_time_ordered
from elmfast._diagnosis.repeats import find_distinct, order_by_values
from elmfast._robust.correntropy import weights_of
from elmfast._solvers.base import Folds
from elmfast._stages.core import Scale
from elmfast._stages.inputs import standard_scale
from elmfast._stages.warp import Warp
from elmfast._types import Array, Indices

_GOLDEN_RATIO = (1 + np.sqrt(5)) / 2
_NEGLIGIBLE = 0.02  # of the usual weight: such rows do not steer the tuning


def loadable_rows(rows: Rows) -> int:
    """How many of the rows may be held in memory at once for the automatic choices."""
    return max(ENOUGH_ROWS // 2, SAMPLED_CELLS // 2 // (rows.n_inputs + rows.n_targets))


def usual_weight(weights: Array) -> float:
    """The mean positive weight, which a few very heavy rows, such as an idle plant's, do not move."""
    ordered = np.sort(thinned(weights[weights > 0], ENOUGH_ROWS))
    return float(np.minimum(ordered, ordered[int(0.9 * (len(ordered) - 1))]).mean())


class Sample(NamedTuple):
    indices: Indices  # into the diagnosis's rows
    block: Block

    def take(self, which: Array) -> "Sample":
        return Sample(self.indices[which], self.block.take(which))

    def at_most(self, count: int) -> "Sample":
        return self.take(evenly(len(self.indices), count))


@dataclass
class Diagnosis:
    """It is never changed. Its copies share what it has worked out already."""

    rows: Rows  # each distinct row once, in the user's order. A row that is not to be used has weight 0
    summary: Summary  # of the inputs
    scale: Scale
    kept: Array  # False for the bad lab values, once they are known
    of_classes: bool = False  # whether the targets are classes, as ±1
    of_row: Indices | None = None  # each of the user's rows' position in `rows`, if any were merged
    unused: Array | bool = False  # True for the rows whose lab value is only a copy of another's
    groups: Indices | None = None  # a label for each row, which rows that depend on each other share
    runs: Indices | None = None  # the same labels, if a group's rows share one lab value
    kind: Literal["independent", "groups", "record"] = "independent"
    scheme: Scheme | None = None  # None when leave-one-out is honest
    has_listed_folds: bool = False  # whether the scheme is the user's `cv`
    has_chance_repeats: bool = False  # whether equal rows are separate samples, as among a few categories
    findings: tuple[str, ...] = ()  # for `summary()`

    @classmethod
    def of(cls, rows: Rows, standardize: bool = True, of_classes: bool = False) -> "Diagnosis":
        """Of independent rows, all of which count."""
        summary = summarise_inputs(rows)
        return cls(rows, summary, standard_scale(summary, standardize), np.ones(rows.n_rows, bool), of_classes)

    @property
    def in_time(self) -> bool:
        """Whether the rows are a record whose future is to be predicted."""
        return self.kind == "record"

    @property
    def sample_is_independent(self) -> bool:
        """The sample has one row of each run, so leave-one-out may be honest there though not on all rows."""
        return self.scheme is None or (self.runs is not None and not (self.in_time or self.has_listed_folds))

    @property
    def weights(self) -> Array:
        """The rows' own weights, with 0 for the bad lab values."""
        return weights_of(self.rows, self.kept)

    @property
    def good_rows(self) -> Rows:
        return self.rows.with_weights(self.weights)

    def judged(self, kept: Array) -> "Diagnosis":
        if kept is self.kept:
            return self
        other = copy(self)
        other.kept = kept
        return other

    def warped(self, warp: Warp | None) -> "Diagnosis":
        return self if warp is None else replace(self, rows=self.rows.with_targets(warp(self.rows.targets())))

    def as_independent(self) -> "Diagnosis":
        return replace(self, groups=None, runs=None, kind="independent", scheme=None)

    def noting(self, finding: str, **changes: Any) -> "Diagnosis":
        other = replace(self, **changes) if changes else copy(self)
        other.findings += (finding,)
        return other

    def in_users_rows(self, per_row: Array) -> Array:
        return per_row if self.of_row is None else per_row[self.of_row]

    @cached_property
    def counted(self) -> Indices:
        """The rows whose own weight is not negligible."""
        weights = unless_even(self.rows.weights)
        return (
            np.arange(self.rows.n_rows)
            if weights is None
            else np.flatnonzero(weights >= _NEGLIGIBLE * usual_weight(weights))
        )

    @cached_property
    def representatives(self) -> Indices:
        """One row for each lab value. They stand at varying places in their runs."""
        if self.runs is None:
            return self.counted
        rows = self.counted[np.argsort(self.runs[self.counted], kind="stable")]
        _, starts, lengths = np.unique(self.runs[rows], return_index=True, return_counts=True)
        return np.sort(rows[starts + (np.arange(len(starts)) * _GOLDEN_RATIO % 1 * lengths).astype(np.intp)])

    def spread_rows(self, count: int) -> Indices:
        """At most `count` rows that count, from all over the table."""
        return (
            evenly(self.rows.n_rows, count) if unless_even(self.rows.weights) is None else thinned(self.counted, count)
        )

    @cached_property
    def sample(self) -> Sample:
        """Distinct rows. Independent ones are ordered by their values, so the table's own order cannot matter."""
        indices = thinned(self.representatives, min(loadable_rows(self.rows), 1 << 16))
        sample = Sample(indices, self.rows.take(indices))
        if self.has_chance_repeats:  # equal rows would stand together, and fall into one fold or one patch
            order = np.random.default_rng(0).permutation(order_by_values(sample.block, self.scale)[0])
            return sample if self.in_time else sample.take(order)
        distinct = find_distinct(sample.block, self.scale)
        return sample.take(distinct.first if self.in_time else distinct.ordered)

    def middle(self, indices: Indices) -> Block:
        """A stretch of consecutive ones among these rows."""
        return self.rows.take(indices[max(0, len(indices) - ENOUGH_ROWS) // 2 :][:ENOUGH_ROWS])

    @cached_property
    def follows_time(self) -> bool:
        """Whether the rows' order is that of a record, however they are held out."""
        rows = self.representatives
        if self.groups is not None:  # a group's rows are alike whether or not the groups follow each other in time
            firsts = np.sort(rows[np.unique(self.groups[rows], return_index=True)[1]])
            rows = firsts if len(firsts) >= FEWEST_IN_A_RECORD else rows
        X, Y, _ = self.middle(rows)
        return is_time_ordered(X[:, self.summary.varies], Y)

    def trusted(self, count: int) -> Sample:
        """At most `count` rows of the sample, without the bad lab values."""
        return self.sample.take(thinned(np.flatnonzero(self.kept[self.sample.indices]), count))

    def ridge_growth(self, sample: Sample) -> float:
        """From a ridge for the sample to one for all rows. Rows that repeat the sample's must not outvote it."""
        if self.in_time:
            return np.count_nonzero(self.weights) / len(sample.indices)
        return 1.0 if self.runs is None else len(self.runs) / (self.runs.max() + 1)

    def folds_of(self, indices: Indices) -> Folds:
        """By their positions among these rows. There are none if leave-one-out is honest."""
        return self.scheme(indices) if self.scheme else ()

    @cached_property
    def folds(self) -> Folds:
        """Over `rows`, for the final check. A large table is thinned, so that all the refits cost about one fit."""
        if self.scheme is None:
            return ()
        indices = self.spread_rows(max(ENOUGH_ROWS, min(self.rows.n_rows // 4, 250_000)))
        return [(indices[train], indices[test]) for train, test in self.scheme(indices)]
