"""`partial_fit` for the ELMs: hold the first rows, fix the features, then follow the stream."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from elmfast._data.rows import Block, Rows, row_slices
from elmfast._estimators.elm_base import ELMModel
from elmfast._estimators.parameters import is_auto, seed_from
from elmfast._robust.deviation import robust_deviation
from elmfast._solvers.base import Solver
from elmfast._solvers.features import FeatureSolver
from elmfast._stream.held import HeldRows, moved
from elmfast._stream.screening import Screen
from elmfast._stream.updates import RECENT_ROWS, Anchor, Policy, Recent, Stream, measure_fading, stacked
from elmfast._threads import use_threads
from elmfast._types import Array

_ENOUGH_AT_ONCE = 500  # a first batch of this many rows fixes the features, as `fit` does
_HELD_ROWS = 2000  # otherwise they are chosen again as the rows grow, up to this many
_GROWTH = 1.5
_FEW_ROWS = 8
_LEAST_ALPHA_SHARE = 1e-3  # of the ridge that `fit` chose


def _counted(block: Block) -> Block:
    return block if block.weights is None or block.weights.all() else block.take(block.weights > 0)


def _blocks(rows: Rows | Block) -> Iterable[Block]:
    if isinstance(rows, Block):
        return (rows,)
    return map(rows.take, row_slices(rows.n_rows, rows.n_inputs + rows.n_targets))


def _hold(held: HeldRows, blocks: Iterable[Block]) -> tuple[HeldRows, int, Iterable[Block]]:
    """Take blocks until there are rows enough. Also gives the number of rows taken, and the other blocks."""
    rest, n_before = iter(blocks), held.n_stored
    while held.count < _HELD_ROWS and (block := next(rest, None)) is not None:
        held = held.extended(block)
    return held, held.n_stored - n_before, rest


class StreamingELM(ELMModel):
    _fit_rows: Callable[[Rows, Any], None]

    forgetting: float
    stream_: Stream
    held_rows_: HeldRows | None
    stream_parameters_: tuple[Any, ...]

    @property
    def output_weights_(self) -> Array:
        """β, as (columns, outputs): one row for each node, then one for each direct link."""
        return self.stream_.solution[:, :-1].T.copy()

    @property
    def intercept_(self) -> Array:
        """One for each output."""
        return self.stream_.solution[:, -1].copy()

    def _stream_parameters(self) -> tuple[Any, ...]:
        """Those that may change between two calls of `partial_fit`."""
        return self.forgetting, self.alpha

    def _policy(self) -> Policy:
        return Policy(float(self.forgetting), None if is_auto(self.alpha) else float(self.alpha))

    def _robust_weights(self) -> Array | None:
        """Of the rows that were fitted last."""
        return None

    @abstractmethod
    def _report(self, robust: list[float], learned: Stream) -> dict[str, Any]:
        """The estimator's own fitted attributes after a call of `partial_fit`, whose rows got these weights."""

    def _keep_solution(self, solver: Solver) -> None:
        assert isinstance(solver, FeatureSolver)
        statistics, policy, n_targets = solver.statistics(solver.weights), self._policy(), solver.rows.n_targets
        deviation = np.sqrt(np.abs(statistics.scatter.diagonal()[-n_targets:]) / statistics.weight)
        if policy.screening != "none":
            deviation = np.array([robust_deviation(column) for column in solver.some_left_out(RECENT_ROWS).T])
        no_targets = np.empty((0, n_targets))
        recent = Recent(np.empty((0, solver.rows.n_inputs)), no_targets, np.empty(0), no_targets)
        alpha, fit_intercept = float(solver.alpha), bool(self.fit_intercept)
        least_alpha = _LEAST_ALPHA_SHARE * alpha
        anchor = Anchor(solver.basis, statistics, fit_intercept, policy, alpha, least_alpha, deviation, recent)
        self.stream_ = Stream(anchor, stacked(solver.coefficients, solver.intercept), Screen())
        self.held_rows_, self.stream_parameters_ = None, self._stream_parameters()

    def _begin_stream(self, rows: Rows) -> None:
        """The first call, on a draft."""
        if rows.n_rows >= _ENOUGH_AT_ONCE and moved(rows.take(slice(_ENOUGH_AT_ONCE)).X).mean() > 0.5:
            self._fit_fading(rows)
        else:
            self._choose_features(*_hold(HeldRows(rows.n_inputs, seed_from(self.random_state)), _blocks(rows)))

    def _choose_features(self, held: HeldRows, n_new: int, rest: Iterable[Block]) -> None:
        """On a draft. The layer's draws stay the same each time, and so few rows may not fill the user's folds."""
        given = self.random_state, self.cv
        self.random_state, self.cv = held.seed, None
        self._fit_fading(held.rows(), held.one_per_run())
        self.random_state, self.cv = given
        robust = self._robust_weights()
        still_held = replace(held, n_fitted=held.count) if held.count < _HELD_ROWS else None
        self._follow(rest, still_held, [1.0] * n_new if robust is None else robust[-n_new:].tolist())

    def _fit_fading(self, rows: Rows, choosers: Rows | None = None) -> None:
        """The rows choose the features, under the weights of `choosers` if given. Then the older ones fade."""
        self._fit_rows(choosers or rows, None)
        if self.forgetting == 1 and choosers is None:
            return
        anchor, robust = self.stream_.anchor, self._robust_weights()
        if robust is not None:
            rows = rows.with_weights(robust if rows.weights is None else robust * rows.weights)
        statistics = anchor.statistics.faded(0)
        for block in _blocks(rows):
            if len((block := _counted(block)).X):
                added = measure_fading(anchor.basis, block, self.forgetting, statistics)
                statistics = statistics.faded(self.forgetting ** len(block.X)).merge(added)
        anchor = replace(anchor, statistics=statistics)
        self.stream_ = Stream(anchor, stacked(*anchor.solved[:2]), Screen())
        self.model_ = self.stream_.model()

    def _continue_stream(self, rows: Rows | Block) -> None:
        """Every later call."""
        if (held := self.held_rows_) is not None:
            if held.n_stored > 2 * _HELD_ROWS:
                held = held.collapsed(self.stream_.anchor.policy.forgetting)
            held, n_new, rest = _hold(held, _blocks(rows))
            if held.count >= min(_GROWTH * held.n_fitted, _HELD_ROWS):
                with self._refit() as draft:
                    draft.__dict__.update(self.__dict__)
                    draft._choose_features(held, n_new, rest)
                return
        self._follow(_blocks(rows), held, [])

    def _follow(self, blocks: Iterable[Block], held: HeldRows | None, robust: list[float]) -> None:
        """`robust` holds the weights of those of the call's rows that have been learned already."""
        stream, parameters = self.stream_, self._stream_parameters()
        if parameters != self.stream_parameters_:
            self._check_parameters()
            with use_threads(self.n_threads):
                stream = stream.merge(Block(stream.recent.X[:0], stream.recent.Y[:0]), self._policy())[0]
        for block in blocks:
            stream = self._learn(stream, block, robust)
        state = self._report(robust, stream)
        state["stream_"], state["model_"], state["alpha_"] = stream, stream.model(), stream.anchor.alpha
        state["held_rows_"], state["stream_parameters_"] = held, parameters
        self.__dict__.update(state)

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
