"""Tell bad lab values from signal.

A lab value is bad when both of these hold:

1. Its held-out error lies beyond the natural tail of the errors (`tails`). So a skewed target keeps its mean.
2. The inputs do not tell which rows have such errors (`regions`). Where they do, the rows are a regime, a rare event or
   a noisy region, and their errors are measured against each other instead.

Bad values also spoil the model that judges them. So the model is fitted again without the suspects, and all rows are
judged again, until the verdict stands. Each target is judged by itself, and a row is bad if any of its targets is.
"""

from collections.abc import Callable
from functools import partial
from itertools import count
from operator import attrgetter
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from elmfast._data.rows import Rows, evenly, row_slices
from elmfast._progress import progress
from elmfast._robust.deviation import core_of
from elmfast._robust.regions import Regions, find_regions
from elmfast._robust.tails import CONVINCING, LEAST_GROSS, SUSPICIOUS, find_cuts
from elmfast._solvers.base import HeldOut
from elmfast._types import Array, Indices

Fitted = TypeVar("Fitted")

_MOST_ROUNDS, _AGREEING_ROUNDS = 7, 3
_LOOKED_AT = 3000  # rows, for the errors' scale and for the regions
_FEWEST_IN_A_REGION = 3
_DENSER = 3  # a region counts if suspects are this many times as common in it as elsewhere
_DEEP_CUT = 2.5  # in robust deviations
_HARMLESS = 0.2  # errors below this share of the target's deviation are never gross
_VISIBLE = 30  # a fit that holds one error says nothing of errors this many times smaller
_COMMON = 0.05  # a share of the rows


class Verdict(NamedTuple, Generic[Fitted]):
    kept: Array  # False for each bad row
    fitted: Fitted  # on the kept rows
    n_rounds: int


