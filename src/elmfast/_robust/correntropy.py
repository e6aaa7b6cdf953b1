"""Solve under the loss.

Correntropy scores a residual r by exp(-r²/2σ²), so that a far-off row counts for nothing. With σ given, the
half-quadratic loop of the paper maximises it: solve, weigh each row by its score, and solve again. With σ left to the
data, the judge keeps or drops each row whole, since a bell curve would also tilt a skewed target's mean.
"""

from typing import Any, NamedTuple

import numpy as np

from elmfast._data.rows import Rows
from elmfast._ext.layers import evaluate
from elmfast._progress import progress
from elmfast._robust.judge import Verdict, judge
from elmfast._solvers.base import HeldOut, Solution, Solver
from elmfast._stages.warp import Warp
from elmfast._types import Array

REJECTED = 0.1  # a row with less weight than this counts as a bad lab value
DEVIATIONS_PER_BANDWIDTH = 3  # robust ones, where a bandwidth is needed and none is given
_STIFFNESS = 100  # times the ridge


def gaussian_weights(sizes: Array, bandwidth: float) -> Array:
    with np.errstate(over="ignore"):
        exponents = sizes / bandwidth
        exponents *= exponents
    return evaluate("decay", np.multiply(exponents, -0.5, out=exponents))


class Loss(NamedTuple):
    name: str = "squared"  # or "correntropy", or "auto", which is correntropy if there are bad lab values
    bandwidth: float | None = None  # in the target's units; None leaves each row to the judge
    max_iter: int = 1
    tol: float = 0.0
    warp: Warp | None = None  # of the target, before errors are taken
    tries_warp: bool = False  # whether the data are to choose one

    @property
    def is_robust(self) -> bool:
        return self.name != "squared"

    @property
    def judges(self) -> bool:
        """Whether held-out errors decide which rows are bad."""
        return self.name == "auto" or (self.is_robust and self.bandwidth is None)


class Solved(NamedTuple):
    trust: Array | None  # the share of its own weight that each row kept. None stands for the squared loss
    n_iter: int
    solution: Solution


def solve_under(loss: Loss, solver: Solver, verdict: Verdict[Any], in_time: bool, leave_one_out: bool) -> Solved:
    """`verdict` is what is known of the rows so far. If it is not final, the solver's own errors complete it."""
    kept = verdict.kept
    if loss.bandwidth is not None and (loss.name == "correntropy" or (loss.is_robust and not kept.all())):
        return _solve_half_quadratic(solver, loss, loss.bandwidth, leave_one_out)
    if loss.judges and not verdict.is_final:
        verdict = _judge_by_own_errors(solver, loss, kept if verdict.n_rounds else None, in_time)
        kept, solution = verdict.kept, verdict.witness
    else:
        solution = solver.solve(weights_of(solver.rows, kept), leave_one_out=leave_one_out)
    trust, n_steps = solution.reweighting
    if not kept.all():
        return Solved(1.0 * kept * trust, max(n_steps, min(verdict.n_rounds, loss.max_iter)), solution)
    return Solved(1.0 * kept * trust if loss.name == "correntropy" or trust is not True else None, n_steps, solution)


def weights_of(rows: Rows, kept: Array) -> Array:
    return rows.weights if kept.all() else rows.weights * kept


def _judge_by_own_errors(solver: Solver, loss: Loss, earlier: Array | None, in_time: bool) -> Verdict[Solution]:
    """A flexible model follows its bad values. So if nothing is known of them yet, the first solve is a stiffer one."""
    starts_stiff = earlier is None and loss.name == "correntropy"

    def refit(kept: Array, start: Solution | None) -> tuple[Solution, HeldOut]:
        weights, is_stiff = weights_of(solver.rows, kept), bool(starts_stiff and kept.all())
        solution = solver.solve(weights / _STIFFNESS**is_stiff, start, rough=is_stiff, leave_one_out=True)
        assert solution.left_out is not None
        return solution, solution.left_out

    verdict = judge(solver.rows, refit, in_time, earlier, loss.max_iter + 1)
    if starts_stiff and verdict.kept.all():
        return verdict._replace(witness=solver.solve(solver.rows.weights, verdict.witness, leave_one_out=True))
    return verdict


def _solve_half_quadratic(solver: Solver, loss: Loss, bandwidth: float, leave_one_out: bool) -> Solved:
    """The paper's loop, on the training residuals."""
    trust, solution = np.ones(solver.rows.n_rows), solver.solve(solver.rows.weights, rough=True)
    for n_iter in progress(range(1, loss.max_iter + 1), "reweighting"):
        previous, trust = trust, gaussian_weights(np.linalg.norm(solution.residuals, axis=1), bandwidth)
        if not (weights := solver.rows.weights * trust).any():
            raise ValueError(f"bandwidth={bandwidth} rejects every row: it is in the target's units.")
        if np.abs(trust - previous).max() <= loss.tol or n_iter == loss.max_iter:
            break
        solution = solver.solve(weights, solution, rough=True)
    return Solved(trust, n_iter, solver.solve(weights, solution, leave_one_out=leave_one_out))
