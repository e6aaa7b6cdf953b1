"""What a stream has learned up to its last full solve."""

from dataclasses import replace
from functools import cached_property, partial
from math import ceil, log, sqrt
from typing import Annotated

import numpy as np

from elmfast._data.blocks import Block, stack_rows, thinned
from elmfast._data.summary import Summary
from elmfast._ext import linalg
from elmfast._invariants import require
from elmfast._numbers import EPSILON, HUGE, TIE
from elmfast._records import Record, Sizes
from elmfast._robust.correntropy import DEVIATIONS_PER_BANDWIDTH
from elmfast._robust.deviation import robust_deviation
from elmfast._solvers.factor import Cholesky, add_to_diagonal, row_squares, try_cholesky
from elmfast._solvers.features import RidgeFit, solve_ridge
from elmfast._solvers.ridge_path import Moments, RidgePath
from elmfast._solvers.statistics import Statistics
from elmfast._stages.basis import Basis
from elmfast._stages.core import Dense, Stage
from elmfast._stream.memory import Memory, after_rows, memories_of
from elmfast._stream.recent import CALIBRATING_ROWS, CELL, KEPT_ROWS, LAB, Recent
from elmfast._stream.screening import DOUBTED_BANDWIDTHS, LATEST, Policy
from elmfast._stream.span import Span, taking_up
from elmfast._types import Array
from elmfast._uncertainty.intervals import Domain, landmark_count

PERIOD = 128  # rows between anchors, at least; wide layers take half their width
_LEAST_RIDGE_SHARE = 0.25  # forgetting fades the ridge too, until the next anchor restores it
_GROSS_DEVIATIONS, _GROSS_SPREADS = 12.0, 3.0  # robust deviations of the errors, and the target's own
_STAND_INS_PER_COLUMN = 16


