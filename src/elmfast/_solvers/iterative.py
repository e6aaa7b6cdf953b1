"""The exact solve of a kernel model without its n×n matrix, where that is estimated to be cheaper.

The system is the direct solver's, and conjugate gradients need only products with K, which are made tile by tile. Two
preconditioners are tried: a low-rank one, then a float32 Cholesky factor. Steps in float32 are twice as fast, but their
residual drifts. So they run in rounds, each from the true float64 residual, and only that decides when to stop.

Costs are in floating-point operations of a float64 matrix product.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import count

import numpy as np

from elmfast._data.rows import Rows
from elmfast._data.summary import Summary
from elmfast._memory import fits_in_memory, require_memory
from elmfast._numbers import EPSILON, TRACE
from elmfast._progress import progress
from elmfast._solvers.base import HeldOut, Solution, Solver, left_out
from elmfast._solvers.conjugate import ROUGH, IterativeSolver, Operator, conjugate_gradients
from elmfast._solvers.costs import gradient_steps, kernel_step_cost
from elmfast._solvers.kernel import KernelMatrix
from elmfast._solvers.pivots import PivotedCholesky
from elmfast._solvers.preconditioners import LowRank, find_neighbors
from elmfast._stages.basis import Basis
from elmfast._types import Array, Indices

# Bounds on the condition number: for a low-rank factor in float32, for a float32 Cholesky, and for iterating at all.
_SINGLE, _SINGLE_FACTOR, _DOUBLE = 3e6, 1e9, 1e14
_LEAST_GAIN, _MOST_GAIN = 100, 1e4  # by how much a round of float32 steps must, and can, cut the residual
# Eigenvalues that fall more slowly than this power of their rank mark a narrow scale. There, neighbours cut the steps.
_SLOW_DECAY, _NEIGHBORS_GAIN = 1.5, 3
_FACTOR_BYTES, _LEAST_RANK = 640e6, 256


@dataclass(frozen=True, eq=False)
class IteratedSolution(Solution):
    coefficients: Array  # a, with a row for each target
    fitted: Array  # Ka
    errors: Array  # y - Ka - b
    pivots: PivotedCholesky | None  # None if the low-rank preconditioner was of no use

    @cached_property
    def residuals(self) -> Array:
        return self.errors.T


class _System:
    """The equations under one set of weights, and the best coefficients so far."""

    def __init__(self, solver: "KernelIteration", weights: Array, start: IteratedSolution | None) -> None:
        self.matrix, self.single_matrix = solver.matrix, solver.single_matrix
        self.alpha, self.fit_intercept, self.diagonal = solver.alpha, solver.fit_intercept, solver.matrix.diagonal()
        self.weights, self.root = weights, np.sqrt(weights)
        self.condition = float(self.weights @ self.diagonal / self.alpha)
        self.round_gain = 2e7 * self.alpha / (np.linalg.norm(weights) * self.matrix.nodes.kernel.diagonal)
        self.in_single = bool(self.condition < _SINGLE or self.round_gain > _LEAST_GAIN)
        summary = Summary.of(solver.Y, weights)
        self.offset = summary.mean * self.fit_intercept
        self.targets = np.subtract(solver.Y.T, self.offset[:, None], order="C")
        self.deviation = np.where(summary.varies, summary.deviation, np.abs(summary.mean) + (summary.mean == 0))
        self.coefficients = self.fitted = np.zeros_like(self.targets)
        if start is not None:
            self._resume(start)

    def _resume(self, start: IteratedSolution) -> None:
        """A coefficient is proportional to its row's weight, so some must shrink."""
        self.coefficients, self.fitted = start.coefficients, start.fitted
        if (shrunk := 4 * self.weights < start.weights).any():
            moved = self.coefficients.copy()
            moved[:, shrunk] *= self.weights[shrunk] / start.weights[shrunk]
            moved -= self.fit_intercept * moved.sum(axis=1, keepdims=True) * self.weights / self.weights.sum()
            self.coefficients, self.fitted = moved, self.matrix.times(moved)

    def _balanced(self, vectors: Array) -> Array:
        """Without their part along S·1, which the intercept takes."""
        return vectors - self.fit_intercept * (vectors @ self.root / (self.root @ self.root))[:, None] * self.root

    def _constrained(self, precondition: Operator) -> Operator:
        """The inverse among the steps that keep Σa = 0."""
        if not self.fit_intercept:
            return precondition
        solved_ones = precondition(self.root[None])[0]
        solved_ones /= solved_ones @ self.root
        return lambda vectors: (solved := precondition(vectors)) - (solved @ self.root)[:, None] * solved_ones

    def _residual(self) -> Array:
        solved = np.divide(self.coefficients, self.root, out=np.zeros_like(self.targets), where=self.root > 0)
        return self._balanced((self.targets - self.fitted) * self.root - self.alpha * solved)

    def refine(self, preconditioner: Operator, tolerance: float, most_steps: float) -> bool:
        """Whether the predictions came within `tolerance` of the target's deviation."""
        precondition, root = self._constrained(preconditioner), self.root
        matrix = self.single_matrix if self.in_single else self.matrix
        # A residual moves predictions by about itself over its row's √w, and by more as the ridge gets small.
        noise = self.alpha / np.mean(self.diagonal)
        row_sizes = np.maximum(root, min(np.sqrt(noise), root.max()))
        allowed = tolerance * min(1, 2 * (noise / np.mean(root**2)) ** 0.25) * self.deviation[:, None] * row_sizes

        def apply(vectors: Array) -> Array:
            return self._balanced(matrix.times(vectors * root) * root + self.alpha * vectors)

        def excess(residual: Array, _: Array | None = None) -> float:
            return float(np.abs(residual / allowed).max())

        warm, cold = self._residual(), self._balanced(self.targets * root)
        if self.coefficients.any() and not np.vdot(warm, precondition(warm)) < np.vdot(cold, precondition(cold)):
            self.coefficients = self.fitted = np.zeros_like(cold)
        gain = np.clip(self.round_gain, _LEAST_GAIN, _MOST_GAIN) if self.in_single else np.inf
        for rounds_done in count():
            if (left := excess(residual := self._residual())) <= 1:
                break
            rounds = max(1, np.ceil(np.log(left) / np.log(gain)))
            goal = 0.8 * left ** (1 - 1 / rounds)
            if (step := conjugate_gradients(apply, precondition, residual, excess, most_steps, goal)) is None:
                return False
            self.coefficients = self.coefficients + step * root
            self.fitted = self.matrix.times(self.coefficients)
            if rounds_done and not excess(residual := self._residual()) < max(1, left / 4):
                # It has stalled, which will do if a factorisation would leave as much.
                rounding = 16 * EPSILON * np.linalg.norm(self.coefficients * self.diagonal, axis=1, keepdims=True)
                return bool((np.abs(residual) <= allowed + rounding * row_sizes).all())
        return True


