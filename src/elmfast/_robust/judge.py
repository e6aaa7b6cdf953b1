"""Tell bad lab values from signal.

A lab value is bad when both of these hold:

1. Its held-out error lies beyond the natural tail of the errors (`tails`). So a skewed target keeps its mean.
2. The inputs do not tell which rows have such errors (`regions`). Where they do, the rows are a regime, a rare event or
   a noisy region, and their errors are measured against each other instead.

The errors come from a model, the witness. Bad values also spoil the witness: it bends towards them and hides some, and
is then called blurred. So it is fitted again without the suspects, and all rows are judged again, until the verdict
stands. Each target is judged by itself, and a row is bad if any of its targets is.
"""

from collections.abc import Callable
from itertools import count
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from elmfast._data.blocks import GLIMPSE_ROWS, Block, row_slices, thinned, united
from elmfast._data.rows import Rows
from elmfast._data.wild import find_fences
from elmfast._numbers import EPSILON, HUGE, TIE, TINY_ROOT
from elmfast._progress import progress
from elmfast._robust.deviation import core_of
from elmfast._robust.excursions import is_detour
from elmfast._robust.regions import find_regions
from elmfast._robust.tails import CONVINCING, SUSPICIOUS, find_cuts
from elmfast._solvers.base import HeldOut
from elmfast._types import Array, Indices

Witness = TypeVar("Witness")

_MOST_ROUNDS, _AGREEING_ROUNDS = 7, 3
_LOOKED_AT = 3000  # rows, for the errors' scale and for the regions
_FEWEST_IN_A_REGION = 3
_DENSER = 3  # a region counts if suspects are this many times as common in it as elsewhere
_DEEP_CUT = 2.5  # in robust deviations
_HARMLESS = 0.2  # errors below this share of the target's deviation are never gross
_VISIBLE = 30  # a fit that holds one error says nothing of errors this many times smaller
_SLIGHT = 0.01  # a share of the bad rows, or of the squared error
_MANY, _COMMON = 10, 0.05  # a count of rows, and a share of them
_SHORT = 40  # rows: too few for a witness to tell a bend from a run of bad values
_NEARLY_ALL = 0.8


class Verdict(NamedTuple, Generic[Witness]):
    kept: Array  # False for each bad row
    witness: Witness  # fitted on the kept rows
    n_rounds: int = 0  # 0 if nothing has been judged
    is_final: bool = False  # whether the witness has had a close look at every row


