"""The ridge solve for explicit columns H, from one pass over the rows.

With H and y centred, the coefficients solve the normal equations (HᵀWH + alpha·I)β = HᵀWy. Their sums are taken as
cheaply as the ridge allows: in float32, in float64, or by QR, which does not square the condition number. A penalty
alpha·‖Lᵀβ‖² is the plain one on the columns HL⁻ᵀ. A row with centred columns h has the leverage hᵀ(HᵀWH + alpha·I)⁻¹h.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from elmfast._data.blocks import ENOUGH_ROWS, MANY_ROWS, Block, stack_rows
from elmfast._data.rows import Rows
from elmfast._ext import linalg
from elmfast._ext.updates import absorb
from elmfast._memory import require_memory
from elmfast._numbers import EPSILON, EPSILON_32, TRACE
from elmfast._solvers.base import HeldOut, Solution, Solver, left_out, residuals_of
from elmfast._solvers.factor import Factor, add_to_diagonal, factor_ridged, row_squares, try_cholesky
from elmfast._solvers.roots import add_root, solve_root
from elmfast._solvers.statistics import Precision, Statistics, measure_basis
from elmfast._stages.basis import Basis
from elmfast._types import Array, Indices

# With this many rows per column no row can pull the fit to itself, and training residuals pass for held-out ones.
MANY_ROWS_PER_COLUMN = 30
SKETCH = 16  # random directions, which give each row's leverage to within about a third
_DOUBTFUL_LEVERAGE = 0.1  # above it that is not close enough
_SKETCHED_ROWS_PER_COLUMN = 12  # with fewer, most rows are above it

# The most that rounding may change the normal matrix, as a share of its smallest eigenvalue. Predictions move by far
# less, because little of the target lies along that direction. Every ridge that tuning can choose passes in float64.
_TOLERANCES = {"float32": 0.1, "float64": 3e-5}

RidgeFit: TypeAlias = tuple[Array, Array, Factor]  # (columns, targets) coefficients, the intercept and the factor


def _with_intercept(statistics: Statistics, coefficients: Array, factor: Factor, fit_intercept: bool) -> RidgeFit:
    p, n_targets = coefficients.shape
    intercept = statistics.mean[p:] - statistics.mean[:p] @ coefficients if fit_intercept else np.zeros(n_targets)
    return coefficients, intercept, factor


def _solve_normal(statistics: Statistics, p: int, factor: Factor, fit_intercept: bool) -> RidgeFit:
    cross = statistics.scatter[p:, :p].copy()
    if not fit_intercept:
        cross += statistics.weight * np.outer(statistics.mean[p:], statistics.mean[:p])
    return _with_intercept(statistics, factor.solve(cross).T, factor, fit_intercept)


def _solve_from_root(statistics: Statistics, p: int, alpha: float, fit_intercept: bool, epsilon: float) -> RidgeFit:
    assert statistics.root is not None
    root = statistics.root[:p].copy()
    if not fit_intercept:
        absorb(statistics.mean[None] * np.sqrt(statistics.weight), root)
    if alpha:
        add_root(root, np.sqrt(alpha) * np.eye(*root.shape))
    # The columns were rounded before they were centred, and that noise has singular values of its own.
    largest = np.sqrt(statistics.moments(centered=False).diagonal()[:p].max())
    noise = 4 * epsilon * largest * (1 + np.sqrt(p / max(statistics.count, 1)))
    return _with_intercept(statistics, *solve_root(root, p * EPSILON, noise), fit_intercept)


def solve_ridge(
    statistics: Statistics, n_targets: int, alpha: float, fit_intercept: bool, dtype: str = "float64"
) -> RidgeFit:
    """Regress the last columns on the others, which were computed in `dtype`."""
    p = len(statistics.mean) - n_targets
    if statistics.root is not None:
        return _solve_from_root(statistics, p, alpha, fit_intercept, EPSILON_32 if dtype == "float32" else EPSILON)
    factor = factor_ridged(lambda: statistics.moments(fit_intercept)[:p, :p], alpha)
    return _solve_normal(statistics, p, factor, fit_intercept)


def _solve_if_accurate(
    statistics: Statistics, p: int, alpha: float, fit_intercept: bool, precision: Precision
) -> RidgeFit | None:
    """The normal equations' solution, unless their rounding would show in it."""
    matrix = statistics.moments(fit_intercept)[:p, :p]
    rounding = EPSILON * float(matrix.trace())
    if precision == "float32":
        # The errors of its short sums are independent, so they average out over the rows and over the columns.
        rounding += 40 * EPSILON_32 * float(statistics.scatter[:p, :p].trace()) / np.sqrt(p * (statistics.count + 128))
    factor, least = try_cholesky(add_to_diagonal(matrix, alpha)), rounding / _TOLERANCES[precision]
    if factor is None or not (alpha >= least or factor.smallest_eigenvalue() >= least):
        return None
    return _solve_normal(statistics, p, factor, fit_intercept)