class KernelIteration(IterativeSolver):
    """Hands over to `fallback()` when no preconditioner is likely to beat `fallback_cost`."""

    def __init__(
        self,
        rows: Rows,
        basis: Basis,
        alpha: float,
        fit_intercept: bool,
        tolerance: float,
        fallback: Callable[[], Solver],
        fallback_cost: float,
    ) -> None:
        self.rows, self.basis, self.alpha, self.fit_intercept = rows, basis, alpha, fit_intercept
        self.tolerance, self.fallback, self.fallback_cost = tolerance, cache(fallback), fallback_cost
        per_row = 2 * _LEAST_RANK + 4 * rows.n_inputs + 32 * rows.n_targets
        require_memory(rows.n_rows * per_row, "Set n_centers below the number of rows")
        X, self.Y, _ = rows.load()
        self.matrix = KernelMatrix.of(basis, X)
        self.single_matrix = KernelMatrix(replace(self.matrix.nodes, dtype="float32"), self.matrix.links)

    @cached_property
    def _neighbors(self) -> Indices:
        return find_neighbors(self.matrix.nodes.centers)

    def _step_cost(self, system: _System, rank: float) -> float:
        return kernel_step_cost(self.matrix.nodes, self.Y.shape[1], rank, system.in_single)

    def _iteration_cost(self, system: _System, pivots: PivotedCholesky, shrinkage: float = 1) -> float:
        """If the largest eigenvalue that the pivots leave were to shrink by this factor."""
        largest_left = min(2 * pivots.last_gain, pivots.unexplained @ pivots.weights) * shrinkage
        steps = gradient_steps(1 + largest_left / self.alpha, self.tolerance)
        return steps * self._step_cost(system, pivots.rank) / (_NEIGHBORS_GAIN if pivots.decay < _SLOW_DECAY else 1)

    def _grow_pivots(self, system: _System, budget: float) -> PivotedCholesky:
        """Add pivots until more would cost as much as they save, or even all that fit would not be enough."""
        n, dtype = len(self.Y), np.dtype(np.float32 if system.condition < _SINGLE else np.float64)
        unit_cost = n * dtype.itemsize / 3  # of the factor and its Gram matrix, for each squared unit of rank
        affordable = min(n / 3, np.sqrt(budget / 2 / unit_cost), max(_FACTOR_BYTES / dtype.itemsize / n, _LEAST_RANK))
        capacity = max(1, int(affordable))
        pivots = PivotedCholesky(self.matrix.nodes, self.matrix.links, system.weights, capacity, dtype, 0)
        for _ in progress(iter(pivots.grow, False), "pivots"):
            spent, shrinkage = unit_cost * pivots.rank**2, (len(pivots.pivots) / capacity) ** (1 + pivots.decay)
            hopeless = spent > budget / 50 and self._iteration_cost(system, pivots, shrinkage) > budget / 2
            if hopeless or spent > np.clip(pivots.decay / 5, 0.1, 0.5) * self._iteration_cost(system, pivots):
                break
        return pivots

    def _low_rank(self, system: _System, pivots: PivotedCholesky, with_neighbors: bool) -> LowRank:
        # Rows without weight keep a trace of it, too small to matter, by which their variance can be read.
        root = np.maximum(system.root, np.sqrt(TRACE * self.alpha / system.diagonal.sum()))
        return LowRank(pivots, self._neighbors if with_neighbors else None, root, self.alpha)

    def _attempts(
        self, weights: Array, start: Solution | None, rough: bool, leave_one_out: bool
    ) -> Iterator[Solution | None]:
        if not isinstance(start, IteratedSolution | None):
            return  # the fallback made it
        system, n = _System(self, weights, start), len(self.Y)
        # Where the tolerance is as fine as a factorisation, a rough solve saves too little.
        tolerance = ROUGH if rough and self.tolerance > ROUGH**3 else self.tolerance
        factor_step = self._step_cost(system, n / 2)
        factor_cost = n**3 / 6 + (8 + system.condition / 2e8) * factor_step
        factors = system.condition < _SINGLE_FACTOR and factor_cost < self.fallback_cost and fits_in_memory(4 * n * n)
        budget = factor_cost if factors else self.fallback_cost
        if system.condition < _DOUBLE and (pivots := start.pivots if start else self._grow_pivots(system, budget)):
            step = self._step_cost(system, pivots.rank)
            # The estimate can be far too gloomy for narrow scales, so a trial that costs little is always made.
            if min(self._iteration_cost(system, pivots), 150 * step) < budget:
                low_rank = self._low_rank(system, pivots, leave_one_out or pivots.decay < _SLOW_DECAY)
                if system.refine(low_rank, tolerance, 0.7 * budget / step):  # rounds restart, which adds steps
                    yield self._solution(system, pivots, low_rank if leave_one_out else None)
                del low_rank
            del pivots
        # The least ridge covers float32's rounding, which would otherwise break the factorisation.
        single = self.matrix.single_factor(system.root, self.alpha, 1e-7 * np.sqrt(n)) if factors else None
        if single and system.refine(single.solve, tolerance, self.fallback_cost / factor_step):
            del single
            near = self._low_rank(system, self._grow_pivots(system, budget), True) if leave_one_out else None
            yield self._solution(system, None, near)

    def _solution(
        self,
        system: _System,
        pivots: PivotedCholesky | None,
        near: LowRank | None,
    ) -> Solution:
        """With leave-one-out residuals if there is a preconditioner `near`, to give the diagonal of the inverse."""
        errors, kept = system.targets - system.fitted, np.flatnonzero(system.root)
        shift = self.fit_intercept * errors @ system.weights / system.weights.sum()
        errors -= shift[:, None]
        model = self.matrix.take(kept).model(self.basis, system.coefficients.T[kept], system.offset + shift)
        held_out: HeldOut | None = None
        if near is not None:
            traced = near.root**2
            slack = np.clip(self.alpha * near.inverse_diagonal(), 1 / (1 + traced * system.diagonal / self.alpha), 1)
            # Where a row is all but interpolated, its coefficient has more correct digits than its residual.
            residuals = np.where(slack < 0.5, self.alpha * system.coefficients / traced, errors)
            held_out = left_out(residuals.T, (1 - slack) / traced, system.weights, slack)
        state = system.coefficients, system.fitted, errors, pivots
        return IteratedSolution(self, system.weights, model, held_out, "conjugate gradients", len(kept), *state)
