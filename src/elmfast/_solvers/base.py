"""What the loops, the tuning and the intervals may ask of a solver."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from elmfast._data.rows import Block, Rows
from elmfast._features.stages import Stage
from elmfast._types import Array, Indices

Folds = Sequence[tuple[Indices, Indices]]


class HeldOut(NamedTuple):
    residuals: Array  # (rows, targets), each from a fit without that row; NaN where no fold tests the row
    deviation: Array | float = 1.0  # each residual's expected size, in units of the noise


def _residuals_of(model: Stage, block: Block) -> Array:
    return block.Y - model(block.X)


def residuals_of(model: Stage, rows: Rows) -> Array:
    return rows.map_rows(partial(_residuals_of, model))


class Solver(ABC):
    """Minimises Σ wᵢ‖yᵢ - f(xᵢ)‖² + alpha·‖f‖² over its rows, with an unpenalised intercept if it has one.

    It keeps its last solution, and whatever makes the next one cheaper.
    """

    rows: Rows
    weights: Array | None  # of the last solve
    model: Stage

    @abstractmethod
    def solve(self, weights: Array | None) -> None:
        """These weights replace the rows' own. A row of weight 0 has no effect, whatever its target."""

    @abstractmethod
    def _leave_one_out(self) -> HeldOut: ...

    def residuals(self) -> Array:
        return residuals_of(self.model, self.rows)

    def held_out(self, folds: Folds | None = None) -> HeldOut:
        """Out-of-sample residuals under the last weights: leave-one-out, or a refit for each fold.

        After folds, `model` is the last fold's.
        """
        if folds is None:
            return self._leave_one_out()
        weights = np.ones(self.rows.n_rows) if self.weights is None else self.weights
        residuals = np.full((self.rows.n_rows, self.rows.n_targets), np.nan)
        for train, test in folds:
            in_fold = np.zeros_like(weights)
            in_fold[train] = weights[train]
            if in_fold.any():
                self.solve(in_fold)
                residuals[test] = _residuals_of(self.model, self.rows.take(test))
        self.weights = weights
        return HeldOut(residuals)
