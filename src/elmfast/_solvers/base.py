"""What every solver does, what it returns, and the two ways to hold rows out.

A solver minimises Σ wᵢ‖yᵢ - f(xᵢ)‖² + alpha·‖f‖² over its rows, with an unpenalised intercept if it has one.

The fit is linear in y. Let wᵢhᵢ be how far row i's fitted value follows its own target: hᵢ is its leverage per unit of
weight. Without that row, its residual would be rᵢ/(1 - wᵢhᵢ), and the fit there would have hᵢ/(1 - wᵢhᵢ) times the
variance of the noise. So one solve gives every leave-one-out residual (Allen's PRESS).
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from elmfast._data.rows import Rows
from elmfast._numbers import ROUNDING
from elmfast._stages.basis import Basis
from elmfast._stages.core import Stage
from elmfast._stages.members import Ensemble
from elmfast._types import Array, Indices

Folds = Sequence[tuple[Indices, Indices]]


class HeldOut(NamedTuple):
    residuals: Array  # (rows, targets), each from a fit without that row
    deviation: Array | float = 1.0  # each residual's expected size, in units of the noise
    predictions: Array | None = None  # where they are not y - residuals, as when y has chosen among several models


def left_out(residuals: Array, leverage: Array, weights: Array, slack: Array | None = None) -> HeldOut:
    """Leave-one-out, from the training residuals. `slack` is 1 - wh, for a caller that knows it to more digits."""
    if slack is None:
        slack = np.maximum(1 - leverage * weights, ROUNDING)
    usual_weight = weights.sum() / np.count_nonzero(weights)
    return HeldOut(residuals / slack[:, None], np.sqrt(1 + np.maximum(leverage, 0) / slack * usual_weight))


def residuals_of(model: Stage, rows: Rows) -> Array:
    return rows.map_rows(lambda block: block.Y - model(block.X))


@dataclass(frozen=True, eq=False)
class Solution:
    """A solver's subclass adds what makes its next solve cheaper, but never a matrix of rows by rows."""

    solver: "Solver"
    weights: Array
    model: Stage
    left_out: HeldOut | None  # if the solve was asked for it
    method: str
    n_centers: int  # how many rows are kernel centres in the model

    @cached_property
    def residuals(self) -> Array:
        return residuals_of(self.model, self.solver.rows)

    @property
    def basis(self) -> Basis | Ensemble | None:
        """What makes the model's hidden layer, if it has one."""
        return None

    def carried_on(self) -> "Solution":
        """The final model. An approximate solver may spend more on it than on the solves that only judged the rows."""
        return self

    @property
    def reweighting(self) -> tuple[Array | bool, int]:
        """For a solver with a robust loss of its own: the weight that this gave each row, and its count of steps."""
        return True, 1


class Solver(ABC):
    rows: Rows

    @abstractmethod
    def solve(
        self, weights: Array, start: Solution | None = None, *, rough: bool = False, leave_one_out: bool = False
    ) -> Solution:
        """These weights replace the rows' own. A row of weight 0 has no effect, whatever its target.

        `start` is an earlier solution of this solver, and a `rough` solve need only be close enough to judge residuals
        by. Both only save time, and a solver may ignore them.
        """

    def held_out_residuals(self, solution: Solution, folds: Folds) -> Array:
        """For the final check, from models that know nothing of the row. They are NaN for a row that is not tested.

        Without folds, the solution has been asked to leave one out.
        """
        if folds or solution.left_out is None:
            return out_of_fold(self, solution.weights, folds, solution)
        return solution.left_out.residuals


def only(rows: Indices, weights: Array) -> Array:
    """These weights, with 0 for all other rows."""
    kept = np.zeros(len(weights))
    kept[rows] = weights[rows]
    return kept


def fold_solutions(
    solver: Solver, weights: Array, folds: Folds, start: Solution | None = None
) -> Iterator[tuple[Solution, Indices]]:
    """For each fold, a solve in which only its training rows have weight, and its test rows."""
    for train, test in folds:
        if weights[train].any():
            start = solver.solve(only(train, weights), start, rough=True)
            yield start, test


def out_of_fold(solver: Solver, weights: Array, folds: Folds, start: Solution | None = None) -> Array:
    """Each fold's test residuals, and NaN for the rows that no fold tests."""
    rows = solver.rows
    residuals = np.full((rows.n_rows, rows.n_targets), np.nan)
    for solution, test in fold_solutions(solver, weights, folds, start):
        X, Y, _ = rows.take(test)
        residuals[test] = Y - solution.model(X)
    return residuals