class Anchor(Record):
    basis: Basis
    memories: tuple[Memory, ...]  # the first one answers
    fit_intercept: bool
    policy: Policy
    alpha: Annotated[float, "[0, inf)"]
    least_alpha: float  # that tuning may choose
    deviation: Annotated[Array, "outputs"]  # robust, of each target's out-of-sample residuals
    recent: Recent
    span: Span
    domain: Domain | None
    tolerance: Annotated[float, "[1, inf]"] = 1.0  # the largest doubt that is let in. A change in the plant raises it
    n_undone: int = 0  # bursts
    # Counts of rows since `fit`.
    n_seen: int = 0
    n_learned: Annotated[int, "[0, inf)"] = 0
    tuned_at: int = 0  # n_learned
    refreshed_at: int = 0  # n_seen

    def check(self, sizes: Sizes) -> None:
        n_moments = self.basis.n_columns(sizes["inputs"]) + sizes["outputs"]
        widths = {len(memory.statistics.mean) for memory in self.memories}
        require(widths == {n_moments}, "Anchor.memories are of other columns")

    @property
    def statistics(self) -> Statistics:
        return self.memories[0].statistics

    @property
    def forgetting(self) -> float:
        return self.memories[0].forgetting

    @cached_property
    def solved(self) -> RidgeFit:
        dtype = self.basis.nodes.dtype
        return solve_ridge(self.statistics, len(self.deviation), self.alpha, self.fit_intercept, dtype)

    @cached_property
    def model(self) -> Stage:
        return self.basis.model(*self.solved[:2])

    @cached_property
    def whitening(self) -> tuple[Array, Array, float]:
        """The factor, the centre and the intercept's entry that turn the normal matrix into the identity."""
        coefficients, _, factor = self.solved
        p = len(coefficients)
        if not isinstance(factor, Cholesky):
            # A singular matrix gets a ridge at rounding level. A row that leaves its range is then too large a step.
            matrix = self.statistics.moments(self.fit_intercept)[:p, :p]
            ridge = self.alpha + 4 * p * EPSILON * matrix.trace() + 1 / HUGE
            factor = try_cholesky(add_to_diagonal(matrix, ridge)) or Cholesky(np.eye(p) / sqrt(HUGE))
        center = self.statistics.mean[:p] * self.fit_intercept
        return factor.matrix, center, self.fit_intercept / sqrt(self.statistics.weight)

    def _whitened(self, X: Array) -> Array:
        lower, center, intercept_root = self.whitening
        whitened = linalg.solve_rows(lower, self.basis.columns(X) - center)
        return np.column_stack([whitened, np.full(len(X), intercept_root)])

    @cached_property
    def period(self) -> int:
        rows = max(PERIOD, len(self.statistics.mean) // 2)
        return rows if self.forgetting == 1 else min(rows, int(log(_LEAST_RIDGE_SHARE) / log(self.forgetting)))

    @property
    def _spread(self) -> Array:
        return np.sqrt(np.abs(self.statistics.scatter.diagonal()[-len(self.deviation) :]) / self.statistics.weight)

    @cached_property
    def limits(self) -> Array:
        """For each target, the error whose doubt is 1."""
        n_targets = len(self.deviation)
        if self.policy.bandwidth is not None:
            return np.full(n_targets, DOUBTED_BANDWIDTHS * self.policy.bandwidth)
        rounding = TIE * (np.abs(self.statistics.mean[-n_targets:]) + self._spread) + 1 / HUGE
        deviations = (
            DOUBTED_BANDWIDTHS * DEVIATIONS_PER_BANDWIDTH
            if self.policy.screening == "correntropy"
            else _GROSS_DEVIATIONS
        )
        return deviations * sqrt(n_targets) * np.maximum(self.deviation, rounding)

    @cached_property
    def old_say(self) -> float:
        """For what cannot learn. It falls from 1 to 0, as the stream's own rows come to be half of those remembered."""
        factor, n = self.forgetting, self.n_learned
        remembered = n if factor == 1 else (1 - factor**n) / (1 - factor)
        return max(0.0, 1 - 2 * remembered / max(self.statistics.count, 1))

    @cached_property
    def leeway(self) -> float:
        """How large a doubt is let in, unless the two rows before were doubted too.

        A table without bad values may still have heavy tails, so a lone error within the target's own range is real.
        """
        usual = _GROSS_SPREADS * sqrt(len(self.limits)) * float((self._spread / self.limits).min())
        return max(self.tolerance, usual if self.policy.screening == "gross" else 0)

    def judged(self, block: Block, model: Stage, earlier: Array) -> Recent:
        """New rows, by their errors under a model that has not seen them. See `weigh` for `earlier`."""
        X, Y, weights = block
        residuals, doubts, screens = Y.copy(), np.zeros((len(X), 2)), self.policy.screening != "none"
        needed = slice(None if screens else -KEPT_ROWS, None)
        residuals[needed] -= model(X[needed])
        doubts[:, CELL] = self.span.wildness(X)
        if screens:
            with np.errstate(over="ignore", invalid="ignore"):
                doubts[:, LAB] = np.linalg.norm(residuals / self.limits, axis=1)
                if self.policy.bandwidth is None:  # a row unlike the others is expected to be further off
                    width = len(self.statistics.mean)
                    leverages = stack_rows(lambda which: row_squares(self._whitened(X[which])), len(X), width)
                    doubts[:, LAB] /= np.sqrt(1 + weights * leverages)
        np.fmin(doubts, HUGE, out=doubts)
        return Recent(X, Y, weights, residuals, doubts, self.weigh(doubts, earlier))

    def weigh(self, doubts: Array, earlier: Array) -> Array:
        """`earlier` holds the doubts of the rows before these."""
        lab, tolerance = doubts[:, LAB], self.tolerance
        if doubts.max() <= 1 and self.policy.screening != "correntropy":
            return np.ones(len(doubts))
        if self.leeway > tolerance:
            doubted = np.concatenate([[0, 0], earlier[-2:, LAB], lab])[-len(lab) - 2 :] > 1
            lab = lab / np.where(doubted[:-2] & doubted[1:-1], 1, self.leeway / tolerance)
        return np.asarray(self.policy.weigh(lab / tolerance, doubts[:, CELL]))

    def under(self, policy: Policy) -> "Anchor":
        """With other parameters from now on."""
        same = policy.forgetting == self.policy.forgetting
        memories = self.memories if same else memories_of(self.statistics, policy.forgetting)
        return replace(
            self, policy=policy, memories=memories, alpha=self.alpha if policy.alpha is None else policy.alpha
        )

    def _scored(self, memory: Memory, block: Block) -> Memory:
        alone = self if memory is self.memories[0] else replace(self, memories=(memory,))
        return memory.scored(block.Y - alone.model(block.X), block.weights)

    def remembering(self, block: Block) -> tuple[Memory, ...]:
        """The memories after these rows, of which none has weight 0."""
        if not len(block.X):
            return self.memories
        if len(self.memories) > 1 and len(block.X) > 2 * self.period:
            half = len(block.X) // 2
            halfway = replace(self, memories=self.remembering(block.take(slice(half))))
            return halfway.remembering(block.take(slice(half, None)))
        memories = self.memories if len(self.memories) == 1 else map(partial(self._scored, block=block), self.memories)
        learned = (
            Memory(m.forgetting, after_rows(m.statistics, self.basis, block, m.forgetting), m.error) for m in memories
        )
        return tuple(sorted(learned, key=lambda memory: (memory.error, -memory.forgetting)))

    def scaled_for(self, span: Span) -> "Anchor":
        """With features for a wider span.

        If they change for the rows that are gone, stand-ins take those rows' place: points among the landmarks, with
        the model's predictions as their targets.
        """
        columns = (span.reach != self.span.reach) & span.adjustable
        if self.domain is None or not columns.any():
            return replace(self, span=span)
        rng, landmarks = np.random.default_rng([self.n_seen, 1]), self.domain.landmarks
        basis, memories = taking_up(self.basis, columns, span, landmarks, rng), self.memories
        if self.span.reach[columns].any() or not isinstance(basis.nodes, Dense):
            base, ahead, behind = rng.choice(landmarks, (3, _STAND_INS_PER_COLUMN * len(self.statistics.mean)))
            X = np.clip(base + (ahead - behind) / 4, self.domain.summary.low, self.domain.summary.high)
            known = after_rows(self.statistics.faded(0), basis, Block.even(X, self.model(X)), 1.0)
            memories = tuple(
                replace(
                    m, statistics=replace(known.faded(m.statistics.weight / known.weight), count=m.statistics.count)
                )
                for m in memories
            )
        return replace(self, basis=basis, memories=memories, span=span)

    def _followed_domain(self, domain: Domain, rows: Recent) -> Domain:
        """The new rows get the share of the landmarks that they have of the model's weight."""
        X, weights = self.span.clipped(rows.X), rows.weights * rows.robust
        share = weights @ self.forgetting ** np.arange(len(X))[::-1] / self.statistics.weight
        room = landmark_count(X.shape[1])
        new = thinned(X, max(1, ceil(room * min(share, 1))))
        kept = np.random.default_rng(self.n_learned).permutation(len(domain.landmarks))[: room - len(new)]
        summary = domain.summary.merge(Summary.of(X, weights))
        return replace(domain, summary=summary, landmarks=np.concatenate([domain.landmarks[kept], new]))

    def refreshed(self, is_changing: bool) -> "Anchor":
        """With the deviation, the domain and the ridge brought up to date."""
        deviation, domain, alpha, tuned_at = self.deviation, self.domain, self.alpha, self.tuned_at
        if self.policy.screening != "none" and len(residuals := self.recent.learned().residuals) >= LATEST:
            deviation = np.array([robust_deviation(column) for column in residuals[-CALIBRATING_ROWS:].T])
        if domain and len(new := self.recent.latest(self.n_seen - self.refreshed_at).learned()):
            domain = self._followed_domain(domain, new)
        # Tuning costs an eigendecomposition, so it waits until a fair share of the rows is new.
        if self.policy.alpha is None and self.n_learned - tuned_at >= max(CALIBRATING_ROWS, self.statistics.count // 4):
            moments = Moments(self.statistics, len(deviation), self.fit_intercept, self.basis.nodes.dtype)
            alpha, tuned_at = max(RidgePath(moments).best_alpha(), self.least_alpha), self.n_learned
            # A change looks like noise until the rows before it have faded, so a ridge that has moved far may move on.
            if is_changing and self.forgetting < 1 and not self.alpha / 3 <= alpha <= 3 * self.alpha:
                tuned_at -= CALIBRATING_ROWS - PERIOD
        return replace(
            self, deviation=deviation, domain=domain, alpha=alpha, tuned_at=tuned_at, refreshed_at=self.n_seen
        )
