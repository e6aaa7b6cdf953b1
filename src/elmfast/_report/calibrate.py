"""From held-out errors to intervals or probabilities, and from the training rows to the known domain."""

from typing import Any

import numpy as np

from elmfast._diagnosis.diagnosis import Diagnosis
from elmfast._report.check import Check
from elmfast._stages.core import Stage
from elmfast._types import Indices
from elmfast._uncertainty.intervals import Domain, calibration_of, fold_distances, landmark_count
from elmfast._uncertainty.levels import settings_of
from elmfast._uncertainty.probabilities import fit_slope
from elmfast._uncertainty.score_map import mapped


def _landmark_rows(diagnosis: Diagnosis) -> Indices:
    return diagnosis.spread_rows(landmark_count(diagnosis.rows.n_inputs))


def domain_of(diagnosis: Diagnosis) -> Domain:
    rows = diagnosis.rows
    return Domain(diagnosis.summary, rows.take(_landmark_rows(diagnosis)).X, rows.levels if rows.levels.any() else None)


def calibrated(diagnosis: Diagnosis, check: Check, model: Stage, domain: Domain) -> dict[str, Any]:
    """The fitted attributes that say how sure a prediction is."""
    X, Y, weights = check.block
    if check.score_map is not None:
        model, slope = mapped(model, check.score_map)
        return {"model_": model, "probability_slope_": slope, "score_map_": check.score_map}
    if check.of_classes:
        return {"probability_slope_": fit_slope(Y, check.residuals, weights), "score_map_": None}
    distances = fold_distances(domain, _landmark_rows(diagnosis), X, check.rows, diagnosis.folds)
    settings = settings_of(model, X, diagnosis.rows.levels == 0)
    # A group's rows then stand together, as a record's do.
    order = slice(None) if diagnosis.groups is None else np.argsort(diagnosis.groups[check.rows], kind="stable")
    block, dependent = check.block.take(order), diagnosis.kind != "independent"
    calibration = calibration_of(block, check.residuals[order], distances[order], dependent, settings)
    return {"calibration_": calibration.for_the_future() if diagnosis.in_time else calibration}
