"""The ridge solve for explicit columns, from one pass of statistics."""

from functools import partial

import numpy as np

from elmfast._data.rows import Block, Rows, stack_rows
from elmfast._features.basis import Basis
from elmfast._memory import require_memory
from elmfast._solvers.base import HeldOut, Solver
from elmfast._solvers.factor import Factor, factor_ridged
from elmfast._solvers.statistics import Statistics, measure_basis
from elmfast._types import Array

# With this many rows per column no row can pull the fit to itself, and training residuals pass for held-out ones.
MANY_ROWS_PER_COLUMN = 30


def solve_ridge(
    statistics: Statistics, n_targets: int, alpha: float, fit_intercept: bool
) -> tuple[Array, Array, Factor]:
    """Regress the last columns on the others: (columns, targets) coefficients, the intercept and the factor."""
    p = len(statistics.mean) - n_targets
    cross = statistics.scatter[p:, :p].copy()
    if not fit_intercept:
        cross += statistics.weight * np.outer(statistics.mean[p:], statistics.mean[:p])
    factor = factor_ridged(lambda: statistics.moments(fit_intercept)[:p, :p], alpha)
    coefficients = factor.solve(cross).T
    intercept = statistics.mean[p:] - statistics.mean[:p] @ coefficients if fit_intercept else np.zeros(n_targets)
    return coefficients, intercept, factor


class FeatureSolver(Solver):
    def __init__(self, rows: Rows, basis: Basis, alpha: float, fit_intercept: bool) -> None:
        self.rows, self.basis, self.alpha, self.fit_intercept = rows, basis, alpha, fit_intercept
        self.n_columns = basis.n_columns(rows.n_inputs)
        self._measured: tuple[Array | None, Statistics] | None = None

    def statistics(self, weights: Array | None) -> Statistics:
        """Kept for these weights, so that choosing alpha and solving share one pass."""
        if self._measured is None or self._measured[0] is not weights:
            require_memory(3 * 8 * self.n_columns**2, "Lower n_hidden or n_centers")
            measure = partial(measure_basis, self.basis)
            self._measured = weights, self.rows.with_weights(weights).map_merge(measure, Statistics.merge)
        return self._measured[1]

    def solve(self, weights: Array | None) -> None:
        self.weights = weights
        statistics = self.statistics(weights)
        coefficients, intercept, self.factor = solve_ridge(
            statistics, self.rows.n_targets, self.alpha, self.fit_intercept
        )
        self.model = self.basis.model(coefficients, intercept)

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

    def _leave_one_out(self) -> HeldOut:
        residuals = self.residuals()
        if self.rows.n_rows > max(MANY_ROWS_PER_COLUMN * self.n_columns, 20_000):
            return HeldOut(residuals)
        leverage, statistics = self.rows.map_rows(self._leverages), self.statistics(self.weights)
        slack = np.maximum(1 - (leverage if self.weights is None else leverage * self.weights), 1e-12)
        return HeldOut(residuals / slack[:, None], np.sqrt(1 + leverage / slack * statistics.weight / statistics.count))
