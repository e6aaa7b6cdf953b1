"""The autoencoder's default: an ensemble of small networks, which is trained, judged and checked in one go."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from elmfast._autoencoder.ensemble import Blend, Line, Plan, train_ensemble
from elmfast._autoencoder.member import RECIPES
from elmfast._data.rows import TableRows
from elmfast._diagnosis.diagnosis import Diagnosis
from elmfast._families.base import Design, Family
from elmfast._robust.correntropy import Reweighted, solve_judged
from elmfast._solvers.base import HeldOut, Solution, Solver, residuals_of
from elmfast._solvers.features import FeatureSolver
from elmfast._stages.basis import Basis
from elmfast._stages.core import Dense, Scale
from elmfast._tuning.kernel_choice import KernelChoice, KernelRequest
from elmfast._tuning.patches import MOST_PATCHES, PATCH_ROWS
from elmfast._tuning.ridge import score_basis
from elmfast._types import Array, Indices

_SLIGHT = 0.25  # of the squared error: rows that hold less have not steered the training
_LINE_ROWS = 2000


@dataclass(frozen=True, eq=False)
class _Trained(Solution):
    blend: Blend
    held_out: HeldOut  # NaN where no trial member left the row out


class _Trainer(Solver):
    def __init__(self, diagnosis: Diagnosis, plan: Plan, judges: bool) -> None:
        self.diagnosis, self.rows, self.plan, self.judges = diagnosis, diagnosis.rows, plan, judges
        self.last: _Trained | None = None

    @cached_property
    def _ridge(self) -> tuple[Scale, Basis, float]:
        """A linear model of the numbers. The categories are left to the members."""
        diagnosis = self.diagnosis
        scale = Scale(diagnosis.scale.shift, diagnosis.scale.factor * (self.rows.levels == 0))
        basis = Basis(scale, Dense(np.eye(self.rows.n_inputs), np.zeros(self.rows.n_inputs)))
        sample = diagnosis.trusted(_LINE_ROWS)
        alpha = score_basis(basis, sample.block, diagnosis.folds_of(sample), True).alpha
        return scale, basis, alpha * diagnosis.ridge_growth(sample)

    def _train(self, weights: Array | None) -> _Trained:
        diagnosis, (scale, basis, alpha) = self.diagnosis, self._ridge
        counted = np.arange(self.rows.n_rows) if weights is None else np.flatnonzero(weights)
        rows = self.rows.with_weights(weights)
        block = rows.load() if len(counted) == rows.n_rows else rows.take(counted)
        ridge = FeatureSolver(TableRows.of(block), basis, alpha, True)

        def fit_line(which: Indices) -> Dense:
            chosen = np.bincount(which, minlength=len(counted)) * (1.0 if block.weights is None else block.weights)
            solution = ridge.solve(chosen)
            return Dense(np.ascontiguousarray(solution.coefficients), solution.intercept)

        folds = diagnosis.scheme(counted) if diagnosis.scheme else None
        redundancy = diagnosis.ridge_growth(diagnosis.trusted(PATCH_ROWS)) if folds else 1.0
        blend = train_ensemble(block, self.rows.levels, folds, Line(scale, fit_line), self.plan, redundancy)
        honest = np.full((rows.n_rows, rows.n_targets), np.nan)
        honest[counted] = blend.residuals
        errors = residuals_of(blend.model, self.rows) if self.judges else honest
        return _Trained(self, weights, blend.model, HeldOut(errors), "descent", False, blend, HeldOut(honest))

    def solve(
        self, weights: Array | None, start: Solution | None = None, *, rough: bool = False, leave_one_out: bool = False
    ) -> _Trained:
        """Training is dear, so it is done again only if the rows that have come or gone would change the result."""
        if (last := self.last) and last.left_out and not rough:
            old, new = (np.ones(self.rows.n_rows) if each is None else each for each in (last.weights, weights))
            squares = np.square(last.left_out.residuals)
            last = last if (np.abs(new - old) @ squares <= _SLIGHT * (old @ squares)).all() else None
        self.last = last or self._train(weights)
        return self.last


class EnsembleFamily(Family):
    plan: Plan
    loss: str
    max_iter: int

    def pilot_request(self, n_inputs: int) -> KernelRequest | None:
        """A network would learn a bad lab value by heart, so they are found first, by a model that cannot."""
        return KernelRequest()

    def design(self, diagnosis: Diagnosis, pilot: KernelChoice | None, needs_held_out: bool) -> Design:
        # The pilot has judged a small table whole. A large one is not learned by heart, so its own errors can judge it.
        seen = PATCH_ROWS if diagnosis.in_time else PATCH_ROWS * MOST_PATCHES
        trainer = _Trainer(diagnosis, self.plan, self.loss != "squared" and len(diagnosis.representatives) > seen)
        if trainer.judges:
            solved = solve_judged(trainer, diagnosis.robust, diagnosis.in_time, self.max_iter, stiff=False)
        else:
            solved = Reweighted(diagnosis.robust, 1, trainer.solve(diagnosis.weights))
        trained = solved.solution
        assert isinstance(trained, _Trained)
        blend = trained.blend
        attributes = {
            "basis_": blend.members,
            "hidden_layer_sizes_": tuple(layer.shape[2] for layer in blend.members.layers[:-1]),
            "recipe_shares_": tuple(
                zip((*(recipe.name for recipe in RECIPES), "linear"), blend.shares.tolist(), strict=True)
            ),
            "variable_weights_": blend.input_scales,
            "pretrain_loss_curves_": (),
            "loss_curve_": blend.curves[0],
            "validation_loss_curve_": blend.curves[1],
            "seed_": self.seed,
        }
        return Design(trainer, attributes, lambda _: trained.held_out, solved)
