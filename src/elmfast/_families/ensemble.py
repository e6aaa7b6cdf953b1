"""The autoencoder's default: an ensemble of small networks, which is trained, judged and checked in one go."""

import numpy as np

from elmfast._autoencoder.ensemble import Blend, Line, Plan, train_ensemble
from elmfast._autoencoder.member import RECIPES
from elmfast._data.rows import Block, Rows, TableRows
from elmfast._diagnosis.diagnosis import Diagnosis
from elmfast._families.base import Design, Family
from elmfast._robust.correntropy import Reweighted, solve_judged
from elmfast._solvers.base import HeldOut, Solution, Solver, residuals_of
from elmfast._solvers.features import FeatureSolver
from elmfast._stages.basis import Basis
from elmfast._stages.core import Dense, Scale, Stage
from elmfast._tuning.kernel_choice import KernelChoice, KernelRequest
from elmfast._tuning.patches import MOST_PATCHES, PATCH_ROWS
from elmfast._tuning.ridge import score_basis
from elmfast._types import Array, Indices

_SLIGHT = 0.25  # of the squared error: rows that hold less have not steered the training
_MOST_TRAININGS = 3
_LINE_ROWS = 2000
_LINE_SHARE_IN_TIME = 1 / 3  # at least. The future lies further off than any fold, and there a line is safer


class _Trained(Solver):
    """Training is too dear to repeat for each change of weights, so this always gives the one model."""

    def __init__(self, rows: Rows, model: Stage, residuals: Array) -> None:
        self.rows, self.model, self.residuals = rows, model, residuals

    def solve(
        self, weights: Array | None, start: Solution | None = None, *, rough: bool = False, leave_one_out: bool = False
    ) -> Solution:
        return Solution(self, weights, self.model, HeldOut(self.residuals), "descent", False)


def _line(diagnosis: Diagnosis, block: Block) -> Line:
    """A ridge regression on the numbers. The categories are left to the members."""
    n_inputs, sample = block.X.shape[1], diagnosis.trusted(_LINE_ROWS)
    scale = Scale(diagnosis.scale.shift, diagnosis.scale.factor * (diagnosis.rows.levels == 0))
    basis = Basis(scale, Dense(np.eye(n_inputs), np.zeros(n_inputs)))
    alpha = score_basis(basis, sample.block, diagnosis.folds_of(sample), True).alpha * diagnosis.ridge_growth(sample)
    ridge = FeatureSolver(TableRows.of(block), basis, alpha, True)

    def fit(rows: Indices) -> Dense:
        chosen = np.bincount(rows, minlength=len(block.X))
        solution = ridge.solve(chosen * (1.0 if block.weights is None else block.weights))
        return Dense(np.ascontiguousarray(solution.coefficients), solution.intercept)

    return Line(scale, fit, _LINE_SHARE_IN_TIME * diagnosis.in_time)


def _train(diagnosis: Diagnosis, plan: Plan) -> Blend:
    """On the rows that count. The residuals are for all rows."""
    rows = diagnosis.rows.with_weights(diagnosis.weights)
    counted = np.arange(rows.n_rows) if rows.weights is None else np.flatnonzero(rows.weights)
    block = rows.load() if len(counted) == rows.n_rows else rows.take(counted)
    folds = diagnosis.scheme(counted) if diagnosis.scheme else None
    redundancy = diagnosis.ridge_growth(diagnosis.trusted(PATCH_ROWS)) if folds else 1.0
    blend = train_ensemble(block, diagnosis.rows.levels, folds, _line(diagnosis, block), plan, redundancy)
    residuals = np.full((rows.n_rows, rows.n_targets), np.nan)
    residuals[counted] = blend.residuals
    return blend._replace(residuals=residuals)


def _would_steer(before: Diagnosis, after: Diagnosis, residuals: Array) -> bool:
    """Whether the rows that a new verdict takes or gives back would change the training."""
    old, new = (np.ones(len(residuals)) if each.weights is None else each.weights for each in (before, after))
    return bool((np.abs(new - old) @ residuals**2 > _SLIGHT * (old @ residuals**2)).any())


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
        judges = self.loss != "squared" and len(diagnosis.representatives) > seen
        blend, n_trainings = _train(diagnosis, self.plan), 1
        while judges and n_trainings < _MOST_TRAININGS:
            own = _Trained(diagnosis.rows, blend.model, residuals_of(blend.model, diagnosis.rows))
            verdict = solve_judged(own, diagnosis.robust, diagnosis.in_time, self.max_iter, False).weights
            before, diagnosis = diagnosis, diagnosis.judged(verdict)
            if not _would_steer(before, diagnosis, own.residuals):
                break
            blend, n_trainings = _train(diagnosis, self.plan), n_trainings + 1

        names = *(recipe.name for recipe in RECIPES), "linear"
        attributes = {
            "basis_": blend.members,
            "hidden_layer_sizes_": tuple(layer.shape[2] for layer in blend.members.layers[:-1]),
            "recipe_shares_": tuple(zip(names, blend.shares.tolist(), strict=True)),
            "variable_weights_": blend.input_scales,
            "pretrain_loss_curves_": (),
            "loss_curve_": blend.curves[0],
            "validation_loss_curve_": blend.curves[1],
            "seed_": self.seed,
        }
        trained = _Trained(diagnosis.rows, blend.model, blend.residuals)
        solved = Reweighted(diagnosis.robust, n_trainings, trained.solve(diagnosis.weights))
        return Design(trained, attributes, lambda _: HeldOut(blend.residuals), solved)
