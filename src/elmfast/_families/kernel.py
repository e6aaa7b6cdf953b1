"""The kernel ELMs: one solve on a sum of kernels."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from elmfast._choices import CenterChoices, Choices, InputChoices, KernelChoices
from elmfast._diagnosis.diagnosis import Diagnosis
from elmfast._families.base import Design
from elmfast._families.inputs import MappedFamily, given_array
from elmfast._numbers import ROUNDING
from elmfast._solvers.base import Solution, Solver
from elmfast._solvers.plan import KernelProblem, kernel_solver
from elmfast._stages.core import Radial
from elmfast._stages.kernel import PROFILES
from elmfast._tuning.kernel_choice import ROUGH_RATIOS, KernelChoice, KernelRequest, is_word
from elmfast._types import Array, given, is_auto, sized


class CenteredFamily(MappedFamily):
    """A model whose nodes are centred on rows."""

    linear_weight: Any
    n_centers: int | str | None

    def centered_request(self, n_inputs: int, scale_is_open: bool) -> KernelRequest:
        linear_weight = given(self.linear_weight) if scale_is_open else given(self.linear_weight) or 0.0
        request = self.input_request(n_inputs, scale_is_open)
        return request._replace(linear_weight=linear_weight, alpha=given(self.alpha))

    def problem(self, choice: KernelChoice, nodes_at: Callable[[Array], Radial], held_out: bool) -> KernelProblem:
        alpha = float(choice.alpha)
        return KernelProblem(choice.inputs, nodes_at, alpha, self.fit_intercept, self.n_centers, self.seed, held_out)

    def designed(self, solver: Solver, choice: KernelChoice, own: Choices) -> Design:
        inputs = choice.inputs

        def choices(solution: Solution) -> tuple[Choices, ...]:
            centers = CenterChoices(solution.n_centers, solution.method, float(inputs.linear_weight))
            return InputChoices(inputs.weights, inputs.transform), centers, own

        return Design(solver, float(choice.alpha), choices)


class KernelFamily(CenteredFamily):
    takes_trees = True

    gamma: Any
    scale_weights: Any
    kernel: str
    rough_term: Any

    @property
    def tunes(self) -> bool:
        is_open = is_auto(self.alpha) or is_auto(self.gamma) or is_auto(self.scale_weights)
        return is_open or self.learns_inputs or self.rough_term is True

    @property
    def is_open(self) -> bool:
        return is_auto(self.alpha) and is_auto(self.gamma)

    def _rough_request(self, request: KernelRequest, n_inputs: int) -> Array | str:
        """By default it is learned only where all of the Gaussians' shape is."""
        if np.ndim(self.rough_term):
            rough = sized("rough_term", self.rough_term, (n_inputs + len(ROUGH_RATIOS),))
            if not rough[n_inputs:].any():
                raise ValueError("rough_term must end with the weights of its two scales, which cannot both be 0.")
            return rough
        is_open = request.gammas is None and request.shares is None and is_word(request.variable_weights, "learned")
        is_open = is_open and self.kernel == "gaussian"
        return "learned" if (is_open if is_auto(self.rough_term) else self.rough_term) else "none"

    def request(self, n_inputs: int) -> KernelRequest:
        gammas, shares = given_array(self.gamma), given_array(self.scale_weights)
        if gammas is not None:
            shares = np.full(len(gammas), 1 / len(gammas)) if self.scale_weights is None else shares
            if shares is not None and len(gammas) != len(shares):
                raise ValueError(f"scale_weights must have one weight for each of the {len(gammas)} values of gamma.")
            # The tuning works on Gaussians, and a wavelet takes the place of the one that falls as fast.
            gammas *= PROFILES[self.kernel].steepness
        request = self.centered_request(n_inputs, gammas is None)._replace(gammas=gammas, shares=shares)
        return request._replace(rough=self._rough_request(request, n_inputs), prunes=True)

    def as_linear(self, alpha: float) -> Self | None:
        if not all(map(is_auto, (self.alpha, self.gamma, self.linear_weight, self.rough_term))) or self.learns_inputs:
            return None
        return replace(self, alpha=alpha, gamma=ROUNDING, scale_weights=None, linear_weight=1.0)  # a constant kernel

    def with_own_profile(self, kernel: KernelChoice) -> KernelChoice:
        gammas = kernel.gammas / PROFILES[self.kernel].steepness if is_auto(self.gamma) else given_array(self.gamma)
        return kernel._replace(gammas=gammas, profile=self.kernel)  # type: ignore[arg-type]

    def kernel_choices(self, choice: KernelChoice) -> KernelChoices:
        is_number = not is_auto(self.gamma) and np.ndim(self.gamma) == 0
        return KernelChoices(choice.shares, float(choice.gammas[0]) if is_number else choice.gammas, choice.rough)

    def kernel_problem(self, choice: KernelChoice, held_out: bool) -> KernelProblem:
        problem = self.problem(choice, partial(Radial, kernel=choice.kernel), held_out)
        # Nobody can expect the exact solution for a kernel that the fit itself chose.
        return problem._replace(n_centers="fast") if is_auto(self.n_centers) and is_auto(self.gamma) else problem

    def design(self, diagnosis: Diagnosis, kernel: KernelChoice, needs_held_out: bool) -> Design:
        choice = self.with_own_profile(kernel)
        solver = kernel_solver(diagnosis.rows, self.kernel_problem(choice, needs_held_out))
        return self.designed(solver, choice, self.kernel_choices(choice))
