"""Learn new rows, let changes in, and undo those that end.

While it lasts, a burst of bad values looks just like a change in the plant. So each change is learned on trial, and the
stream keeps what it knew before. If the rows come to fit that again, and fit it better, the stream goes back to it and
judges the rows since then anew.
"""

from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np

from elmfast._data.blocks import Block
from elmfast._numbers import HUGE
from elmfast._records import Record
from elmfast._stream.anchor import PERIOD, Anchor
from elmfast._stream.recent import CELL, KEPT_ROWS, LAB, Recent
from elmfast._stream.screening import TOLERANCE, Change, by_place, find_change
from elmfast._types import Array

_TRIAL_ROWS = 10_000  # a change that lasts longer is for good
_MOST_TRIALS = 4
_HARM = 0.9  # a change has done harm if the errors would be below this share of what they are


class Probation(Record):
    before: Anchor
    kind: Literal[0, 1]  # LAB or CELL
    size: float
    window: int
    share: float = 1.0  # of the rows in a window that showed the change when it was let in

    def doubts(self, X: Array, Y: Array) -> Array:
        """What the stream would have made of these rows before, as shares of the least that shows the change."""
        if self.kind == CELL:
            return self.before.span.wildness(X)
        with np.errstate(over="ignore"):
            return np.linalg.norm((Y - self.before.model(X)) / self.before.limits, axis=1) * 3 / self.size

    def has_ended(self, rows: Recent) -> bool:
        latest = rows.latest(self.window)
        return bool(np.mean(self.doubts(latest.X, latest.Y) > 1) <= self.share / 4)

    def was_a_burst(self, rows: Recent) -> bool:
        """A plant that has only left the region that changed, or that was new, keeps what it learned there."""
        doubts, window = np.fmin(self.doubts(rows.X, rows.Y), HUGE), rows.latest(self.window)
        usual = window.take(doubts[-len(window) :] <= 1)
        errors = np.array([usual.Y - self.before.model(usual.X), usual.residuals]) / self.before.limits
        before, now = np.abs(errors).sum(axis=(1, 2))
        if self.kind == CELL:  # a failed sensor reads one value
            return bool(before < _HARM * now or 4 * len(np.unique(doubts[doubts > 1])) <= np.sum(doubts > 1))
        return bool(before < _HARM * now) and not by_place(rows.X, doubts).size


Probations: TypeAlias = tuple[Probation, ...]


def _opened(trials: Probations, before: Anchor, kind: Literal[0, 1], change: Change, rows: Recent) -> Probations:
    trial, latest = Probation(before, kind, change.size, change.window), rows.latest(change.window)
    share = np.count_nonzero(trial.doubts(latest.X, latest.Y) > 1) / change.window
    return (*trials[: _MOST_TRIALS - 1], replace(trial, share=share))


def _learned(anchor: Anchor, rows: Recent, shares: Array, n_new: int) -> Anchor:
    """With the last of the rows learned, each with that share of its weight."""
    first = len(rows) - len(shares)
    block = Block(rows.X[first:], rows.Y[first:], weights := rows.weights[first:] * shares)
    block = block if weights.all() else block.take(weights > 0)
    memories, n_seen, n_learned = anchor.remembering(block), anchor.n_seen + n_new, anchor.n_learned + len(block.X)
    return replace(anchor, memories=memories, recent=rows.latest(KEPT_ROWS), n_seen=n_seen, n_learned=n_learned)


def _following_inputs(
    anchor: Anchor, trials: Probations, rows: Recent, n_new: int
) -> tuple[Anchor, Probations, Recent, int]:
    """If an input has left its span for good, the rows that this concerns are judged again, on new features."""
    change = find_change(rows, CELL)
    if not change.size and anchor.span.reach.all():
        return anchor, trials, rows, n_new
    wildness, is_new = rows.doubts[:, CELL], np.arange(len(rows))[::-1] < n_new
    shown = (np.arange(len(rows))[::-1] < change.n_rows) & (wildness > 1) & (wildness <= TOLERANCE * change.size)
    if (span := anchor.span.grown(rows.X[shown | (wildness <= 1)])) is anchor.span:
        return anchor, trials, rows, n_new
    trials = _opened(trials, anchor, CELL, change, rows) if change.size else trials
    anchor, again = anchor.scaled_for(span), shown | is_new
    judged = anchor.judged(rows.take(again).block, anchor.model, anchor.recent.doubts)
    rows = rows.take(~again).then(judged)
    rows = replace(rows, doubts=np.column_stack([rows.doubts[:, LAB], np.fmin(span.wildness(rows.X), HUGE)]))
    n_seen = anchor.n_seen + n_new - len(judged)
    anchor = replace(anchor, n_seen=n_seen, refreshed_at=min(anchor.refreshed_at, n_seen - PERIOD))
    return anchor, trials, rows, len(judged)


def _following_lab_values(anchor: Anchor, trials: Probations, rows: Recent) -> tuple[Anchor, Probations, Recent]:
    """The rows that show a change get the weight that they were denied."""
    change = find_change(rows, LAB)
    if (tolerance := max(TOLERANCE * change.size, 1.0)) == anchor.tolerance:
        return anchor, trials, rows
    trials = _opened(trials, anchor, LAB, change, rows) if tolerance > 3 * anchor.tolerance else trials
    anchor, shown = replace(anchor, tolerance=tolerance), np.arange(len(rows))[::-1] < change.n_rows
    denied = shown & (rows.robust < 0.5) & (rows.doubts[:, LAB] > 1)
    owed = denied * np.maximum(anchor.weigh(rows.doubts, rows.doubts[:0]) - rows.robust, 0)
    rows = replace(rows, robust=rows.robust + owed)
    return _learned(anchor, rows, owed, 0), trials, rows


def catch_up(anchor: Anchor, rows: Recent, is_new: Array) -> tuple[Anchor, Probations, Recent]:
    """After a fit that left some of its rows out, learn those that it can explain, or that show a change."""
    rows = replace(rows, robust=np.where(is_new, rows.robust, 1.0))
    learned, trials, rows = _following_lab_values(_learned(anchor, rows, rows.robust * is_new, 0), (), rows)
    # The fit has seen most of these rows, so their residuals flatter. Only a change needs them as its evidence.
    return learned if trials else replace(learned, recent=anchor.recent), trials, rows


def absorb(anchor: Anchor, trials: Probations, new: Recent) -> tuple[Anchor, Probations, Recent]:
    """Learn rows that have been judged. The rows that are returned end with them, and hold the final verdicts."""
    rows, n_new, lasting = anchor.recent.then(new), len(new), Probations()
    for trial in trials:
        before, age = trial.before, anchor.n_seen + n_new - trial.before.n_seen
        if not trial.has_ended(rows):
            lasting += (trial,) * (age < _TRIAL_ROWS)
        elif trial.was_a_burst(rows):
            since = before.judged(rows.latest(age).block, before.model, before.recent.doubts)
            before = replace(before, n_seen=before.n_seen + age - len(since), n_undone=anchor.n_undone + 1)
            return absorb(before.under(anchor.policy), lasting, since)
    anchor, trials, rows, n_new = _following_inputs(anchor, lasting, rows, n_new)
    anchor = _learned(anchor, rows, rows.robust[len(rows) - n_new :], n_new)
    anchor, trials, rows = _following_lab_values(anchor, trials, rows)
    is_due = anchor.n_seen - anchor.refreshed_at >= min(anchor.period, PERIOD)
    return anchor.refreshed(bool(trials)) if is_due else anchor, trials, rows
