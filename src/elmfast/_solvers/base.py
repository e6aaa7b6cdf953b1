"""What the loops, the tuning and the intervals may ask of a solver."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from elmfast._data.rows import Block, Rows
from elmfast._stages.core import Chain, Expansion, Radial, Stage, Sum
from elmfast._types import Array, Indices

Folds = Sequence[tuple[Indices, Indices]]


class HeldOut(NamedTuple):
    residuals: Array  # (rows, targets), each from a fit without that row; NaN where no fold tests the row
    deviation: Array | float = 1.0  # each residual's expected size, in units of the noise


def _residuals_of(model: Stage, block: Block) -> Array:
    return block.Y - model(block.X)


def residuals_of(model: Stage, rows: Rows) -> Array:
    return rows.map_rows(partial(_residuals_of, model))


def _count_centers(stage: Stage) -> int:
    if isinstance(stage, Chain | Sum):
        return max(map(_count_centers, stage.stages if isinstance(stage, Chain) else stage.branches), default=0)
    return stage.nodes.n_nodes if isinstance(stage, Expansion) and isinstance(stage.nodes, Radial) else 0


class Solver(ABC):
    """Minimises Σ wᵢ‖yᵢ - f(xᵢ)‖² + alpha·‖f‖² over its rows, with an unpenalised intercept if it has one.

    It keeps its last solution, and whatever makes the next one cheaper.
    """

    rows: Rows
    weights: Array | None  # of the last solve
    model: Stage
    method = "direct"  # how the last solve was done

    @property
    def n_centers(self) -> int:
        """How many rows are kernel centres in `model`."""
        return _count_centers(self.model)

    @abstractmethod
    def solve(self, weights: Array | None) -> None:
        """These weights replace the rows' own. A row of weight 0 has no effect, whatever its target."""

    def approach(self, weights: Array | None) -> None:
        """A solve that is only close enough to judge residuals by. `finish` completes the last one."""
        self.solve(weights)

    def finish(self) -> None:  # noqa: B027
        """Only an iterative solver has anything left to do."""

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
                self.approach(in_fold)
                residuals[test] = _residuals_of(self.model, self.rows.take(test))
        self.weights = weights
        return HeldOut(residuals)
