"""Settle a kernel's scales, weights, ridge and input map on a sample of the rows.

Newton steps find only the nearest optimum, so the search starts from several places, and the evidence picks the end:

1. All the inputs as they are, from a smooth kernel.
2. Their whitened principal components, if those make the likelier start. Distances among raw spectra are almost all
   baseline, and the signal lies in components a thousand times weaker. So component k, with variance sₖ², is scaled by
   1/√(sₖ² + floor²): those above the floor become equally strong, and those below it, mostly noise, stay faint.
   Many columns may be channels in one unit, of which scaling blows up the empty ones. So they are also tried unscaled.
3. Among very many inputs, the few that are correlated with the target (Fan and Lv's sure independence screening).
4. Much narrower Gaussians. From a wide start the likelihood has no slope towards a fast oscillation, so the search
   takes that for noise, or follows it coarsely with the rough term.

On many rows all that is done on small patches. Only the last few steps take the large ones.
"""

from collections.abc import Callable
from functools import cache
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from elmfast._data.blocks import MOST_COLUMNS, MOST_TARGETS, even_weights, thinned
from elmfast._diagnosis.diagnosis import Diagnosis, Sample, usual_weight
from elmfast._numbers import TINY, TINY_ROOT
from elmfast._solvers.axes import principal_axes
from elmfast._tuning.evidence import Point, maximise
from elmfast._tuning.kernel_choice import RATIOS, KernelChoice, KernelRequest, is_word
from elmfast._tuning.kernel_space import MOST_WEIGHTS, ROWS_PER_WEIGHT, KernelSpace, SampledInputs
from elmfast._tuning.likelihood import Likelihood
from elmfast._tuning.patches import PATCH_ROWS, quick_patches, scouting_patches, split_into_patches
from elmfast._tuning.pruning import pruned, stiffened
from elmfast._types import Array, Indices

_FLOORS = (0.1, 0.01, 0.001)  # of the largest component's deviation
_CLEARLY = 0.05  # in log likelihood per row: 5% of the error
_SCREENING_ROUNDS = 3
_RUNGS = np.log(RATIOS[1]) * np.arange(2, 6)  # the Gaussians' own scales cover what lies between two rungs
_STRONG = 10.0  # times the noise: a weaker rough term hides nothing of note


class Pilot(NamedTuple):
    """A kernel that was tuned on a sample. Every family but the fuzzy ones starts from it."""

    request: KernelRequest
    finish: Callable[[], KernelChoice]  # its last touches are saved if another pilot takes its place
    tested: Sample | None = None  # the good rows that the search saw
    residuals: Array | None = None  # their held-out errors
    optimism: float = 0.0  # how far the tuning flatters a classifier's leave-one-out log loss

    @property
    def kernel(self) -> KernelChoice:
        return self.finish()


def _unit_rows(rows: Array) -> Array:
    centered = rows - rows.mean(axis=1, keepdims=True)
    return centered / (np.linalg.norm(centered, axis=1, keepdims=True) + TINY_ROOT)


def _beyond_chance(scores: Array) -> Array:
    """Of (columns, tests) standard normal scores: the columns that stand out. One does by chance once in 200 times."""
    return np.flatnonzero(scores.max(axis=1) > np.sqrt(2 * np.log(40 * scores.size)))


def _telling_columns(columns: Array, residuals: Array) -> Indices:
    """Those that are correlated with the residuals, or whose squares are."""
    columns, errors = _unit_rows(columns), _unit_rows(residuals.T).T
    return _beyond_chance(np.abs(np.hstack([columns @ errors, _unit_rows(columns**2) @ errors])) * np.sqrt(len(errors)))


def _rippled(columns: Array, residuals: Array) -> int | None:
    """The column along which neighbours' residuals agree in sign far too often (Wald and Wolfowitz's runs test)."""
    signs = np.sign(residuals - np.median(residuals, axis=0))[np.argsort(columns, axis=1)]
    scores = np.einsum("kit,kit->kt", signs[:, 1:], signs[:, :-1]) / np.sqrt(len(residuals))
    return int(scores.max(axis=1).argmax()) if len(_beyond_chance(scores)) else None


