"""The half-quadratic loop: solve, weigh each row by exp(-r²/2σ²), and solve again."""

from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from elmfast._ext.layers import evaluate
from elmfast._progress import progress
from elmfast._robust.outliers import (
    REJECTION,
    Cut,
    Errors,
    Yardstick,
    find_cut,
    first_cut,
    measure_errors,
    shows_outliers,
    suspected_cut,
)
from elmfast._solvers.base import HeldOut, Solution, Solver
from elmfast._types import Array

# In robust deviations, where no gross outliers show. Real tables have heavy tails that a narrower one would cost.
WIDE = Cut(8.0)
ACCEPTED = 0.3  # a row of lower weight takes no part in the tuning or the intervals
_STEPS_TO_SETTLE = 3  # after these the yardstick and the bandwidth stay, or their jitter would keep the loop going


def gaussian_weights(sizes: Array, bandwidth: float) -> Array:
    with np.errstate(over="ignore"):
        return evaluate("decay", -0.5 * np.square(sizes / bandwidth))


def automatic_weights(errors: Errors, cut: Cut) -> Array:
    """A rejected row weighs exactly 0: a small share of a wild value is still a large error."""
    least = np.exp(-(REJECTION**2) / 2) * 1.001
    return np.maximum(gaussian_weights(cut.sizes(errors), 1) - least, 0) / (1 - least)


def combined(base: Array | None, robust: Array | None) -> Array | None:
    return robust if base is None else base if robust is None else base * robust


class Reweighted(NamedTuple):
    weights: Array | None  # None is all ones
    n_iter: int
    solution: Solution
    held_out: HeldOut | None  # of the last solve, or the last but one

    @property
    def n_rejected(self) -> int:
        return 0 if self.weights is None else int(np.count_nonzero(self.weights < ACCEPTED))


def _left_out(solution: Solution) -> HeldOut:
    assert solution.left_out is not None
    return solution.left_out


def _stiff_start(solver: Solver, Y: Array) -> Array:
    """The loss is not convex. So start from Huber's weights and a large ridge, which shrinks to the solver's."""
    base, solution = solver.rows.weights, None
    sizes = np.abs(measure_errors(HeldOut(Y), Y, base).sizes)
    robust = 1.5 / np.maximum(sizes, 1.5) * (sizes < 1e6)
    for stiffness, find in ((100, first_cut), (10, suspected_cut)):
        solution = solver.solve(combined(base, robust / stiffness), solution, rough=True, leave_one_out=True)
        errors = measure_errors(_left_out(solution), Y, base)
        robust = automatic_weights(errors, find(errors.counted(base)) or WIDE)
    return robust


class _LiteralJudge:
    """The paper's weights, on the training residuals."""

    held_out = None

    def __init__(self, bandwidth: float) -> None:
        self.bandwidth = bandwidth

    def __call__(self, solution: Solution, previous: Array) -> tuple[Array, float]:
        robust = gaussian_weights(np.linalg.norm(solution.residuals, axis=1), self.bandwidth)
        return robust, np.abs(robust - previous).max()


class _HeldOutJudge:
    """Weights from leave-one-out errors: a flexible model passes through an outlier, and hides it from the others."""

    def __init__(self, Y: Array, find: Callable[[Errors], Cut | None], widest: Cut) -> None:
        self.Y, self.find, self.widest, self.calls = Y, find, widest, 0
        self.held_out: HeldOut | None = None

    def __call__(self, solution: Solution, previous: Array) -> tuple[Array, float]:
        self.calls += 1
        self.held_out, settled = _left_out(solution), self.calls > _STEPS_TO_SETTLE
        if not settled:
            self.yardstick = Yardstick.of(self.held_out, self.Y, solution.weights)
        errors = self.yardstick.measure(self.held_out.residuals)
        if not settled:
            self.cut = self.find(errors.counted(solution.solver.rows.weights)) or self.widest
        robust = automatic_weights(errors, self.cut)
        if robust.sum() < previous.sum() / 3:  # a handful of rows can spiral into rejecting each other
            return previous, 0.0
        if settled:  # two neighbours that disagree could otherwise take turns at being dropped
            robust = (0.7 * robust + 0.3 * previous) * (robust > 0)
        return robust, np.sqrt(np.mean(np.square(robust - previous)))


class Loss(NamedTuple):
    name: str  # "squared", "correntropy", "auto" (correntropy if there are gross outliers), or "classes"
    bandwidth: float | None = None  # in the target's units; None is automatic
    max_iter: int = 1
    tol: float = 0.0

    @property
    def of_classes(self) -> bool:
        """The squared loss on ±1 targets."""
        return self.name == "classes"

    @property
    def judges(self) -> bool:
        """Whether held-out errors decide which rows are bad."""
        return self.name == "auto" or (self.name == "correntropy" and self.bandwidth is None)


def solve_under(loss: Loss, solver: Solver, start: Array | None, judged_all: bool, leave_one_out: bool) -> Reweighted:
    """`start` holds the weights from a pilot model, which may have `judged_all` rows."""
    base, solution = solver.rows.weights, None
    if loss.name != "correntropy" and start is None:
        judges = loss.judges and not judged_all
        solution = solver.solve(base, leave_one_out=judges or leave_one_out)
        if not (judges and shows_outliers(_left_out(solution), solver.rows)):
            return Reweighted(None, 1, solution, solution.left_out)
    judge: _LiteralJudge | _HeldOutJudge
    if loss.bandwidth is None:
        Y = solver.rows.map_rows(attrgetter("Y"))
        robust = start if start is not None else np.ones(len(Y)) if judged_all else _stiff_start(solver, Y)
        judge = _HeldOutJudge(
            Y, find_cut if robust.all() else suspected_cut, Cut(np.inf) if loss.name == "auto" else WIDE
        )
    else:
        robust, judge = np.ones(solver.rows.n_rows), _LiteralJudge(loss.bandwidth)
    solution = solver.solve(combined(base, robust), solution, rough=True, leave_one_out=loss.judges)
    for n_iter in progress(range(1, loss.max_iter + 1), "reweighting"):
        robust, change = judge(solution, robust)
        weights = robust if base is None else base * robust
        if not weights.any():
            raise ValueError(f"bandwidth={loss.bandwidth} rejects every row: it is in the target's units.")
        if change <= loss.tol or n_iter == loss.max_iter:
            break
        solution = solver.solve(weights, solution, rough=True, leave_one_out=loss.judges)
    solution = solver.solve(weights, solution, leave_one_out=leave_one_out and judge.held_out is None)
    robust_weights = None if loss.name == "auto" and robust.min() == 1 else robust
    return Reweighted(robust_weights, n_iter, solution, judge.held_out or solution.left_out)
