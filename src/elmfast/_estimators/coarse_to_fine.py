"""One kernel ELM per scale, each on the residuals of the wider ones."""

from dataclasses import replace
from functools import partial

import numpy as np

from elmfast._diagnosis.study import Study, usual_weight
from elmfast._estimators.kernel import KernelELMRegressor
from elmfast._estimators.parameters import is_auto
from elmfast._solvers.base import Solver
from elmfast._solvers.cascade import ResidualSolver
from elmfast._solvers.plan import kernel_solver
from elmfast._tuning.kernel_search import KernelChoice


class CoarseToFineELMRegressor(KernelELMRegressor):
    """Fit the widest scale first, and each narrower one on what is left.

    It has the parameters and attributes of `KernelELMRegressor`, with one difference: `scale_weights` multiply the
    steps' kernels and are all 1 when `gamma` is given, so that each step is a plain kernel ELM with ridge `alpha`.
    One set of correntropy weights serves all steps. With `kernel="wavelet"` this is the paper's algorithm 4.
    """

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

    def _make_solver(self, study: Study) -> Solver:
        choice = self._choose(study)
        order = np.argsort(choice.gammas, kind="stable")
        choice = choice._replace(gammas=choice.gammas[order], shares=choice.shares[order])
        choice = self._stepwise(choice, usual_weight(study.rows.weights))
        self._report(choice)
        steps, inputs = [], choice.inputs
        for scale in np.flatnonzero(choice.shares):
            step = KernelChoice(inputs, choice.gammas[[scale]], choice.shares[[scale]], choice.alpha)
            steps.append(partial(kernel_solver, problem=self._kernel_problem(study, step)))
            inputs = replace(inputs, linear_weight=0.0)
        return ResidualSolver(study.rows, steps)
