"""What is known of the rows before any model is chosen: which count, and which must be held out together."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from elmfast._data.mapped import MappedTargets
from elmfast._data.rows import Block, Rows, evenly
from elmfast._data.summary import Summary
from elmfast._diagnosis.folds import Scheme
from elmfast._diagnosis.jumps import find_jumps
from elmfast._diagnosis.order import is_time_ordered
from elmfast._diagnosis.repeats import find_distinct
from elmfast._robust.correntropy import ACCEPTED, combined
from elmfast._solvers.base import Folds
from elmfast._stages.core import Scale
from elmfast._stages.ranks import Jump
from elmfast._stages.warp import Warp
from elmfast._types import Array, Indices

_LOADED_VALUES = 1 << 20
_ORDER_ROWS, _JUMP_ROWS = 4000, 1 << 14
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_NEGLIGIBLE = 0.02  # of the usual weight: such rows do not steer the tuning


def loadable_rows(rows: Rows) -> int:
    """How many of the rows may be held in memory at once for the automatic choices."""
    return max(2048, _LOADED_VALUES // (rows.n_inputs + rows.n_targets))


def middle_of(rows: Rows, indices: Indices) -> Block:
    """A stretch of consecutive rows."""
    start = max(0, len(indices) - _ORDER_ROWS) // 2
    return rows.take(indices[start : start + _ORDER_ROWS])


def usual_weight(weights: Array | None) -> float:
    """The mean positive weight, which a few very heavy rows, such as an idle plant's, do not move."""
    if weights is None:
        return 1.0
    positive = weights[weights > 0]
    ordered = np.sort(positive[evenly(len(positive), 4000)])
    return float(np.minimum(ordered, ordered[int(0.9 * (len(ordered) - 1))]).mean())


class Sample(NamedTuple):
    indices: Indices  # into the diagnosis's rows
    block: Block

    def take(self, which: Array) -> "Sample":
        return Sample(self.indices[which], self.block.take(which))

    def at_most(self, count: int) -> "Sample":
        return self.take(evenly(len(self.indices), count))


@dataclass(frozen=True)
class Diagnosis:
    rows: Rows  # each distinct row once, in the user's order. A row that is not to be used has weight 0
    summary: Summary  # of the inputs
    scale: Scale
    of_row: Indices | None = None  # each of the user's rows' position in `rows`, if any were merged
    unused: Array | None = None  # True for the rows whose lab value is only a copy of another's
    groups: Indices | None = None  # a label for each row, which rows that depend on each other share
    runs: Indices | None = None  # the same labels, if a group's rows share one lab value
    kind: Literal["independent", "groups", "record"] = "independent"
    scheme: Scheme | None = None  # None when leave-one-out is honest
    has_listed_folds: bool = False  # whether the scheme is the user's `cv`
    findings: tuple[str, ...] = ()  # for `summary()`
    robust: Array | None = None  # the judge's weight for each row, once there is a verdict

    @property
    def in_time(self) -> bool:
        """Whether the rows are a record whose future is to be predicted."""
        return self.kind == "record"

    @property
    def sample_is_independent(self) -> bool:
        """It has one row of each run, so leave-one-out may be honest there though not on all rows."""
        return self.scheme is None or (self.runs is not None and not (self.in_time or self.has_listed_folds))

    @property
    def weights(self) -> Array | None:
        """The rows' own weights, less the bad lab values."""
        return combined(self.rows.weights, self.robust)

    @property
    def n_counted(self) -> int:
        weights = self.weights
        return self.rows.n_rows if weights is None else int(np.count_nonzero(weights))

    def _keeping(self, names: tuple[str, ...], **changes: Any) -> "Diagnosis":
        """With these cached properties passed on."""
        changed = replace(self, **changes)
        vars(changed).update({name: value for name, value in vars(self).items() if name in names})
        return changed

    def judged(self, robust: Array | None) -> "Diagnosis":
        """With the judge's weights."""
        return self if robust is self.robust else self._keeping(("sample", "folds", "jumps"), robust=robust)

    def noting(self, finding: str, **changes: Any) -> "Diagnosis":
        return replace(self, findings=(*self.findings, finding), **changes)

    def warped(self, warp: Warp | None) -> "Diagnosis":
        return self if warp is None else self._keeping(("jumps",), rows=MappedTargets(self.rows, warp, 1))

    def in_users_rows(self, per_row: Array) -> Array:
        return per_row if self.of_row is None else per_row[self.of_row]

    @cached_property
    def counted(self) -> Indices:
        """The rows whose own weight is not negligible."""
        weights = self.rows.weights
        if weights is None:
            return np.arange(self.rows.n_rows)
        return np.flatnonzero(weights >= _NEGLIGIBLE * usual_weight(weights))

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
        if self.rows.weights is None:
            return evenly(self.rows.n_rows, count)
        return self.counted[evenly(len(self.counted), count)]

    def sample_at(self, indices: Indices) -> Sample:
        return Sample(indices, self.rows.take(indices))

    @cached_property
    def sample(self) -> Sample:
        """Distinct rows. Independent ones are ordered by their values, so the table's own order cannot matter."""
        chosen = self.representatives
        sample = self.sample_at(chosen[evenly(len(chosen), min(loadable_rows(self.rows), 1 << 16))])
        distinct = find_distinct(sample.block, self.scale)
        return sample.take(distinct.first if self.in_time else distinct.first[np.argsort(distinct.rank)])

    @cached_property
    def jumps(self) -> list[Jump]:
        """A record has none: whatever happened at one time would look like one.

        That is checked afresh, so that a fit which holds no rows out finds the same jumps.
        """
        X, Y, _ = self.sample.at_most(_JUMP_ROWS).block
        if not (jumps := find_jumps(X, Y, self.rows.levels > 0)):
            return []
        X, Y, _ = middle_of(self.rows, self.representatives)
        return [] if is_time_ordered(X[:, self.summary.varies], Y) else jumps

    def trusted(self, count: int) -> Sample:
        """At most `count` rows of the sample, without the bad lab values."""
        sample = self.sample
        if self.robust is not None:
            weights = self.robust[sample.indices]
            sample = sample.take(weights >= ACCEPTED * weights.max())
        return sample.at_most(count)

    def ridge_growth(self, sample: Sample) -> float:
        """From a ridge for the sample to one for all rows. Rows that repeat the sample's must not outvote it."""
        if self.in_time:
            return self.n_counted / len(sample.indices)
        return 1.0 if self.runs is None else len(self.runs) / (self.runs.max() + 1)

    def folds_of(self, sample: Sample) -> Folds | None:
        return (self.scheme(sample.indices) or None) if self.scheme else None

    @cached_property
    def folds(self) -> Folds | None:
        """Over `rows`, for calibration. A large table is thinned, so that all the refits cost about one fit."""
        if self.scheme is None:
            return None
        indices = self.spread_rows(max(4000, min(self.rows.n_rows // 4, 250_000)))
        return [(indices[train], indices[test]) for train, test in self.scheme(indices)] or None
