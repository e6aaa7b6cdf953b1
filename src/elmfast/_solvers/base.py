"""What every solver does, what it returns, and the two ways to hold rows out.

A solver minimises Σ wᵢ‖yᵢ - f(xᵢ)‖² + alpha·‖f‖² over its rows, with an unpenalised intercept if it has one.

The fit is linear in y. Let wᵢhᵢ be how far row i's fitted value follows its own target: hᵢ is its leverage per unit of
weight. Without that row, its residual would be rᵢ/(1 - wᵢhᵢ), and the fit there would have hᵢ/(1 - wᵢhᵢ) times the
variance of the noise. So one solve gives every leave-one-out residual (Allen's PRESS).
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from elmfast._data.rows import Block, Rows
from elmfast._stages.core import Chain, Expansion, Radial, Stage, Sum
from elmfast._types import Array, Indices

Folds = Sequence[tuple[Indices, Indices]]


class HeldOut(NamedTuple):
    residuals: Array  # (rows, targets), each from a fit without that row; NaN where no fold tests the row
    deviation: Array | float = 1.0  # each residual's expected size, in units of the noise
    predictions: Array | None = None  # where they are not y - residuals, as when y has chosen among several models


def left_out(residuals: Array, leverage: Array, weights: Array | None, slack: Array | None = None) -> HeldOut:
    """Leave-one-out, from the training residuals. `slack` is 1 - wh, for a caller that knows it to more digits."""
    if slack is None:
        slack = np.maximum(1 - (leverage if weights is None else leverage * weights), 1e-12)
    usual_weight = 1.0 if weights is None else weights[weights > 0].mean()
    return HeldOut(residuals / slack[:, None], np.sqrt(1 + np.maximum(leverage, 0) / slack * usual_weight))


def _residuals_of(model: Stage, block: Block) -> Array:
    return block.Y - model(block.X)


def residuals_of(model: Stage, rows: Rows) -> Array:
    return rows.map_rows(partial(_residuals_of, model))


def _count_centers(stage: Stage) -> int:
    if isinstance(stage, Chain | Sum):
        return max(map(_count_centers, stage.stages if isinstance(stage, Chain) else stage.branches), default=0)
    return stage.nodes.n_nodes if isinstance(stage, Expansion) and isinstance(stage.nodes, Radial) else 0


@dataclass(frozen=True, eq=False)
class Solution:
    """A solver's subclass adds what makes its next solve cheaper, but never a matrix of rows by rows."""

    solver: "Solver"
    weights: Array | None
    model: Stage
    left_out: HeldOut | None  # if the solve was asked for it
    method: str
    rough: bool  # whether it is only close enough to judge residuals by

    @cached_property
    def residuals(self) -> Array:
        return residuals_of(self.model, self.solver.rows)

    @property
    def n_centers(self) -> int:
        """How many rows are kernel centres in `model`."""
        return _count_centers(self.model)


class Solver(ABC):
    rows: Rows

    @abstractmethod
    def solve(
        self, weights: Array | None, start: Solution | None = None, *, rough: bool = False, leave_one_out: bool = False
    ) -> Solution:
        """These weights replace the rows' own. A row of weight 0 has no effect, whatever its target.

        `start`, an earlier solution of this solver, and `rough` only save time, and a solver may ignore them.
        """


def fold_solutions(
    solver: Solver, weights: Array | None, folds: Folds, start: Solution | None = None
) -> Iterator[tuple[Solution, Indices]]:
    """For each fold, a solve in which only its training rows have weight, and its test rows."""
    for train, test in folds:
        in_fold = np.zeros(solver.rows.n_rows)
        in_fold[train] = 1.0 if weights is None else weights[train]
        if in_fold.any():
            start = solver.solve(in_fold, start, rough=True)
            yield start, test


def out_of_fold(solver: Solver, weights: Array | None, folds: Folds, start: Solution | None = None) -> HeldOut:
    """Each fold's test residuals."""
    rows = solver.rows
    residuals = np.full((rows.n_rows, rows.n_targets), np.nan)
    for solution, test in fold_solutions(solver, weights, folds, start):
        residuals[test] = _residuals_of(solution.model, rows.take(test))
    return HeldOut(residuals)
