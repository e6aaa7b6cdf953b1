"""Solve under the loss.

Correntropy scores a residual r by exp(-r²/2σ²), so that a far-off row counts for nothing. With σ given, the
half-quadratic loop of the paper maximises it: solve, weigh each row by its score, and solve again. With σ left to the
data, the judge keeps or drops each row whole, since a bell curve would also tilt a skewed target's mean.
"""

from typing import Literal, NamedTuple

import numpy as np

from elmfast._ext.layers import evaluate
from elmfast._progress import progress
from elmfast._robust.judge import judge
from elmfast._solvers.base import HeldOut, Solution, Solver
from elmfast._stages.warp import Warp
from elmfast._types import Array

ACCEPTED = 0.3  # a row of lower weight takes no part in the tuning or the intervals
_STIFFNESS = 100  # times the ridge


def gaussian_weights(sizes: Array, bandwidth: float) -> Array:
    with np.errstate(over="ignore"):
        return evaluate("decay", -0.5 * np.square(sizes / bandwidth))


def combined(base: Array | None, robust: Array | None) -> Array | None:
    return robust if base is None else base if robust is None else base * robust


class Loss(NamedTuple):
    name: str  # "squared", "correntropy", "auto" (correntropy if there are bad lab values), or "classes"
    bandwidth: float | None = None  # in the target's units; None is automatic
    max_iter: int = 1
    tol: float = 0.0
    warp: Warp | Literal[True] | None = None  # of the target, before errors are taken. True leaves it to the data
    score_map: Array | Literal[True] | None = None  # the same, from the classes' scores to their logits

    @property
    def of_classes(self) -> bool:
        """The squared loss on ±1 targets."""
        return self.name == "classes"

    @property
    def is_robust(self) -> bool:
        return self.name in ("auto", "correntropy")

    @property
    def judges(self) -> bool:
        """Whether held-out errors decide which rows are bad."""
        return self.name == "auto" or (self.name == "correntropy" and self.bandwidth is None)


class Reweighted(NamedTuple):
    weights: Array | None  # None is all ones
    n_iter: int
    solution: Solution


def solve_judged(solver: Solver, robust: Array | None, in_time: bool, most_rounds: int, stiff: bool) -> Reweighted:
    """Solve without the rows that the solver's own leave-one-out errors condemn. `robust` is an earlier verdict.

    A flexible model follows its bad values, and the errors then say little. So the first solve may be `stiff`.
    """
    base = solver.rows.weights

    def refit(kept: Array, start: Solution | None) -> tuple[Solution, HeldOut]:
        weights = base if kept.all() else combined(base, 1.0 * kept)
        solution = solver.solve(weights, start, leave_one_out=True)
        assert solution.left_out is not None
        return solution, solution.left_out

    def refit_stiffly(kept: Array, start: Solution | None) -> tuple[Solution, HeldOut]:
        if not kept.all():
            return refit(kept, start)
        solution = solver.solve(combined(base, kept / _STIFFNESS), rough=True, leave_one_out=True)
        assert solution.left_out is not None
        return solution, solution.left_out

    earlier = None if robust is None else robust > 0
    kept, solution, n_rounds = judge(solver.rows, refit_stiffly if stiff else refit, in_time, earlier, most_rounds + 1)
    if not kept.all():
        return Reweighted(1.0 * kept, min(n_rounds, most_rounds), solution)
    return Reweighted(None, 1, refit(kept, solution)[0] if stiff else solution)


def solve_half_quadratic(solver: Solver, loss: Loss, leave_one_out: bool) -> Reweighted:
    """The paper's loop, on the training residuals."""
    assert loss.bandwidth is not None
    base, robust = solver.rows.weights, np.ones(solver.rows.n_rows)
    solution = solver.solve(base, rough=True)
    for n_iter in progress(range(1, loss.max_iter + 1), "reweighting"):
        previous, robust = robust, gaussian_weights(np.linalg.norm(solution.residuals, axis=1), loss.bandwidth)
        weights = robust if base is None else base * robust
        if not weights.any():
            raise ValueError(f"bandwidth={loss.bandwidth} rejects every row: it is in the target's units.")
        if np.abs(robust - previous).max() <= loss.tol or n_iter == loss.max_iter:
            break
        solution = solver.solve(weights, solution, rough=True)
    return Reweighted(robust, n_iter, solver.solve(weights, solution, leave_one_out=leave_one_out))
