"""A kernel model on m of its n rows: ridge regression on the columns Φ = K_nm·L⁻ᵀ, where K_mm = LLᵀ.

Summing ΦᵀΦ over every row costs n·m². Where that is dear, it is summed over a sample drawn by leverage, and
preconditions conjugate gradients over all rows, whose steps cost n·m.
"""

from dataclasses import replace
from functools import partial, reduce

import numpy as np

from elmfast._data.rows import Block, Rows, TableRows, row_slices, stack_rows
from elmfast._ext import linalg
from elmfast._ext.layers import Columns
from elmfast._memory import require_memory
from elmfast._progress import progress
from elmfast._solvers.base import HeldOut, Solver
from elmfast._solvers.costs import entry_cost
from elmfast._solvers.features import MANY_ROWS_PER_COLUMN, solve_ridge
from elmfast._solvers.normal import Approximation, NormalEquations
from elmfast._solvers.pivots import PivotedCholesky
from elmfast._solvers.statistics import Precision, Statistics, measure
from elmfast._stages.basis import Basis
from elmfast._stages.core import Radial, Stage
from elmfast._types import Array, Indices

# Errors of the fitted values, as shares of the target's deviation.
_ROUGH, _FINE = 1e-3, 1e-5
_SKETCH = 16  # random directions, which give each row's leverage to within about a third
_DOUBTFUL_LEVERAGE = 0.1  # above it that is not close enough
# Bounds on the condition number, for sums in float32 and in float64. The columns are graded, which hides most of it.
_SINGLE, _DOUBLE = 1e9, 1e11


def _whitened(basis: Basis, lower: Array, X: Array) -> Array:
    return linalg.solve_rows(lower, basis.columns(X))


def _measure_whitened(basis: Basis, lower: Array, precision: Precision, block: Block) -> Statistics:
    lower = np.require(lower, requirements=["C", "A"])  # a Dask worker unpickles it in place
    strips = map(block.take, row_slices(len(block.X), min(len(lower), 400)))
    parts = (measure(Columns(_whitened(basis, lower, X), Y), weights, precision) for X, Y, weights in strips)
    return reduce(Statistics.merge, parts)


def _mean_square(model: Stage, block: Block) -> Array:
    return np.square(model(block.X)).mean(axis=1)


