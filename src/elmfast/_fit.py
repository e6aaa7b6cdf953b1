"""One fit, from top to bottom. Every model that ends in a solve goes through `fit`, and differs only in its family."""

from typing import Any, Literal, NamedTuple

import numpy as np

from elmfast._choices import ScoreChoices
from elmfast._data.blocks import ENOUGH_ROWS, thinned
from elmfast._data.rows import Rows
from elmfast._diagnosis.diagnose import diagnose
from elmfast._diagnosis.diagnosis import Diagnosis
from elmfast._diagnosis.folds import Holdout
from elmfast._families.base import Design, Family
from elmfast._fitted import Fit
from elmfast._report.check import Check, calibrate_intervals, domain_of
from elmfast._report.summary import summarise
from elmfast._robust.correntropy import REJECTED, Loss, Solved, solve_under
from elmfast._robust.judge import Verdict
from elmfast._solvers.base import Solution
from elmfast._stages.warp import Warp, unwarped
from elmfast._tuning.warp import keeping_the_mean
from elmfast._types import Array
from elmfast._uncertainty.probabilities import fit_slope, less_flattering
from elmfast._uncertainty.score_map import mapped

_OUTWEIGHS = 0.01  # a share of a target's sum of squares
_CLEARLY_WORSE = 1.02  # a ratio of held-out errors


class Task(NamedTuple):
    """What the user asks for, besides the family's own parameters."""

    loss: Loss
    holdout: Holdout
    calibrates: bool
    of_classes: bool = False  # whether the targets are classes, as ±1
    score_map: Array | Literal[True] | None = None  # from the classes' scores to their logits. True fits one


class _Candidate(NamedTuple):
    diagnosis: Diagnosis  # with the last word on its rows
    family: Family
    design: Design
    solved: Solved
    warp: Warp | None
    check: Check | None


def fit(rows: Rows, family: Family, task: Task) -> tuple[Fit, Solution]:
    """The rows have been read. The solution is of the warped target, if there is a warp."""
    family, loss = family if rows.origins is None else family.for_encoded(rows.origins), task.loss

    if loss.warp and rows.n_targets > 1:
        raise ValueError(f"A given target_transform is for one target, and y has {rows.n_targets}.")

    # Diagnose: which rows count, and which must be held out together.
    holds_out = task.calibrates or loss.judges or family.tunes
    diagnosis = Diagnosis.of(rows, family.standardize, task.of_classes)
    diagnosis = diagnose(diagnosis, task.holdout, family.needs_distinct_rows, holds_out, family.tunes)

    # Judge: find the bad lab values before they can steer any choice.
    verdict = family.judge(diagnosis.warped(loss.warp), loss)

    # Tune, solve and check. A model that loses to a linear one on held-out rows gives way to it.
    best = _candidate(diagnosis, verdict, family, task)
    if (check := best.check) and check.error > _CLEARLY_WORSE * check.linear_error:
        best = _or_linear(best, check, task)
    return _report(best, task, rows.n_rows), best.solved.solution


def _steering(diagnosis: Diagnosis, verdict: Verdict[Any], loss: Loss) -> Array:
    """The rows to tune on. A value that outweighs many others has no say while it may yet prove to be a typo."""
    if verdict.is_final or not (loss.judges and verdict.n_rounds):
        return verdict.kept
    squares = (
        np.square((Y := diagnosis.rows.targets()) - np.median(thinned(Y, ENOUGH_ROWS), axis=0)) * verdict.kept[:, None]
    )
    share = max(_OUTWEIGHS, 100 / len(Y))
    return verdict.kept & (squares <= share * squares.sum(axis=0)).all(axis=1)


def _candidate(diagnosis: Diagnosis, verdict: Verdict[Any], family: Family, task: Task) -> _Candidate:
    loss = task.loss
    steered = diagnosis.judged(_steering(diagnosis, verdict, loss)).warped(loss.warp)
    design = family.tune(steered, verdict.witness, loss, task.calibrates or loss.judges)

    solved = solve_under(loss, design.solver, verdict, diagnosis.in_time, task.calibrates and not diagnosis.folds)
    if solved.trust is not None:
        diagnosis = diagnosis.judged(solved.trust >= REJECTED * solved.trust.max())
    if warp := design.warp or loss.warp:
        warp = keeping_the_mean(warp, diagnosis, solved.solution.model)

    check = _check(diagnosis, design, solved.solution, warp).with_score_map(task.score_map) if task.calibrates else None
    return _Candidate(diagnosis, family, design, solved, warp, check)


def _check(diagnosis: Diagnosis, design: Design, solution: Solution, warp: Warp | None) -> Check:
    check = Check.of(diagnosis, design.solver.held_out_residuals(solution, diagnosis.folds))
    _, Y, weights = check.block
    if design.optimism:
        return check._replace(residuals=less_flattering(Y, check.residuals, weights, design.optimism))
    return check._replace(residuals=warp.residuals(Y, check.residuals)) if warp else check


def _or_linear(best: _Candidate, check: Check, task: Task) -> _Candidate:
    """The same family with parameters that make it linear, on the same rows, if that really does better."""
    if task.loss.warp or (family := best.family.as_linear(check.linear_alpha)) is None:
        return best
    diagnosis = best.diagnosis.noting("A linear model did better, and took its place.")
    linear = _candidate(
        diagnosis,
        Verdict(diagnosis.kept, None, best.solved.n_iter),
        family,
        task._replace(loss=Loss(max_iter=task.loss.max_iter)),
    )
    return linear if linear.check and linear.check.error < check.error else best


def _report(candidate: _Candidate, task: Task, n_rows: int) -> Fit:
    """The held-out rows calibrate the intervals or the probabilities, and tell how good the model is."""
    diagnosis, family, design, (trust, n_iter, solution), warp, check = candidate
    model, domain, calibration, scores = unwarped(solution.model, warp), domain_of(diagnosis), None, None
    if warp:
        diagnosis = diagnosis.noting("The target is skewed, so it is fitted on a logarithmic scale, keeping its mean.")
    summary = summarise(diagnosis, check, model) if check or diagnosis.findings else None
    if check and check.score_map is not None:
        model, slope = mapped(model, check.score_map)
        scores = ScoreChoices(slope, check.score_map)
    elif check and task.of_classes:
        scores = ScoreChoices(fit_slope(check.block.Y, check.residuals, check.block.weights)[0])
    else:
        calibration = check and calibrate_intervals(diagnosis, check, model, domain)
        model = family.restrained(model, diagnosis)
    return Fit(
        np.arange(diagnosis.rows.n_targets),
        model,
        domain,
        design.choices(solution),
        design.alpha,
        solution.basis,
        "squared" if trust is None else "correntropy",
        n_iter,
        n_rows,
        None if trust is None else diagnosis.in_users_rows(trust),
        warp,
        calibration,
        scores,
        summary,
    )
