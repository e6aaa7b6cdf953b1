"""The whole search for a kernel: marginal likelihood without the bad lab values, then a check on held-out folds."""

from dataclasses import replace
from itertools import product
from operator import itemgetter

import numpy as np

from elmfast._diagnosis.diagnosis import Diagnosis, Sample
from elmfast._ext.runtime import parallel_map
from elmfast._solvers.base import Folds, out_of_fold
from elmfast._tuning.kernel_choice import KernelChoice, KernelRequest, is_word
from elmfast._tuning.patches import PATCH_ROWS, QUICK_ROWS
from elmfast._tuning.pilot import Pilot, search_kernel
from elmfast._types import Array

_CHECKED_ROWS = 1024
_FEWEST_GROUPS = 16
_SHRINKS = (1.0, 0.1, 0.01, 1e-3, 1e-5)  # of the Gaussians against the noise: the last leaves a linear model
_LINEAR_FREEDOMS = (0.1, 100.0)  # the linear weight over the ridge
_EXPECTED_SHRINK_IN_TIME = 0.03
_BOLDER, _SAFER = 0.15, 0.06  # what a decade of shrinking costs each way, in log squared error


def _squared_errors(choice: KernelChoice, sample: Sample, weights: Array, folds: Folds, fit_intercept: bool) -> Array:
    return np.square(out_of_fold(choice.solver(sample.block, fit_intercept), weights, folds).residuals)


def _shrink_on_folds(
    diagnosis: Diagnosis, request: KernelRequest, choice: KernelChoice, sample: Sample
) -> tuple[float, KernelChoice]:
    """Likelihood treats rows as independent. Folds tell how far to fall back towards a linear model instead.

    The best candidate comes with its cost, in log squared error.
    """
    if not (folds := diagnosis.folds_of(sample)):
        return 0.0, choice
    weights = np.ones(len(sample.indices)) if sample.block.weights is None else sample.block.weights
    freedoms = [freedom / weights.mean() for freedom in _LINEAR_FREEDOMS if request.linear_weight is None]
    if not (freedoms and diagnosis.in_time):
        freedoms.append(choice.inputs.linear_weight / choice.alpha)
    candidates = []
    for shrink, freedom in product(_SHRINKS, freedoms):
        alpha = choice.alpha / shrink
        linear_weight = freedom * alpha if request.linear_weight is None else request.linear_weight
        candidates.append(choice._replace(alpha=alpha, inputs=replace(choice.inputs, linear_weight=linear_weight)))

    def error(candidate: KernelChoice) -> float:
        errors = _squared_errors(candidate, sample, weights, folds, request.fit_intercept)
        return float(np.mean([np.log(weights[test] @ errors[test] + 1e-300).mean() for _, test in folds]))

    # Folds are noisy judges, so a candidate pays for each decade from what is expected. The future lies further off
    # than any fold, and so asks for more shrinking than the folds show.
    expected = _EXPECTED_SHRINK_IN_TIME if diagnosis.in_time else 1.0
    decades = np.log10(np.repeat(_SHRINKS, len(freedoms)) / expected)
    surprise = np.maximum(_BOLDER * decades, -_SAFER * decades)
    costs = parallel_map(error, candidates) + surprise
    return float(costs.min()), candidates[int(costs.argmin())]


def _without_copies(diagnosis: Diagnosis, request: KernelRequest, checked: Sample) -> list[KernelChoice]:
    """The kernel for one row of each group. On all of them it bends to explain why near copies share their noise."""
    if diagnosis.groups is None:
        return []
    firsts = np.sort(np.unique(diagnosis.groups[checked.indices], return_index=True)[1])
    if not _FEWEST_GROUPS <= len(firsts) <= 0.8 * len(checked.indices):
        return []
    choice = search_kernel(diagnosis, request, checked.take(firsts), False).kernel
    return [choice._replace(alpha=choice.alpha * len(checked.indices) / len(firsts))]


def choose_kernel(diagnosis: Diagnosis, request: KernelRequest, judge: bool = False) -> Pilot:
    """With `judge`, the search also looks for bad lab values, and they do not steer it."""
    # Rows that depend on each other are fewer than the likelihood thinks, so it cannot prove an input idle. And a
    # small patch may hold little but one row's copies.
    needs_ridge = not request.quick
    request = request if diagnosis.scheme is None else request._replace(prunes=False, quick=False)
    sample = diagnosis.sample
    if diagnosis.in_time or request.quick:
        sample = sample.at_most(QUICK_ROWS if request.quick else PATCH_ROWS)
    pilot = search_kernel(diagnosis, request, sample, judge)
    if diagnosis.scheme is None or request.alpha is not None:
        return pilot
    diagnosis = diagnosis if pilot.robust is None else diagnosis.judged(pilot.robust)
    checked = diagnosis.trusted(PATCH_ROWS if diagnosis.in_time else _CHECKED_ROWS)
    choices = [pilot.kernel]
    if pilot.kernel.inputs.n_directions and is_word(request.transform, "learned"):
        # A faint direction may be no more than two sensors that drift apart, which only the folds can show.
        choices.append(search_kernel(diagnosis, request._replace(transform="squashed"), sample, False).kernel)
    choices += _without_copies(diagnosis, request, checked)
    if len(choices) == 1 and not needs_ridge:
        return pilot
    _, choice = min((_shrink_on_folds(diagnosis, request, each, checked) for each in choices), key=itemgetter(0))
    return pilot._replace(kernel=choice._replace(alpha=choice.alpha * diagnosis.ridge_growth(checked)))
