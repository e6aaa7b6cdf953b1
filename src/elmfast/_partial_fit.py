"""`partial_fit`: hold the first rows, fix the features, then follow the stream.

Each step takes the fitted state and returns a new one, so a call that fails changes nothing.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from elmfast._data.blocks import Block
from elmfast._data.inputs import raw_rows
from elmfast._data.rows import Rows
from elmfast._data.survey import Reading, encode_training
from elmfast._diagnosis.diagnosis import Diagnosis
from elmfast._fitted import Fit, Fitted
from elmfast._report.check import Check
from elmfast._report.summary import FitSummary, errors_of, rejected_among
from elmfast._robust.deviation import robust_deviation
from elmfast._solvers.base import Solution
from elmfast._solvers.features import FeatureSolution
from elmfast._stages.core import Clip
from elmfast._stream.anchor import Anchor
from elmfast._stream.held import HeldRows, moved
from elmfast._stream.memory import after_rows, memories_of
from elmfast._stream.recent import CALIBRATING_ROWS, CELL, FEWEST_TO_CALIBRATE, Recent
from elmfast._stream.screening import Policy
from elmfast._stream.span import Span
from elmfast._stream.trials import catch_up
from elmfast._stream.updates import Stream, stacked
from elmfast._threads import use_threads
from elmfast._tuning.bounds import NO_LIMITS
from elmfast._types import Array
from elmfast._uncertainty.probabilities import fit_slope

_ENOUGH_AT_ONCE = 500  # a first batch of this many rows fixes the features, as `fit` does
_HELD_ROWS = 2000  # otherwise they are chosen again as the rows grow, up to this many
_GROWTH = 1.5
_MOST_DOUBTED = 0.75  # of the held rows
_FEW_ROWS = 8
_LEAST_ALPHA_SHARE = 1e-3  # of the ridge that `fit` chose


def open_stream(fit: Fit, solution: Solution, policy: Policy, adjustable: Array) -> Fit:
    """With what `partial_fit` needs of the solve. `adjustable` marks the inputs whose scale the stream may change."""
    assert isinstance(solution, FeatureSolution)
    assert fit.domain is not None
    solver, statistics, n_targets = solution.solver, solution.equations.statistics, len(fit.targets)
    deviation = np.sqrt(np.abs(statistics.scatter.diagonal()[-n_targets:]) / statistics.weight)
    least_share = _LEAST_ALPHA_SHARE * bool(deviation.any())  # a constant target says nothing of the ridge
    if policy.screening != "none":
        deviation = np.array([robust_deviation(column) for column in solution.some_left_out(CALIBRATING_ROWS).T])
    anchor = Anchor(
        solver.basis,
        memories_of(statistics, policy.forgetting),
        bool(solver.fit_intercept),
        policy,
        float(solver.alpha),
        least_share * min(solver.alpha, statistics.weight),  # a larger ridge only says that the rows were noise
        deviation,
        Recent.none(solver.rows.n_inputs, n_targets),
        Span.of(fit.domain.summary, statistics.count, adjustable),
        fit.domain,
    )
    return fit.but(stream=Stream(anchor, stacked(solution.coefficients, solution.intercept)))


def stream_of(fit: Fit) -> Stream:
    assert fit.stream is not None
    return fit.stream


def _blocks(rows: Rows | Block) -> Iterable[Block]:
    return (rows,) if isinstance(rows, Block) else rows.blocks()


def _hold(held: HeldRows, rows: Rows | Block) -> tuple[HeldRows, int, Iterable[Block]]:
    """Take raw blocks until there are rows enough. Also gives the number of rows taken, and the other blocks."""
    rest, n_before = iter(_blocks(getattr(rows, "raw", None) or rows)), held.n_stored
    while held.count < _HELD_ROWS and (block := next(rest, None)) is not None:
        held = held.extended(block)
    return held, held.n_stored - n_before, rest


def _own_targets(block: Block, fit: Fit) -> Array:
    return block.Y if block.Y.shape[1] == len(fit.targets) else block.Y.take(fit.targets, axis=1)


def _for_fit(block: Block, fit: Fit) -> Block:
    """With the targets that this fit's stream learns."""
    Y = _own_targets(block, fit)
    return Block(block.X, fit.warp(Y) if fit.warp else Y, block.weights)


def _doubted(fitted: Fitted, block: Block) -> Array:
    """The rows whose lab values the stream would have set aside, before any change that is still on trial."""
    doubted = np.zeros(len(block.X), bool)
    for fit in fitted.fits:
        stream = stream_of(fit)
        anchor = stream.trials[0].before if stream.trials else stream.anchor
        if anchor.policy.screening != "none":
            rows = anchor.judged(_for_fit(block, fit), anchor.model, anchor.recent.doubts[:0])
            doubted |= (rows.robust == 0) & (rows.doubts[:, CELL] <= 1)
    # Features that were chosen from a small share of the rows would suit the stream badly.
    return doubted & (doubted.mean() <= _MOST_DOUBTED)


