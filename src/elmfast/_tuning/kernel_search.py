"""Settle a kernel's scales, weights, ridge and input map. Every model that tunes a scale starts from here.

Newton steps find only the nearest optimum, so the search starts from several places, and the evidence picks the end:

1. All the inputs as they are, from a smooth kernel.
2. Their whitened principal components, if those make the likelier start.
3. Among very many inputs, the few that are correlated with the target.
4. Much narrower Gaussians, where the first optimum hints at fine structure.

On many rows all that is done on small patches. Only the last few steps take the large ones.
"""

import numpy as np

from elmfast._diagnosis.diagnosis import Diagnosis, Sample
from elmfast._tuning.clues import telling_columns
from elmfast._tuning.evidence import Point, maximise, stiffen
from elmfast._tuning.kernel_choice import KernelChoice, KernelRequest, given_inputs
from elmfast._tuning.kernel_space import ROWS_PER_WEIGHT
from elmfast._tuning.likelihood import Likelihood
from elmfast._tuning.narrowing import narrowed
from elmfast._tuning.patches import MOST_PATCHES, PATCH_ROWS, quick_patches, scouting_patches, split_into_patches
from elmfast._tuning.pruning import prune
from elmfast._tuning.views import MOST_WEIGHTS, View, Views
from elmfast._types import Array, Indices

_MOST_TARGETS = 4
_SCREENING_ROUNDS = 3
_CLEARLY = 0.05  # in log likelihood per row: 5% of the error


