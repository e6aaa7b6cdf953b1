"""The half-quadratic loop: solve, weigh each row by exp(-r²/2σ²), and solve again."""

from operator import attrgetter
from typing import NamedTuple

import numpy as np

from elmfast._ext.layers import evaluate
from elmfast._loops.outliers import CONVINCING, REJECTION, SUSPICIOUS, Cut, Errors, Yardstick, find_cut, measure_errors, suspected_cut
from elmfast._progress import progress
from elmfast._solvers.base import HeldOut, Solver
from elmfast._types import Array

# In robust deviations, where no gross outliers show. Real tables have heavy tails that a narrower one would cost.
WIDE = Cut(8.0)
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
    weights: Array
    n_iter: int
    held_out: HeldOut | None  # of the last solve but one


def _convex_start(solver: Solver, Y: Array) -> Array:
    """The loss is not convex. So start from Huber's, with a ridge that shrinks to the solver's own."""
    base = solver.rows.weights
    held_out = HeldOut(Y)
    for stiffness in (100, 10, 1):
        sizes = np.abs(measure_errors(held_out, Y, base).sizes)
        solver.approach(combined(base, 1.5 / np.maximum(sizes, 1.5) / stiffness * (sizes < 1e6)))
        held_out = solver.held_out()
    errors = measure_errors(held_out, Y, base)
    return automatic_weights(errors, suspected_cut(errors.counted(base)) or WIDE)


class Correntropy(NamedTuple):
    """With a bandwidth, in the target's units, the loop is the literal one. None works on leave-one-out errors."""

    bandwidth: float | None
    max_iter: int
    tol: float
    only_gross: bool = False  # leave all weights at 1 unless there are gross outliers

    def fit(self, solver: Solver, start: Array | None = None) -> Reweighted:
        """Leaves the solver at the solution."""
        base, held_out, widest = solver.rows.weights, None, Cut(np.inf) if self.only_gross else WIDE
        if self.bandwidth is None:
            Y = solver.rows.map_rows(attrgetter("Y"))
            robust = _convex_start(solver, Y) if start is None else start
        else:
            robust = np.ones(solver.rows.n_rows)
        solver.approach(combined(base, robust))
        for step in progress(range(1, self.max_iter + 1), "reweighting"):
            previous = robust
            if self.bandwidth is None:
                held_out = solver.held_out()
                if step <= _STEPS_TO_SETTLE:
                    yardstick = Yardstick.of(held_out, Y, base)
                    errors = yardstick.measure(held_out.residuals).counted(base)
                    cut = (find_cut(errors) if start is None or start.all() else suspected_cut(errors)) or widest
                robust = automatic_weights(yardstick.measure(held_out.residuals), cut)
                if step > _STEPS_TO_SETTLE:  # two neighbours that disagree could otherwise take turns at being dropped
                    robust = (0.7 * robust + 0.3 * previous) * (robust > 0)
                change = np.sqrt(np.mean(np.square(robust - previous)))
            else:
                robust = gaussian_weights(np.linalg.norm(solver.residuals(), axis=1), self.bandwidth)
                change = np.abs(robust - previous).max()
            weights = robust if base is None else base * robust
            if not weights.any():
                raise ValueError(f"bandwidth={self.bandwidth} rejects every row: it is in the target's units.")
            solver.approach(weights)
            if change <= self.tol:
                break
        solver.finish()
        return Reweighted(robust, step, held_out)
