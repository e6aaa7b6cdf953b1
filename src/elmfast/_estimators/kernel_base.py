"""What the kernel regressors and the kernel classifier share."""

from functools import partial
from typing import Any

import numpy as np

from elmfast._estimators.parameters import is_auto
from elmfast._estimators.solved import SolvedModel
from elmfast._features.inputs import InputMap
from elmfast._features.stages import Radial
from elmfast._solvers.base import Solver
from elmfast._solvers.choose import KernelProblem, kernel_solver
from elmfast._tuning.study import Study


class KernelModel(SolvedModel):
    gamma: Any
    kernel: str

    def _tunes(self) -> bool:
        return is_auto(self.alpha) or is_auto(self.gamma)

    def _make_solver(self, study: Study) -> Solver:
        gammas = np.atleast_1d(0.5 / study.rows.n_inputs if is_auto(self.gamma) else self.gamma).astype(float)
        self.gamma_, self.alpha_ = gammas, 0.1 if is_auto(self.alpha) else float(self.alpha)
        nodes_at = partial(Radial, gammas=gammas, weights=np.full(len(gammas), 1 / len(gammas)), kernel=self.kernel)
        robust = study.loss == "correntropy"
        held_out = self._tunes() or getattr(self, "calibrate", True) is True or (robust and is_auto(self.bandwidth))
        problem = KernelProblem(
            InputMap(study.scale), nodes_at, self.alpha_, self.fit_intercept, self.n_centers, 0, held_out, robust
        )
        return kernel_solver(study.rows, problem)
