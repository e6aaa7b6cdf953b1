"""`partial_fit`: hold the first rows, fix the features, then follow the stream.

Each step takes the model's fitted attributes and returns those that change, so a call that fails changes nothing.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from elmfast._data.inputs import encode_block, encode_training
from elmfast._data.rows import Block, Rows, row_slices
from elmfast._data.schema import Schema
from elmfast._data.survey import Reading
from elmfast._robust.correntropy import combined
from elmfast._robust.deviation import robust_deviation
from elmfast._solvers.base import Solution
from elmfast._solvers.features import FeatureSolution
from elmfast._stages.warp import Warp, unwarped
from elmfast._stream.anchor import Anchor
from elmfast._stream.held import HeldRows, moved
from elmfast._stream.memory import after_rows, memories_of
from elmfast._stream.recalibration import followed_attributes
from elmfast._stream.recent import CALIBRATING_ROWS, CELL, Recent
from elmfast._stream.screening import Policy
from elmfast._stream.span import Span
from elmfast._stream.trials import catch_up
from elmfast._stream.updates import Stream, stacked
from elmfast._targets.parts import Attributes, changed_by_part, value_for
from elmfast._threads import use_threads
from elmfast._types import Array, Indices, is_auto

_ENOUGH_AT_ONCE = 500  # a first batch of this many rows fixes the features, as `fit` does
_HELD_ROWS = 2000  # otherwise they are chosen again as the rows grow, up to this many
_GROWTH = 1.5
_MOST_DOUBTED = 0.75  # of the held rows
_FEW_ROWS = 8
_LEAST_ALPHA_SHARE = 1e-3  # of the ridge that `fit` chose


def _policy(forgetting: Any, alpha: Any, loss: str = "squared", bandwidth: Any = "auto", *, dirty: bool) -> Policy:
    """From the estimator's parameters. `dirty` tells whether `fit` found bad lab values."""
    plain = Policy(None if is_auto(forgetting) else float(forgetting), None if is_auto(alpha) else float(alpha))
    if loss == "squared" or (loss == "auto" and not is_auto(alpha)):
        return plain
    if loss == "auto" and not dirty:
        return replace(plain, screening="gross")
    return replace(plain, screening="correntropy", bandwidth=None if is_auto(bandwidth) else float(bandwidth))


def adjustable_inputs(standardize: bool, variable_weights: Any, fitted: Attributes) -> Array:
    """Those that the user has neither scaled nor switched off."""
    is_given = np.ndim(variable_weights) > 0
    return ((fitted["variable_weights_"] != 0) | (not is_given)) & bool(standardize)


def open_stream(
    solution: Solution, fitted: Attributes, parameters: tuple[Any, ...], standardize: bool, variable_weights: Any
) -> Attributes:
    """What a fit keeps of its solve, so that `partial_fit` can carry on."""
    assert isinstance(solution, FeatureSolution)
    solver, statistics, n_targets = solution.solver, solution.equations.statistics, len(solution.intercept)
    policy = _policy(*parameters, dirty=fitted.get("loss_") == "correntropy")
    deviation = np.sqrt(np.abs(statistics.scatter.diagonal()[-n_targets:]) / statistics.weight)
    least_share = _LEAST_ALPHA_SHARE * bool(deviation.any())  # a constant target says nothing of the ridge
    if policy.screening != "none":
        deviation = np.array([robust_deviation(column) for column in solution.some_left_out(CALIBRATING_ROWS).T])
    alpha, domain, recent = float(solver.alpha), fitted["domain_"], Recent.none(solver.rows.n_inputs, n_targets)
    ridge = bool(solver.fit_intercept), policy, alpha, least_share * alpha
    span = Span.of(domain.summary, statistics.count, adjustable_inputs(standardize, variable_weights, fitted))
    anchor = Anchor(solver.basis, memories_of(statistics, policy.forgetting), *ridge, deviation, recent, span, domain)
    stream = Stream(anchor, stacked(solution.coefficients, solution.intercept))
    return {"stream_": stream, "held_rows_": None, "stream_parameters_": parameters, "forgetting_": anchor.forgetting}


def _blocks(rows: Rows | Block) -> Iterable[Block]:
    if isinstance(rows, Block):
        return (rows,)
    return map(rows.take, row_slices(rows.n_rows, rows.n_inputs + rows.n_targets))


