"""The wide scales of a kernel model, on a few centres, and only as exact as the noise makes worth while.

Centres are added until what they leave of the kernel is far below the noise, or until there are enough. What they do
leave is noise to this fit, and adds to its ridge. The sums are taken once, in the precision of the nodes.
"""

from dataclasses import replace

from elmfast._data.rows import Rows
from elmfast._ext import linalg
from elmfast._solvers.base import Solution
from elmfast._solvers.features import FeatureSolution
from elmfast._solvers.nystrom import Centers, NystromSolver
from elmfast._types import Array

_ROUGH_ROWS_PER_COLUMN = 40


class WideSolver(NystromSolver):
    def __init__(self, rows: Rows, centers: Centers, alpha: float, usual_weight: float, fit_intercept: bool) -> None:
        super().__init__(rows, centers, alpha + centers.unexplained * usual_weight, fit_intercept)

    def unexplained_among(self, points: Array) -> Array:
        """What the centres leave of the kernel among these rows, which have been through the inputs' stage."""
        assert self.penalty is not None
        nodes, m = replace(self.nodes, dtype="float64"), self.nodes.n_nodes
        whitened = linalg.solve_rows(self.penalty[:m, :m], nodes(points))
        return linalg.matmul(whitened, whitened.T, nodes.kernel.gram(points), -1)

    def solve(
        self, weights: Array, start: Solution | None = None, *, rough: bool = False, leave_one_out: bool = False
    ) -> FeatureSolution:
        """A rough solve takes a sample of the rows."""
        rows, enough = self.rows.with_weights(weights), _ROUGH_ROWS_PER_COLUMN * self.n_columns
        if rough and not leave_one_out and (n_counted := len(rows.counted)) > enough:
            sample = rows.spread(enough)
            rows = Rows.of(sample._replace(weights=sample.weights * (n_counted / enough)))
        guess = self.solve_on(rows, "float32" if self.nodes.dtype == "float32" else "float64")
        return self.solution(weights, guess, self.method, self.left_out if leave_one_out else None)
