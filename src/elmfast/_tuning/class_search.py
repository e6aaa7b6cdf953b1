"""A classifier's kernel: its shape by the likelihood of the labels, and its ridge by held-out log loss.

The regressors' likelihood would read ±1 targets as measurements. Where the classes hardly overlap it finds no noise,
and spends the kernel on keeping the scores flat inside them.
"""

from collections.abc import Callable
from functools import cache
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from elmfast._diagnosis.diagnosis import Diagnosis, Sample
from elmfast._ext.runtime import parallel_map
from elmfast._solvers.base import out_of_fold
from elmfast._tuning.class_likelihood import ClassLikelihood, Sites
from elmfast._tuning.evidence import Point
from elmfast._tuning.kernel_choice import KernelChoice, KernelRequest, fallback_choice
from elmfast._tuning.kernel_search import Search, live_inputs
from elmfast._tuning.likelihood import Covariance, Likelihood
from elmfast._tuning.patches import PATCH_ROWS, QUICK_ROWS
from elmfast._tuning.pruning import prune
from elmfast._types import Array, Indices
from elmfast._uncertainty.probabilities import held_out_log_loss

_MOST_CLASSES = 8
_FOLDED_ROWS = 768
_GAMMA_STEP, _ALPHA_STEP = 2.0, 3.0
_MOST_STEPS = 8  # each way
_LEAST_GAIN, _NO_LOSS = 0.003, 0.001  # as shares of the loss


class ClassPilot(NamedTuple):
    kernel: KernelChoice
    optimism: float = 0.0  # how far the tuning flatters the leave-one-out log loss


def walk(loss: Callable[..., float], moves: list[bool]) -> tuple[float, list[int]]:
    """The lowest loss and its place, by whole steps from 0 along each axis that moves.

    The first axis is the ridge's. Where the loss is flat, a larger ridge is safer.
    """
    loss, place = cache(loss), np.zeros(len(moves), int)
    for axis in np.eye(len(moves), dtype=int)[moves]:
        for step in (axis, -axis):
            bar = 1 + _NO_LOSS if step[0] > 0 else 1 - _LEAST_GAIN
            while abs(ahead := place + step).max() <= _MOST_STEPS and loss(*ahead) < bar * loss(*place):
                place = ahead
    return loss(*place), place.tolist()


def _with_few_classes(Y: Array) -> Array:
    """Each class costs a factorisation, so many are dealt into a few unions of like size."""
    if Y.shape[1] <= _MOST_CLASSES:
        return Y
    order = np.argsort(-Y.sum(axis=0), kind="stable")
    return np.column_stack([Y[:, order[first::_MOST_CLASSES]].max(axis=1) for first in range(_MOST_CLASSES)])


class _ClassSearch(Search):
    def __init__(self, diagnosis: Diagnosis, request: KernelRequest, sample: Sample, live: Indices) -> None:
        super().__init__(diagnosis, request, sample, live)
        self.labels = _with_few_classes(self.sample.block.Y)
        self.sites = Sites.first(np.ascontiguousarray(self.labels.T))

    def _likelihood(self, accepted: Array, patches: list[Indices]) -> Likelihood:
        return ClassLikelihood(self.labels, accepted, patches, self.request.fit_intercept, self.sites)

    def _for_regression(self, kernel: Covariance, patches: list[Indices]) -> Covariance:
        """The same shape, with the ridge that suits a squared loss."""
        regression = Likelihood(self.labels, np.ones(len(self.labels), bool), patches, self.request.fit_intercept)

        def loss(steps: int) -> float:
            held_out = regression.held_out(kernel.times(_ALPHA_STEP ** -(steps + 1)), of_rejected=False)
            return held_out_log_loss(self.labels, held_out.residuals, None) if held_out else np.inf

        return kernel.times(_ALPHA_STEP ** -(walk(loss, [True])[1][0] + 1))

    def pilot(self) -> ClassPilot:
        point = self.maximise(everything := np.ones(len(self.labels), bool))
        view, kernel = self._seen[point.space], point.kernel
        if self.request.prunes:
            kernel = prune(self._likelihood(everything, point.patches), point, view.axes is None)
        if not self.request.quick:
            kernel = self._for_regression(kernel, point.patches)
        return ClassPilot(self.views.choice(view, kernel, self.sample.block.weights), _optimism(point))


def _optimism(point: Point) -> float:
    """Each parameter that the rows have settled gains one unit of log likelihood over that on new rows (Akaike)."""
    information, prior = map(point.space.restricted, (point.score.information, point.space.prior))
    return float(np.trace(np.linalg.solve(information + prior, information))) / sum(map(len, point.patches))


def search_for_classes(diagnosis: Diagnosis, request: KernelRequest) -> ClassPilot:
    request = request if diagnosis.scheme is None else request._replace(prunes=False, quick=False)
    sample = diagnosis.sample
    if diagnosis.in_time or request.quick:
        sample = sample.at_most(QUICK_ROWS if request.quick else PATCH_ROWS)
    if (live := live_inputs(diagnosis, request, sample)) is None or not np.ptp(sample.block.Y, axis=0).any():
        return ClassPilot(fallback_choice(diagnosis, request))
    return _ClassSearch(diagnosis, request, sample, live).pilot()


def walk_on_folds(
    diagnosis: Diagnosis, starts: list[KernelChoice], moves: list[bool], fit_intercept: bool
) -> KernelChoice:
    """Walk the ridge and the scale, where `moves` says so, from each start. The best end wins."""
    sample = diagnosis.trusted(_FOLDED_ROWS)
    if not (folds := diagnosis.folds_of(sample)):
        return starts[0]
    _, Y, weights = sample.block

    def at(start: KernelChoice, i: int, j: int) -> KernelChoice:
        return start._replace(alpha=start.alpha * _ALPHA_STEP**i, gammas=start.gammas * _GAMMA_STEP**j)

    def end(start: KernelChoice) -> tuple[float, KernelChoice]:
        def loss(i: int, j: int) -> float:
            solver = at(start, i, j).solver(sample.block, fit_intercept)
            return held_out_log_loss(Y, out_of_fold(solver, weights, folds).residuals, weights)

        lowest, steps = walk(loss, moves)
        return lowest, at(start, *steps)

    return min(parallel_map(end, starts), key=itemgetter(0))[1]