def _hold(held: HeldRows, rows: Rows | Block) -> tuple[HeldRows, int, Iterable[Block]]:
    """Take raw blocks until there are rows enough. Also gives the number of rows taken, and the other blocks."""
    rest, n_before = iter(_blocks(getattr(rows, "raw", None) or rows)), held.n_stored
    while held.count < _HELD_ROWS and (block := next(rest, None)) is not None:
        held = held.extended(block)
    return held, held.n_stored - n_before, rest


def _of_part(block: Block, fitted: Attributes, targets: Indices | None) -> Block:
    """With the targets that this fit's stream learns."""
    Y, warp = block.Y if targets is None else block.Y.take(targets, axis=1), Warp.of(fitted.get("target_transform_"))
    return Block(block.X, Y if warp is None else warp(Y), block.weights)


def _doubted(fitted: Attributes, block: Block) -> Array:
    """The rows whose lab values the stream would have set aside, before any change that is still on trial."""
    doubted = np.zeros(len(block.X), bool)
    for each, targets in [(part.fitted, part.targets) for part in fitted.get("parts_", ())] or [(fitted, None)]:
        stream = each["stream_"]
        anchor = stream.trials[0].before if stream.trials else stream.anchor
        if anchor.policy.screening != "none":
            rows = anchor.judged(_of_part(block, each, targets), anchor.model, anchor.recent.doubts[:0])
            doubted |= (rows.robust == 0) & (rows.doubts[:, CELL] <= 1)
    # Features that were chosen from a small share of the rows would suit the stream badly.
    return doubted & (doubted.mean() <= _MOST_DOUBTED)


def _caught_up(block: Block, doubted: Array, fitted: Attributes, targets: Indices | None) -> Attributes:
    anchor, robust = fitted["stream_"].anchor, fitted["row_weights_"]
    rows = anchor.judged(_of_part(block, fitted, targets), anchor.model, anchor.recent.doubts)
    anchor, trials, rows = catch_up(anchor, rows, doubted)
    robust = np.where(doubted, rows.robust, 1.0 if robust is None else robust)
    return {"stream_": Stream.at(anchor, trials), "row_weights_": robust}