def _faded(fit: Fit, rows: Rows) -> Fit:
    """Solved again on the same features, with the older rows faded."""
    anchor = stream_of(fit).anchor
    if anchor.forgetting == 1:
        return fit
    statistics = anchor.statistics.faded(0)
    for block in _blocks(rows.with_weights(rows.weights * fit.robust_weights)):
        if block.weights.any():
            statistics = after_rows(
                statistics, anchor.basis, _for_fit(block, fit).take(block.weights > 0), anchor.forgetting
            )
    stream = Stream.at(replace(anchor, memories=memories_of(statistics, anchor.forgetting)))
    return fit.but(stream=stream, model=fit.around(stream.model()))


def _caught_up(fit: Fit, block: Block, doubted: Array) -> Fit:
    """The doubted rows, which the fit has left out, are judged as if they had just come."""
    anchor = stream_of(fit).anchor
    rows = anchor.judged(_for_fit(block, fit), anchor.model, anchor.recent.doubts)
    anchor, trials, rows = catch_up(anchor, rows, doubted)
    return fit.but(stream=Stream.at(anchor, trials), row_weights=np.where(doubted, rows.robust, fit.robust_weights))


def recent_rows(fit: Fit, rows: Recent) -> Recent | None:
    """Those to calibrate on, in the target's own units. None while they are too few."""
    if len(rows := rows.learned().latest(CALIBRATING_ROWS)) < FEWEST_TO_CALIBRATE:
        return None
    if fit.scores and fit.scores.score_map is not None:
        return replace(rows, residuals=rows.Y - fit.scores.mapping(rows.Y - rows.residuals))
    if fit.warp is None:
        return rows
    Y = replace(fit.warp, gain=1.0).inverse(rows.Y)
    return replace(rows, Y=Y, residuals=fit.warp.residuals(Y, rows.residuals))


def _within_limits(fit: Fit, block: Block, robust: list[float]) -> Fit:
    """A value that is learned disproves a limit that it crosses. The block's rows have the last `robust` weights."""
    if fit.limits is None:
        return fit
    Y = _own_targets(block, fit)
    if (held := fit.limits(Y)) is Y:
        return fit
    excess = (Y - held)[block.weights * robust[-len(Y) :] > 0]
    is_crossed = [(excess < 0).any(axis=0), (excess > 0).any(axis=0)]
    return fit.but(limits=Clip(*np.where(is_crossed, NO_LIMITS, [fit.limits.low, fit.limits.high])))


def _at_anchor(fit: Fit, before: Anchor, after: Anchor) -> Fit:
    """With what moves along with the stream: the layer, the ridge, the domain, the intervals and the probabilities."""
    fit = fit.but(basis=after.basis, alpha=after.alpha, domain=after.domain)
    if after.refreshed_at == before.refreshed_at or not (rows := recent_rows(fit, after.recent)):
        return fit
    if fit.scores:
        return fit.but(scores=fit.scores.but(probability_slope=fit_slope(rows.Y, rows.residuals, rows.weights)[0]))
    return fit.but(calibration=fit.calibration and fit.calibration.followed(rows.X, rows.Y, rows.residuals))


