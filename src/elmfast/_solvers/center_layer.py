"""The ridge solve for a wide layer that is solved again and again, under weights that change little."""

from elmfast._features.stages import Radial
from elmfast._solvers.base import HeldOut
from elmfast._solvers.costs import entry_cost
from elmfast._solvers.features import FeatureSolver
from elmfast._solvers.normal import Approximation, NormalEquations
from elmfast._types import Array

_TOLERANCE = 1e-11
_FEWEST_STEPS = 8  # that a solve is likely to take


class CenterLayerSolver(FeatureSolver):
    """The last factorisation preconditions the next solves, for as long as that beats a new one."""

    near: Approximation | None = None

    def _patience(self) -> float:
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

    def solve(self, weights: Array | None) -> None:
        if self.near is not None:
            equations = NormalEquations(self.rows.with_weights(weights), self.basis, self.alpha, self.fit_intercept)
            if refined := equations.refine(self.coefficients, self.intercept, self.near, _TOLERANCE, self._patience()):
                self.weights, self.method, (self.coefficients, self.intercept) = weights, "conjugate gradients", refined
                self.model = self.basis.model(*refined)
                return
        self._factorise(weights)

    def _leave_one_out(self) -> HeldOut:
        if self.method != "direct":
            self._factorise(self.weights)
        return super()._leave_one_out()
