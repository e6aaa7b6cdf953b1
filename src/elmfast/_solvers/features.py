"""The ridge solve for explicit columns, from one pass of statistics."""

from functools import partial
from typing import TypeAlias

import numpy as np

from elmfast._data.rows import Block, Rows, stack_rows
from elmfast._ext.updates import absorb
from elmfast._memory import require_memory
from elmfast._solvers.base import HeldOut, Solver
from elmfast._solvers.factor import EPSILON, Factor, add_to_diagonal, factor_ridged, try_cholesky
from elmfast._solvers.roots import add_root, solve_root
from elmfast._solvers.statistics import Precision, Statistics, measure_basis
from elmfast._stages.basis import Basis
from elmfast._types import Array

# With this many rows per column no row can pull the fit to itself, and training residuals pass for held-out ones.
MANY_ROWS_PER_COLUMN = 30

_EPSILON_32 = float(np.finfo(np.float32).eps)
# The most that rounding may change the normal matrix, as a share of its smallest eigenvalue. Predictions move by far
# less, because little of the target lies along that direction.
_TOLERANCES = {"float32": 0.1, "float64": 1e-5}

Solution: TypeAlias = tuple[Array, Array, Factor]  # (columns, targets) coefficients, the intercept and the factor


def _with_intercept(statistics: Statistics, coefficients: Array, factor: Factor, fit_intercept: bool) -> Solution:
    p, n_targets = coefficients.shape
    intercept = statistics.mean[p:] - statistics.mean[:p] @ coefficients if fit_intercept else np.zeros(n_targets)
    return coefficients, intercept, factor


def _solve_normal(statistics: Statistics, p: int, factor: Factor, fit_intercept: bool) -> Solution:
    cross = statistics.scatter[p:, :p].copy()
    if not fit_intercept:
        cross += statistics.weight * np.outer(statistics.mean[p:], statistics.mean[:p])
    return _with_intercept(statistics, factor.solve(cross).T, factor, fit_intercept)


def _solve_from_root(statistics: Statistics, p: int, alpha: float, fit_intercept: bool, epsilon: float) -> Solution:
    assert statistics.root is not None
    root = statistics.root[:p].copy()
    if not fit_intercept:
        absorb(statistics.mean[None] * np.sqrt(statistics.weight), root)
    if alpha:
        add_root(root, np.sqrt(alpha) * np.eye(*root.shape))
    # The columns were rounded before they were centred, and that noise has singular values of its own.
    largest = np.sqrt((statistics.scatter.diagonal()[:p] + statistics.weight * statistics.mean[:p] ** 2).max())
    noise = 4 * epsilon * largest * (1 + np.sqrt(p / max(statistics.count, 1)))
    return _with_intercept(statistics, *solve_root(root, p * EPSILON, noise), fit_intercept)


def solve_ridge(
    statistics: Statistics, n_targets: int, alpha: float, fit_intercept: bool, dtype: str = "float64"
) -> Solution:
    """Regress the last columns on the others, which were computed in `dtype`."""
    p = len(statistics.mean) - n_targets
    if statistics.root is not None:
        return _solve_from_root(statistics, p, alpha, fit_intercept, _EPSILON_32 if dtype == "float32" else EPSILON)
    factor = factor_ridged(lambda: statistics.moments(fit_intercept)[:p, :p], alpha)
    return _solve_normal(statistics, p, factor, fit_intercept)


def _solve_if_accurate(
    statistics: Statistics, p: int, alpha: float, fit_intercept: bool, precision: Precision
) -> Solution | None:
    """The normal equations' solution, unless their rounding would show in it."""
    matrix = statistics.moments(fit_intercept)[:p, :p]
    rounding = EPSILON * float(matrix.trace())
    if precision == "float32":
        # The errors of its short sums are independent, so they average out over the rows and over the columns.
        rounding += 40 * _EPSILON_32 * float(statistics.scatter[:p, :p].trace()) / np.sqrt(p * (statistics.count + 128))
    factor, least = try_cholesky(add_to_diagonal(matrix, alpha)), rounding / _TOLERANCES[precision]
    if factor is None or not (alpha >= least or factor.smallest_eigenvalue() >= least):
        return None
    return _solve_normal(statistics, p, factor, fit_intercept)


