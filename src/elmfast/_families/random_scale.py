"""MCC-MKELM's layer: every centre has its own random scale."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from elmfast._choices import RandomScaleChoices
from elmfast._data.blocks import ENOUGH_ROWS
from elmfast._diagnosis.diagnosis import Diagnosis
from elmfast._families.base import Design
from elmfast._families.kernel import CenteredFamily
from elmfast._numbers import ROUNDING
from elmfast._solvers.normal import NormalSolver
from elmfast._solvers.plan import center_layer_solver
from elmfast._stages.basis import Basis
from elmfast._stages.core import Radial
from elmfast._stages.inputs import InputMap
from elmfast._stages.kernel import Kernel
from elmfast._tuning.kernel_choice import KernelChoice, KernelRequest
from elmfast._tuning.layer_search import search_layer, with_best_ridge
from elmfast._types import Array, given, is_auto

_FAST_CENTERS = 1024
_SEARCHED_WIDTHS = (256, 512)


class RandomScaleFamily(CenteredFamily):
    needs_distinct_rows = True

    gamma_max: Any

    @property
    def tunes(self) -> bool:
        return is_auto(self.alpha) or is_auto(self.gamma_max) or self.learns_inputs

    @property
    def is_open(self) -> bool:
        return is_auto(self.alpha) and is_auto(self.gamma_max)

    def request(self, n_inputs: int) -> KernelRequest:
        request = self.centered_request(n_inputs, is_auto(self.gamma_max))._replace(alpha=None)
        return request if is_auto(self.gamma_max) else request._replace(gammas=np.array([self.gamma_max / 2]))

    def as_linear(self, alpha: float) -> Self | None:
        if not all(map(is_auto, (self.alpha, self.gamma_max, self.linear_weight))) or self.learns_inputs:
            return None
        return replace(self, alpha=alpha, gamma_max=ROUNDING, linear_weight=1.0)

    def _nodes(self, gamma_max: float, centers: Array) -> Radial:
        gammas = gamma_max * (1 - np.random.default_rng(self.seed).random(len(centers)))
        return Radial(centers, Kernel.gaussian(), gammas)

    def _search(self, diagnosis: Diagnosis, kernel: KernelChoice, count: int) -> tuple[InputMap, float, float]:
        """The input map, gamma_max and the ridge for `count` centres, from a layer with few."""
        inputs, start = kernel.inputs, given(self.gamma_max) or 4 * float(np.exp(kernel.shares @ np.log(kernel.gammas)))
        # The layer's inner products, and so the ridge and the linear term that balance them, grow with its width.
        if is_auto(self.linear_weight):
            inputs = replace(inputs, linear_weight=inputs.linear_weight * count)

        def basis_at(scale: float, width: int) -> Basis:
            # In the rows' own order, a small table's centres draw the very scales that the final model will have.
            indices, block = diagnosis.trusted(width)
            links = replace(inputs, linear_weight=inputs.linear_weight * width / count).links
            return Basis(inputs.stage, self._nodes(scale, inputs.stage(block.X[np.argsort(indices)])), links)

        widths = sorted({min(count, len(diagnosis.trusted(width).indices)) for width in _SEARCHED_WIDTHS})
        found = search_layer(diagnosis, basis_at, start, 1 + is_auto(self.gamma_max), widths, self.fit_intercept)
        return inputs, found.scale, found.alpha * count / found.width if is_auto(self.alpha) else self.alpha

    def design(self, diagnosis: Diagnosis, kernel: KernelChoice, needs_held_out: bool) -> Design:
        # Nobody can expect every row as a centre for scales that the fit itself chose.
        is_fast = self.n_centers == "fast" or (is_auto(self.n_centers) and is_auto(self.gamma_max))
        n_centers = _FAST_CENTERS if is_fast else self.n_centers
        inputs, gamma_max, alpha = kernel.inputs, self.gamma_max, self.alpha
        if is_auto(gamma_max) or is_auto(alpha):
            count = min(len(diagnosis.counted), given(n_centers) or ENOUGH_ROWS)
            inputs, gamma_max, alpha = self._search(diagnosis, kernel, count)
        choice = kernel._replace(inputs=inputs, alpha=alpha)
        problem = self.problem(choice, partial(self._nodes, gamma_max), needs_held_out)._replace(n_centers=n_centers)
        solver = center_layer_solver(diagnosis.rows, problem)
        if is_auto(self.alpha) and is_fast and diagnosis.scheme is None:  # the search had other centres and draws
            solver = with_best_ridge(diagnosis, solver.direct if isinstance(solver, NormalSolver) else solver, alpha)
            choice = choice._replace(alpha=solver.alpha)
        nodes = solver.basis.nodes
        assert isinstance(nodes, Radial)
        return self.designed(solver, choice, RandomScaleChoices(float(gamma_max), np.asarray(nodes.center_gammas)))
