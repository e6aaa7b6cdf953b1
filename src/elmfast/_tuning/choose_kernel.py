"""The whole search for a kernel: stale lab values out, marginal likelihood, then a check on held-out folds."""

from dataclasses import replace
from itertools import product

import numpy as np

from elmfast._data.rows import evenly
from elmfast._diagnosis.folds import by_group
from elmfast._diagnosis.study import Sample, Study
from elmfast._ext.runtime import parallel_map
from elmfast._solvers.base import Folds
from elmfast._tuning.kernel_search import KernelChoice, KernelRequest, search_kernel
from elmfast._tuning.patches import PATCH_ROWS
from elmfast._types import Array

_CHECKED_ROWS = 1024
_SHRINKS = (1.0, 0.1, 0.01, 1e-3, 1e-5)  # of the Gaussians against the noise: the last leaves a linear model
_LINEAR_FREEDOMS = (0.1, 100.0)  # the linear weight over the ridge
_EXPECTED_SHRINK_IN_TIME = 0.03
_BOLDER, _SAFER = 0.15, 0.06  # what a decade of shrinking costs each way, in log squared error


def _squared_errors(choice: KernelChoice, sample: Sample, weights: Array, folds: Folds, fit_intercept: bool) -> Array:
    solver = choice.solver(sample.block, fit_intercept)
    solver.weights = weights
    return np.square(solver.held_out(folds).residuals)


def _discard_stale_rows(study: Study, request: KernelRequest, runs: Array) -> None:
    """A carried value is true only where its run starts, if a model of the starts does worse on the other rows."""
    starts = np.concatenate([[True], np.diff(runs) > 0])
    counted = study.spread_rows(len(runs))
    first, later = (
        rows[evenly(len(rows), PATCH_ROWS)] for rows in (counted[starts[counted]], counted[~starts[counted]])
    )
    if min(len(first), len(later)) < 8:
        return
    choice = search_kernel(study, request, study.sample_at(first), find_outliers=False)
    both = study.sample_at(np.union1d(first, later))
    is_start = starts[both.indices]
    errors = _squared_errors(choice, both, 1.0 * is_start, by_group(runs)(both.indices), study.fit_intercept)
    sizes = np.sqrt(errors / both.block.Y.var(axis=0).clip(1e-300)).mean(axis=1).clip(max=2)
    fresh, stale = sizes[is_start], sizes[~is_start]
    standard_error = np.sqrt(fresh.var() / len(fresh) + stale.var() / len(stale))
    # A blind guess scores 0.8. If the starts alone say that little, as at the start of a batch, all rows are needed.
    if fresh.mean() < 0.7 and stale.mean() - fresh.mean() > 2 * standard_error:
        study.discard(~starts)


def _shrink_on_folds(study: Study, request: KernelRequest, choice: KernelChoice, sample: Sample) -> KernelChoice:
    """Likelihood treats rows as independent. Folds tell how far to fall back towards a linear model instead."""
    if not (folds := study.folds_of(sample)):
        return choice
    weights = np.ones(len(sample.indices)) if sample.block.weights is None else sample.block.weights
    freedoms = [freedom / weights.mean() for freedom in _LINEAR_FREEDOMS if request.linear_weight is None]
    if not (freedoms and study.in_time):
        freedoms.append(choice.inputs.linear_weight / choice.alpha)
    candidates = []
    for shrink, freedom in product(_SHRINKS, freedoms):
        alpha = choice.alpha / shrink
        linear_weight = freedom * alpha if request.linear_weight is None else request.linear_weight
        candidates.append(choice._replace(alpha=alpha, inputs=replace(choice.inputs, linear_weight=linear_weight)))

    def error(candidate: KernelChoice) -> float:
        errors = _squared_errors(candidate, sample, weights, folds, study.fit_intercept)
        return float(np.mean([np.log(weights[test] @ errors[test] + 1e-300).mean() for _, test in folds]))

    # Folds are noisy judges, so a candidate pays for each decade from what is expected. The future lies further off
    # than any fold, and so asks for more shrinking than the folds show.
    expected = _EXPECTED_SHRINK_IN_TIME if study.in_time else 1.0
    decades = np.log10(np.repeat(_SHRINKS, len(freedoms)) / expected)
    surprise = np.maximum(_BOLDER * decades, -_SAFER * decades)
    return candidates[int(np.argmin(parallel_map(error, candidates) + surprise))]


def choose_kernel(study: Study, request: KernelRequest) -> KernelChoice:
    if study.runs is not None:
        _discard_stale_rows(study, request._replace(alpha=None), study.runs)
    sample = study.sample.at_most(PATCH_ROWS) if study.in_time else study.sample
    choice = search_kernel(study, request, sample, find_outliers=study.loss != "squared" and study.robust is None)
    if study.scheme is None or request.alpha is not None:
        return choice
    checked = study.trusted(PATCH_ROWS if study.in_time else _CHECKED_ROWS)
    choice = _shrink_on_folds(study, request, choice, checked)
    return choice._replace(alpha=choice.alpha * study.ridge_growth(checked))
