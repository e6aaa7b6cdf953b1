"""The kernel ELMs: one solve on a sum of kernels."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from elmfast._diagnosis.diagnosis import Diagnosis
from elmfast._families.base import Design
from elmfast._families.inputs import MappedFamily, given_array, input_attributes
from elmfast._solvers.base import Solution
from elmfast._solvers.plan import KernelProblem, kernel_solver
from elmfast._stages.core import Radial
from elmfast._tuning.class_search import choose_for_classes
from elmfast._tuning.kernel_search import KernelChoice, KernelRequest, fallback_choice
from elmfast._types import Array, given, is_auto

# A wavelet falls from its peak as fast as a Gaussian with this many times its gamma. The tuning works on Gaussians.
_STEEPNESS = {"gaussian": 1.0, "wavelet": 1 + 1.75**2}
_SPREAD_ROWS = 1000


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

    def attributes(self, choice: KernelChoice) -> dict[str, Any]:
        weights = {"alpha_": float(choice.alpha), "linear_weight_": float(choice.inputs.linear_weight)}
        return input_attributes(choice.inputs) | weights

    def describe(self, solution: Solution) -> dict[str, Any]:
        return {"n_centers_": solution.n_centers, "solver_": solution.method}


class KernelFamily(CenteredFamily):
    gamma: Any
    scale_weights: Any
    kernel: str

    @property
    def tunes(self) -> bool:
        return is_auto(self.alpha) or is_auto(self.gamma) or is_auto(self.scale_weights) or self.learns_inputs

    def _request(self, n_inputs: int) -> KernelRequest:
        gammas, shares = given_array(self.gamma), given_array(self.scale_weights)
        if gammas is not None and self.scale_weights is None:
            shares = np.full(len(gammas), 1 / len(gammas))
        if gammas is not None and shares is not None and len(gammas) != len(shares):
            raise ValueError(f"scale_weights must have one weight for each of the {len(gammas)} values of gamma.")
        return self.centered_request(n_inputs, gammas is None)._replace(gammas=gammas, shares=shares)

    def pilot_request(self, n_inputs: int) -> KernelRequest | None:
        if not self.tunes:
            return None
        request = self._request(n_inputs)
        return request if request.gammas is None else request._replace(gammas=request.gammas * _STEEPNESS[self.kernel])

    def choose(self, diagnosis: Diagnosis, pilot: KernelChoice | None) -> KernelChoice:
        if pilot is None:
            return fallback_choice(diagnosis, self._request(diagnosis.rows.n_inputs))
        gammas = given_array(self.gamma)
        return pilot._replace(gammas=pilot.gammas / _STEEPNESS[self.kernel] if gammas is None else gammas)

    def attributes(self, choice: KernelChoice) -> dict[str, Any]:
        is_number = not is_auto(self.gamma) and np.ndim(self.gamma) == 0
        gamma = float(choice.gammas[0]) if is_number else choice.gammas
        return super().attributes(choice) | {"gamma_": gamma, "scale_weights_": choice.shares}

    def kernel_problem(self, choice: KernelChoice, held_out: bool) -> KernelProblem:
        nodes_at = partial(Radial, gammas=choice.gammas, weights=choice.shares, kernel=self.kernel)
        return self.problem(choice, nodes_at, held_out)

    def design(self, diagnosis: Diagnosis, pilot: KernelChoice | None, needs_held_out: bool) -> Design:
        choice = self.choose(diagnosis, pilot)
        return Design(
            kernel_solver(diagnosis.rows, self.kernel_problem(choice, needs_held_out)), self.attributes(choice)
        )


class ClassKernelFamily(KernelFamily):
    """For ±1 targets, the likelihood's kernel is only a start."""

    def choose(self, diagnosis: Diagnosis, pilot: KernelChoice | None) -> KernelChoice:
        starts, moves_gamma, moves_alpha = [super().choose(diagnosis, pilot)], is_auto(self.gamma), is_auto(self.alpha)
        if not (moves_gamma or moves_alpha):
            return starts[0]
        if moves_gamma and not self.learns_inputs:
            request = self.centered_request(diagnosis.rows.n_inputs, False)
            plain = fallback_choice(diagnosis, request._replace(shares=given_array(self.scale_weights)))
            total_variance = plain.inputs.stage(diagnosis.trusted(_SPREAD_ROWS).block.X).var(axis=0).sum()
            gammas = plain.gammas / plain.gammas[0] / (total_variance or 1)
            starts.append(plain._replace(gammas=gammas, alpha=0.0 if moves_alpha else float(self.alpha)))
        return choose_for_classes(diagnosis, starts, self.kernel, moves_gamma, moves_alpha, self.fit_intercept)
