"""One kernel solve per scale, each on the residuals of the wider ones."""

from dataclasses import replace
from functools import partial

import numpy as np

from elmfast._diagnosis.diagnosis import Diagnosis, usual_weight
from elmfast._families.base import Design
from elmfast._families.kernel import KernelFamily
from elmfast._solvers.cascade import ResidualSolver
from elmfast._solvers.plan import kernel_solver
from elmfast._tuning.kernel_choice import KernelChoice, KernelRequest
from elmfast._types import Array, is_auto


class CoarseToFineFamily(KernelFamily):
    takes_trees = False

    def _rough_request(self, request: KernelRequest, n_inputs: int) -> Array | str:
        if np.ndim(self.rough_term) or self.rough_term is True:
            raise ValueError("rough_term is for KernelELMRegressor: each step here has one smooth scale.")
        return "none"

    def _stepwise(self, choice: KernelChoice, row_weight: float) -> KernelChoice:
        """From the weights of a sum of kernels, with the scales ascending."""
        if self.scale_weights is None and not is_auto(self.gamma):
            return choice._replace(shares=np.ones(len(choice.gammas)))
        if self.scale_weights is not None and not is_auto(self.scale_weights):
            return choice
        # To each step the narrower ones are noise, which adds to its ridge.
        narrower = np.cumsum(choice.shares[::-1])[::-1] - choice.shares
        noise = choice.alpha / row_weight or 1.0
        kept = noise / (noise + narrower)
        inputs = choice.inputs
        if is_auto(self.linear_weight):
            inputs = replace(inputs, linear_weight=inputs.linear_weight * kept[0])
        return choice._replace(shares=choice.shares * kept, inputs=inputs)

    def design(self, diagnosis: Diagnosis, kernel: KernelChoice, needs_held_out: bool) -> Design:
        choice = self.with_own_profile(kernel)
        order = np.argsort(choice.gammas, kind="stable")
        choice = choice._replace(gammas=choice.gammas[order], shares=choice.shares[order])
        choice = self._stepwise(choice, usual_weight(diagnosis.rows.weights))
        steps, inputs = [], choice.inputs
        for scale in np.flatnonzero(choice.shares):
            step = choice._replace(inputs=inputs, gammas=choice.gammas[[scale]], shares=choice.shares[[scale]])
            steps.append(partial(kernel_solver, problem=self.kernel_problem(step, needs_held_out)))
            inputs = replace(inputs, linear_weight=0.0)
        return self.designed(ResidualSolver(diagnosis.rows, steps), choice, self.kernel_choices(choice))