class KernelSearch:
    """`live` holds the inputs that vary, and that the user has not switched off."""

    def __init__(self, diagnosis: Diagnosis, request: KernelRequest, sample: Sample, live: Indices) -> None:
        self.request, self.live, self.is_code = request, live, diagnosis.rows.levels[live] > 0
        U = sample.block.X[:, live if self.is_code.all() else live[~self.is_code]]
        U = (U - U[0]) / (U.std(axis=0) + TINY)
        patches = quick_patches(U) if request.quick else split_into_patches(U)
        covered = np.concatenate(patches)
        self.sample = sample.take(covered)
        self.patches = np.split(np.arange(len(covered)), np.cumsum(list(map(len, patches[:-1]))))
        self.scouting = self.patches if request.quick else scouting_patches(U[covered], self.patches)
        self.seen = SampledInputs(diagnosis, request, self.sample.block.X)

    def _likelihood(self, accepted: Array, patches: list[Indices]) -> Likelihood:
        """A few targets stand for many, which share a fit only if they are alike."""
        return Likelihood(thinned(self.sample.block.Y.T, MOST_TARGETS).T, accepted, patches, self.request.fit_intercept)

    def _whitened(self, likelihood: Likelihood, plain: KernelSpace, to_beat: float) -> Point | None:
        """Only if its evidence is more than `to_beat`."""
        request, numbers = self.request, self.live[~self.is_code]
        is_open = is_word(request.transform, "learned") and request.gammas is None and isinstance(request.rough, str)
        if not (is_open and self.seen.learns_weights and len(numbers) > 1):
            return None
        some = np.ascontiguousarray(thinned(self.seen.columns[numbers].T, 2 * PATCH_ROWS))
        sizes, spaces = self.seen.diagnosis.summary.deviation[numbers], []
        ways = [(np.ones(len(numbers)), _FLOORS), (sizes / sizes.max(), (1, *_FLOORS))]
        for units, shares in ways[: 1 + (len(numbers) > MOST_COLUMNS)]:
            _, variances, axes = principal_axes(some * units, even_weights(len(some)), MOST_COLUMNS)
            floors = [floor for floor in np.square(shares) * variances[0] if variances[-1] < floor]
            spaces += [KernelSpace(self.seen, self.live, axes * units[:, None], 1 / (variances + f)) for f in floors]
        if not spaces:
            return None
        best = min([plain, *spaces], key=lambda space: likelihood.cost(space.covariance(0 * space.start)))
        point = None if best is plain else maximise(likelihood, best, 0 * best.start, -to_beat)
        return point if point and point.evidence > to_beat else None

    def _screened(self, likelihood: Likelihood) -> Point | None:
        """Each round adds the inputs that tell of what the last one left unexplained."""
        accepted, residuals, point = likelihood.accepted, likelihood.centered, None
        most = min(MOST_WEIGHTS, accepted.sum() // ROWS_PER_WEIGHT)
        chosen, others = self.live[self.is_code], self.live[~self.is_code]
        for _ in range(_SCREENING_ROUNDS * (len(self.live) > most and self.seen.learns_weights)):
            new = _telling_columns(self.seen.columns[np.ix_(others, accepted)], residuals[accepted])
            if not 0 < len(new) <= most - len(chosen):
                break
            chosen, others = np.union1d(chosen, others[new]), np.delete(others, new)
            space = KernelSpace(self.seen, chosen)
            if (point := maximise(likelihood, space, 0 * space.start)) is None:
                break
            residuals = point.held_out.residuals
        return point

    def _narrowed(self, likelihood: Likelihood, point: Point) -> Point | None:
        """Another optimum, if this one leaves a ripple along one input, or much to the rough term or to the noise."""
        space, accepted = point.space, likelihood.accepted
        residuals, rough = point.held_out.residuals[accepted], space.values(point.parameters)[space.rough_shares].sum()
        starts, to_beat = np.zeros((len(_RUNGS), len(space.start))), point.score.cost
        if self.request.gammas is not None:
            return None
        if not space.is_tied and (column := _rippled(space.columns[:, accepted], residuals)) is not None:
            starts[:, space.weights[column]], to_beat = _RUNGS, np.inf
        elif rough > _STRONG and not space.is_tied:  # the rough term has found which inputs matter
            relevance = point.parameters[space.rough_weights]
            starts[:, space.weights] = _RUNGS[:, None] + 2 * (relevance - relevance.max())
            starts[:, space.shares] = np.log(rough / space.start[space.shares[0]])
        elif 2 * np.square(residuals).sum() > np.square(likelihood.centered[accepted]).sum():
            starts[:, space.weights] = _RUNGS[:, None]
        else:
            return None
        costs = [likelihood.cost(space.covariance(start)) for start in starts]
        found = maximise(likelihood, space, starts[np.argmin(costs)], point.cost) if min(costs) < to_beat else None
        # Passing exactly through a flat stretch is very likely too, but swings wildly at the step beside it.
        return (
            found if found and np.linalg.norm(found.held_out.residuals[accepted]) < np.linalg.norm(residuals) else None
        )

    def _explore(self, accepted: Array) -> Point:
        scouted = accepted & np.isin(np.arange(len(accepted)), np.concatenate(self.scouting))
        likelihood, space = self._likelihood(scouted, self.scouting), KernelSpace(self.seen, self.live)
        plain = maximise(likelihood, space, 0 * space.start)
        # Patches understate what the plain inputs' finer terms gain from all the rows, so whitening must win clearly.
        margin = _CLEARLY * likelihood.freedom * len(likelihood.targets) * (len(self.patches) > 1)
        whitened = self._whitened(likelihood, space, plain.evidence + margin if plain else -np.inf)
        if not (ends := list(filter(None, (plain, whitened, self._screened(likelihood))))):
            raise ValueError("The inputs are too large to tune on: leave standardize=True.")
        best = max(ends, key=attrgetter("evidence"))
        best = max(best, self._narrowed(likelihood, best) or best, key=attrgetter("evidence"))
        if self.scouting is self.patches:
            return best
        return maximise(self._likelihood(accepted, self.patches), best.space, best.parameters) or best

    def maximise(self, accepted: Array, start: Point | None = None) -> Point:
        """The best kernel for the accepted rows of `self.sample`. The others get held-out residuals too.

        From an earlier result it takes only a step or two, and stays in that result's space.
        """
        point = start and maximise(self._likelihood(accepted, start.patches), start.space, start.parameters)
        point = point or self._explore(accepted)
        if accepted.all():
            return point
        held_out = self._likelihood(accepted, point.patches).held_out(point.space.covariance(point.parameters))
        return point._replace(score=point.score._replace(held_out=held_out or point.held_out))

    def _with_best_ridge(self, likelihood: Likelihood, point: Point, parameters: Array) -> Array:
        return stiffened(likelihood, point, parameters)

    def pilot(self, point: Point, accepted: Array) -> Pilot:
        @cache
        def finish() -> KernelChoice:
            likelihood = self._likelihood(accepted, point.patches)
            parameters = pruned(likelihood, point) if self.request.prunes else point.parameters
            if not self.request.quick:
                parameters = self._with_best_ridge(likelihood, point, parameters)
            return point.space.choice(parameters, usual_weight(self.sample.block.weights))

        return Pilot(self.request, finish, self.sample.take(accepted), point.held_out.residuals[accepted])
