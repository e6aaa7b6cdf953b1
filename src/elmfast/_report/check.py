"""A model's errors on held-out rows, beside those of the simplest models on the same rows."""

from typing import Literal, NamedTuple

import numpy as np

from elmfast._data.blocks import ENOUGH_ROWS, Block, thinned
from elmfast._diagnosis.diagnosis import Diagnosis
from elmfast._stages.core import Stage
from elmfast._tuning.linear import simple_residuals
from elmfast._tuning.ridge_walk import log_cost
from elmfast._types import Array, Indices
from elmfast._uncertainty.intervals import Calibration, Domain, calibration_of, fold_distances, landmark_count
from elmfast._uncertainty.levels import settings_of
from elmfast._uncertainty.probabilities import less_flattering
from elmfast._uncertainty.score_map import fit_score_map, mapped_log_loss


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

    @classmethod
    def of(cls, diagnosis: Diagnosis, residuals: Array) -> "Check":
        """Bad lab values are left out: a user's next rows are to be compared with their true values."""
        rows = diagnosis.counted
        rows = thinned(rows[(np.isfinite(residuals[:, 0]) & diagnosis.kept)[rows]], ENOUGH_ROWS)
        return cls(
            rows, diagnosis.rows.take(rows), diagnosis.of_classes, residuals[rows], *simple_residuals(diagnosis, rows)
        )

    def with_score_map(self, score_map: Array | Literal[True] | None) -> "Check":
        """True fits one to these rows. They have then chosen the ridge and the slope, so their errors are raised."""
        if score_map is not True:
            return self._replace(score_map=score_map)
        _, Y, weights = self.block
        residuals = less_flattering(Y, self.residuals, weights, 2 / len(Y))
        return self._replace(residuals=residuals, score_map=fit_score_map(Y, residuals, weights))

    @property
    def error(self) -> float:
        """The log loss, or the geometric mean of the targets' RMSEs."""
        if self.score_map is not None:
            return mapped_log_loss(self.score_map, self.block.Y, self.residuals, self.block.weights)
        return float(np.exp(log_cost(self.block, self.residuals, self.of_classes) / (1 if self.of_classes else 2)))

    @property
    def linear_error(self) -> float:
        linear = self._replace(residuals=self.linear_residuals)
        return linear.with_score_map(None if self.score_map is None else True).error


def _landmark_rows(diagnosis: Diagnosis) -> Indices:
    return diagnosis.spread_rows(landmark_count(diagnosis.rows.n_inputs))


def domain_of(diagnosis: Diagnosis) -> Domain:
    rows = diagnosis.rows
    return Domain(diagnosis.summary, rows.take(_landmark_rows(diagnosis)).X, rows.levels if rows.levels.any() else None)


def calibrate_intervals(diagnosis: Diagnosis, check: Check, model: Stage, domain: Domain) -> Calibration:
    distances = fold_distances(domain, _landmark_rows(diagnosis), check.block.X, check.rows, diagnosis.folds)
    settings = settings_of(model, check.block.X, diagnosis.rows.levels == 0)
    # A group's rows then stand together, as a record's do.
    order = slice(None) if diagnosis.groups is None else np.argsort(diagnosis.groups[check.rows], kind="stable")
    block, dependent = check.block.take(order), diagnosis.kind != "independent"
    calibration = calibration_of(block, check.residuals[order], distances[order], dependent, settings)
    return calibration.for_the_future() if diagnosis.in_time else calibration
