"""One fit, from top to bottom. Every model that ends in a solve goes through `fit`."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from elmfast._data.rows import Rows
from elmfast._diagnosis.diagnose import diagnose
from elmfast._diagnosis.diagnosis import Diagnosis
from elmfast._diagnosis.folds import Holdout
from elmfast._families.base import Design, Family
from elmfast._report.calibrate import calibrated, domain_of
from elmfast._report.check import Check, check_on_held_out_rows
from elmfast._report.summary import summarise
from elmfast._robust.correntropy import Loss, Reweighted, solve_half_quadratic, solve_judged
from elmfast._solvers.base import Solution, Solver, out_of_fold
from elmfast._stages.core import Stage
from elmfast._stages.warp import Warp, unwarped
from elmfast._tuning.choose_kernel import choose_kernel
from elmfast._tuning.pilot import Pilot
from elmfast._tuning.warp import choose_warp, keeping_the_mean
from elmfast._types import Array

_FELT = 0.01  # a share of the target's variance
_CLEARLY_WORSE = 1.02  # a ratio of held-out errors


class Fit(NamedTuple):
    solution: Solution  # of the warped target, if there is a warp
    attributes: dict[str, Any]  # the estimator's fitted attributes


class _Candidate(NamedTuple):
    diagnosis: Diagnosis  # with the verdict on its rows
    family: Family
    design: Design
    solved: Reweighted
    warp: Warp | None

    @property
    def model(self) -> Stage:
        return unwarped(self.solved.solution.model, self.warp)


def fit(rows: Rows, family: Family, loss: Loss, holdout: Holdout, calibrate: bool) -> Fit:
    family = family if rows.origins is None else family.for_encoded(rows.origins)

    # 1. Which rows count, and which must be held out together.
    hold_out = calibrate or loss.judges or family.tunes
    diagnosis = diagnose(rows, holdout, family.standardize, family.needs_distinct_rows, hold_out, family.tunes)

    # 2. Find the bad lab values, settle the open choices, and solve.
    best = _choose_and_solve(diagnosis, family, loss, calibrate)

    # 3. The model must not lose to a linear one on held-out rows.
    check = _check(best, loss) if calibrate else None
    if check and check.error > _CLEARLY_WORSE * check.linear_error:
        best, check = _floored(best, check, family, loss)

    # 4. The same rows calibrate the intervals or the probabilities, and tell how good the model is.
    diagnosis, solution = best.diagnosis, best.solved.solution
    attributes = best.design.attributes | family.describe(solution)
    attributes |= {"model_": best.model, "domain_": domain_of(diagnosis)}
    if not loss.of_classes:
        attributes |= _loss_attributes(best, loss, rows.n_rows)
        attributes["model_"] = best.family.restrained(best.model, diagnosis)
    if check:
        attributes |= calibrated(diagnosis, check, best.model, attributes["domain_"])
    attributes["summary_"] = summarise(diagnosis, check, best.model) if check or diagnosis.findings else None
    return Fit(solution, attributes)


def _choose_and_solve(diagnosis: Diagnosis, family: Family, loss: Loss, calibrate: bool) -> _Candidate:
    # A kernel, tuned on a sample, learns which inputs matter, finds the bad lab values and tries a warp.
    pilot, warp = None, None if loss.warp is True else loss.warp
    if request := family.pilot_request(diagnosis.rows.n_inputs):
        pilot = choose_kernel(diagnosis.warped(warp), request, loss.is_robust and diagnosis.robust is None)
        diagnosis = diagnosis if pilot.robust is None else diagnosis.judged(pilot.robust)
        if loss.warp is True:
            pilot, warp = choose_warp(diagnosis, request, pilot)

    warped = diagnosis.warped(warp)
    design = family.design(warped, pilot.kernel if pilot else None, calibrate or loss.judges)
    solved = design.solved or _solve(design.solver, warped, pilot, loss, calibrate)
    missed = (
        diagnosis.robust is None and solved.weights is not None and _have_steered(diagnosis, pilot, solved.weights == 0)
    )
    diagnosis = diagnosis.judged(solved.weights)
    if missed and family.tunes and not design.solved:  # bad values have steered the choices: make them again
        del design, solved
        return _choose_and_solve(diagnosis, family, loss, calibrate)
    if warp is not None:
        warp = keeping_the_mean(warp, diagnosis, solved.solution.model)
        diagnosis = diagnosis.noting("The target is skewed, so it is fitted on a logarithmic scale, keeping its mean.")
    return _Candidate(diagnosis, family, design, solved, warp)


def _have_steered(diagnosis: Diagnosis, pilot: Pilot | None, bad: Array) -> bool:
    """A few mild bad values that the pilot never saw have not, and a large table is dear to fit twice."""
    if not bad.any() or pilot is None or pilot.tested is None or bad[pilot.tested.indices].any():
        return bool(bad.any())
    usual = pilot.tested.block.Y
    squares = np.square(diagnosis.rows.take(np.flatnonzero(bad)).Y - usual.mean(axis=0)).sum(axis=0)
    return bool((squares > _FELT * diagnosis.n_counted * usual.var(axis=0)).any())


def _solve(solver: Solver, diagnosis: Diagnosis, pilot: Pilot | None, loss: Loss, calibrate: bool) -> Reweighted:
    robust, leave_one_out = diagnosis.robust, calibrate and not diagnosis.folds
    if loss.bandwidth is not None and (loss.name == "correntropy" or (loss.name == "auto" and robust is not None)):
        return solve_half_quadratic(solver, loss, leave_one_out)
    if loss.judges and not (pilot and pilot.judged_all):
        stiff = pilot is None and robust is None and loss.name == "correntropy"
        if robust is None and pilot and pilot.n_rounds:
            robust = np.ones(solver.rows.n_rows)  # the pilot found none, so bad values are too rare to blur the fit
        return solve_judged(solver, robust, diagnosis.in_time, loss.max_iter, stiff)
    n_rounds = min(pilot.n_rounds or 1, loss.max_iter) if pilot and robust is not None else 1
    return Reweighted(robust, n_rounds, solver.solve(diagnosis.weights, leave_one_out=leave_one_out))


def _check(candidate: _Candidate, loss: Loss) -> Check:
    diagnosis, _, design, (_, _, solution), warp = candidate
    held_out = solution.left_out
    if held_out is None or diagnosis.folds:
        held_out = out_of_fold(design.solver, solution.weights, diagnosis.folds or (), solution)
    if design.honest_residuals:
        held_out = design.honest_residuals(held_out)
    check = check_on_held_out_rows(diagnosis, held_out, loss.of_classes).with_score_map(loss.score_map)
    return check if warp is None else check._replace(residuals=warp.residuals(check.block.Y, check.residuals))


def _floored(best: _Candidate, check: Check, family: Family, loss: Loss) -> tuple[_Candidate, Check]:
    linear_family = family.as_linear(check.linear_alpha)
    if linear_family is None or isinstance(loss.warp, Warp):
        return best, check
    findings = best.diagnosis.findings[: -1 if best.warp else None]
    diagnosis = replace(best.diagnosis, findings=findings).noting("A linear model did better, and took its place.")
    linear = _choose_and_solve(diagnosis, linear_family, Loss("squared"), True)
    linear_check = _check(linear, loss)
    return (linear, linear_check) if linear_check.error < check.error else (best, check)


def _loss_attributes(candidate: _Candidate, loss: Loss, n_rows: int) -> dict[str, Any]:
    diagnosis, _, _, solved, warp = candidate
    weights = None if solved.weights is None else diagnosis.in_users_rows(solved.weights)
    return {
        "loss_": "squared" if weights is None and loss.name != "correntropy" else "correntropy",
        "n_iter_": solved.n_iter,
        "n_samples_fit_": n_rows,
        "row_weights_": weights,
        "calibration_": None,
        "target_transform_": warp and np.array([warp.origin, warp.unit, warp.top, warp.gain]),
    }