class FeatureSolver(Solver):
    """Sums the rows as cheaply as `alpha` allows, and passes over them again if that proves too rough."""

    def __init__(self, rows: Rows, basis: Basis, alpha: float, fit_intercept: bool) -> None:
        self.rows, self.basis, self.alpha, self.fit_intercept = rows, basis, alpha, fit_intercept
        self.n_columns = basis.n_columns(rows.n_inputs)
        self.precision: Precision = "float32" if basis.nodes.dtype == "float32" else "float64"
        self._measured: tuple[Array | None, Precision, Statistics] | None = None

    def statistics(self, weights: Array | None) -> Statistics:
        """Kept for these weights, so that choosing alpha and solving share one pass."""
        if self._measured is None or self._measured[0] is not weights or self._measured[1] != self.precision:
            self._measured = None
            matrices = 8 if self.precision == "root" else 3
            require_memory(matrices * 8 * (self.n_columns + self.rows.n_targets) ** 2, "Lower n_hidden or n_centers")
            measure = partial(measure_basis, self.basis, precision=self.precision)
            statistics = self.rows.with_weights(weights).map_merge(measure, Statistics.merge)
            self._measured = weights, self.precision, statistics
        return self._measured[2]

    def _solution(self, weights: Array | None) -> Solution:
        if self.alpha == 0:
            self.precision = "root"
        while self.precision != "root":
            statistics = self.statistics(weights)
            if solution := _solve_if_accurate(
                statistics, self.n_columns, self.alpha, self.fit_intercept, self.precision
            ):
                return solution
            self.precision = "float64" if self.precision == "float32" else "root"
        statistics = self.statistics(weights)
        return solve_ridge(statistics, self.rows.n_targets, self.alpha, self.fit_intercept, self.basis.nodes.dtype)

    def solve(self, weights: Array | None) -> None:
        self.weights = weights
        self.coefficients, self.intercept, self.factor = self._solution(weights)
        self.model = self.basis.model(self.coefficients, self.intercept)

    def _leverage(self, X: Array) -> Array:
        """Per unit of a row's weight."""
        statistics = self.statistics(self.weights)
        columns = self.basis.columns(X)
        if self.fit_intercept:
            columns -= statistics.mean[: self.n_columns]
        whitened = self.factor.whiten(columns)
        return np.einsum("ij,ij->i", whitened, whitened) + self.fit_intercept / statistics.weight

    def _leverages(self, block: Block) -> Array:
        return stack_rows(lambda which: self._leverage(block.X[which]), len(block.X), self.n_columns)

    def _left_out(self, residuals: Array, leverage: Array, weights: Array | None) -> HeldOut:
        statistics = self.statistics(self.weights)
        slack = np.maximum(1 - (leverage if weights is None else leverage * weights), 1e-12)
        return HeldOut(residuals / slack[:, None], np.sqrt(1 + leverage / slack * statistics.weight / statistics.count))

    def _leave_one_out(self) -> HeldOut:
        residuals = self.residuals()
        if self.rows.n_rows > max(MANY_ROWS_PER_COLUMN * self.n_columns, 20_000):
            return HeldOut(residuals)
        return self._left_out(residuals, self.rows.map_rows(self._leverages), self.weights)

    def some_left_out(self, count: int) -> Array:
        """The leave-one-out residuals of at most `count` rows that have weight, from all over the table."""
        counted = range(self.rows.n_rows) if self.weights is None else np.flatnonzero(self.weights)
        block = self.rows.with_weights(self.weights).take(np.asarray(counted[:: -(-len(counted) // count)]))
        return self._left_out(block.Y - self.model(block.X), self._leverages(block), block.weights).residuals