class _Target:
    """One target's values at the rows that are judged, and what each round so far has predicted for them."""

    def __init__(self, rows: Rows, y: Array, in_time: bool) -> None:
        counted = rows.counted
        levels, counts = np.unique(y[thinned(counted, _LOOKED_AT)], return_counts=True)
        # A value that most rows share, such as 0 or a detection limit, says nothing of the noise in the others.
        others = counted[y[counted] != levels[counts.argmax()]]
        self.judged = others if _FEWEST_IN_A_REGION <= len(others) <= 0.6 * len(counted) else counted
        # One step of a whole-number target is no error.
        common = counts >= max(_FEWEST_IN_A_REGION, _SLIGHT * counts.sum())
        is_stepped = common.sum() >= 2 and 2 * counts[common].sum() >= counts.sum()
        self.least_deviation = np.diff(levels[common]).min() / 2 if is_stepped else 0.0
        self.rows, self.y, self.in_time = rows, y[self.judged], in_time
        self.predictions: list[Array] = []
        # The values that would be wild cells in an input.
        Y, low, high = self.y[:, None], self.y.min(keepdims=True), self.y.max(keepdims=True)
        fences = find_fences(Rows.of(Block.even(Y, Y)), thinned(Y, GLIMPSE_ROWS), low, high)[0]
        self.is_far = self.y != self.y.clip(*fences)

    def _features(self, which: Indices) -> Array:
        """The predictions can mark out a region that no single input does."""
        return np.column_stack([self.rows.take(self.judged[which]).X, *(each[which] for each in self.predictions)])

    def _against_local_noise(self, errors: Array, suspect: Array) -> Array:
        """In a region where suspects of one sign gather, their typical error counts as an ordinary one."""
        local = errors.copy()
        for sign in (1, -1):
            if np.count_nonzero(flags := suspect & (sign * errors > 0)) < _FEWEST_IN_A_REGION:
                continue
            # The suspects are sampled apart from the others, or a large table's sample would miss them.
            some = united(*(thinned(np.flatnonzero(side), _LOOKED_AT) for side in (flags, ~flags)))
            features, flags = self._features(some), flags[some]
            regions = find_regions(features, flags, _smoothed_share, _FEWEST_IN_A_REGION, self.in_time)
            if len(dense := _dense_shares(shares := regions(features), flags)):
                large = np.flatnonzero(sign * errors > 1)
                parts = row_slices(len(large), self.rows.n_inputs)
                of_large = np.concatenate([regions(self._features(large[part])) for part in parts])
                for share in dense:
                    local[large[of_large == share]] *= 1.5 / np.median(np.abs(errors[some[flags & (shares == share)]]))
        return local

    def suspects(self, held_out: HeldOut, column: int, kept: Array, blurred: bool, proven: bool) -> tuple[Array, float]:
        """The rows to leave out next, and the evidence that there are gross errors.

        `proven` says that an earlier round was sure of some.
        """
        residuals, kept = held_out.residuals[self.judged, column], kept[self.judged]
        difficulty = np.broadcast_to(held_out.deviation, self.rows.n_rows)[self.judged]
        some = thinned(np.flatnonzero(kept if kept.any() else ~kept), _LOOKED_AT)
        center, deviation = core_of(residuals[some])
        usual = self.y[some][np.abs(residuals[some] - center) <= 5 * deviation]
        deviation = max(deviation, self.least_deviation, TIE * np.abs(usual).max() + TINY_ROOT)
        # A row that is hard to predict is allowed a larger error, and the more so the rarer bad values are.
        allowance = (difficulty / np.median(difficulty[some])).clip(min=1) ** max(0, 1 - np.mean(~kept) / _COMMON)
        errors = (residuals - center) / deviation / allowance
        sizes = np.abs(errors)
        visible = sizes[kept].max(initial=0) / _VISIBLE
        may_go = (sizes > _HARMLESS * usual.std() / deviation) & (~kept | (sizes > visible))

        predictions = self.y - residuals if held_out.predictions is None else held_out.predictions[self.judged, column]
        # Beside a value like 1e30 the subtraction leaves no digit, and what it does leave would mark a region.
        offsets = (predictions - np.median(predictions[some])) * (EPSILON * np.abs(residuals) <= deviation)
        # Rounding hides that a nearly flat model's prediction falls as the value that is left out rises.
        self.predictions.append(np.round(offsets / deviation / max(1, visible)))

        # Among many targets, some show evidence by chance.
        needed = (SUSPICIOUS if blurred or proven else CONVINCING) + np.log(self.rows.n_targets)
        # Errors beside a step make two long tails too, but of values that are right somewhere else.
        outside = self.y - self.y.clip(usual.min(), usual.max())
        is_wild = 3 * np.linalg.norm(outside) > np.linalg.norm(residuals - center)
        suspect, evidence = _beyond_the_tail(errors, needed, is_wild, blurred)
        local = self._against_local_noise(errors, suspect & may_go)
        if (local != errors).any():
            suspect, evidence = _beyond_the_tail(local, needed, is_wild, blurred)
        suspect &= may_go
        return self.judged[suspect & (self.is_far | (not _may_be_real(self.y, suspect, errors)))], evidence

    def deviation(self, kept: Array) -> float:
        values = self.y[kept[self.judged]]
        return float(values.std() if len(values) else 0) + TINY_ROOT


def _may_be_real(y: Array, suspect: Array, errors: Array) -> bool:
    """Whether the suspects are common, on one side, and within the range of the sound rows, as large claims are.

    Mixed-up samples err on both sides, and a fault of any other kind would carry some of so many out of that range.
    """
    if (count := np.count_nonzero(suspect)) < max(_MANY, _COMMON / 2 * len(y)) or suspect.all():
        return False
    sound, upwards = np.sort(y[~suspect]), np.mean(errors[suspect] > 0)
    inside = (y[suspect] > sound[_FEWEST_IN_A_REGION - 1]) & (y[suspect] < sound[-_FEWEST_IN_A_REGION])
    return bool(np.count_nonzero(inside & ((errors[suspect] > 0) == (upwards > 1 / 2))) > _NEARLY_ALL * count)


def _smoothed_share(flags: Array) -> float:
    return (flags.sum() + 0.5) / (len(flags) + 1)