class Learner(NamedTuple):
    # A fit of some rows with a seed. It uses the user's folds if the flag is set: a few rows may not fill them.
    fit: Callable[[Rows, int, bool], Attributes]
    parameters: tuple[Any, ...]  # those that may change between two calls: forgetting, alpha, and a loss and bandwidth
    n_threads: int | None
    reading: Callable[[int], Reading]  # from the count of the user's columns

    def begin(self, rows: Rows, schema: Schema, seed: int) -> Attributes:
        if rows.n_rows >= _ENOUGH_AT_ONCE and moved(rows.take(slice(_ENOUGH_AT_ONCE)).X).mean() > 0.5:
            fitted = self.fit(rows, seed, True)
            return fitted | changed_by_part(fitted, partial(self._faded, rows, False))
        return self._choose_features(schema, *_hold(HeldRows(schema.n_fields, seed), rows), np.False_)

    def carry_on(self, fitted: Attributes, rows: Rows | Block, schema: Schema) -> Attributes:
        """`schema` has encoded the rows."""
        if (held := fitted["held_rows_"]) is not None:
            if held.n_stored > 2 * _HELD_ROWS:
                held = held.collapsed(forgetting if isinstance(forgetting := self.parameters[0], Real) else 1.0)
            held, n_new, rest = _hold(held, rows)
            if held.count >= min(_GROWTH * held.n_fitted, _HELD_ROWS):
                with use_threads(self.n_threads):
                    doubted = _doubted(fitted, encode_block(schema, held.rows().load()))
                    return self._choose_features(schema, held, n_new, rest, doubted)
        return self._follow(fitted, _blocks(rows), 0, held, schema)

    def _choose_features(
        self, schema: Schema, held: HeldRows, n_new: int, rest: Iterable[Block], doubted: Any
    ) -> Attributes:
        """The seed is kept, so the layer's draws are the same each time.

        A fit could not undo a burst, so the `doubted` rows stay out of it, and are judged after it.
        """
        every_row, schema = encode_training(held.rows(), schema.vocabulary, self.reading(schema.vocabulary.n_columns))
        kept = 1.0 - doubted if doubted.any() else None
        rows = every_row.with_weights(combined(every_row.weights, kept))
        choosers = (firsts := held.one_per_run()) and rows.with_weights(combined(firsts.weights, kept))
        fitted = self.fit(choosers or rows, held.seed, False)
        fitted |= changed_by_part(fitted, partial(self._faded, rows, choosers is not None))
        if kept is not None:
            fitted |= changed_by_part(fitted, partial(_caught_up, every_row.load(), doubted))
        still_held = replace(held, n_fitted=held.count) if held.count < _HELD_ROWS else None
        return fitted | self._follow(fitted, (encode_block(schema, block) for block in rest), n_new, still_held, schema)

    def _faded(self, rows: Rows, reweighted: bool, fitted: Attributes, targets: Indices | None) -> Attributes:
        """Solve again on the fitted features, with the rows' own weights, and the older ones faded."""
        anchor, robust = fitted["stream_"].anchor, fitted.get("row_weights_")
        if anchor.policy.forgetting in (1, None) and not reweighted:
            return {}
        if robust is not None:
            rows = rows.with_weights(robust if rows.weights is None else robust * rows.weights)
        statistics, warp = anchor.statistics.faded(0), Warp.of(fitted.get("target_transform_"))
        for block in (_of_part(block, fitted, targets) for block in _blocks(rows)):
            if len((block := block if block.weights is None else block.take(block.weights > 0)).X):
                statistics = after_rows(statistics, anchor.basis, block, anchor.forgetting)
        stream = Stream.at(replace(anchor, memories=memories_of(statistics, anchor.policy.forgetting)))
        return {"stream_": stream, "model_": unwarped(stream.model(), warp)}

    def _follow(
        self, fitted: Attributes, blocks: Iterable[Block], n_fitted: int, held: HeldRows | None, schema: Schema
    ) -> Attributes:
        """The call's first `n_fitted` rows have been learned already."""
        blocks = list(blocks) if "parts_" in fitted else blocks
        changed = changed_by_part(fitted, partial(self._follow_part, blocks, n_fitted))
        changed["held_rows_"], changed["schema_"] = held, schema
        return changed

    def _follow_part(
        self, blocks: Iterable[Block], n_fitted: int, fitted: Attributes, targets: Indices | None
    ) -> Attributes:
        stream, warp, parameters = fitted["stream_"], Warp.of(fitted.get("target_transform_")), self.parameters
        if targets is not None:
            parameters = tuple(value_for(value, targets) for value in parameters)
        if parameters != fitted["stream_parameters_"]:
            policy = _policy(*parameters, dirty=fitted.get("loss_") == "correntropy")
            with use_threads(self.n_threads):
                stream = stream.merge(Block(stream.pending.X[:0], stream.pending.Y[:0]), policy)[0]
        weights = fitted.get("row_weights_") if n_fitted else None
        robust = [1.0] * n_fitted if weights is None else weights[-n_fitted:].tolist()
        for block in blocks:
            stream = self._learn(stream, _of_part(block, fitted, targets), robust)
        changed = followed_attributes(fitted, stream, robust)
        changed["stream_"], changed["model_"] = stream, unwarped(stream.model(), warp)
        changed["stream_parameters_"] = parameters
        return changed

    def _learn(self, stream: Stream, block: Block, robust: list[float]) -> Stream:
        """Appends the rows' weights to `robust`. A few rows take a step each, which is cheaper than solving afresh."""
        X, Y, weights = block
        n_rows, done = len(X), 0
        while done < n_rows and (n_rows <= _FEW_ROWS or _FEW_ROWS * n_rows <= stream.solution.shape[1]):
            weight = 1.0 if weights is None else float(weights[done])
            stepped = stream.step(X[done : done + 1], Y[done : done + 1], weight) if weight else (stream, 1.0)
            if stepped is None:
                break
            stream, done = stepped[0], done + 1
            robust.append(stepped[1])
        if done < n_rows:
            counted = slice(done, None) if weights is None else done + np.flatnonzero(weights[done:])
            merged = np.ones(n_rows)
            with use_threads(self.n_threads):
                stream, merged[counted] = stream.merge(block.take(counted))
            robust += merged[done:].tolist()
        return stream
