"""One fit, from top to bottom. Every model that ends in a solve goes through `fit`, and differs only in its family."""

from typing import Any, Literal, NamedTuple

import numpy as np

from elmfast._choices import ScoreChoices, slope_of
from elmfast._data.blocks import ENOUGH_ROWS, thinned
from elmfast._data.rows import Rows
from elmfast._diagnosis.diagnose import diagnose
from elmfast._diagnosis.diagnosis import Diagnosis
from elmfast._diagnosis.folds import Holdout
from elmfast._families.base import Design, Family
from elmfast._fitted import Fit
from elmfast._numbers import HUGE, TINY_ROOT
from elmfast._partners.nearness import nearness_gate, with_near_partner
from elmfast._partners.trees import tree_partner
from elmfast._report.check import Check, calibrate_intervals, domain_of
from elmfast._report.summary import summarise
from elmfast._robust.correntropy import REJECTED, Loss, Solved, solve_under
from elmfast._robust.judge import Verdict
from elmfast._solvers.base import Solution
from elmfast._stages.partners import Partner
from elmfast._stages.warp import Warp
from elmfast._tuning.bounds import limits_of
from elmfast._types import Array
from elmfast._uncertainty.probabilities import fit_slope, less_flattering

_OUTWEIGHS = 0.01  # a share of a target's sum of squares


class Task(NamedTuple):
    """What the user asks for, besides the family's own parameters."""

    loss: Loss
    holdout: Holdout
    calibrates: bool
    of_classes: bool = False  # whether the targets are classes, as ±1
    score_map: Array | Literal[True] | None = None  # from the classes' scores to their logits. True fits one
    partners: tuple[Partner, ...] | None = None  # None leaves them to the data
    bounds: Any = None  # of the predictions: the parameter of that name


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

    # A bad lab value is as bad at the largest size that can be squared.
    if loss.judges and np.abs(Y := rows.targets()).max() > 1 / TINY_ROOT:
        rows = rows.with_targets(Y.clip(-1 / TINY_ROOT, 1 / TINY_ROOT))

    # Diagnose: which rows count, and which must be held out together.
    holds_out = task.calibrates or loss.judges or family.tunes
    diagnosis = Diagnosis.of(rows, family.standardize, task.of_classes)
    diagnosis = diagnose(diagnosis, task.holdout, family.needs_distinct_rows, holds_out, family.tunes)

    best = _best_candidate(diagnosis, family, task)
    # Leave-one-out tells the fast solve whether to carry on, and in a record it always seems to gain.
    solution = best.solved.solution if diagnosis.in_time else best.solved.solution.carried_on()
    fitted, check = _report(best._replace(solved=best.solved._replace(solution=solution)), family, task, rows.n_rows)
    if check and fitted.domain and not task.of_classes:
        fitted = fitted.but(calibration=calibrate_intervals(best.diagnosis, check, fitted.model, fitted.domain))

    # Where the folds are only our guess, the next row may as well lie among the training rows. The verdict stands.
    is_guess = diagnosis.scheme and task.holdout.splits is task.holdout.groups is None
    if is_guess and task.partners is None and family.is_open and (gate := nearness_gate(best.diagnosis)):
        task = task._replace(loss=loss._replace(name="squared"))
        among = _best_candidate(best.diagnosis.as_independent(), family, task)
        fitted = with_near_partner(fitted, _report(among, family, task, rows.n_rows)[0], gate)
    return fitted.but(model=fitted.around(solution.model)), solution


def _best_candidate(diagnosis: Diagnosis, family: Family, task: Task) -> _Candidate:
    # Judge: find the bad lab values before they can steer any choice.
    verdict = family.judge(diagnosis.warped(task.loss.warp), task.loss)

    # Tune, solve and check. A model that loses to a linear one on held-out rows gives way to it.
    best = _candidate(diagnosis, verdict, family, task)
    if (check := best.check) and check.error > family.linear_margin * check.linear_error:
        return _or_linear(best, check, task)
    return best