class Learner(NamedTuple):
    # The fits of some rows with a seed. They use the user's folds if the flag is set: a few rows may not fill them.
    fit: Callable[[Rows, int, bool], tuple[Fit, ...]]
    policy_of: Callable[[Fit], Policy]  # under the parameters as they are now
    reading: Callable[[int], Reading]  # from the count of the user's columns
    n_threads: int | None
    finds_limits: bool  # whether the limits of the predictions are ours, and not the user's

    def begin(self, fitted: Fitted, rows: Rows, seed: int) -> Fitted:
        """`fitted` has read the rows, and has no fits yet."""
        if rows.n_rows >= _ENOUGH_AT_ONCE and 2 * moved(rows.take(slice(_ENOUGH_AT_ONCE)).X).mean() > 1:
            return fitted.but(fits=tuple(_faded(fit, rows) for fit in self.fit(rows, seed, True)))
        return self._choose_features(fitted, *_hold(HeldRows(fitted.schema.n_fields, seed), rows), np.False_)

    def carry_on(self, fitted: Fitted, rows: Rows | Block) -> Fitted:
        if (held := fitted.held_rows) is not None:
            if held.n_stored > 2 * _HELD_ROWS:
                held = held.collapsed(self.policy_of(fitted.fits[0]).forgetting or 1.0)
            held, n_new, rest = _hold(held, rows)
            if held.count >= min(_GROWTH * held.n_fitted, _HELD_ROWS):
                with use_threads(self.n_threads):
                    doubted = _doubted(fitted, held.rows().through(fitted.schema).load())
                    return self._choose_features(fitted, held, n_new, rest, doubted)
        return fitted.but(fits=self._follow(fitted.fits, _blocks(rows), 0), held_rows=held)

    def _choose_features(
        self, fitted: Fitted, held: HeldRows, n_new: int, rest: Iterable[Block], doubted: Any
    ) -> Fitted:
        """The seed is kept, so the layer's draws are the same each time.

        A fit could not undo a burst, so the `doubted` rows stay out of it, and are judged after it.
        """
        vocabulary = fitted.schema.vocabulary
        reading = self.reading(vocabulary.n_columns)
        every_row, schema = encode_training(held.rows(), vocabulary, reading)
        rows = every_row.with_weights(every_row.weights * ~doubted)
        fits = [_faded(fit, rows) for fit in self.fit(rows, held.seed, False)]
        if doubted.any():
            fits = [_caught_up(fit, every_row.load(), doubted) for fit in fits]
        followed = self._follow(fits, (raw_rows(block).through(schema).load() for block in rest), n_new)
        still_held = replace(held, n_fitted=held.count) if held.count < _HELD_ROWS else None
        return fitted.but(schema=schema, is_bounded=reading.screens, fits=followed, held_rows=still_held)

    def _follow(self, fits: Sequence[Fit], blocks: Iterable[Block], n_fitted: int) -> tuple[Fit, ...]:
        """The call's first `n_fitted` rows have been learned already."""
        blocks = list(blocks) if len(fits) > 1 else blocks
        return tuple([self._follow_one(fit, blocks, n_fitted) for fit in fits])

    def _follow_one(self, fit: Fit, blocks: Iterable[Block], n_fitted: int) -> Fit:
        stream, policy = stream_of(fit), self.policy_of(fit)
        before, robust = stream.anchor, fit.robust_weights[-n_fitted:].tolist() if n_fitted else []
        if vars(policy) != vars(before.policy):
            with use_threads(self.n_threads):
                stream = stream.merge(stream.pending.block.take(slice(0)), policy)[0]
        for block in blocks:
            stream = self._learn(stream, _for_fit(block, fit), robust)
            fit = _within_limits(fit, block, robust) if self.finds_limits else fit
        weights = None if policy.screening == "none" and all(robust) else np.array(robust)
        model = fit.around(stream.model(), stream.anchor.old_say)
        fit = fit.but(stream=stream, model=model, n_rows=len(robust), row_weights=weights)
        return fit if stream.anchor is before else _at_anchor(fit, before, stream.anchor)

    def _learn(self, stream: Stream, block: Block, robust: list[float]) -> Stream:
        """Appends the rows' weights to `robust`. A few rows take a step each, which is cheaper than solving afresh."""
        X, Y, weights = block
        n_rows, done = len(X), 0
        while done < n_rows and (n_rows <= _FEW_ROWS or _FEW_ROWS * n_rows <= stream.solution.shape[1]):
            weight = weights.item(done)
            stepped = stream.step(X[done : done + 1], Y[done : done + 1], weight) if weight else (stream, 1.0)
            if stepped is None:
                break
            stream, done = stepped[0], done + 1
            robust.append(stepped[1])
        if done < n_rows:
            counted = slice(done, None) if weights.all() else done + np.flatnonzero(weights[done:])
            merged = np.ones(n_rows)
            with use_threads(self.n_threads):
                stream, merged[counted] = stream.merge(block.take(counted))
            robust += merged[done:].tolist()
        return stream


def followed_summary(summary: FitSummary, fit: Fit, is_young: bool) -> FitSummary:
    """From the summary of the fit that chose the features."""
    stream = stream_of(fit)
    anchor, n_seen = stream.anchor, stream.anchor.n_seen + len(stream.rows)
    if not (n_seen or is_young):
        return summary
    rows = anchor.recent.then(stream.pending)
    notes = [f"partial_fit has had {n_seen:,} rows since then. Rejected rows are those of its last call."]
    if n_aside := np.count_nonzero(rows.robust == 0):
        notes.append(f"{n_aside:,} of the last {len(rows):,} rows are set aside, for a gross error or a wild input.")
    if stream.trials:
        notes.append("A gross change has been learned. It will be undone if it ends.")
    if anchor.n_undone:
        notes.append(f"Bursts of bad values that were learned, and undone when they ended: {anchor.n_undone:,}.")
    if anchor.policy.forgetting is None:
        notes.append(f"forgetting={anchor.forgetting:.4g} has had the least error of late.")
    if latest := recent_rows(fit, rows):
        notes.append(f"The errors are those of the last {len(latest):,} rows that were learned, from before that.")
        diagnosis = Diagnosis.of(Rows.of(latest.block), of_classes=fit.scores is not None)
        summary = replace(summary, **errors_of(Check.of(diagnosis, latest.residuals)))  # type: ignore[arg-type]
    rejected = rejected_among(fit.row_weights)
    return replace(summary, rejected_rows=rejected, unused_rows=rejected[:0], decisions=(*summary.decisions, *notes))
