"""The fuzzy regressors: find the regimes on a sample, then run the loop on all rows.

They judge the lab values themselves. To a pilot with one model, the smaller of two crossing lines looks like outliers.
So the shared judge is given each row's distance to the nearest regime: of a plain fit, and if that leaves suspects, of
one under correntropy. These pilots use only as many models as prove themselves, since a spare one adopts bad values.
"""

from abc import abstractmethod
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from elmfast._choices import Choices, RegimeChoices
from elmfast._data.blocks import N_FOLDS
from elmfast._data.rows import Rows
from elmfast._data.summary import Summary, require_squarable
from elmfast._diagnosis.diagnosis import Diagnosis
from elmfast._diagnosis.folds import random_folds
from elmfast._ext.layers import rescale
from elmfast._families.base import Design, Family
from elmfast._fuzzy.loop import SQUARED, Sharing
from elmfast._fuzzy.pilot import from_nearest_regime
from elmfast._fuzzy.polynomial import Polynomials
from elmfast._fuzzy.sample import FuzzySample
from elmfast._fuzzy.solver import (
    SAMPLE_ROWS,
    FuzzySolution,
    FuzzySolver,
    Setting,
    Start,
    residuals_by_model,
    scaled_errors,
    spread,
)
from elmfast._fuzzy.space import Regressors
from elmfast._fuzzy.trials import Trial, best_of
from elmfast._memory import require_memory
from elmfast._robust.correntropy import Loss
from elmfast._robust.deviation import robust_deviation
from elmfast._robust.excursions import gradual
from elmfast._robust.judge import Verdict, judge
from elmfast._solvers.base import Folds, HeldOut, Solution
from elmfast._stages.core import Scale
from elmfast._types import Array, given, is_auto, sized

_MOST_MODELS = 8
_ROWS_PER_INPUT = 10
_MOST_WEIGHINGS = 3


