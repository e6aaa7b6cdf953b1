"""What the user asks of a kernel, and the answer, both in the terms of the estimators' parameters."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from elmfast._data.blocks import ENOUGH_ROWS, Block
from elmfast._data.rows import Rows
from elmfast._diagnosis.diagnosis import Diagnosis
from elmfast._solvers.kernel import KernelSolver
from elmfast._stages.basis import Basis
from elmfast._stages.core import Radial
from elmfast._stages.inputs import InputMap, correlation_weights
from elmfast._stages.kernel import Kernel, Term
from elmfast._stages.ranks import Ranks
from elmfast._types import NO_INDICES, Array

RATIOS = 8.0 ** np.arange(4)  # of the scales to the widest. As powers of two they share one exp
ROUGH_RATIOS = RATIOS[:2]


class KernelRequest(NamedTuple):
    """None, or a word, leaves the choice to the data."""

    gammas: Array | None = None
    shares: Array | None = None
    variable_weights: Array | str = "learned"  # or "correlation", or "none"
    transform: Array | str = "learned"  # or "squashed", which is learned without whitening, or "none"
    linear_weight: float | None = None
    alpha: float | None = None
    fit_intercept: bool = True
    rough: Array | str = "none"  # or "learned"
    prunes: bool = False  # whether terms that do not help get weight 0
    quick: bool = False  # whether the search stays on a few small patches, for a model that needs only the input map

    @property
    def learns_inputs(self) -> bool:
        return is_word(self.variable_weights, "learned") or is_word(self.transform, "learned", "squashed")

    @property
    def ratios(self) -> Array:
        if self.gammas is not None:
            return self.gammas / self.gammas.min()
        return RATIOS if self.shares is None else RATIOS[1] ** np.arange(len(self.shares))


def is_word(value: Array | str, *words: str) -> bool:
    return isinstance(value, str) and value in words


class KernelChoice(NamedTuple):
    inputs: InputMap
    gammas: Array
    shares: Array
    alpha: float
    rough: Array | None = None  # each input's weight in the rough term, and then its scales' weights
    profile: Any = "gaussian"

    @property
    def kernel(self) -> Kernel:
        """On the columns of `inputs.stage`."""
        inputs = self.inputs
        smooth = Term(self.profile, self.gammas[self.shares != 0], self.shares[self.shares != 0])
        weights = inputs.weights
        if self.rough is None and inputs.categories is None and weights.all():
            return Kernel((smooth,))
        # The stage has weighed the numbers already.
        origins, ranked = inputs.origins, NO_INDICES if inputs.ranks is None else inputs.ranks.columns
        is_code, no_ranks = inputs.is_code[origins] & (origins >= 0), np.zeros(len(ranked))
        metric = np.where(is_code, weights[origins] ** 2, (weights[origins] != 0) | (origins < 0))
        terms = [replace(smooth, metric=np.concatenate([metric, no_ranks]))]
        if self.rough is not None:
            shares = self.rough[-len(ROUGH_RATIOS) :]
            metric = np.concatenate([self.rough[origins] * is_code, self.rough[ranked]])
            terms.append(Term("laplacian", ROUGH_RATIOS[shares != 0], shares[shares != 0], metric))
        return Kernel(tuple(terms), np.concatenate([is_code, no_ranks != 0]) if is_code.any() else None)

    def with_rough(self, diagnosis: Diagnosis, rough: Array | None, known: Ranks | None = None) -> "KernelChoice":
        """`known` saves the work of ranking its columns again."""
        if rough is None:
            return self
        ranked = np.flatnonzero(rough[: -len(ROUGH_RATIOS)] * ~self.inputs.is_code)
        ranks = (known and known.only(ranked)) or ranks_of(diagnosis, ranked) if len(ranked) else None
        return self._replace(inputs=replace(self.inputs, ranks=ranks), rough=rough)

    def solver(self, block: Block, fit_intercept: bool) -> KernelSolver:
        stage = self.inputs.stage
        basis = Basis(stage, Radial(stage(block.X), self.kernel), self.inputs.links)
        return KernelSolver(Rows.of(block), basis, self.alpha, fit_intercept)


def ranks_of(diagnosis: Diagnosis, columns: Array) -> Ranks:
    """They depend on neither the judge nor the folds, so a model that is rebuilt from fitted values finds the same.

    In a record they have no jumps, since whatever happened at one time would look like one.
    """
    X, Y, _ = diagnosis.sample.at_most(ENOUGH_ROWS).block
    return Ranks.of(X, Y * (not diagnosis.follows_time), columns)


def given_inputs(diagnosis: Diagnosis, request: KernelRequest) -> InputMap:
    """The input map, with nothing in the place of what is still to be learned."""
    weights, levels = request.variable_weights, diagnosis.rows.levels
    if is_word(weights, "correlation"):
        weights = correlation_weights(diagnosis.good_rows)
    return InputMap(
        diagnosis.scale,
        None if isinstance(weights, str) else weights,
        None if isinstance(request.transform, str) else request.transform,
        request.linear_weight or 0.0,
        levels > 0 if levels.any() else None,
    )


def fallback_choice(diagnosis: Diagnosis, request: KernelRequest) -> KernelChoice:
    """For a request with nothing left open, or rows too few or too alike to learn from."""
    gammas = request.gammas
    if gammas is None:
        gammas = (np.ones(1) if request.shares is None else request.ratios) / diagnosis.rows.n_inputs
    shares = np.full(len(gammas), 1 / len(gammas)) if request.shares is None else request.shares
    alpha = 1.0 if request.alpha is None else request.alpha
    choice = KernelChoice(given_inputs(diagnosis, request), gammas, shares, alpha)
    return choice.with_rough(diagnosis, None if isinstance(request.rough, str) else request.rough)