class NystromSolver(Solver):
    """`basis.nodes` is centred on the `candidates`. It keeps at most `n_centers` of them, and no redundant one."""

    def __init__(
        self,
        rows: Rows,
        basis: Basis,
        alpha: float,
        fit_intercept: bool,
        candidates: Indices,
        n_centers: int,
        seed: int,
    ) -> None:
        assert isinstance(basis.nodes, Radial)
        self.rows, self.alpha, self.fit_intercept, self.seed = rows, alpha, fit_intercept, seed
        require_memory(8 * n_centers * (len(candidates) + 6 * n_centers), "Lower n_centers")
        weights = None if rows.weights is None else rows.weights[candidates]
        cholesky = PivotedCholesky(basis.nodes, None, weights, n_centers, np.float64, seed)
        for _ in progress(iter(cholesky.grow, False), "centres"):
            pass
        self.center_rows, rank = candidates[cholesky.pivots], cholesky.rank
        self.nodes = replace(basis.nodes, centers=basis.nodes.centers[cholesky.pivots])
        self.basis = replace(basis, nodes=self.nodes)
        self.lower = np.eye(self.basis.n_columns(rows.n_inputs))
        self.lower[:rank, :rank] = np.tril(cholesky.factor[cholesky.pivots])
        self.sample_size, self.patience = self._plan()
        self.importance: Array | None = None

    def _plan(self) -> tuple[int, float]:
        """The cheapest sample size, and the steps that summing every row is worth."""
        n, p = self.rows.n_rows, len(self.lower)
        step, row = n * p * entry_cost(self.nodes, 2 * self.rows.n_targets), 2 * p * p
        costs = {times * p: (times + 3) * p * row + (4 + 22 / np.log(times)) * step for times in (6, 9, 14, 20, 40, 80)}
        costs[n] = n * row + step
        return min(costs, key=costs.__getitem__), costs[n] / step

    def _solve_on(self, rows: Rows, only_preconditions: bool = True) -> None:
        total = self.rows.n_rows if self.weights is None else self.weights.sum()
        largest = total * self.nodes.weights.sum()
        precision: Precision = "root" if largest > _DOUBLE * self.alpha else "float64"
        if only_preconditions and largest < _SINGLE * self.alpha:
            precision = "float32"
        statistics = rows.map_merge(partial(_measure_whitened, self.basis, self.lower, precision), Statistics.merge)
        whitened, self.intercept, factor = solve_ridge(statistics, rows.n_targets, self.alpha, self.fit_intercept)
        lower, self.factor = self.lower, factor
        self.coefficients = linalg.solve_rows(lower, whitened.T.copy(), transposed=True).T

        def solve(B: Array) -> Array:
            return linalg.solve_rows(lower, factor.solve(linalg.solve_rows(lower, B)), transposed=True)

        self.near = Approximation.of(solve, lower @ statistics.mean[: len(lower)], statistics)

    def _sample(self, importance: Array, size: int) -> Rows:
        """Each row with a chance in proportion to its importance, and weighted to stand for those left out."""
        chances = importance * (size / importance.sum())
        for _ in range(3):  # rows that are certain pass their excess on
            chances *= size / np.minimum(chances, 1).sum()
        chances[self.center_rows] = 1
        chosen = np.flatnonzero(np.random.default_rng([self.seed, size]).random(len(chances)) < chances)
        X, Y, _ = self.rows.take(chosen)
        weights = 1.0 if self.weights is None else self.weights[chosen]
        return TableRows.of(Block(X, Y, weights / np.minimum(chances[chosen], 1)))

    def _sketched_leverage(self) -> Array:
        """Per unit of a row's weight, and without the intercept's share."""
        W = self.factor.whiten(np.eye(len(self.lower)))
        directions = linalg.matmul(np.random.default_rng(self.seed).standard_normal((_SKETCH, W.shape[1])), W.T)
        directions = linalg.solve_rows(self.lower, directions, transposed=True).T
        model = self.basis.model(directions, -self.fit_intercept * (self.near.mean @ directions))
        return self.rows.map_rows(partial(_mean_square, model))

    def _refine(self, tolerance: float, patience: float) -> bool:
        rows = self.rows.with_weights(self.weights)
        equations = NormalEquations(rows, self.basis, self.alpha, self.fit_intercept, self.lower)
        refined = equations.refine(self.coefficients, self.intercept, self.near, tolerance, patience)
        self.coefficients, self.intercept = refined or (self.coefficients, self.intercept)
        return refined is not None

    def _iterate(self, tolerance: float) -> bool:
        weights = np.ones(self.rows.n_rows) if self.weights is None else self.weights
        if self.importance is None:
            self._solve_on(self._sample(weights, 3 * len(self.lower) // 2))
            self.importance = self._sketched_leverage()
        elif self._refine(tolerance, -2.5 * np.log10(tolerance)):
            return True
        leverage = np.minimum(self.importance * weights, 1)
        importance = leverage + weights * (0.1 * max(leverage.sum(), 1) / weights.sum())
        self._solve_on(self._sample(importance, self.sample_size))
        return self._refine(tolerance, self.patience)

    def _solve_within(self, weights: Array | None, tolerance: float) -> None:
        self.weights, self.method = weights, "nystrom, conjugate gradients"
        if self.sample_size == self.rows.n_rows or not self._iterate(tolerance):
            self.sample_size, self.method = self.rows.n_rows, "nystrom"
            self._solve_on(self.rows.with_weights(weights), only_preconditions=False)
        self.model = self.basis.model(self.coefficients, self.intercept)

    def solve(self, weights: Array | None) -> None:
        self._solve_within(weights, _FINE)

    def approach(self, weights: Array | None) -> None:
        self._solve_within(weights, _ROUGH)

    def finish(self) -> None:
        if self.sample_size != self.rows.n_rows:
            self.solve(self.weights)

    def _leverage(self, indices: Indices) -> Array:
        columns = self.basis.columns(self.rows.take(indices).X) - self.fit_intercept * self.near.mean
        return np.square(self.factor.whiten(linalg.solve_rows(self.lower, columns))).sum(axis=1)

    def _leave_one_out(self) -> HeldOut:
        """The centres stay as they are."""
        n, p = self.rows.n_rows, len(self.lower)
        weights = np.ones(n) if self.weights is None else self.weights
        few = self.sample_size == n <= MANY_ROWS_PER_COLUMN * p
        leverage = np.empty(n) if few else self._sketched_leverage()
        exact = np.arange(n) if few else np.flatnonzero(leverage * weights > _DOUBTFUL_LEVERAGE)
        if exact.size:
            leverage[exact] = stack_rows(lambda which: self._leverage(exact[which]), len(exact), p)
        leverage += self.fit_intercept / self.near.weight
        # Under a sample's factor, a row that was not drawn can seem to have more leverage than is possible.
        slack = np.maximum(1 - leverage * weights, 1e-12 if self.sample_size == n else 1e-3)
        deviation = np.sqrt(1 + leverage / slack * np.mean(weights[weights > 0]))
        return HeldOut(self.residuals() / slack[:, None], deviation)
