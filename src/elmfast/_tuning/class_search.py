"""A classifier's kernel: its shape by the likelihood of the labels, and its ridge by held-out log loss.

The regressors' likelihood would read ±1 targets as measurements. Where the classes hardly overlap it finds no noise,
and spends the kernel on keeping the scores flat inside them.
"""

from functools import cache

import numpy as np

from elmfast._data.blocks import Block
from elmfast._diagnosis.diagnosis import Diagnosis, Sample
from elmfast._tuning.class_likelihood import ClassLikelihood, Sites
from elmfast._tuning.evidence import Point
from elmfast._tuning.kernel_choice import KernelRequest
from elmfast._tuning.kernel_search import KernelSearch, Pilot
from elmfast._tuning.likelihood import Likelihood
from elmfast._tuning.ridge_walk import log_cost
from elmfast._tuning.walk import walk
from elmfast._types import Array, Indices

_MOST_CLASSES = 8
_RIDGE_STEP, _RIDGE_STEPS = 3.0, range(-7, 10)
_GAINS = -0.001, 0.003  # in the logarithm of the loss. Where that is level, a larger ridge is safer


class ClassSearch(KernelSearch):
    def __init__(self, diagnosis: Diagnosis, request: KernelRequest, sample: Sample, live: Indices) -> None:
        super().__init__(diagnosis, request, sample, live)
        self.labels = Y = self.sample.block.Y
        if Y.shape[1] > _MOST_CLASSES:  # each class costs a factorisation, so they are dealt into a few unions
            order = np.argsort(-Y.sum(axis=0), kind="stable")
            self.labels = np.column_stack([Y[:, order[k::_MOST_CLASSES]].max(axis=1) for k in range(_MOST_CLASSES)])
        self.sites = Sites.first(np.ascontiguousarray(self.labels.T))

    def _likelihood(self, accepted: Array, patches: list[Indices]) -> Likelihood:
        return ClassLikelihood(self.labels, accepted, patches, self.request.fit_intercept, self.sites)

    def _with_best_ridge(self, likelihood: Likelihood, point: Point, parameters: Array) -> Array:
        """The model itself is a regression on the ±1 labels, so the ridge is chosen for that."""
        regression = Likelihood(self.labels, likelihood.accepted, point.patches, self.request.fit_intercept)

        @cache
        def cost(steps: int) -> float:
            kernel = point.space.covariance(point.space.stiffer(parameters, _RIDGE_STEP**steps))
            held_out = regression.held_out(kernel, of_rejected=False)
            return log_cost(Block.even(self.labels, self.labels), held_out.residuals, True) if held_out else np.inf

        return point.space.stiffer(parameters, _RIDGE_STEP ** walk(cost, 1, _RIDGE_STEPS, _GAINS))

    def pilot(self, point: Point, accepted: Array) -> Pilot:
        """Each parameter that the rows have settled gains one unit of log likelihood over that on new rows (Akaike)."""
        n_settled = np.linalg.solve(point.score.information + point.space.prior, point.score.information).trace()
        return super().pilot(point, accepted)._replace(optimism=float(n_settled) / sum(map(len, point.patches)))
