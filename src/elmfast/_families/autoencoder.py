"""SSupAE-vwELM: train the stack, then put an ELM on its top code."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from elmfast._autoencoder.stack import Stack, StackPlan, train_stack
from elmfast._choices import LayerChoices, StackChoices
from elmfast._data.blocks import Block, stack_rows
from elmfast._data.rows import Rows
from elmfast._data.summary import Summary
from elmfast._diagnosis.diagnosis import Diagnosis
from elmfast._diagnosis.folds import Scheme, random_folds
from elmfast._diagnosis.repeats import find_distinct
from elmfast._families.base import Design, PilotedFamily
from elmfast._families.layer import LayerFamily
from elmfast._progress import progress
from elmfast._robust.correntropy import Loss
from elmfast._robust.judge import Verdict
from elmfast._solvers.base import Folds, Solution, only
from elmfast._solvers.features import FeatureSolver
from elmfast._stages.basis import Basis
from elmfast._stages.core import Stage, chain
from elmfast._stages.inputs import standard_scale
from elmfast._tuning.kernel_choice import KernelChoice, KernelRequest
from elmfast._tuning.kernel_search import Pilot
from elmfast._tuning.patches import PATCH_ROWS
from elmfast._types import Array, Indices

_ENOUGH_RESIDUALS = 300  # the coverage of a 90% interval is then known to within 2%
_DEAD = 1e-5  # a unit's deviation. Unlike the inputs, the activations have a scale of their own, which is 1
_SPARE_SHARE = 0.05  # of the rows: a stack does not miss so few


def held_back(block: Block, share: float, scheme: Scheme | None, rng: np.random.Generator) -> Indices:
    """The rows for early stopping: the scheme's last fold, or a random share with equal inputs on one side."""
    rows = np.flatnonzero(block.weights)
    if not share:
        return rows[:0]
    if scheme is not None and (folds := scheme(rows)):
        return rows[folds[-1][1]]
    inputs = block._replace(Y=block.Y[:, :0])
    group = find_distinct(inputs, standard_scale(Summary.of(block.X, block.weights))).of_row[rows]
    groups = rng.permutation(np.unique(group))
    count = min(max(round(share * len(groups)), 1), len(groups) - 1)
    return rows[np.isin(group, groups[:count])]


def redundancy_of(diagnosis: Diagnosis) -> float:
    """How many rows it takes to say something new, as in a record that is sampled faster than it moves."""
    return diagnosis.ridge_growth(diagnosis.trusted(PATCH_ROWS)) if diagnosis.scheme else 1.0


class _HeadSolver(FeatureSolver):
    """The head's own held-out residuals flatter wherever the stack has seen the row."""

    retrained: Callable[[Array], Stage]  # a whole new model, of the rows that have these weights
    random_folds: Folds  # for independent rows
    spared: Indices  # the rows that the stack has not seen

    def held_out_residuals(self, solution: Solution, folds: Folds) -> Array:
        residuals = np.full((self.rows.n_rows, self.rows.n_targets), np.nan)
        if len(self.spared):
            residuals[self.spared] = super().held_out_residuals(solution, folds)[self.spared]
            return residuals
        for train, test in progress(folds or self.random_folds, "calibrating"):
            X, Y, _ = self.rows.take(test)
            weights = only(train, solution.weights)
            residuals[test] = Y - (self.retrained(weights) if weights.any() else solution.model)(X)
        return residuals


class AutoencoderFamily(PilotedFamily):
    plan: StackPlan
    head: LayerFamily
    held_back_share: float  # 0 without early stopping
    calibrates: bool

    splits_targets = False  # in the paper, the targets share one stack

    @property
    def tunes(self) -> bool:
        return self.head.tunes

    def needs_pilot(self, request: KernelRequest, loss: Loss) -> bool:
        """The stack would learn a bad lab value by heart, so they are found first, by a model that cannot."""
        return loss.is_robust

    def judge(self, diagnosis: Diagnosis, loss: Loss) -> Verdict[Pilot | None]:
        """Under "auto" the pilot's verdict stands: the head would take the spared rows' errors for bad values."""
        return super().judge(diagnosis, loss)._replace(is_final=loss.name == "auto")

    def _train(
        self, diagnosis: Diagnosis, head: LayerFamily, of_stack: Array, of_head: Array
    ) -> tuple[Stack, Basis, Design]:
        """The stack and the head each learn from the rows under weights of their own."""
        block, rng = diagnosis.rows.with_weights(of_stack).load(), np.random.default_rng(self.seed)
        watched = held_back(block, self.held_back_share, diagnosis.scheme, rng)
        stack, X = train_stack(self.plan, block, watched, rng, redundancy_of(diagnosis)), block.X
        codes = stack_rows(
            lambda which: stack.encoder(X[which]), len(X), max(X.shape[1], *stack.choices.hidden_layer_sizes)
        )
        # Dead units are held still. Standardising would magnify their rounding, and whatever wakes them in a new row.
        summary = Summary.of(codes, of_head)
        np.copyto(codes, summary.mean, where=summary.deviation < _DEAD)
        plain = Diagnosis.of(Rows.of(Block(codes, block.Y, of_head)), self.standardize)
        on_codes = replace(diagnosis, rows=plain.rows, summary=plain.summary, scale=plain.scale, kept=plain.kept)
        design = head.tune(on_codes, head.judge(on_codes, Loss()).witness, Loss(), False)
        assert isinstance(design.solver, FeatureSolver)
        return stack, Basis(chain(stack.encoder, design.solver.basis.inputs), design.solver.basis.nodes), design

    def design(self, diagnosis: Diagnosis, kernel: KernelChoice, needs_held_out: bool) -> Design:
        rows, weights = diagnosis.rows, diagnosis.weights
        folds = random_folds(diagnosis.counted, _ENOUGH_RESIDUALS, self.seed) if self.calibrates else ()
        # On a large table the stack leaves one small fold out, and the intervals then need no second stack.
        spares = folds and diagnosis.scheme is None and len(folds[0][1]) <= _SPARE_SHARE * len(diagnosis.counted)
        stack, basis, head = self._train(
            diagnosis, self.head, only(folds[0][0], weights) if spares else weights, weights
        )
        inputs, layer = head.choices(None)  # type: ignore[arg-type]
        assert isinstance(layer, LayerChoices)
        settled = replace(self.head, n_hidden=layer.n_hidden, input_scale=layer.input_scale)

        def retrained(weights: Array) -> Stage:
            _, basis, head = self._train(diagnosis, settled, weights, weights)
            return FeatureSolver(rows, basis, head.alpha or 0.0, self.fit_intercept).solve(weights).model

        solver = _HeadSolver(rows, basis, head.alpha or 0.0, self.fit_intercept)
        solver.retrained, solver.random_folds, solver.spared = (
            retrained,
            folds,
            folds[0][1] if spares else rows.counted[:0],
        )
        return Design(
            solver, head.alpha, lambda _: (inputs, layer, stack.choices, StackChoices(stack.encoder, self.seed))
        )
