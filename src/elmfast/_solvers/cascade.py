"""Coarse to fine: each solver fits what the ones before it left."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from elmfast._data.blocks import Block
from elmfast._data.rows import Rows
from elmfast._solvers.base import Solution, Solver
from elmfast._stages.core import Sum
from elmfast._types import Array


class ResidualSolver(Solver):
    """One step's solver lives at a time, so the steps' n×n arrays never coexist."""

    def __init__(self, rows: Rows, steps: Sequence[Callable[[Rows], Solver]]) -> None:
        self.rows, self.steps = rows, steps

    def _solve_in_turn(self, weights: Array, leave_one_out: bool) -> Iterator[Solution]:
        X, Y, _ = self.rows.load()
        for step in self.steps:
            rows = Rows.of(Block(X, np.ascontiguousarray(Y), self.rows.weights))
            yield (solution := step(rows).solve(weights, leave_one_out=leave_one_out))
            Y = solution.residuals if solution.left_out is None else solution.left_out.residuals

    def solve(
        self, weights: Array, start: Solution | None = None, *, rough: bool = False, leave_one_out: bool = False
    ) -> Solution:
        """To leave one out, each step passes on its own leave-one-out residuals: close, and a little pessimistic."""
        steps = [(step.model, step.method, step.n_centers) for step in self._solve_in_turn(weights, False)]
        models, methods, counts = zip(*steps, strict=True)
        left_out = [step.left_out for step in self._solve_in_turn(weights, True)][-1] if leave_one_out else None
        return Solution(self, weights, Sum(models), left_out, methods[-1], max(counts))