class Search:
    def __init__(self, diagnosis: Diagnosis, request: KernelRequest, sample: Sample, live: Indices) -> None:
        self.request, self.is_dense = request, len(sample.indices) > MOST_PATCHES * PATCH_ROWS // 2
        given = given_inputs(diagnosis, request)
        numbers = live[~given.is_code[live]]
        U = sample.block.X[:, numbers if len(numbers) else live]
        U = (U - U[0]) / np.maximum(U.std(axis=0), 1e-300)
        patches = quick_patches(U) if request.quick else split_into_patches(U)
        covered = np.concatenate(patches)
        self.sample, self.covers_all = sample.take(covered), len(covered) == len(U)
        self.patches = np.split(np.arange(len(covered)), np.cumsum([len(rows) for rows in patches[:-1]]))
        self.scouting = self.patches if request.quick else scouting_patches(U[covered], self.patches)
        self.views = Views(diagnosis, request, given, self.sample.block.X, live)
        self.plain, self.whitened = self.views.plain(live), self.views.whitened()
        self._seen = {view.space: view for view in (self.plain, *self.whitened)}

    def targets(self, accepted: Array) -> Array:
        """Many targets are tuned on their leading principal components."""
        Y = self.sample.block.Y
        if Y.shape[1] <= _MOST_TARGETS:
            return Y
        counted = Y[accepted]
        scaled = (Y - counted.mean(axis=0)) / np.where(np.ptp(counted, axis=0) > 0, counted.std(axis=0), np.inf)
        values, vectors = np.linalg.eigh(scaled[accepted].T @ scaled[accepted])
        leading = slice(-min(_MOST_TARGETS, max(1, int(np.sum(values > 1e-9 * values[-1])))), None)
        return scaled @ vectors[:, leading]

    def _likelihood(self, accepted: Array, patches: list[Indices]) -> Likelihood:
        return Likelihood(self.targets(accepted), accepted, patches, self.request.fit_intercept)

    def _from_start(self, likelihood: Likelihood, view: View, rival: float = np.inf) -> Point | None:
        self._seen[view.space] = view
        return maximise(likelihood, view.space, np.zeros(view.space.size), rival)

    def _whitened(self, likelihood: Likelihood, plain: Point | None) -> Point | None:
        """Only if it wins. Patches understate what the plain view's finer terms gain from all the rows, so between
        patches it must win clearly."""
        costs = [likelihood.cost(view.space.start) for view in (self.plain, *self.whitened) if self.whitened]
        if not costs or not (best := int(np.argmin(costs))):
            return None
        margin = _CLEARLY * likelihood.freedom * len(likelihood.targets) * (len(self.patches) > 1)
        to_beat = plain.evidence + margin if plain else -np.inf
        point = self._from_start(likelihood, self.whitened[best - 1], -to_beat)
        return point if point and point.evidence > to_beat else None

    def _screened(self, likelihood: Likelihood) -> Point | None:
        """Each round adds the inputs that tell of what the last one left unexplained."""
        views, accepted, point = self.views, likelihood.accepted, None
        most = min(MOST_WEIGHTS, int(accepted.sum()) // ROWS_PER_WEIGHT)
        if len(views.live) <= most or not views.learns_weights:
            return None
        is_code, residuals = views.is_code[views.live], likelihood.centered
        chosen, others = views.live[is_code], views.live[~is_code]
        for _ in range(_SCREENING_ROUNDS):
            new = telling_columns(views.columns[np.ix_(others, accepted)], residuals[accepted])
            if not 0 < len(new) <= most - len(chosen):
                break
            chosen, others = np.union1d(chosen, others[new]), np.delete(others, new)
            if (point := self._from_start(likelihood, views.plain(chosen))) is None:
                break
            residuals = point.held_out.residuals
        return point

    def _explore(self, accepted: Array) -> Point:
        scouted = accepted & np.isin(np.arange(len(accepted)), np.concatenate(self.scouting))
        likelihood = self._likelihood(scouted, self.scouting)
        plain = self._from_start(likelihood, self.plain)
        ends = [plain, self._whitened(likelihood, plain), self._screened(likelihood)]
        if not any(ends):
            raise ValueError("The inputs are too large to tune on: leave standardize=True.")
        best = _likeliest(ends)
        best, patches = _likeliest([best, narrowed(likelihood, best)]), self.patches
        if self.scouting is patches:
            return best
        if self.covers_all:  # now it is known which rows are near each other
            U = best.kernel.coordinates()
            patches = split_into_patches(U / (U.std(axis=0).max() or 1))
        return maximise(self._likelihood(accepted, patches), best.space, best.parameters) or best

    def maximise(self, accepted: Array, start: Point | None = None) -> Point:
        """The best kernel for the accepted rows of `self.sample`. The others get held-out residuals too.

        From an earlier result it takes only a step or two, and stays with that result's view of the inputs.
        """
        point = start and maximise(self._likelihood(accepted, start.patches), start.space, start.parameters)
        point = point or self._explore(accepted)
        held_out = None if accepted.all() else self._likelihood(accepted, point.patches).held_out(point.kernel)
        return point._replace(score=point.score._replace(held_out=held_out or point.held_out))

    def choice(self, point: Point, accepted: Array) -> KernelChoice:
        likelihood, view = self._likelihood(accepted, point.patches), self._seen[point.space]
        kernel = prune(likelihood, point, view.axes is None) if self.request.prunes else point.kernel
        kernel = stiffen(likelihood, kernel, point.held_out, always=self.is_dense or not accepted.all())
        return self.views.choice(view, kernel, self.sample.block.weights)


def _likeliest(ends: list[Point | None]) -> Point:
    found = [point for point in ends if point]
    return found[0] if len(found) == 1 else max(found, key=lambda point: point.evidence)


def live_inputs(diagnosis: Diagnosis, request: KernelRequest, sample: Sample) -> Indices | None:
    """None if the rows are too few or too alike to learn from."""
    if len(sample.indices) < 3:
        return None
    used = 1 if isinstance(request.variable_weights, str) else request.variable_weights
    live = np.flatnonzero(diagnosis.summary.varies * used)
    return live if np.ptp(sample.block.X, axis=0)[live].any() else None


def open_search(diagnosis: Diagnosis, request: KernelRequest, sample: Sample) -> Search | None:
    live = live_inputs(diagnosis, request, sample)
    return None if live is None else Search(diagnosis, request, sample, live)
