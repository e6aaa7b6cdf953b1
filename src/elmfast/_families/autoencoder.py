"""SSupAE-vwELM: train the stack, then put an ELM on its top code."""

from dataclasses import replace
from functools import partial
from math import ceil
from typing import Any

import numpy as np

from elmfast._autoencoder.stack import Stack, StackPlan, train_stack
from elmfast._data.rows import Block, TableRows, stack_rows
from elmfast._data.summary import Summary
from elmfast._diagnosis.diagnosis import Diagnosis
from elmfast._diagnosis.folds import N_FOLDS, Scheme
from elmfast._diagnosis.repeats import find_distinct
from elmfast._families.base import Design, Family
from elmfast._families.layer import LayerFamily
from elmfast._progress import progress
from elmfast._robust.correntropy import ACCEPTED, Reweighted
from elmfast._solvers.base import Folds, HeldOut
from elmfast._solvers.features import FeatureSolver
from elmfast._stages.basis import Basis
from elmfast._stages.core import chain
from elmfast._stages.inputs import standard_scale
from elmfast._tuning.choose_kernel import choose_kernel
from elmfast._tuning.kernel_choice import KernelChoice, KernelRequest
from elmfast._tuning.patches import PATCH_ROWS
from elmfast._types import Array, Indices, is_auto

_ENOUGH_RESIDUALS = 300  # the coverage of a 90% interval is then known to within 2%
_DEAD = 1e-5  # a unit's deviation. Unlike the inputs, the activations have a scale of their own, which is 1
_SPARE_SHARE = 0.05  # of the rows: a stack does not miss so few


def held_back(block: Block, share: float, scheme: Scheme | None, rng: np.random.Generator) -> Indices:
    """The rows for early stopping: the scheme's last fold, or a random share with equal inputs on one side."""
    if not share:
        return np.empty(0, np.intp)
    rows = np.arange(len(block.X)) if block.weights is None else np.flatnonzero(block.weights)
    if scheme is not None and (folds := scheme(rows)):
        return rows[folds[-1][1]]
    inputs = Block(block.X, block.Y[:, :0])
    group = find_distinct(inputs, standard_scale(Summary.of(block.X, block.weights))).of_row[rows]
    groups = rng.permutation(np.unique(group))
    count = min(max(round(share * len(groups)), 1), len(groups) - 1)
    return rows[np.isin(group, groups[:count])]


def stack_attributes(stack: Stack) -> dict[str, Any]:
    return {
        "hidden_layer_sizes_": stack.sizes,
        "pretrain_loss_curves_": tuple(curves.training for curves in stack.pretraining),
        "loss_curve_": stack.finetuning.training,
        "validation_loss_curve_": stack.finetuning.validation,
    }


def _accepted_weights(diagnosis: Diagnosis, left_out: Indices | None = None) -> Array:
    """The rows' own weights, with 0 for outliers. Shades of doubt would let one outlier change every choice."""
    rows, robust = diagnosis.rows, diagnosis.robust
    kept = np.ones(rows.n_rows) if robust is None else 1.0 * (robust >= ACCEPTED * robust.max())
    if left_out is not None:
        kept[left_out] = 0
    return kept if rows.weights is None else kept * rows.weights


def _without_dead_units(codes: Array, weights: Array) -> Array:
    """Hold them still, in place. Standardising would magnify their rounding, and whatever wakes them in a new row."""
    summary = Summary.of(codes, weights)
    dead = summary.deviation < _DEAD
    codes[:, dead] = summary.mean[dead]
    return codes


