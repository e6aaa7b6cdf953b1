"""MCC-MKELM's layer: every centre has its own random scale."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from elmfast._diagnosis.diagnosis import Diagnosis
from elmfast._families.base import Design
from elmfast._families.kernel import CenteredFamily
from elmfast._solvers.normal import NormalSolver
from elmfast._solvers.plan import center_layer_solver
from elmfast._stages.core import Radial
from elmfast._tuning.kernel_choice import KernelChoice, KernelRequest
from elmfast._tuning.layer_search import ridge_near
from elmfast._tuning.random_scales import choose_random_scales, random_scale_nodes
from elmfast._types import given, is_auto

_FAST_CENTERS = 1024


class RandomScaleFamily(CenteredFamily):
    needs_distinct_rows = True

    gamma_max: Any

    @property
    def tunes(self) -> bool:
        return is_auto(self.alpha) or is_auto(self.gamma_max) or self.learns_inputs

    def pilot_request(self, n_inputs: int) -> KernelRequest | None:
        request = self.centered_request(n_inputs, is_auto(self.gamma_max))._replace(alpha=None)
        if is_auto(self.gamma_max):
            return request
        return request._replace(gammas=np.array([self.gamma_max / 2])) if request.learns_inputs else None

    def as_linear(self, alpha: float) -> Self | None:
        if not (is_auto(self.alpha) and is_auto(self.gamma_max) and is_auto(self.linear_weight)) or self.learns_inputs:
            return None
        return replace(self, alpha=alpha, gamma_max=1e-12, linear_weight=1.0)

    def design(self, diagnosis: Diagnosis, pilot: KernelChoice | None, needs_held_out: bool) -> Design:
        request = self.centered_request(diagnosis.rows.n_inputs, is_auto(self.gamma_max))
        # Nobody can expect every row as a centre for scales that the fit itself chose.
        is_fast = self.n_centers == "fast" or (is_auto(self.n_centers) and is_auto(self.gamma_max))
        n_centers = _FAST_CENTERS if is_fast else self.n_centers
        choice = choose_random_scales(diagnosis, request, pilot, given(self.gamma_max), n_centers, self.seed)
        nodes_at = partial(random_scale_nodes, gamma_max=choice.gammas[0], seed=self.seed)
        problem = self.problem(choice, nodes_at, needs_held_out)._replace(n_centers=n_centers)
        solver = center_layer_solver(diagnosis.rows, problem)
        if is_auto(self.alpha) and is_fast and diagnosis.scheme is None:
            # The search had other centres, with other draws.
            solver = solver.direct if isinstance(solver, NormalSolver) else solver
            solver.alpha = ridge_near(diagnosis, solver, choice.alpha)
            choice = choice._replace(alpha=solver.alpha)
        nodes = solver.basis.nodes
        assert isinstance(nodes, Radial)
        layer = {"basis_": solver.basis, "gamma_max_": float(choice.gammas[0]), "gamma_": nodes.center_gammas}
        return Design(solver, self.attributes(choice) | layer)
