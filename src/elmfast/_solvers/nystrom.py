"""A kernel model on m of its n rows: the Nyström method.

With the kernel among the centres K_mm = LLᵀ, the kernel's norm of a model is ‖Lᵀβ‖. So this is a ridge solve on the
columns K_nm, with the penalty L. Where their sums over every row are dear, they are taken over a sample drawn by
leverage, and precondition conjugate gradients over all rows.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from elmfast._data.rows import Rows
from elmfast._memory import require_memory
from elmfast._progress import progress
from elmfast._solvers.base import HeldOut
from elmfast._solvers.conjugate import ROUGH
from elmfast._solvers.features import (
    Equations,
    FeatureSolution,
    FeatureSolver,
    Guess,
)
from elmfast._solvers.normal import SINGLE_CONDITION, NormalSolver
from elmfast._solvers.pivots import PivotedCholesky
from elmfast._stages.basis import Basis
from elmfast._stages.core import Radial
from elmfast._types import Array, Indices


class Centers(NamedTuple):
    basis: Basis
    rows: Indices
    lower: Array  # L
    unexplained: float  # what they leave of the kernel's diagonal at other rows, on average
    seed: int


def choose_centers(rows: Rows, basis: Basis, candidates: Indices, count: int, seed: int, negligible: float) -> Centers:
    """At most `count` of the `candidates` that `basis` is centred on, and no more once they leave a negligible part."""
    assert isinstance(basis.nodes, Radial)
    require_memory(count * (len(candidates) + 6 * count), "Lower n_centers")
    cholesky = PivotedCholesky(
        replace(basis.nodes, dtype="float64"), None, rows.weights[candidates], count, np.float64, seed
    )
    for _ in progress(iter(cholesky.grow, False), "centres"):
        if cholesky.usually_unexplained < negligible:
            break
    chosen = cholesky.pivots
    basis, lower = replace(basis, nodes=basis.nodes.take(chosen)), np.tril(cholesky.factor[chosen])
    return Centers(basis, candidates[chosen], lower, cholesky.usually_unexplained, seed)


class NystromSolver(FeatureSolver):
    method = "nystrom"

    def __init__(self, rows: Rows, centers: Centers, alpha: float, fit_intercept: bool) -> None:
        assert isinstance(centers.basis.nodes, Radial)
        self.nodes, self.center_rows, self.seed = centers.basis.nodes, centers.rows, centers.seed
        penalty = np.eye(centers.basis.n_columns(rows.n_inputs))
        penalty[: len(centers.lower), : len(centers.lower)] = centers.lower
        super().__init__(rows, centers.basis, alpha, fit_intercept, penalty)

    def _solve_sample(self, weights: Array, importance: Array, size: int) -> Guess:
        """Each row has a chance in proportion to its importance, and is weighted to stand for those left out."""
        chances = importance * (size / importance.sum())
        for _ in range(3):  # rows that are certain pass their excess on
            chances *= size / np.minimum(chances, 1).sum()
        chances[self.center_rows] = 1
        chosen = np.flatnonzero(np.random.default_rng([self.seed, size]).random(len(chances)) < chances)
        sample = self.rows.take(chosen)._replace(weights=weights[chosen] / np.minimum(chances[chosen], 1))
        # These columns fall steadily in size, which hides much of the condition number.
        in_single = weights.sum() * self.nodes.kernel.diagonal < 10 * SINGLE_CONDITION * self.alpha
        return self.solve_on(Rows.of(sample), "float32" if in_single else self.cheapest)

    def solve_by_leverage(self, weights: Array, size: int, pilot: Equations | None = None) -> Guess:
        """On a sample that holds every unusual row. Its equations are near the true ones in every direction."""
        pilot = pilot or self._solve_sample(weights, weights, 3 * self.n_columns // 2)[2]
        leverage = np.minimum(self.sketched_leverages(pilot) * weights, 1)
        return self._solve_sample(weights, leverage + weights * (0.1 * max(leverage.sum(), 1) / weights.sum()), size)


class SampledNystromSolver(NormalSolver):
    method = "nystrom, conjugate gradients"
    tolerance, rough_tolerance = 1e-5, ROUGH
    has_leverages = True
    direct: NystromSolver

    def __init__(self, direct: NystromSolver, most_steps: float, renewal_steps: float, sample_size: int) -> None:
        super().__init__(direct, most_steps, renewal_steps)
        self.sample_size = sample_size

    def _guess(self, weights: Array, start: FeatureSolution | None) -> Guess:
        return self.direct.solve_by_leverage(weights, self.sample_size, start.equations if start else None)

    def _left_out(self, residuals: Array, equations: Equations, weights: Array) -> HeldOut:
        return self.direct.left_out_of_all(residuals, equations, weights)
