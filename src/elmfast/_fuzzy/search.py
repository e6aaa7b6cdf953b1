"""Find the fuzzy models on a sample of rows: race many starts, improve the winner, and tune what is "auto"."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from elmfast._fuzzy.criteria import Spectra, automatic_bandwidth, information_criterion
from elmfast._fuzzy.loop import SQUARED, FuzzyLoop, Solution
from elmfast._fuzzy.starts import additions, bands, exchanges, random_starts, signed_residuals
from elmfast._progress import progress
from elmfast._types import Array, Indices

MOST_MODELS = 8
_HEAT_STEPS = 9
_FINAL_STEPS = 45
_FINALISTS = 2
_EXCHANGES_PER_MODEL = 3
_MOST_ROUNDS = 6
_TOLERANCE = 1e-4
# A challenger must win by this share of the objective. A closer one has found the same optimum.
_MARGIN = 2e-3
_NEGLIGIBLE = 1e-7  # as an objective per row
# Of the largest eigenvalue. One model through several regimes sees mostly noise, and asks for too strong a ridge.
_FIRST_ALPHA = 1e-4


class Settings(NamedTuple):
    n_models: int | None  # None is "auto", here and below
    alpha: float | None
    bandwidth: float | None
    n_init: int


class Search:
    """`inputs` are the rows' standardised inputs. The rows are distinct, and `weights` are theirs."""

    def __init__(
        self, loop: FuzzyLoop, inputs: Array, weights: Array, settings: Settings, rng: np.random.Generator
    ) -> None:
        self.loop, self.inputs, self.weights, self.settings, self.rng = loop, inputs, weights, settings, rng
        self.robust = settings.bandwidth != SQUARED

    def spectra(self, moments: Array) -> Spectra:
        return Spectra.of(moments, self.loop.Y.shape[1])

    def _first_alpha(self, moments: Array) -> float:
        if self.settings.alpha is not None:
            return self.settings.alpha
        spectra = self.spectra(moments)
        return min(spectra.best_alpha(len(self.weights))[0], _FIRST_ALPHA * spectra.largest)

    def _trust(self, errors: Array) -> Array:
        """Row weights for a start under correntropy. They fade slowly, so that a far regime is not lost for good."""
        return 1 / (1 + errors / 9) if self.robust else np.ones(len(errors))

    def _bandwidth(self, solution: Solution) -> float:
        # A given bandwidth is approached from above: a narrow one would hold the models where they start.
        return max(automatic_bandwidth(*self.loop.memberships(solution), self.weights), self.settings.bandwidth or 0)

    def _revived(self, moments: Array) -> Array:
        """A model with no rows becomes a copy of the largest. So does one that only shelters an outlier or two."""
        held, n_rows = moments[:, 0, 0], len(self.weights)
        fewest = min(2.5 / n_rows, 0.1 / len(held)) if self.robust else 1e-3 / n_rows
        return np.where((held < fewest * held.sum())[:, None, None], moments[held.argmax()], moments)

    def _advance(self, moments: Array, alpha: float, steps: int) -> Solution:
        moments = self._revived(moments)
        if not self.robust:
            return self.loop.run(moments, alpha, SQUARED, steps, _TOLERANCE)
        solution = self.loop.run(moments, alpha, SQUARED, 1)
        for _ in range(3):
            solution = self.loop.run(moments, alpha, self._bandwidth(solution), steps // 3, _TOLERANCE)
            moments = self._revived(solution.moments)
        return solution._replace(moments=moments)

    def tune(self, solution: Solution) -> Solution:
        """Let the ridge and the bandwidth follow the models until they settle."""
        for _ in range(_MOST_ROUNDS):
            before, alpha = solution, self.settings.alpha
            if alpha is None:
                alpha = self.spectra(solution.moments).best_alpha(len(self.weights))[0]
            solution = self._advance(solution.moments, alpha, _FINAL_STEPS)
            if before.alpha / 1.5 <= alpha <= before.alpha * 1.5 and solution.bandwidth >= 0.9 * before.bandwidth:
                break
        return solution

    def from_shares(self, shares: Array) -> Solution:
        moments = self.loop.moments(shares * self._trust(np.einsum("kt,kt->k", self.loop.Y, self.loop.Y))[:, None])
        return self.tune(self._advance(moments, self._first_alpha(moments), _HEAT_STEPS))

    @cached_property
    def single(self) -> Solution:
        return self.from_shares(np.ones((len(self.weights), 1)))

    def _objectives(self, solutions: list[Solution]) -> Array:
        """On a common footing: under correntropy, at the narrowest of their bandwidths."""
        if self.robust:
            narrowest = min(solution.bandwidth for solution in solutions)
            solutions = [self.loop.run(solution.moments, solution.alpha, narrowest, 1) for solution in solutions]
        return np.array([solution.objectives[-1] for solution in solutions]) + _NEGLIGIBLE * self.weights.sum()

    def _best(self, solutions: list[Solution]) -> Solution:
        """The first of those that tie."""
        objectives = self._objectives(solutions)
        return solutions[int(np.argmax(objectives <= (1 + _MARGIN) * objectives.min()))]

    def _race(self, starts: Iterable[Indices], n_models: int, alpha: float, trust: Array) -> Solution:
        one_hot = np.eye(n_models + 1, n_models)
        heats = [
            self._advance(self.loop.moments(one_hot[labels] * trust[:, None]), alpha, _HEAT_STEPS)
            for labels in progress(starts, "starts")
        ]
        finalists: list[Solution] = []
        while heats and len(finalists) < _FINALISTS:
            finalists.append(self._best(heats))
            heats = [heat for heat in heats if heat is not finalists[-1]]
        return self._best([self._advance(finalist.moments, alpha, _FINAL_STEPS) for finalist in finalists])

    def _additions(self, coefficients: Array, errors: Array, trust: Array) -> Iterator[Indices]:
        return additions(self.loop.Z, self.loop.Y, self.weights * trust, coefficients, errors)

    def _moves(self, solution: Solution, trust: Array) -> Iterator[Indices]:
        """Starts near a solution: exchange two models' rows, or move the model that would be missed least."""
        errors = self.loop.errors(solution)
        n_models = errors.shape[1]
        yield from exchanges(self.inputs, errors, _EXCHANGES_PER_MODEL * n_models, self.rng)
        others = [np.delete(np.arange(n_models), model) for model in range(n_models)]
        kept = min(others, key=lambda rest: np.sum(self.weights * trust * errors[:, rest].min(axis=1)))
        yield from self._additions(solution.coefficients[kept], errors[:, kept], trust)

    def with_models(self, n_models: int, fewer: Solution | None = None) -> Solution:
        """`fewer` is a solution with one model less, to grow from."""
        if n_models == 1:
            return self.single
        Z, Y, n_init = self.loop.Z, self.loop.Y, self.settings.n_init
        errors = self.loop.errors(self.single)[:, 0]
        trust = self._trust(9 * errors / self.single.bandwidth**2 if self.robust else errors)
        weights = self.weights * trust
        layers = bands(signed_residuals(Z, Y, self.single.coefficients[0], weights), weights, n_models)
        grown = () if fewer is None else self._additions(fewer.coefficients, self.loop.errors(fewer), trust)
        drawn = random_starts(self.inputs, Y, self.weights, n_models, Z.shape[1], self.rng)
        starts = chain([layers], grown, islice(drawn, n_init))
        best = self.tune(self._race(starts, n_models, self._first_alpha(self.single.moments), trust))
        for _ in range(_MOST_ROUNDS):
            starts = chain(self._moves(best, trust), islice(drawn, n_init // 3))
            if self._best([best, challenger := self._race(starts, n_models, best.alpha, trust)]) is best:
                break
            best = self.tune(challenger)
        return best

    def _criterion(self, solution: Solution) -> float:
        freedom = self.spectra(solution.moments).degrees_of_freedom(solution.alpha)
        errors = self.loop.errors(solution)
        return information_criterion(errors, self.weights, freedom, self.loop.Y.shape[1], self.robust)

    def solve(self) -> Solution:
        """Without a given number of models, add them until two in a row do not pay."""
        if self.settings.n_models is not None:
            return self.with_models(self.settings.n_models)
        best = latest = self.single
        lowest = self._criterion(best)
        for n_models in progress(range(2, MOST_MODELS + 1), "models"):
            if n_models > len(best.coefficients) + 2:
                break
            latest = self.with_models(n_models, latest)
            if (criterion := self._criterion(latest)) < lowest:
                best, lowest = latest, criterion
        return best
