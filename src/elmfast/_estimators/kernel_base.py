"""What the models on kernel centres share."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np

from elmfast._diagnosis.study import Study
from elmfast._estimators.parameters import given, is_auto, seed_from
from elmfast._estimators.requests import InputMapped, given_array
from elmfast._solvers.base import Solver
from elmfast._solvers.plan import KernelProblem, kernel_solver
from elmfast._stages.core import Radial
from elmfast._tuning.choose_kernel import choose_kernel
from elmfast._tuning.kernel_search import KernelChoice, KernelRequest, fallback_choice
from elmfast._types import Array, Seed

# A wavelet falls from its peak as fast as a Gaussian with this many times its gamma. The tuning works on Gaussians.
_WAVELET_STEEPNESS = 1 + 1.75**2


class CenteredModel(InputMapped):
    _takes_dask: ClassVar[bool] = True

    linear_weight: float | str
    n_centers: int | str | None
    random_state: Seed

    def _linear_request(self, scale_is_open: bool) -> float | None:
        return given(self.linear_weight) if scale_is_open else given(self.linear_weight) or 0.0

    def _problem(
        self, study: Study, choice: KernelChoice, nodes_at: Callable[[Array], Radial], seed: int
    ) -> KernelProblem:
        alpha, held_out = float(choice.alpha), self._needs_held_out(study.loss)
        return KernelProblem(choice.inputs, nodes_at, alpha, self.fit_intercept, self.n_centers, seed, held_out)

    def _keep_solution(self, solver: Solver) -> None:
        self.n_centers_, self.solver_ = solver.n_centers, solver.method


class KernelModel(CenteredModel):
    gamma: Any
    scale_weights: Any
    kernel: str

    def _tunes(self) -> bool:
        return is_auto(self.alpha) or is_auto(self.gamma) or is_auto(self.scale_weights) or self._learns_inputs()

    def _choose(self, study: Study) -> KernelChoice:
        gammas, shares = given_array(self.gamma), given_array(self.scale_weights)
        if gammas is not None and self.scale_weights is None:
            shares = np.full(len(gammas), 1 / len(gammas))
        if gammas is not None and shares is not None and len(gammas) != len(shares):
            raise ValueError(f"scale_weights must have one weight for each of the {len(gammas)} values of gamma.")
        request: KernelRequest = self._input_request(study.rows.n_inputs, gammas is None)._replace(
            gammas=gammas, shares=shares, linear_weight=self._linear_request(gammas is None), alpha=given(self.alpha)
        )
        if not self._tunes():
            return fallback_choice(study, request)
        steepness = _WAVELET_STEEPNESS if self.kernel == "wavelet" else 1.0
        choice = choose_kernel(study, request._replace(gammas=None if gammas is None else gammas * steepness))
        return choice._replace(gammas=choice.gammas / steepness if gammas is None else gammas)

    def _report(self, choice: KernelChoice) -> None:
        self._report_inputs(choice.inputs)
        is_number = not is_auto(self.gamma) and np.ndim(self.gamma) == 0
        self.gamma_ = float(choice.gammas[0]) if is_number else choice.gammas
        self.scale_weights_, self.alpha_ = choice.shares, float(choice.alpha)
        self.linear_weight_ = float(choice.inputs.linear_weight)

    def _kernel_problem(self, study: Study, choice: KernelChoice) -> KernelProblem:
        nodes_at = partial(Radial, gammas=choice.gammas, weights=choice.shares, kernel=self.kernel)
        return self._problem(study, choice, nodes_at, seed_from(self.random_state))

    def _make_solver(self, study: Study) -> Solver:
        choice = self._choose(study)
        self._report(choice)
        return kernel_solver(study.rows, self._kernel_problem(study, choice))