class _Target:
    """One target's values at the rows that are judged, and what each round so far has predicted for them."""

    def __init__(self, rows: Rows, y: Array, in_time: bool) -> None:
        counted = np.arange(rows.n_rows) if rows.weights is None else np.flatnonzero(rows.weights)
        levels, counts = np.unique(y[counted[evenly(len(counted), _LOOKED_AT)]], return_counts=True)
        # A value that most rows share, such as 0 or a detection limit, says nothing of the noise in the others.
        others = counted[y[counted] != levels[counts.argmax()]]
        self.judged = others if _FEWEST_IN_A_REGION <= len(others) <= 0.6 * len(counted) else counted
        # One step of a whole-number target is no error.
        common = counts >= max(3, counts.sum() // 100)
        is_stepped = common.sum() >= 2 and 2 * counts[common].sum() >= counts.sum()
        self.least_deviation = np.diff(levels[common]).min() / 2 if is_stepped else 0.0
        self.rows, self.y, self.in_time = rows, y[self.judged], in_time
        self.predictions: list[Array] = []

    def _features(self, which: Indices) -> Array:
        """The predictions can mark out a region that no single input does."""
        return np.column_stack([self.rows.take(self.judged[which]).X, *(each[which] for each in self.predictions)])

    def _at(self, regions: Regions, which: Indices) -> Array:
        parts = row_slices(len(which), self.rows.n_inputs)
        return np.concatenate([regions(self._features(which[part])) for part in parts])

    def _against_local_noise(self, errors: Array, suspect: Array) -> Array:
        """In a region where suspects of one sign gather, their typical error counts as an ordinary one."""
        local = errors.copy()
        for sign in (1, -1):
            if np.count_nonzero(flags := suspect & (sign * errors > 0)) < _FEWEST_IN_A_REGION:
                continue
            sides = np.flatnonzero(flags), np.flatnonzero(~flags)  # a large table's sample must not miss the suspects
            some = np.sort(np.concatenate([side[evenly(len(side), _LOOKED_AT)] for side in sides]))
            features, flags = self._features(some), flags[some]
            regions = find_regions(features, flags, _smoothed_share, _FEWEST_IN_A_REGION, self.in_time)
            shares = regions(features)
            if len(dense := _dense_shares(shares, flags)):
                large = np.flatnonzero(sign * errors > 1)
                of_large = self._at(regions, large)
                for share in dense:
                    local[large[of_large == share]] *= 1.5 / np.median(np.abs(errors[some[flags & (shares == share)]]))
        return local

    def suspects(self, held_out: HeldOut, column: int, kept: Array, blurred: bool, proven: bool) -> tuple[Array, float]:
        """The rows to leave out next, and the evidence that there are gross errors.

        `blurred` says that the fit may hold bad values, and `proven` that an earlier round was sure of some.
        """
        residuals, kept = held_out.residuals[self.judged, column], kept[self.judged]
        doubt = np.broadcast_to(held_out.deviation, self.rows.n_rows)[self.judged]  # how hard each row is to predict
        some = np.flatnonzero(kept if kept.any() else ~kept)
        some = some[evenly(len(some), _LOOKED_AT)]
        center, deviation = core_of(residuals[some])
        usual = self.y[some][np.abs(residuals[some] - center) <= 5 * deviation]
        deviation = max(deviation, self.least_deviation, 1e-9 * np.abs(usual).max() + 1e-100)
        # The rarer bad values are, the more benefit of the doubt a hard row gets.
        benefit = (doubt / np.median(doubt[some])).clip(min=1) ** max(0, 1 - np.mean(~kept) / _COMMON)
        errors, spread = (residuals - center) / deviation / benefit, usual.std() / deviation
        predictions = self.y - residuals if held_out.predictions is None else held_out.predictions[self.judged, column]
        # Beside a value like 1e30 the subtraction leaves no digit, and what it does leave would mark a region.
        predictions = np.where(np.spacing(np.abs(residuals)) > deviation, np.median(predictions[some]), predictions)
        sizes = np.abs(errors)
        visible = sizes[kept].max(initial=0) / _VISIBLE
        # Rounding hides that a nearly flat model's prediction falls as the value that is left out rises.
        self.predictions.append(np.round((predictions - np.median(predictions[some])) / deviation / max(1, visible)))
        may_go = (sizes > _HARMLESS * spread) & (~kept | (sizes > visible))
        # Among many targets, some show evidence by chance.
        evidence = (SUSPICIOUS if blurred or proven else CONVINCING) + np.log(self.rows.n_targets)
        # Errors beside a step make two long tails too, but of values that are right somewhere else.
        outside = self.y - self.y.clip(predictions[some].min(), predictions[some].max())
        is_wild = np.linalg.norm(outside) > np.linalg.norm(residuals - center) / 3
        beyond = partial(
            _beyond_the_tail, evidence=evidence, is_wild=is_wild, blurred_spread=spread if blurred else None
        )
        suspect, strength = beyond(errors)
        local = self._against_local_noise(errors, suspect & may_go)
        if (local != errors).any():
            suspect, strength = beyond(local)
        return self.judged[suspect & may_go], strength


def _smoothed_share(flags: Array) -> float:
    return (flags.sum() + 0.5) / (len(flags) + 1)


def _dense_shares(shares: Array, flags: Array) -> Array:
    """From each row's region's share of suspects: the shares of the regions that explain theirs.

    Among many bad values, a few stand side by side by chance, and the model then predicts one from the other. So
    regions where most rows are sound count only if they hold most of the suspects.
    """
    dense, counts = np.unique(shares[flags & (shares > _DENSER * np.quantile(shares, 0.25))], return_counts=True)
    weak_ones_count = counts[dense <= 0.5].sum() > flags.sum() - counts.sum()
    return dense[(counts >= _FEWEST_IN_A_REGION) & ((dense > 0.5) | weak_ones_count)]


def _beyond_the_tail(
    errors: Array, evidence: float, is_wild: bool, blurred_spread: float | None
) -> tuple[Array, float]:
    """`blurred_spread` is the target's deviation, in the errors' units, if the fit may hold bad values.

    Such a fit bends towards them and hides some. So a weak hint is enough, as are large errors that carry much of the
    target's variance, and the cut is deep. Good rows return in the next round.
    """
    above, below = find_cuts(errors, evidence, is_wild)
    sizes, strength = np.abs(errors), max(above.evidence, below.evidence)
    if blurred_spread is not None:
        large = sizes[sizes > max(LEAST_GROSS, 1.5 * blurred_spread)].clip(max=1e8)
        costly = large @ large > len(sizes) * blurred_spread**2 / 4
        if min(above.size, below.size) < _VISIBLE / 2 if strength else costly:
            return sizes > _DEEP_CUT, strength
    return (errors > above.size) | (-errors > below.size), strength


def judge(
    rows: Rows,
    refit: Callable[[Array, Fitted | None], tuple[Fitted, HeldOut]],
    in_time: bool,
    kept: Array | None = None,
    most_rounds: int = _MOST_ROUNDS,
) -> Verdict[Fitted]:
    """`refit` fits the rows that a mask keeps, and gives the fit and every row's held-out error.

    Its second argument is an earlier fit to start from, or None if that would be a poor start. `kept` is an earlier
    verdict. `in_time` says that neighbouring rows are alike, so that a run of them counts as one event.
    """
    targets = [_Target(rows, y, in_time) for y in rows.map_rows(attrgetter("Y")).T]
    blurred, proven, start = kept is None, kept is not None and not kept.all(), None
    kept = np.ones(rows.n_rows, bool) if kept is None else kept
    n_counted = rows.n_rows if rows.weights is None else np.count_nonzero(rows.weights)
    columns = list(range(len(targets)))
    visited: dict[bytes, Fitted] = {}
    verdicts = []
    for n_rounds in progress(count(1), "judging"):
        fitted, held_out = refit(kept, start)
        visited[kept.tobytes()], following, strength = fitted, np.ones(rows.n_rows, bool), 0.0
        found = {column: targets[column].suspects(held_out, column, kept, blurred, proven) for column in columns}
        for suspects, evidence in found.values():
            following[suspects], strength = False, max(strength, evidence)
        verdicts.append(following)
        is_settled = np.count_nonzero(following != kept) <= (
            np.sum(~kept) // 100 if proven or strength >= CONVINCING else 0
        )
        if is_settled or 2 * np.sum(~following) >= n_counted:
            return Verdict(kept, fitted, n_rounds)
        if following.tobytes() in visited or n_rounds >= min(most_rounds, _MOST_ROUNDS):
            break
        shrinkage = max(_deviation(each, kept) / _deviation(each, following) for each in targets)
        blurred, proven = shrinkage > 5, proven or strength >= CONVINCING
        if not blurred:  # one target's bad values are no reason to doubt another's
            columns = [column for column, (suspects, _) in found.items() if len(suspects)] or columns
        kept, start = following, fitted if shrinkage < 1.4 else None
    # The rounds disagree, so only the rows that the last ones all reject are bad.
    kept = np.any(verdicts[-_AGREEING_ROUNDS:], axis=0)
    return Verdict(kept, visited[kept.tobytes()] if kept.tobytes() in visited else refit(kept, fitted)[0], n_rounds)


def _deviation(target: _Target, kept: Array) -> float:
    values = target.y[kept[target.judged]]
    return float(values.std() if len(values) else 0) + 1e-100


def suspects_among(rows: Rows, residuals: Array, in_time: bool) -> Array:
    """One look at the residuals of a model that holds no bad value, of rows among which some are expected."""
    suspect, everywhere = np.zeros(rows.n_rows, bool), np.ones(rows.n_rows, bool)
    for column, y in enumerate(rows.map_rows(attrgetter("Y")).T):
        suspect[_Target(rows, y, in_time).suspects(HeldOut(residuals), column, ~everywhere, False, True)[0]] = True
    return suspect
