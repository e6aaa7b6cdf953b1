"""Check the pilot kernel on folds, where the rows depend on each other.

The likelihood takes the rows to be independent, so it trusts the curved terms too much. The folds tell how far to fall
back towards a linear model, and whether a plainer kernel does better.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from elmfast._diagnosis.diagnosis import Diagnosis, Sample
from elmfast._ext.runtime import parallel_map
from elmfast._solvers.base import out_of_fold
from elmfast._tuning.kernel_choice import KernelChoice, KernelRequest, is_word
from elmfast._tuning.kernel_search import Pilot
from elmfast._tuning.patches import PATCH_ROWS
from elmfast._tuning.pilot import search_kernel
from elmfast._tuning.ridge_walk import log_cost

_FEWEST_GROUPS = 16
_SHRINKS = 0.1 ** np.array([0, 1, 2, 3, 5])  # of the Gaussians against the noise: the last leaves a linear model
_LINEAR_FREEDOMS = (0.1, 100.0)  # the linear weight over the ridge


def _shrunk(choice: KernelChoice, request: KernelRequest, row_weight: float, in_time: bool) -> Iterator[KernelChoice]:
    freedoms = [freedom / row_weight for freedom in _LINEAR_FREEDOMS if request.linear_weight is None]
    if not (freedoms and in_time):
        freedoms.append(choice.inputs.linear_weight / choice.alpha)
    for shrink, freedom in product(_SHRINKS, freedoms):
        alpha = choice.alpha / shrink
        linear_weight = freedom * alpha if request.linear_weight is None else request.linear_weight
        yield choice._replace(alpha=alpha, inputs=replace(choice.inputs, linear_weight=linear_weight))


def _rivals(diagnosis: Diagnosis, pilot: Pilot, checked: Sample) -> Iterator[KernelChoice]:
    """Kernels without the two things that dependent rows most easily fake."""
    request, n_rows = pilot.request, len(checked.indices)
    # A faint direction may be no more than two sensors that drift apart.
    if pilot.kernel.inputs.n_directions and is_word(request.transform, "learned"):
        yield search_kernel(diagnosis, request._replace(transform="squashed")).kernel
    # A kernel bends to explain why the rows of a group share their noise, unless it sees only one of each.
    if diagnosis.groups is not None:
        firsts = np.sort(np.unique(diagnosis.groups[checked.indices], return_index=True)[1])
        if _FEWEST_GROUPS <= len(firsts) <= 0.8 * n_rows:
            choice = search_kernel(diagnosis, request, checked.take(firsts)).kernel
            yield choice._replace(alpha=choice.alpha * n_rows / len(firsts))


def checked_on_folds(diagnosis: Diagnosis, pilot: Pilot) -> KernelChoice:
    request = pilot.request
    if diagnosis.scheme is None or request.alpha is not None:
        return pilot.kernel
    checked = diagnosis.trusted(PATCH_ROWS if diagnosis.in_time else 2 * PATCH_ROWS)
    block, folds = checked.block, diagnosis.folds_of(checked.indices)
    choices = [pilot.kernel, *_rivals(diagnosis, pilot, checked)]
    if not folds or (request.quick and len(choices) == 1):
        return pilot.kernel

    def cost(choice: KernelChoice) -> float:
        residuals = out_of_fold(choice.solver(block, request.fit_intercept), block.weights, folds)
        # Each fold of a regression counts alike, so that one hard stretch does not choose for all.
        tests = [slice(None)] if diagnosis.of_classes else [test for _, test in folds]
        return sum(log_cost(block.take(test), residuals[test], diagnosis.of_classes) for test in tests)

    candidates = [
        each for choice in choices for each in _shrunk(choice, request, block.weights.mean(), diagnosis.in_time)
    ]
    best = candidates[np.argmin(parallel_map(cost, candidates))]
    return best._replace(alpha=best.alpha * diagnosis.ridge_growth(checked))
