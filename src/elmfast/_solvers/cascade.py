"""Coarse to fine: each solver fits what the ones before it left."""

from collections.abc import Callable, Sequence

import numpy as np

from elmfast._data.rows import Block, Rows, TableRows
from elmfast._solvers.base import HeldOut, Solver
from elmfast._stages.core import Sum
from elmfast._types import Array


class ResidualSolver(Solver):
    """One step's solver lives at a time, so the steps' n×n arrays never coexist."""

    def __init__(self, rows: Rows, steps: Sequence[Callable[[Rows], Solver]]) -> None:
        self.rows, self.steps = rows, steps

    def _pass_on(self, leftover: Callable[[Solver], HeldOut]) -> tuple[Sum, HeldOut]:
        X, Y, _ = self.rows.load()
        models, left = [], HeldOut(Y)
        for step in self.steps:
            solver = step(TableRows.of(Block(X, np.ascontiguousarray(left.residuals), self.rows.weights)))
            solver.solve(self.weights)
            models.append(solver.model)
            self.method = solver.method
            left = leftover(solver)
            del solver
        return Sum(tuple(models)), left

    def solve(self, weights: Array | None) -> None:
        self.weights = weights
        self.model, left = self._pass_on(lambda solver: HeldOut(solver.residuals()))
        self._residuals = left.residuals

    def residuals(self) -> Array:
        return self._residuals

    def _leave_one_out(self) -> HeldOut:
        """Each step passes on its own leave-one-out residuals: close to true refits, and a little pessimistic."""
        return self._pass_on(Solver.held_out)[1]
