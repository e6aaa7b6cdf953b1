"""Conjugate gradients on the normal equations of explicit columns H, for when summing HᵀWH is dear.

That sum costs n·p² for n rows and p columns. A step needs only the gradient [H, 1]ᵀW(Hβ + b - y) + alpha·LLᵀβ, which is
one fused pass over the rows, at n·p. Equations that are only near the true ones precondition it: those of the last
solve, or new ones that were summed cheaply.
"""

from collections.abc import Iterator
from functools import partial
from operator import add

import numpy as np

from elmfast._data.blocks import Block, unless_even
from elmfast._ext import linalg
from elmfast._numbers import TINY_ROOT
from elmfast._solvers.base import HeldOut, Solution
from elmfast._solvers.conjugate import IterativeSolver, conjugate_gradients
from elmfast._solvers.factor import SingleCholesky, add_to_diagonal
from elmfast._solvers.features import MANY_ROWS_PER_COLUMN, Equations, FeatureSolution, FeatureSolver, Guess
from elmfast._stages.basis import Basis
from elmfast._types import Array

SINGLE_CONDITION = 1e8  # up to this condition number, sums in float32 are near enough


def _gradient_of(basis: Basis, coefficients: Array, intercept: Array, with_targets: bool, block: Block) -> Array:
    """[H, 1]ᵀW(Hβ + b - y), a row per target."""
    layer, n_nodes = basis.nodes.layer, basis.nodes.n_nodes
    errors = np.subtract(intercept, block.Y if with_targets else np.zeros_like(block.Y), order="C")
    links = np.empty((len(errors), 0)) if basis.links is None else basis.links(block.X)
    if links.size:
        errors += links @ coefficients[n_nodes:]
    of_nodes = layer.back_project(
        basis.inputs(block.X), layer.pack_coefficients(coefficients[:n_nodes]), errors, unless_even(block.weights)
    )
    return np.hstack([of_nodes, errors.T @ links, errors.sum(axis=0)[:, None]])


class NormalSystem:
    """The equations of `direct` around a guess. A row of unknowns is a target's coefficients, then its intercept."""

    def __init__(self, direct: FeatureSolver, weights: Array, guess: Guess) -> None:
        self.direct, self.rows, self.near = direct, direct.rows.with_weights(weights), guess[2]
        self.start, self.means = np.column_stack([guess[0].T, guess[1]]), direct.column_means(self.near)
        self.residual = -self.gradient(self.start, True)

    def gradient(self, unknowns: Array, with_targets: bool = False) -> Array:
        pulled, penalty = np.ascontiguousarray(unknowns[:, :-1]), self.direct.penalty
        of_block = partial(_gradient_of, self.direct.basis, pulled.T, unknowns[:, -1], with_targets)
        gradient: Array = self.rows.map_merge(of_block, add)
        if penalty is not None:
            pulled = linalg.matmul(linalg.matmul(pulled, penalty), penalty.T)
        gradient[:, :-1] += self.direct.alpha * pulled
        return gradient

    def precondition(self, residual: Array) -> Array:
        direct, total = self.direct, residual[:, -1:] * self.direct.fit_intercept
        solved = direct.unwhiten(self.near.factor.solve(direct.unwhiten(residual[:, :-1] - total * self.means)), True)
        return np.hstack([solved, total / self.near.statistics.weight - solved @ self.means[:, None]])

    def after(self, step: Array) -> Guess:
        return (unknowns := self.start + step)[:, :-1].T, unknowns[:, -1], self.near


class NormalSolver(IterativeSolver):
    """Solves the problem of `direct`, which is worth `most_steps` steps. New equations are worth `renewal_steps`."""

    method = "conjugate gradients"
    # The fitted values' mean error, as a share of the target's deviation.
    tolerance = rough_tolerance = 3e-11
    has_leverages = False  # whether its own equations give them. Those of other weights never do

    def __init__(self, direct: FeatureSolver, most_steps: float, renewal_steps: float) -> None:
        self.direct, self.rows, self.most_steps, self.renewal_steps = direct, direct.rows, most_steps, renewal_steps
        self.basis, self.fallback = direct.basis, lambda: direct

    def _guess(self, weights: Array, start: FeatureSolution | None) -> Guess | None:
        """From all rows, summed and factored in float32."""
        direct, p = self.direct, self.direct.n_columns
        if weights.sum() * p >= SINGLE_CONDITION * direct.alpha:
            return None
        statistics = direct.measure(self.rows.with_weights(weights), "float32")
        moments = statistics.scatter if direct.fit_intercept else statistics.moments(centered=False)
        lower = add_to_diagonal(np.divide(moments[:p, :p], direct.alpha, out=np.empty((p, p), np.float32)), 1)
        if not linalg.cholesky(lower):
            return None
        equations = Equations(statistics, "float32", SingleCholesky(lower, direct.alpha))
        return np.zeros((p, self.rows.n_targets)), statistics.mean[p:] * direct.fit_intercept, equations

    def _left_out(self, residuals: Array, equations: Equations, weights: Array) -> HeldOut:
        return HeldOut(residuals)

    def _refine(
        self, weights: Array, rough: bool, leave_one_out: bool, guess: Guess, most_steps: float
    ) -> Solution | None:
        direct, system, near = self.direct, NormalSystem(self.direct, weights, guess), guess[2].statistics
        deviation = np.sqrt(np.abs(near.scatter.diagonal()[direct.n_columns :]) / near.weight)
        deviation += 1e-4 * np.abs(near.mean[direct.n_columns :]) + TINY_ROOT
        tolerance = self.rough_tolerance if rough else self.tolerance

        def excess(_: Array, energy: Array) -> float:
            return float(np.max(np.sqrt(np.abs(energy[:, 0]) / near.weight) / deviation) / tolerance)

        step = conjugate_gradients(system.gradient, system.precondition, system.residual, excess, most_steps)
        if step is None:
            return None
        return direct.solution(weights, system.after(step), self.method, self._left_out if leave_one_out else None)

    def _attempts(
        self, weights: Array, start: Solution | None, rough: bool, leave_one_out: bool
    ) -> Iterator[Solution | None]:
        if (
            leave_one_out
            and not self.has_leverages
            and self.rows.n_rows <= MANY_ROWS_PER_COLUMN * self.direct.n_columns
        ):
            return
        refine = partial(self._refine, weights, rough, leave_one_out)
        start = start if isinstance(start, FeatureSolution) else None
        if start is not None and start.equations.precision != "root" and not (leave_one_out and self.has_leverages):
            yield refine((start.coefficients, start.intercept, start.equations), self.renewal_steps)
        if guess := self._guess(weights, start):
            yield refine(guess, self.most_steps)
