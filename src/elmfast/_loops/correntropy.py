"""The half-quadratic loop: solve, weigh each row by exp(-r²/2σ²), and solve again."""

from typing import NamedTuple

import numpy as np

from elmfast._ext.layers import evaluate
from elmfast._solvers.base import Solver
from elmfast._types import Array


def gaussian_weights(sizes: Array, bandwidth: float) -> Array:
    with np.errstate(over="ignore"):
        return evaluate("decay", -0.5 * np.square(sizes / bandwidth))


class Correntropy(NamedTuple):
    bandwidth: float | None
    max_iter: int
    tol: float

    def fit(self, solver: Solver) -> tuple[Array, int]:
        base = solver.rows.weights
        robust = np.ones(solver.rows.n_rows)
        solver.solve(base)
        for step in range(1, self.max_iter + 1):
            sizes = np.linalg.norm(solver.residuals(), axis=1)
            previous, robust = robust, gaussian_weights(sizes, self.bandwidth or 4.5 * np.median(sizes) + 1e-300)
            solver.solve(robust if base is None else robust * base)
            if np.abs(robust - previous).max() <= self.tol:
                return robust, step
        return robust, self.max_iter
