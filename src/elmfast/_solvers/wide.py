"""The wide scales of a kernel model, on a few centres, and only as exact as the noise makes worth while.

Centres are added until what they leave of the kernel is far below the noise, or until there are enough. What they do
leave is noise to this fit, and adds to its ridge. The sums are taken in the precision of the nodes.

A sample of k rows for each column gives a fit whose squared error is too large by about 1/k. That is the rough solve.
If the sample is drawn by leverage, one Newton step on all rows leaves only 1/k². That takes two passes of the kernel
over the rows, which for many rows is cheaper than their sums.
"""

from dataclasses import replace

from elmfast._data.blocks import Block
from elmfast._data.rows import Rows
from elmfast._ext import linalg
from elmfast._solvers.base import Solution
from elmfast._solvers.costs import entry_cost
from elmfast._solvers.features import SKETCH, FeatureSolution
from elmfast._solvers.normal import NormalSystem
from elmfast._solvers.nystrom import Centers, NystromSolver
from elmfast._types import Array

_SAMPLED_ROWS_PER_COLUMN = 32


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
        rows, enough = self.rows.with_weights(weights), _SAMPLED_ROWS_PER_COLUMN * self.n_columns
        share = enough / len(rows.counted)
        if share < 1 and rough and not leave_one_out:
            X, Y, own = rows.spread(enough)
            guess = self.solve_on(Rows.of(Block(X, Y, own / share)), self.cheapest)
        elif (1 - share) * self.n_columns > entry_cost(self.nodes, 2 * rows.n_targets + SKETCH):
            system = NormalSystem(self, weights, self.solve_by_leverage(weights, enough))
            guess = system.after(system.precondition(system.residual))
        else:
            guess = self.solve_on(rows, self.cheapest)
        return self.solution(weights, guess, self.method, self.left_out if leave_one_out else None)
