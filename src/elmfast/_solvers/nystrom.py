"""A kernel model on m of its n rows: the Nyström method.

With the kernel among the centres K_mm = LLᵀ, the kernel's norm of a model is ‖Lᵀβ‖. So this is a ridge solve on the
columns K_nm, with the penalty L. Where their sums over every row are dear, they are taken over a sample drawn by
leverage, and precondition conjugate gradients over all rows.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from elmfast._data.rows import Block, Rows, TableRows
from elmfast._ext import linalg
from elmfast._memory import require_memory
from elmfast._progress import progress
from elmfast._solvers.base import HeldOut, left_out
from elmfast._solvers.conjugate import ROUGH
from elmfast._solvers.features import MANY_ROWS_PER_COLUMN, Equations, FeatureSolution, FeatureSolver, solve_ridge
from elmfast._solvers.normal import SINGLE_CONDITION, Guess, NormalSolver
from elmfast._solvers.pivots import PivotedCholesky
from elmfast._solvers.statistics import Precision
from elmfast._stages.basis import Basis
from elmfast._stages.core import Radial, Stage
from elmfast._types import Array, Indices

_SKETCH = 16  # random directions, which give each row's leverage to within about a third
_DOUBTFUL_LEVERAGE = 0.1  # above it that is not close enough


def _mean_square(model: Stage, block: Block) -> Array:
    return np.square(model(block.X)).mean(axis=1)


class NystromSolver(FeatureSolver):
    """`basis.nodes` is centred on the `candidates`. It keeps at most `n_centers` of them, and no redundant one."""

    method = "nystrom"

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
        require_memory(8 * n_centers * (len(candidates) + 6 * n_centers), "Lower n_centers")
        weights = None if rows.weights is None else rows.weights[candidates]
        cholesky = PivotedCholesky(basis.nodes, None, weights, n_centers, np.float64, seed)
        for _ in progress(iter(cholesky.grow, False), "centres"):
            pass
        self.center_rows, self.seed = candidates[cholesky.pivots], seed
        self.nodes = basis.nodes.take(cholesky.pivots)
        basis = replace(basis, nodes=self.nodes)
        penalty = np.eye(basis.n_columns(rows.n_inputs))
        penalty[: cholesky.rank, : cholesky.rank] = np.tril(cholesky.factor[cholesky.pivots])
        super().__init__(rows, basis, alpha, fit_intercept, penalty)

    def sketched_leverages(self, equations: Equations) -> Array:
        """A leverage is a squared length, and so the mean square of its products with random directions."""
        W = equations.factor.whiten(np.eye(self.n_columns))
        directions = linalg.matmul(np.random.default_rng(self.seed).standard_normal((_SKETCH, W.shape[1])), W.T)
        directions = self.unwhiten(directions, transposed=True).T
        model = self.basis.model(directions, -self.column_means(equations) @ directions)
        return self.rows.map_rows(partial(_mean_square, model)) + self.fit_intercept / equations.statistics.weight

    def left_out(self, residuals: Array, equations: Equations, weights: Array | None, sampled: bool = False) -> HeldOut:
        """The centres stay as they are."""
        if not sampled and self.rows.n_rows <= MANY_ROWS_PER_COLUMN * self.n_columns:
            return super().left_out(residuals, equations, weights)
        leverage, unit = self.sketched_leverages(equations), 1.0 if weights is None else weights
        if (doubtful := np.flatnonzero(leverage * unit > _DOUBTFUL_LEVERAGE)).size:
            leverage[doubtful] = self.leverages(equations, self.rows.take(doubtful))
        # Under a sample's equations, a row that was not drawn can seem to have more leverage than is possible.
        return left_out(residuals, leverage, weights, np.maximum(1 - leverage * unit, 1e-3) if sampled else None)


class SampledNystromSolver(NormalSolver):
    method = "nystrom, conjugate gradients"
    tolerance, rough_tolerance = 1e-5, ROUGH
    direct: NystromSolver

    def __init__(self, direct: NystromSolver, most_steps: float, renewal_steps: float, sample_size: int) -> None:
        super().__init__(direct, most_steps, renewal_steps)
        self.sample_size = sample_size

    def _solve_sample(self, weights: Array, importance: Array, size: int) -> Guess:
        """Each row has a chance in proportion to its importance, and is weighted to stand for those left out."""
        direct, chances = self.direct, importance * (size / importance.sum())
        for _ in range(3):  # rows that are certain pass their excess on
            chances *= size / np.minimum(chances, 1).sum()
        chances[direct.center_rows] = 1
        chosen = np.flatnonzero(np.random.default_rng([direct.seed, size]).random(len(chances)) < chances)
        sample = self.rows.take(chosen)._replace(weights=weights[chosen] / np.minimum(chances[chosen], 1))
        # These columns fall steadily in size, which hides much of the condition number.
        in_single = weights.sum() * direct.nodes.kernel.diagonal < 10 * SINGLE_CONDITION * direct.alpha
        precision: Precision = "float32" if in_single else "float64"
        statistics = direct.measure(TableRows.of(sample), precision)
        whitened, intercept, factor = solve_ridge(statistics, self.rows.n_targets, direct.alpha, direct.fit_intercept)
        return direct.unwhiten(whitened.T, transposed=True).T, intercept, Equations(statistics, precision, factor)

    def _guess(self, weights: Array | None, start: FeatureSolution | None) -> Guess:
        weights = np.ones(self.rows.n_rows) if weights is None else weights
        pilot = start.equations if start else self._solve_sample(weights, weights, 3 * self.direct.n_columns // 2)[2]
        leverage = np.minimum(self.direct.sketched_leverages(pilot) * weights, 1)
        importance = leverage + weights * (0.1 * max(leverage.sum(), 1) / weights.sum())
        return self._solve_sample(weights, importance, self.sample_size)

    def _left_out(self, residuals: Array, equations: Equations, weights: Array | None) -> HeldOut:
        return self.direct.left_out(residuals, equations, weights, sampled=True)

    def _can_leave_out(self) -> bool:
        return True
