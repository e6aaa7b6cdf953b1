"""The ridge solve for a wide layer, where a pass over the rows costs far less than a factorisation."""

from functools import partial

import numpy as np

from elmfast._ext import linalg
from elmfast._memory import require_memory
from elmfast._solvers.base import HeldOut
from elmfast._solvers.costs import entry_cost
from elmfast._solvers.factor import add_to_diagonal
from elmfast._solvers.features import MANY_ROWS_PER_COLUMN, FeatureSolver
from elmfast._solvers.normal import Approximation, NormalEquations
from elmfast._solvers.preconditioners import SingleCholesky
from elmfast._solvers.statistics import Statistics, measure_basis
from elmfast._stages.core import Radial
from elmfast._types import Array

_TOLERANCE = 3e-11
_FEWEST_STEPS = 8  # that a solve is likely to take
_SINGLE = 1e8  # a bound on the condition number, for a float32 factor


class CenterLayerSolver(FeatureSolver):
    """A factorisation, in float32 if the ridge allows, preconditions the solves for as long as that beats a new one."""

    near: Approximation | None = None

    def _patience(self) -> float:
        """How many steps a factorisation in float64 is worth."""
        assert isinstance(self.basis.nodes, Radial)
        n, p = self.rows.n_rows, self.n_columns
        step = n * p * entry_cost(self.basis.nodes, 2 * self.rows.n_targets) + 60 * p * p + 1e7
        return (n * p * p + p**3 / 3) / step

    def _factorise(self, weights: Array | None) -> None:
        super().solve(weights)
        self.method, statistics = "direct", self.statistics(weights)
        reusable = self.precision == "float64" and self._patience() > _FEWEST_STEPS
        mean = statistics.mean[: self.n_columns]
        self.near = Approximation.of(self.factor.solve, mean, statistics) if reusable else None

    def _factorise_in_single(self, weights: Array | None) -> bool:
        p, total = self.n_columns, self.rows.n_rows if weights is None else weights.sum()
        if self._patience() < 2 * _FEWEST_STEPS or total * p >= _SINGLE * self.alpha:
            return False
        require_memory(3 * 8 * p * p, "Lower n_centers")
        measure = partial(measure_basis, self.basis, precision="float32")
        statistics = self.rows.with_weights(weights).map_merge(measure, Statistics.merge)
        moments = statistics.scatter if self.fit_intercept else statistics.moments(False)
        lower = add_to_diagonal(np.divide(moments[:p, :p], self.alpha, out=np.empty((p, p), np.float32)), 1)
        if not linalg.cholesky(lower):
            return False
        solve = SingleCholesky(lower)
        self.near = Approximation.of(lambda B: solve(B) / self.alpha, statistics.mean[:p], statistics)
        self.coefficients, self.intercept = np.zeros((p, self.rows.n_targets)), statistics.mean[p:] * self.fit_intercept
        return True

    def _iterate(self, weights: Array | None) -> bool:
        if self.near is None:
            return False
        equations = NormalEquations(self.rows.with_weights(weights), self.basis, self.alpha, self.fit_intercept)
        if refined := equations.refine(self.coefficients, self.intercept, self.near, _TOLERANCE, self._patience()):
            self.weights, self.method, (self.coefficients, self.intercept) = weights, "conjugate gradients", refined
            self.model = self.basis.model(*refined)
        return refined is not None

    def solve(self, weights: Array | None) -> None:
        if not (self._iterate(weights) or (self._factorise_in_single(weights) and self._iterate(weights))):
            self._factorise(weights)

    def _leave_one_out(self) -> HeldOut:
        if self.method != "direct":
            if self.rows.n_rows > MANY_ROWS_PER_COLUMN * self.n_columns:
                return HeldOut(self.residuals())
            self._factorise(self.weights)
        return super()._leave_one_out()
