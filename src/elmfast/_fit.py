"""One fit, from top to bottom. Every model that ends in a solve goes through `fit`."""

from typing import Any, NamedTuple

import numpy as np

from elmfast._data.rows import Rows
from elmfast._diagnosis.diagnose import diagnose
from elmfast._diagnosis.diagnosis import Diagnosis
from elmfast._diagnosis.folds import Holdout
from elmfast._families.base import Design, Family
from elmfast._report.check import check_on_held_out_rows
from elmfast._report.summary import summarise
from elmfast._robust.correntropy import Loss, Reweighted, solve_half_quadratic, solve_judged
from elmfast._solvers.base import Solution, Solver, out_of_fold
from elmfast._tuning.choose_kernel import choose_kernel
from elmfast._tuning.pilot import Pilot
from elmfast._uncertainty.intervals import Domain, calibration_of, fold_distances, landmark_count
from elmfast._uncertainty.levels import settings_of
from elmfast._uncertainty.probabilities import fit_slope


class Fit(NamedTuple):
    solution: Solution
    attributes: dict[str, Any]  # the estimator's fitted attributes


def fit(rows: Rows, family: Family, loss: Loss, holdout: Holdout, calibrate: bool) -> Fit:
    needs_held_out = calibrate or loss.judges
    family = family if rows.origins is None else family.for_encoded(rows.origins)

    # 1. Which rows count, and which must be held out together.
    merge, hold_out = family.needs_distinct_rows, needs_held_out or family.tunes
    diagnosis = diagnose(rows, holdout, family.standardize, merge, hold_out, family.tunes)

    # 2. A kernel, tuned on a sample, learns which inputs matter and finds the bad lab values.
    pilot = _run_pilot(diagnosis, family, loss.is_robust)
    diagnosis = diagnosis.judged(pilot.robust) if pilot else diagnosis

    # 3. The family settles its open choices, and the model is solved under the loss.
    design = family.design(diagnosis, pilot.kernel if pilot else None, needs_held_out)
    solved = _solve(design.solver, diagnosis, pilot, loss, calibrate)
    if family.tunes and diagnosis.robust is None and solved.weights is not None and solved.weights.min() == 0:
        # Bad values that the pilot missed have steered the choices, which are made again without them.
        diagnosis = diagnosis.judged(solved.weights)
        del design, solved  # or two sets of matrices would exist at once
        pilot = _run_pilot(diagnosis, family, judge=False)
        design = family.design(diagnosis, pilot.kernel if pilot else None, needs_held_out)
        solved = _solve(design.solver, diagnosis, pilot, loss, calibrate)
    diagnosis = diagnosis.judged(solved.weights)
    attributes = design.attributes | family.describe(solved.solution) | {"model_": solved.solution.model}
    if not loss.of_classes:
        attributes |= _weight_attributes(diagnosis, solved, loss, rows.n_rows)

    # 4. Held-out residuals calibrate the intervals or the probabilities, and tell how good the model is.
    return Fit(solved.solution, attributes | _assess(diagnosis, design, solved, loss, calibrate))


def _run_pilot(diagnosis: Diagnosis, family: Family, judge: bool) -> Pilot | None:
    request = family.pilot_request(diagnosis.rows.n_inputs)
    return None if request is None else choose_kernel(diagnosis, request, judge)


def _solve(solver: Solver, diagnosis: Diagnosis, pilot: Pilot | None, loss: Loss, calibrate: bool) -> Reweighted:
    robust, leave_one_out = diagnosis.robust, calibrate and not diagnosis.folds
    if loss.bandwidth is not None and (loss.name == "correntropy" or (loss.name == "auto" and robust is not None)):
        return solve_half_quadratic(solver, loss, leave_one_out)
    if loss.judges and not (pilot and pilot.judged_all):
        stiff = pilot is None and robust is None and loss.name == "correntropy"
        return solve_judged(solver, robust, diagnosis.in_time, loss.max_iter, stiff)
    n_rounds = min(pilot.n_rounds, loss.max_iter) if pilot and robust is not None else 1
    return Reweighted(robust, n_rounds, solver.solve(diagnosis.weights, leave_one_out=leave_one_out))


def _weight_attributes(diagnosis: Diagnosis, solved: Reweighted, loss: Loss, n_rows: int) -> dict[str, Any]:
    weights = None if solved.weights is None else diagnosis.in_users_rows(solved.weights)
    name = "squared" if weights is None and loss.name != "correntropy" else "correntropy"
    return {"loss_": name, "n_iter_": solved.n_iter, "n_samples_fit_": n_rows, "row_weights_": weights}


def _assess(diagnosis: Diagnosis, design: Design, solved: Reweighted, loss: Loss, calibrate: bool) -> dict[str, Any]:
    landmark_rows = diagnosis.spread_rows(landmark_count(diagnosis.rows.n_inputs))
    levels = diagnosis.rows.levels
    domain = Domain(diagnosis.summary, diagnosis.rows.take(landmark_rows).X, levels if levels.any() else None)
    if not calibrate:
        summary = summarise(diagnosis) if diagnosis.findings else None
        return {"domain_": domain, "calibration_": None, "summary_": summary}
    held_out = solved.solution.left_out
    if held_out is None or diagnosis.folds:
        held_out = out_of_fold(design.solver, solved.solution.weights, diagnosis.folds or (), solved.solution)
    if design.honest_residuals:
        held_out = design.honest_residuals(held_out)
    check = check_on_held_out_rows(diagnosis, held_out, loss.of_classes)
    attributes = {"domain_": domain, "summary_": summarise(diagnosis, check)}
    X, Y, weights = check.block
    if loss.of_classes:
        return attributes | {"probability_slope_": fit_slope(Y, check.residuals, weights)}
    distances = fold_distances(domain, landmark_rows, X, check.rows, diagnosis.folds)
    settings = settings_of(solved.solution.model, X, levels == 0)
    # A group's rows stand together, as a record's do.
    order = slice(None) if diagnosis.groups is None else np.argsort(diagnosis.groups[check.rows], kind="stable")
    dependent = diagnosis.kind != "independent"
    calibration = calibration_of(check.block.take(order), check.residuals[order], distances[order], dependent, settings)
    return attributes | {"calibration_": calibration}