def _dense_shares(shares: Array, flags: Array) -> Array:
    """From each row's region's share of suspects: the shares of the regions that explain theirs.

    Among many bad values, a few stand side by side by chance. So the regions in which most rows are sound count only if
    they hold most of the suspects.
    """
    dense, counts = np.unique(shares[flags & (shares > _DENSER * np.quantile(shares, 0.25))], return_counts=True)
    is_weak = 2 * dense <= 1
    return dense[(counts >= _FEWEST_IN_A_REGION) & (~is_weak | (counts @ is_weak > flags.sum() - counts.sum()))]


def _beyond_the_tail(errors: Array, needed: float, is_wild: bool, blurred: bool) -> tuple[Array, float]:
    """The suspects and the evidence. A blurred witness gets a deep cut, and good rows return in the next round."""
    above, below = find_cuts(errors, needed, is_wild)
    is_deep = blurred and min(above.size, below.size) < _VISIBLE / 2
    suspect = np.abs(errors) > _DEEP_CUT if is_deep else (errors > above.size) | (-errors > below.size)
    return suspect, max(above.evidence, below.evidence)


def judge(
    rows: Rows,
    refit: Callable[[Array, Witness | None], tuple[Witness, HeldOut]],
    in_time: bool,
    earlier: Array | None = None,
    most_rounds: int = _MOST_ROUNDS,
) -> Verdict[Witness]:
    """`refit` fits a witness to the rows that a mask keeps, and also gives every row's held-out error.

    Its second argument is an earlier witness to start from, or None if that would be a poor start. `earlier` is another
    witness's verdict. `in_time` says that neighbouring rows are alike, so that a run of them counts as one event.
    """
    targets = [_Target(rows, y, in_time) for y in rows.targets().T]
    blurred, start, tried = earlier is None, None, dict[bytes, Witness]()
    far = np.concatenate([target.judged[target.is_far] for target in targets])
    kept = np.ones(rows.n_rows, bool) if earlier is None else earlier.copy()
    if 2 * len(far) < len(rows.counted):
        kept[far] = False  # a witness that held them could not see past them
    for target in targets if earlier is None and rows.n_rows < _SHORT else ():
        kept[target.judged] &= ~is_detour(rows.take(target.judged).X, target.y)
    first, proven, verdicts = kept, not kept.all(), []
    for n_rounds in progress(count(1), "judging"):
        witness, held_out = refit(kept, start)
        tried[kept.tobytes()] = witness
        following, was_proven = np.ones(rows.n_rows, bool), proven
        for column, target in enumerate(targets):
            suspects, evidence = target.suspects(held_out, column, kept, blurred, was_proven)
            following[suspects], proven = False, proven or evidence >= CONVINCING
        if np.sum(following != kept) <= proven * _SLIGHT * np.sum(~kept):
            # Among many bad values, a few rows may change sides for ever. Only a gross new one is worth another round.
            following, squares = following & kept, np.square(held_out.residuals.clip(-HUGE, HUGE))
            if np.all((kept != following) @ squares <= _SLIGHT * (kept @ squares)):
                break
        if 2 * np.sum(~following) >= len(rows.counted):
            break
        verdicts.append(following)
        if following.tobytes() in tried or n_rounds >= min(most_rounds, _MOST_ROUNDS):
            # The rounds disagree. An earlier verdict then stands, or else what the last few have in common.
            kept = np.any(verdicts[-_AGREEING_ROUNDS:], axis=0)
            if earlier is not None:
                kept = earlier if kept[far].any() else first
            witness = tried.get(kept.tobytes()) or refit(kept, witness)[0]
            break
        # If the suspects held most of a target's spread, the witness was too far off to have seen the rest.
        shrinkage = max(each.deviation(kept) / each.deviation(following) for each in targets)
        kept, blurred, start = following, shrinkage > 5, witness if shrinkage < 1.4 else None
    return Verdict(kept, witness, n_rounds, True)


def suspects_among(rows: Rows, residuals: Array, in_time: bool) -> Array:
    """One look at the residuals of a model that holds no bad value, of rows among which some are expected."""
    suspect, nothing = np.zeros((2, rows.n_rows), bool)
    for column, y in enumerate(rows.targets().T):
        suspect[_Target(rows, y, in_time).suspects(HeldOut(residuals), column, nothing, False, True)[0]] = True
    return suspect
