"""A model's errors on held-out rows, beside those of the simplest models on the same rows."""

from typing import Literal, NamedTuple

import numpy as np

from elmfast._data.rows import Block, evenly
from elmfast._diagnosis.diagnosis import Diagnosis
from elmfast._robust.correntropy import ACCEPTED
from elmfast._solvers.base import HeldOut
from elmfast._tuning.linear import simple_residuals
from elmfast._types import Array, Indices
from elmfast._uncertainty.probabilities import held_out_log_loss, less_flattering
from elmfast._uncertainty.score_map import fit_score_map, mapped_log_loss

_CHECKED_ROWS = 4000
_CHOICES = 2  # the ridge and the slope


class Check(NamedTuple):
    rows: Indices
    block: Block
    of_classes: bool  # whether the targets are classes, as ±1
    # Each as (rows, targets), from a fit that has not seen the row.
    residuals: Array
    linear_residuals: Array
    mean_residuals: Array
    linear_alpha: float
    score_map: Array | None = None  # of a classifier that has one

    def _error(self, residuals: Array) -> float:
        """The geometric mean of the targets' RMSEs."""
        return float(np.exp(np.log(np.average(np.square(residuals), 0, self.block.weights) + 1e-300).mean() / 2))

    def _log_loss(self, residuals: Array, score_map: Array | None) -> float:
        scored = self.block.Y, residuals, self.block.weights
        return held_out_log_loss(*scored) if score_map is None else mapped_log_loss(score_map, *scored)

    def with_score_map(self, score_map: Array | Literal[True] | None) -> "Check":
        """True fits one. The rows then flatter it, and the ridge that they chose."""
        if score_map is not True:
            return self._replace(score_map=score_map)
        _, Y, weights = self.block
        residuals = less_flattering(Y, self.residuals, weights, _CHOICES / len(Y))
        return self._replace(residuals=residuals, score_map=fit_score_map(Y, residuals, weights))

    @property
    def error(self) -> float:
        """The log loss, for classes."""
        return self._log_loss(self.residuals, self.score_map) if self.of_classes else self._error(self.residuals)

    @property
    def linear_error(self) -> float:
        linear = self._replace(residuals=self.linear_residuals)
        return linear.with_score_map(None if self.score_map is None else True).error


def check_on_held_out_rows(diagnosis: Diagnosis, held_out: HeldOut, of_classes: bool) -> Check:
    """Bad lab values are left out: a user's next rows are to be compared with their true values."""
    rows = diagnosis.spread_rows(20_000) if not diagnosis.folds else diagnosis.counted
    rows = rows[np.isfinite(held_out.residuals[rows, 0])]
    if diagnosis.robust is not None:
        rows = rows[diagnosis.robust[rows] >= ACCEPTED * diagnosis.robust[rows].max()]
    rows = rows[evenly(len(rows), _CHECKED_ROWS)]
    return Check(
        rows, diagnosis.rows.take(rows), of_classes, held_out.residuals[rows], *simple_residuals(diagnosis, rows)
    )
