"""What the judge of lab values is shown of a fuzzy fit: each row's distance to the nearest regime."""

from functools import partial

import numpy as np

from elmfast._data.blocks import Block
from elmfast._data.rows import Rows
from elmfast._ext import linalg
from elmfast._fuzzy.solver import residuals_by_model, scaled_errors
from elmfast._fuzzy.trials import Trial
from elmfast._numbers import ROUNDING
from elmfast._solvers.base import HeldOut
from elmfast._solvers.factor import factor_ridged, row_squares
from elmfast._types import Array, Indices


def _difficulty(rows: Rows, trial: Trial, sampled: Indices) -> Array:
    """How hard each row is to predict, from its leverage among the sample's rows. A polynomial's can be vast."""
    space, weights = trial.solver.space, trial.solver.rows.weights
    alpha = trial.solver.start.alpha / weights.mean()
    factor = factor_ridged(lambda: linalg.syrk(space.Z.T), alpha)

    def leverage_of(block: Block) -> Array:
        return row_squares(factor.whiten(linalg.matmul(space.hidden(block.X) - space.mean, space.axes)))

    leverage = rows.map_rows(leverage_of)
    leverage[sampled] /= np.maximum(1 - leverage[sampled], ROUNDING)
    return np.sqrt(1 + leverage)


def from_nearest_regime(rows: Rows, trial: Trial, sampled: Indices) -> HeldOut:
    """For all rows. The trial was run on the `sampled` ones, which get the residuals of its folds."""
    model = trial.solution.model
    residuals = rows.map_rows(partial(residuals_by_model, model))
    residuals[sampled[trial.tested]] = trial.residuals[1]
    nearest = scaled_errors(residuals, trial.solver.setting.targets).argmin(axis=1)
    predictions = rows.map_rows(lambda block: model(block.X))
    # What a model predicts beyond every lab value is its own fault, not the lab's.
    Y = rows.targets()
    residuals = residuals[np.arange(len(Y)), nearest].clip(Y - Y.max(axis=0), Y - Y.min(axis=0))
    return HeldOut(residuals, _difficulty(rows, trial, sampled), predictions)