class Equations(NamedTuple):
    """Normal equations, factored. They may be those of a sample of the rows, or of other weights."""

    statistics: Statistics  # of the columns HL⁻ᵀ, then the targets
    precision: Precision
    factor: Factor


Guess: TypeAlias = tuple[Array, Array, Equations]  # coefficients and an intercept, and the equations that gave them


@dataclass(frozen=True, eq=False)
class FeatureSolution(Solution):
    solver: "FeatureSolver"
    coefficients: Array  # (columns, targets)
    intercept: Array
    equations: Equations

    @property
    def basis(self) -> Basis | None:
        """Under a kernel's norm the columns are no hidden layer."""
        return self.solver.basis if self.solver.penalty is None else None

    def some_left_out(self, count: int) -> Array:
        """The leave-one-out residuals of at most `count` rows that have weight, from all over the table."""
        block = self.solver.rows.with_weights(self.weights).spread(count)
        leverage = self.solver.leverages(self.equations, block)
        return left_out(block.Y - self.model(block.X), leverage, block.weights).residuals


class FeatureSolver(Solver):
    """`penalty` is the lower triangle L, or None for I."""

    method = "direct"

    def __init__(
        self, rows: Rows, basis: Basis, alpha: float, fit_intercept: bool, penalty: Array | None = None
    ) -> None:
        self.rows, self.basis, self.alpha, self.fit_intercept, self.penalty = rows, basis, alpha, fit_intercept, penalty
        self.n_columns = basis.n_columns(rows.n_inputs)
        self.cheapest: Precision = "float32" if basis.nodes.dtype == "float32" else "float64"
        self._measured: tuple[Array, Precision, Statistics] | None = None

    def measure(self, rows: Rows, precision: Precision) -> Statistics:
        matrices = 8 if precision == "root" else 3
        require_memory(matrices * (self.n_columns + rows.n_targets) ** 2, "Lower n_hidden or n_centers")
        m = self.basis.nodes.n_nodes
        lower = None if self.penalty is None else self.penalty[:m, :m]  # the penalty of the links is I
        return rows.map_merge(partial(measure_basis, self.basis, precision=precision, lower=lower), Statistics.merge)

    def statistics(self, weights: Array, precision: Precision | None = None) -> Statistics:
        """The last ones are kept, so that choosing alpha and solving share one pass."""
        precision = precision or self.cheapest
        if self._measured is None or self._measured[1] != precision or not np.array_equal(self._measured[0], weights):
            self._measured = weights, precision, self.measure(self.rows.with_weights(weights), precision)
        return self._measured[2]

    def with_alpha(self, alpha: float) -> Self:
        """It shares the statistics that this one has kept."""
        other = copy(self)
        other.alpha = alpha
        return other

    def unwhiten(self, B: Array, transposed: bool = False) -> Array:
        """L⁻¹b or L⁻ᵀb for each row b. May overwrite B."""
        return B if self.penalty is None else linalg.solve_rows(self.penalty, np.ascontiguousarray(B), transposed)

    def column_means(self, equations: Equations) -> Array:
        """What the intercept takes from each column."""
        mean = equations.statistics.mean[: self.n_columns] * self.fit_intercept
        return mean if self.penalty is None else self.penalty @ mean

    def _guess(self, statistics: Statistics, precision: Precision, ridge: RidgeFit | None = None) -> Guess:
        whitened, intercept, factor = ridge or solve_ridge(
            statistics, self.rows.n_targets, self.alpha, self.fit_intercept, self.basis.nodes.dtype
        )
        return self.unwhiten(whitened.T, transposed=True).T, intercept, Equations(statistics, precision, factor)

    def solve_on(self, rows: Rows, precision: Precision) -> Guess:
        """With no check of the rounding."""
        return self._guess(self.measure(rows, precision), precision)

    def solution(
        self,
        weights: Array,
        guess: Guess,
        method: str,
        leave_out: Callable[[Array, Equations, Array], HeldOut] | None,
    ) -> FeatureSolution:
        model = self.basis.model(*guess[:2])
        held_out = None if leave_out is None else leave_out(residuals_of(model, self.rows), guess[2], weights)
        return FeatureSolution(self, weights, model, held_out, method, self.basis.nodes.n_nodes, *guess)

    def solve(
        self, weights: Array, start: Solution | None = None, *, rough: bool = False, leave_one_out: bool = False
    ) -> FeatureSolution:
        precision, ridge = "root" if self.alpha == 0 else self.cheapest, None
        if isinstance(start, FeatureSolution) and start.method == self.method:
            precision = start.equations.precision
        while precision != "root" and ridge is None:
            statistics = self.statistics(weights, precision)
            if not (ridge := _solve_if_accurate(statistics, self.n_columns, self.alpha, self.fit_intercept, precision)):
                precision = "float64" if precision == "float32" else "root"
        guess = self._guess(statistics if ridge else self.statistics(weights, precision), precision, ridge)
        return self.solution(weights, guess, self.method, self.left_out if leave_one_out else None)

    def leverages(self, equations: Equations, block: Block) -> Array:
        """Per unit of each row's weight."""
        means = self.column_means(equations)

        def of_columns(which: slice | Indices) -> Array:
            whitened = equations.factor.whiten(self.unwhiten(self.basis.columns(block.X[which]) - means))
            return row_squares(whitened)

        return stack_rows(of_columns, len(block.X), self.n_columns) + self.fit_intercept / equations.statistics.weight

    def sketch(self, equations: Equations) -> tuple[Array, Array]:
        """A leverage is a squared length, and so the mean square of these products with random directions.

        They are the coefficients and the intercepts of a model.
        """
        random = np.random.default_rng(0).standard_normal((SKETCH, self.n_columns + 1))
        directions = equations.factor.whiten(random[:, 1 : 1 + len(equations.factor.matrix)].copy(), transposed=True)
        directions = self.unwhiten(directions, transposed=True).T
        of_intercept = random[:, 0] * self.fit_intercept / np.sqrt(equations.statistics.weight)
        return directions, of_intercept - self.column_means(equations) @ directions

    def sketched_leverages(self, equations: Equations) -> Array:
        sketch = self.basis.model(*self.sketch(equations))
        return self.rows.map_rows(lambda block: row_squares(sketch(block.X)) / SKETCH)

    def left_out_by_sketch(
        self, residuals: Array, leverage: Array, equations: Equations, weights: Array, rows: Indices | slice
    ) -> HeldOut:
        """From the residuals and the sketched leverages of these rows."""
        weights = weights[rows]
        if (doubtful := np.flatnonzero(leverage * weights > _DOUBTFUL_LEVERAGE)).size:
            leverage[doubtful] = self.leverages(equations, self.rows.take(np.arange(self.rows.n_rows)[rows][doubtful]))
        # Under a sample's equations, a row that was not drawn can seem to have more leverage than is possible.
        return left_out(residuals, leverage, weights, np.maximum(1 - leverage * weights, TRACE))

    def left_out_of_all(self, residuals: Array, equations: Equations, weights: Array) -> HeldOut:
        leverage = self.sketched_leverages(equations)
        return self.left_out_by_sketch(residuals, leverage, equations, weights, slice(None))

    def left_out(self, residuals: Array, equations: Equations, weights: Array) -> HeldOut:
        """Any centres stay as they are."""
        if self.rows.n_rows <= max(_SKETCHED_ROWS_PER_COLUMN * self.n_columns, ENOUGH_ROWS):
            return left_out(residuals, self.leverages(equations, self.rows.load()), weights)
        if self.penalty is None and self.rows.n_rows > max(MANY_ROWS_PER_COLUMN * self.n_columns, MANY_ROWS):
            return HeldOut(residuals)
        return self.left_out_of_all(residuals, equations, weights)
