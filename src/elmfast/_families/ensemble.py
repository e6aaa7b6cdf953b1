"""The autoencoder's default: an ensemble of small networks."""

from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Self

import numpy as np

from elmfast._autoencoder.ensemble import Blended, EnsemblePlan, Line, train_ensemble
from elmfast._data.blocks import ENOUGH_ROWS, Block
from elmfast._data.rows import Rows
from elmfast._diagnosis.diagnosis import Diagnosis, Sample
from elmfast._families.autoencoder import redundancy_of
from elmfast._families.base import Design, PilotedFamily
from elmfast._solvers.base import Folds, HeldOut, Solution, Solver, only, residuals_of
from elmfast._solvers.features import FeatureSolver
from elmfast._solvers.ridge_path import LINEAR_ALPHAS, best_ridges, held_out_ridges
from elmfast._stages.basis import Basis
from elmfast._stages.core import Dense, Scale
from elmfast._stages.members import Ensemble
from elmfast._tuning.kernel_choice import KernelChoice
from elmfast._types import Array, Indices

_SLIGHT = 0.25  # of the squared error: rows that hold less have not steered the training
_LEAST_LINE_SHARE = 1 / 3  # in a record, whose future may lie where only a line extrapolates


def _line(diagnosis: Diagnosis, block: Block) -> Line:
    """A ridge regression on the numbers. The categories are left to the members."""
    n_inputs, (indices, sample) = block.X.shape[1], diagnosis.trusted(ENOUGH_ROWS // 2)
    scale = Scale(diagnosis.scale.shift, diagnosis.scale.factor * (diagnosis.rows.levels == 0))
    residuals = held_out_ridges(sample._replace(X=scale(sample.X)), LINEAR_ALPHAS, diagnosis.folds_of(indices))
    alpha = (
        LINEAR_ALPHAS[best_ridges(residuals)].min()
        * sample.weights.sum()
        * diagnosis.ridge_growth(Sample(indices, sample))
    )
    # The coefficients lie in the span of the rows, which may be far fewer than the inputs.
    axes = np.ascontiguousarray(np.linalg.qr(scale(block.X).T)[0]) if len(block.X) < n_inputs else np.eye(n_inputs)
    ridge = FeatureSolver(Rows.of(block), Basis(scale, Dense(axes, np.zeros(axes.shape[1]))), alpha, True)

    def fit(rows: Indices) -> Dense:
        solution = ridge.solve(only(rows, block.weights))
        return Dense(axes @ solution.coefficients, solution.intercept)

    return Line(scale, fit)


@dataclass(frozen=True, eq=False)
class _EnsembleSolution(Solution):
    blend: Blended

    @property
    def basis(self) -> Ensemble:
        return self.blend.members


class _EnsembleSolver(Solver):
    """Each solve is a whole training, so a change of weights that would hardly steer it gets none."""

    def __init__(self, diagnosis: Diagnosis, plan: EnsemblePlan) -> None:
        self.diagnosis, self.rows, self.plan = diagnosis, diagnosis.rows, plan

    def solve(
        self, weights: Array, start: Solution | None = None, *, rough: bool = False, leave_one_out: bool = False
    ) -> Solution:
        """The judge asks only on large tables, which are not learned by heart. So it gets the training residuals."""
        if start and start.left_out:
            squares = np.square(start.left_out.residuals)
            if (np.abs(weights - start.weights) @ squares <= _SLIGHT * start.weights @ squares).all():
                return start
        diagnosis, rows = self.diagnosis.judged(weights > 0), self.rows.with_weights(weights)
        block = rows.load() if weights.all() else rows.take(rows.counted)
        folds, line = diagnosis.folds_of(rows.counted), _line(diagnosis, block)
        blend = train_ensemble(block, rows.levels, folds, line, self.plan, redundancy_of(diagnosis))
        left_out = HeldOut(residuals_of(blend.model, rows)) if leave_one_out else None
        return _EnsembleSolution(self, weights, blend.model, left_out, "descent", 0, blend)

    def held_out_residuals(self, solution: Solution, folds: Folds) -> Array:
        """Those of the trial members, which chose the blend."""
        assert isinstance(solution, _EnsembleSolution)
        residuals = np.full((self.rows.n_rows, self.rows.n_targets), np.nan)
        residuals[solution.weights > 0] = solution.blend.residuals
        return residuals


class EnsembleFamily(PilotedFamily):
    """A network would learn a bad lab value by heart, so the pilot finds them first."""

    takes_trees = True

    plan: EnsemblePlan

    @property
    def is_open(self) -> bool:
        return True

    def design(self, diagnosis: Diagnosis, kernel: KernelChoice, needs_held_out: bool) -> Design:
        least = max(self.plan.least_line_share, _LEAST_LINE_SHARE * diagnosis.in_time)
        solver = _EnsembleSolver(diagnosis, self.plan._replace(least_line_share=least))
        return Design(solver, None, attrgetter("blend.choices"))

    def as_linear(self, alpha: float) -> Self:
        """The blend's line may have been of a warped target. The members get no share."""
        given = self.plan.given._replace(finetune_epochs=0)
        return replace(self, plan=self.plan._replace(given=given, least_line_share=1.0))