class AutoencoderFamily(Family):
    plan: StackPlan
    head: LayerFamily
    held_back_share: float  # 0 without early stopping
    loss: str
    calibrates: bool

    @property
    def tunes(self) -> bool:
        return self.head.tunes

    def pilot_request(self, n_inputs: int) -> KernelRequest | None:
        """The stack would learn a bad lab value by heart, so they are found first, by a model that cannot."""
        judges = self.loss == "correntropy" or (self.loss == "auto" and is_auto(self.alpha))
        return KernelRequest() if judges else None

    def _spared_rows(self, diagnosis: Diagnosis) -> Indices:
        """On a large table, the stack leaves some rows out, and the intervals then need no second stack."""
        rows = diagnosis.spread_rows(20_000)
        count = int(_SPARE_SHARE * len(rows))
        if not self.calibrates or count < _ENOUGH_RESIDUALS or diagnosis.scheme is not None:
            return rows[:0]
        return np.sort(np.random.default_rng(self.seed).choice(rows, count, replace=False))

    def _design(self, diagnosis: Diagnosis, head: LayerFamily, stack_weights: Array, head_weights: Array) -> Design:
        block, rng = diagnosis.rows.with_weights(stack_weights).load(), np.random.default_rng(self.seed)
        redundancy = diagnosis.ridge_growth(diagnosis.trusted(PATCH_ROWS)) if diagnosis.scheme else 1.0
        watched = held_back(block, self.held_back_share, diagnosis.scheme, rng)
        stack, X = train_stack(self.plan, block, watched, rng, redundancy), block.X
        codes = stack_rows(lambda which: stack.encoder(X[which]), len(X), max(X.shape[1], *stack.sizes))
        codes = _without_dead_units(codes, head_weights)
        rows, summary = TableRows.of(Block(codes, block.Y, head_weights)), Summary.of(codes, head_weights)
        scale = standard_scale(summary, self.standardize)
        on_codes = replace(diagnosis, rows=rows, summary=summary, scale=scale, robust=None)
        request = head.pilot_request(rows.n_inputs)
        chosen = head.design(on_codes, choose_kernel(on_codes, request).kernel if request else None, False).attributes
        basis = Basis(chain(stack.encoder, chosen["basis_"].inputs), chosen["basis_"].nodes)
        del chosen["input_transform_"]
        attributes = chosen | stack_attributes(stack) | {"basis_": basis, "encoder_": stack.encoder, "seed_": self.seed}
        return Design(FeatureSolver(diagnosis.rows, basis, chosen["alpha_"], self.fit_intercept), attributes)

    def design(self, diagnosis: Diagnosis, pilot: KernelChoice | None, needs_held_out: bool) -> Design:
        stack_weights = _accepted_weights(diagnosis, self._spared_rows(diagnosis))
        design = self._design(diagnosis, self.head, stack_weights, _accepted_weights(diagnosis))
        chosen = design.attributes
        head = replace(self.head, n_hidden=chosen["n_hidden_"], input_scale=chosen["input_scale_"])
        if (
            self.loss == "auto"
        ):  # the pilot's verdict stands: the head would take the spared rows' errors for bad values
            solution = design.solver.solve(diagnosis.weights, leave_one_out=self.calibrates and not diagnosis.folds)
            design = design._replace(solved=Reweighted(diagnosis.robust, 1, solution))
        return design._replace(honest_residuals=partial(self._honest_residuals, diagnosis, head))

    def _random_folds(self, diagnosis: Diagnosis) -> Folds:
        """As few of five folds as give enough residuals."""
        rows = np.random.default_rng(self.seed).permutation(diagnosis.spread_rows(20_000))
        count = min(N_FOLDS, len(rows), ceil(N_FOLDS * _ENOUGH_RESIDUALS / len(rows)))
        tests = [np.sort(rows[fold::N_FOLDS]) for fold in range(count)]
        return [(np.setdiff1d(np.arange(diagnosis.rows.n_rows), test), test) for test in tests]

    def _honest_residuals(self, diagnosis: Diagnosis, head: LayerFamily, held_out: HeldOut) -> HeldOut:
        """The head's held-out residuals flatter wherever the stack has seen the row."""
        residuals, spared = np.full_like(held_out.residuals, np.nan), self._spared_rows(diagnosis)
        residuals[spared] = held_out.residuals[spared]
        folds = () if len(spared) else diagnosis.folds or self._random_folds(diagnosis)
        for train, test in progress(folds, "calibrating"):
            weights = _accepted_weights(diagnosis, np.setdiff1d(np.arange(diagnosis.rows.n_rows), train))
            if not weights.any():  # a single row, or a fold of outliers
                residuals[test] = held_out.residuals[test]
                continue
            solver, (X, Y, _) = self._design(diagnosis, head, weights, weights).solver, diagnosis.rows.take(test)
            residuals[test] = Y - solver.solve(weights).model(X)
        return HeldOut(residuals)