class FuzzyFamily(Family):
    n_models: Any
    fuzziness: float
    gate: str
    loss: str
    bandwidth: Any
    init: Any
    n_init: Any
    max_iter: int
    tol: float

    @property
    def tunes(self) -> bool:
        return is_auto(self.alpha) or (is_auto(self.n_models) and is_auto(self.init))

    @property
    def is_open(self) -> bool:
        return is_auto(self.alpha) and is_auto(self.n_models) and is_auto(self.init)

    @abstractmethod
    def _regressors(self, diagnosis: Diagnosis) -> Regressors:
        """What the models regress on, unless `_best` finds better."""

    def _scale(self, diagnosis: Diagnosis) -> Scale:
        """A stuck input has no effect, also without `standardize`."""
        return Scale(diagnosis.scale.shift, diagnosis.scale.factor * diagnosis.summary.varies)

    def _given_shares(self, diagnosis: Diagnosis) -> Array | None:
        """From the user's memberships, each row of which is scaled to sum to 1."""
        n_rows, of_row = diagnosis.rows.n_rows, diagnosis.of_row
        if is_auto(self.init):
            return np.ones((n_rows, 1)) if self.n_models == 1 else None
        n_models = given(self.n_models) or np.shape(self.init)[1]
        start = sized("init", self.init, (n_rows if of_row is None else len(of_row), n_models))
        if of_row is not None:
            start = np.column_stack([np.bincount(of_row, column, n_rows) for column in start.T])
        totals = np.einsum("ij->i", start)
        return rescale(start, row_scale=1 / np.where(totals > 0, totals, 1)) ** self.fuzziness

    def _setting(self, diagnosis: Diagnosis, bandwidth: float | None) -> Setting:
        Y = diagnosis.rows.targets()
        if bandwidth == SQUARED:
            summary = require_squarable(Summary.of(Y, diagnosis.weights), "y")
            center, unit = summary.mean, summary.deviation * summary.varies
        else:
            Y = Y[diagnosis.spread_rows(SAMPLE_ROWS)]
            center = np.sort(Y, axis=0)[len(Y) // 2]
            unit = np.array([robust_deviation(offsets) for offsets in (Y - center).T])
        # A bandwidth in the targets' units makes sense only if they keep one scale.
        if bandwidth or not self.standardize:
            unit = np.full_like(unit, unit.max())
        targets = Scale(center, 1 / np.where(unit > 0, unit, 1))
        return Setting(diagnosis.summary, targets, float(self.fuzziness), self.gate, self.max_iter, self.tol)

    def _sample(self, diagnosis: Diagnosis, bandwidth: float | None) -> FuzzySample:
        pool, size = diagnosis.trusted(diagnosis.rows.n_rows), _ROWS_PER_INPUT * int(diagnosis.summary.varies.sum())
        which, weights = spread(pool.block.weights, max(SAMPLE_ROWS, size))
        taken, setting = pool.take(which), self._setting(diagnosis, bandwidth)
        folds, alpha = diagnosis.folds_of(taken.indices), given(self.alpha)
        folds = folds if sum(len(test) for _, test in folds) >= N_FOLDS else ()  # a row or two can decide nothing
        return FuzzySample(
            taken.indices,
            Rows.of(taken.block._replace(weights=weights)),
            folds or random_folds(np.arange(len(which)), SAMPLE_ROWS, self.seed),
            len(folds) > 2 and diagnosis.kind != "independent",
            setting,
            alpha and alpha * weights.sum() / diagnosis.summary.weight,
            bandwidth and bandwidth * setting.targets.factor[0],
            given(self.n_init),
            self.seed,
        )

    def _counts(self, fewest: int | None = None) -> range:
        return range(fewest or given(self.n_models) or 1, (given(self.n_models) or _MOST_MODELS) + 1)

    def _best(self, diagnosis: Diagnosis, sample: FuzzySample, counts: range, shares: Array | None) -> Trial:
        space = self._regressors(diagnosis).space(sample.rows)
        return (
            best_of(sample.trials(space, counts))
            if shares is None
            else sample.from_shares(space, shares[sample.indices])
        )

    def _search(self, diagnosis: Diagnosis, sample: FuzzySample, counts: range, shares: Array | None) -> Trial:
        """Each target comes to count by its signal over its noise, so that a noisy one cannot blur a clear one."""
        even, counted = sample.setting.targets, np.ones(diagnosis.rows.n_targets)
        is_open = len(counted) > 1 and self.standardize and self.tunes and not sample.bandwidth
        for _ in range(_MOST_WEIGHINGS):
            trial = self._best(diagnosis, sample, counts, shares)
            if not is_open or np.ptp(np.log2((clarity := trial.clarity) / counted)) < 1:
                break
            counted = clarity / clarity.max()
            sample = replace(sample, setting=sample.setting._replace(targets=even.but(factor=even.factor * counted)))
        return trial

    def judge(self, diagnosis: Diagnosis, loss: Loss) -> Verdict[Trial | None]:
        """If no row is bad, the witness is the plain fit of the sample."""
        rows, shares = diagnosis.rows, self._given_shares(diagnosis)
        require_memory(rows.n_rows * (3 * self._counts()[-1] + 2) * rows.n_targets, "Lower n_models")
        if self.loss != "auto" or not self.tunes:
            return Verdict(diagnosis.kept, None)

        @cache
        def pilot(bandwidth: float | None) -> tuple[Trial, HeldOut]:
            sample = self._sample(diagnosis, bandwidth)
            trial = self._search(diagnosis, sample, self._counts(fewest=1), shares)
            return trial, from_nearest_regime(rows, trial, sample.indices)

        kept = judge(rows, lambda kept, _: pilot(SQUARED if kept.all() else None), diagnosis.in_time).kept
        if diagnosis.in_time and not kept.all():
            (trial, held_out), used = pilot(None), diagnosis.counted
            kept[used] |= gradual(~kept[used], held_out.residuals[used] * trial.solver.setting.targets.factor)
        plain = pilot(SQUARED)[0]
        return Verdict(kept, plain if kept.all() and plain.n_models in self._counts() else None)

    def _solver(self, diagnosis: Diagnosis, shares: Array | None, best: Trial | None, folds: Folds) -> FuzzySolver:
        """For all rows: from the user's start if nothing is left to choose, and otherwise from the sample's models."""
        rows, bandwidth = diagnosis.rows, given(self.bandwidth) if self.loss == "correntropy" else SQUARED
        if shares is not None and bandwidth is not None and not self.tunes:
            setting = self._setting(diagnosis, bandwidth)
            start = Start(shares, float(self.alpha), bandwidth * setting.targets.factor[0])
            return FuzzySolver(rows, self._regressors(diagnosis).space(rows), setting, folds, start)
        best = best or self._search(diagnosis, self._sample(diagnosis, bandwidth), self._counts(), shares)
        model, setting, (_, alpha, bandwidth) = best.solution.model, best.solver.setting, best.solver.start
        if shares is None or (bandwidth != SQUARED and is_auto(self.bandwidth)):
            errors = rows.map_rows(lambda block: scaled_errors(residuals_by_model(model, block), setting.targets))
            shares = Sharing.of(errors, setting.fuzziness, bandwidth).shares(setting.fuzziness)
        growth = diagnosis.ridge_growth(diagnosis.trusted(best.solver.rows.n_rows))
        start = Start(shares, alpha * growth if is_auto(self.alpha) else float(self.alpha), bandwidth)
        return FuzzySolver(rows, best.solver.space.regressors.space(rows), setting, folds, start)

    def tune(self, diagnosis: Diagnosis, witness: Trial | None, loss: Loss, needs_held_out: bool) -> Design:
        folds = random_folds(diagnosis.counted, SAMPLE_ROWS, self.seed) if needs_held_out else ()
        solver = self._solver(diagnosis, self._given_shares(diagnosis), witness, folds)

        def choices(solution: Solution) -> tuple[Choices, ...]:
            assert isinstance(solution, FuzzySolution)
            models, unit = solution.models, 1 / solver.setting.targets.factor
            regimes = RegimeChoices(
                len(models.coefficients),
                diagnosis.in_users_rows(solution.sharing.memberships),
                float(self.fuzziness),
                self.gate,
                unit,
                np.array(models.objectives) * unit[0] ** 2,
                float(models.bandwidth * unit[0]) or None,
            )
            return regimes, solver.space.regressors.choices(solver.space, *solver.on_columns(models))

        return Design(solver, float(solver.start.alpha), choices)


class PolynomialFamily(FuzzyFamily):
    degree: int

    def _regressors(self, diagnosis: Diagnosis) -> Regressors:
        return Polynomials(
            diagnosis.summary,
            self._scale(diagnosis),
            int(self.degree),
        )