def _steering(diagnosis: Diagnosis, verdict: Verdict[Any], loss: Loss) -> Array:
    """The rows to tune on. A value that outweighs many others has no say while it may yet prove to be a typo."""
    if verdict.is_final or not (loss.judges and verdict.n_rounds):
        return verdict.kept
    offsets = (Y := diagnosis.rows.targets()) - np.median(thinned(Y, ENOUGH_ROWS), axis=0)
    squares = np.square(offsets.clip(-HUGE, HUGE)) * verdict.kept[:, None]
    share = max(_OUTWEIGHS, 100 / len(Y))
    return verdict.kept & (squares <= share * squares.sum(axis=0)).all(axis=1)


def _candidate(diagnosis: Diagnosis, verdict: Verdict[Any], family: Family, task: Task) -> _Candidate:
    loss = task.loss
    steered = diagnosis.judged(_steering(diagnosis, verdict, loss)).warped(loss.warp)
    design = family.tune(steered, verdict.witness, loss, task.calibrates or loss.judges)

    solved = solve_under(loss, design.solver, verdict, diagnosis.in_time, task.calibrates and not diagnosis.folds)
    if solved.trust is not None:
        diagnosis = diagnosis.judged(solved.trust >= REJECTED * solved.trust.max())
    warp, check = design.warp or loss.warp, None
    if task.calibrates:
        check = Check.of(diagnosis, design.solver.held_out_residuals(solved.solution, diagnosis.folds))
    if design.warp:
        # The rows that a model has learned would flatter it, and leave new rows too low.
        X, Y, weights = check.block if check else diagnosis.good_rows.spread(ENOUGH_ROWS)
        fitted = design.warp(Y) - check.residuals if check else solved.solution.model(X)
        warp = design.warp.keeping_the_mean(Y, fitted, weights)
    return _Candidate(diagnosis, family, design, solved, warp, check and _honest(check, design, warp, task))


def _honest(check: Check, design: Design, warp: Warp | None, task: Task) -> Check:
    """In the target's own units, and without what the tuning has gained on these very rows."""
    _, Y, weights = check.block
    if design.optimism:
        check = check._replace(residuals=less_flattering(Y, check.residuals, weights, design.optimism))
    return (
        check._replace(residuals=warp.residuals(Y, check.residuals)) if warp else check.with_score_map(task.score_map)
    )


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
    return linear if linear.check and linear.check.error < check.error / min(1, family.linear_margin) else best


def _report(candidate: _Candidate, family: Family, task: Task, n_rows: int) -> tuple[Fit, Check | None]:
    """The held-out rows calibrate the probabilities, and tell how good the model is. The check includes any trees."""
    diagnosis, _, design, (trust, n_iter, solution), warp, check = candidate
    domain, scores, partners = domain_of(diagnosis), None, task.partners or ()
    if warp:
        diagnosis = diagnosis.noting("The target is skewed, so it is fitted on a logarithmic scale, keeping its mean.")
    if check and check.score_map is not None:
        scores = ScoreChoices(slope_of(check.score_map), check.score_map)
    elif check and task.of_classes:
        scores = ScoreChoices(fit_slope(check.block.Y, check.residuals, check.block.weights)[0])
    takes_trees = task.partners is None and family.is_open and family.takes_trees
    if check and takes_trees and (found := tree_partner(diagnosis, check, scores)):
        partners, check = (found[0],), found[1]
        diagnosis = diagnosis.noting(f"Boosted trees take {partners[0].share:.0%} of each prediction.")
    fitted = Fit(
        np.arange(diagnosis.rows.n_targets),
        solution.model,
        domain,
        design.choices(solution),
        design.alpha,
        solution.basis,
        "squared" if trust is None else "correntropy",
        n_iter,
        n_rows,
        None if trust is None else diagnosis.in_users_rows(trust),
        warp,
        scores=scores,
        partners=partners,
        was_judged=task.loss.judges,
        limits=limits_of(diagnosis, task.bounds),
    )
    model = fitted.around(solution.model)
    summary = summarise(diagnosis, check, model) if check or diagnosis.findings else None
    return fitted.but(model=model, summary=summary), check
