"""How many regimes there are, judged on held-out rows.

Another model always fits the training rows better: it can take the upper half of the noise. So it must show one of two
things on rows that it has not seen.

- It predicts them clearly better, which needs the inputs to tell the regime.
- The regimes are distinct: each one's rows lie several times closer to it than to any other. For two halves of one
  noise that ratio of distances is about 0.3 or more. This finds lines that cross, between which no gate can choose.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import stdtrit

from elmfast._fuzzy.loop import LEAST_RESIDUAL, SQUARED, TOLERANCE
from elmfast._fuzzy.solver import FuzzySolution, FuzzySolver, residuals_by_model, scaled_errors
from elmfast._numbers import HUGE
from elmfast._robust.correntropy import DEVIATIONS_PER_BANDWIDTH
from elmfast._robust.deviation import robust_deviation
from elmfast._solvers.base import fold_solutions
from elmfast._types import Array, Indices

_DISTINCT = 0.2  # the median ratio of a row's distances to its nearest two models
_LEAST_SHARE = 0.1  # of the rows. A smaller regime that the inputs do not tell is a cluster of bad lab values
_WORTHWHILE = 0.05  # a share of the squared error
_WORTH_ROWS = 8  # and so many rows' worth of it, since each fold starts from the memberships of the whole sample
_SPREADS = 1.005, 100  # the least and the most that a target's deviation is believed to be, over its noise's
_CONFIDENCE = 0.975  # in Student's paired test


def _half_steps(y: Array) -> Array:
    """Half of the gap from each value to the nearest other one."""
    levels, level = np.unique(y, return_inverse=True)
    gaps = np.diff(levels, prepend=-HUGE, append=HUGE)
    return np.minimum(gaps[:-1], gaps[1:])[level] / 2


@dataclass(frozen=True, eq=False)
class Trial:
    """Some models of a sample, and how they do on the solver's folds."""

    solver: FuzzySolver
    dependent: bool  # whether the rows of one fold are alike, as in a record or a group
    like: FuzzySolution | None = None  # lends its gate's form

    @property
    def n_models(self) -> int:
        return self.solver.start.shares.shape[1]

    @cached_property
    def solution(self) -> FuzzySolution:
        return self.solver.solve(self.solver.rows.weights, self.like, rough=True)

    @cached_property
    def tested(self) -> Indices:
        return np.concatenate([test for _, test in self.solver.folds])

    @cached_property
    def residuals(self) -> tuple[Array, Array]:
        """At the tested rows: the prediction's as (rows, targets), and each model's as (rows, models, targets)."""
        solver, mixed, separate = self.solver, [], []
        for solution, test in fold_solutions(solver, solver.rows.weights, solver.folds, self.solution):
            block = solver.rows.take(test)
            mixed.append(block.Y - solution.model(block.X))
            separate.append(residuals_by_model(solution.model, block))
        return np.concatenate(mixed), np.concatenate(separate)

    @property
    def clarity(self) -> Array:
        """For each target, its signal's deviation over its noise's. The noise is what the nearest model leaves."""
        residuals, Y = self.residuals[1], self.solver.rows.take(self.tested).Y
        nearest = scaled_errors(residuals, self.solver.setting.targets).argmin(axis=1)
        both = residuals[np.arange(len(Y)), nearest], Y - np.median(Y, axis=0)
        noise, total = np.apply_along_axis(robust_deviation, 1, both)
        return np.sqrt(np.square(np.clip(total / noise, *_SPREADS)) - 1)

    def _errors(self, nearest: bool) -> Array:
        """Squared: the prediction's, or the nearest model's."""
        errors = scaled_errors(self.residuals[nearest], self.solver.setting.targets)
        return errors.min(axis=1) if nearest else errors

    @cached_property
    def distinct(self) -> Array:
        """For each model. One value that repeats is a code or a rounding step, so it is only known to half a step."""
        if self.n_models == 1:
            return np.zeros(1, bool)
        steps = np.apply_along_axis(_half_steps, 0, self.solver.rows.load().Y)[self.tested]
        residuals, targets = self.residuals[1], self.solver.setting.targets
        order = np.argsort(scaled_errors(residuals, targets), axis=1)
        first, second = residuals[np.arange(len(order)), order.T[:2]]
        near, far, gaps, floor = (scaled_errors(each, targets) for each in (first, second, first - second, steps))
        close, found = np.maximum(near, floor) < _DISTINCT**2 * far, np.zeros(self.n_models, bool)
        for model, held in enumerate(np.bincount(order[:, 0])):
            if held >= min(_LEAST_SHARE, 0.3 / self.n_models) * len(order):
                own = order[:, 0] == model
                votes = close[own][np.argsort(gaps[own])[held // 2 :]]  # where two models meet, no row can tell
                found[model] = 2 * votes.sum() > len(votes) + np.sqrt(len(votes))
        return found

    def _losses(self, other: "Trial", nearest: bool = False) -> tuple[Array, Array]:
        """Ours and the other's, for each independent row or fold. Under correntropy, far errors count no more."""
        errors, weights = np.array([self._errors(nearest), other._errors(nearest)]), self.solver.rows.weights
        if self.solver.start.bandwidth != SQUARED:
            errors = np.minimum(errors, (DEVIATIONS_PER_BANDWIDTH * min(map(robust_deviation, np.sqrt(errors)))) ** 2)
        losses = np.maximum(errors, LEAST_RESIDUAL**2) * weights[self.tested]
        starts = np.cumsum([0] + [len(test) for _, test in self.solver.folds[:-1]])
        return tuple(np.add.reduceat(losses, starts, axis=1) if self.dependent else losses)

    def _gains_on(self, other: "Trial", nearest: bool = False) -> bool:
        """Whether it is better by enough for each added model, and by more than chance would give."""
        ours, theirs = self._losses(other, nearest)
        share = max(_WORTHWHILE, _WORTH_ROWS / len(self.tested)) * max(self.n_models - other.n_models, 1)
        if nearest:  # more models are nearer anyway, so the error must fall at least as fast as they multiply
            chance = theirs.mean() * max(1 - other.n_models / self.n_models, 0)
        else:
            freedom = max(len(ours) - 1, 1)
            chance = stdtrit(freedom, _CONFIDENCE) * np.std(theirs - ours) / np.sqrt(freedom)
        return bool(np.mean(theirs - ours) > max(-np.expm1(-share) * theirs.mean(), chance))

    def beats(self, simpler: "Trial") -> bool:
        if self._gains_on(simpler):
            return True
        predicts_worse = self.solver.start.bandwidth == SQUARED and simpler._gains_on(self)
        return bool(self.distinct.all()) and self._gains_on(simpler, nearest=True) and not predicts_worse

    def stiffened(self) -> "Trial":
        """The likelihood counts dependent rows too often, so raise its ridge while the held-out error falls."""
        start = self.solver.start._replace(alpha=4 * self.solver.start.alpha)
        stiffer = Trial(replace(self.solver, start=start), self.dependent, self.solution)
        after, before = stiffer._losses(self)
        return stiffer.stiffened() if after.sum() < (1 - TOLERANCE) * before.sum() else self


def best_of(trials: Iterable[Trial]) -> Trial:
    """From simple to intricate, until two in a row do not win; or one, if the best regimes are distinct already.

    Too few models for several crossing lines fit some of them and blur the rest, which earns another try.
    """
    best = next(trials := iter(trials))
    for trial in trials:
        if trial.beats(best):
            best = trial
        elif trial.n_models - best.n_models >= 2 - best.distinct.all() + (trial.distinct.sum() >= best.n_models):
            break
    return best
