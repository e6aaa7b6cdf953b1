"""A model's errors on held-out rows, beside those of the simplest models on the same rows."""

from typing import NamedTuple

import numpy as np

from elmfast._data.rows import Block, evenly
from elmfast._diagnosis.diagnosis import Diagnosis
from elmfast._robust.correntropy import ACCEPTED
from elmfast._solvers.base import HeldOut
from elmfast._tuning.linear import simple_residuals
from elmfast._types import Array, Indices

_CHECKED_ROWS = 4000


class Check(NamedTuple):
    rows: Indices
    block: Block
    of_classes: bool  # whether the targets are classes, as ±1
    # Each as (rows, targets), from a fit that has not seen the row.
    residuals: Array
    linear_residuals: Array
    mean_residuals: Array
    linear_alpha: float

    def _error(self, residuals: Array) -> float:
        """The geometric mean of the targets' RMSEs."""
        return float(np.exp(np.log(np.average(np.square(residuals), 0, self.block.weights) + 1e-300).mean() / 2))

    @property
    def error(self) -> float:
        return self._error(self.residuals)

    @property
    def linear_error(self) -> float:
        return self._error(self.linear_residuals)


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
