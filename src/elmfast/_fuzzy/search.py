"""Find a given number of fuzzy models on a sample of rows.

The loop only goes downhill, and has many optima. So many starts run a few steps each, and the best runs to its end.
Starts near the winner then challenge it, until it stands. Between races the ridge and the bandwidth follow the models.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice

import numpy as np

from elmfast._data.blocks import evenly
from elmfast._fuzzy.criteria import LikeliestRidge, automatic_bandwidth, likeliest_ridge
from elmfast._fuzzy.loop import LEAST_RESIDUAL, SQUARED, TOLERANCE, FuzzyLoop, Models
from elmfast._fuzzy.starts import addition, exchanges, patches
from elmfast._progress import progress
from elmfast._robust.correntropy import DEVIATIONS_PER_BANDWIDTH
from elmfast._types import Array, Indices

_HEAT_STEPS = 9
_FINAL_STEPS = 45
_MOST_ROUNDS = 6
_RACE_ROWS = 500, 15  # at least, and per column
_MOST_STARTS = 12
_RACE_WORK = 6e6  # starts·rows·columns². With many columns, one start is much like another
# Of the largest eigenvalue. One model through several regimes sees mostly noise, and asks for too strong a ridge.
_FIRST_ALPHA = 1e-4


@dataclass(frozen=True)
class RegimeSearch:
    loop: FuzzyLoop
    inputs: Array  # the rows' standardised inputs
    alpha: float | None  # None is "auto", here and below
    bandwidth: float | None
    n_init: int | None
    rng: np.random.Generator

    def ridge(self, shares: Array) -> LikeliestRidge:
        return likeliest_ridge(self.loop.moments(shares), *self.loop.Y.shape)

    @cached_property
    def _trust(self) -> Array:
        """Row weights for a start under correntropy. They fade slowly, so that a far regime is not lost for good."""
        sizes = np.square(self.loop.Y / DEVIATIONS_PER_BANDWIDTH).sum(axis=1, keepdims=True)
        return np.ones_like(sizes) if self.bandwidth == SQUARED else 1 / (1 + sizes)

    @cached_property
    def _first_ridge(self) -> LikeliestRidge:
        return self.ridge(self._trust)

    @property
    def _first_alpha(self) -> float:
        alpha, _, eigenvalues = self._first_ridge
        return min(alpha, _FIRST_ALPHA * (eigenvalues.max(initial=0) or 1)) if self.alpha is None else self.alpha

    @property
    def freedom(self) -> float:
        """How many coefficients of each model the rows must determine."""
        return float(np.sum(self._first_ridge.eigenvalues / (self._first_ridge.eigenvalues + self._first_alpha)))

    def _tuned(self, models: Models) -> Models:
        """Let the ridge and the bandwidth follow the models until they settle."""
        for _ in range(_MOST_ROUNDS):
            before, held, bandwidth = models, models.moments[:, :1, :1], self.bandwidth
            # Under correntropy, a model that shelters only an outlier or two becomes a copy of the largest.
            fewest = held.sum() * min(2.5 / len(self.inputs), 0.1 / len(held)) * (bandwidth != SQUARED)
            moments = np.where(held < fewest, models.moments[held.argmax()], models.moments)
            alpha = likeliest_ridge(moments, *self.loop.Y.shape).alpha if self.alpha is None else self.alpha
            if bandwidth != SQUARED:
                # A given bandwidth is approached from above: a narrow one would hold the models where they start.
                bandwidth = max(automatic_bandwidth(self.loop.sharing(models)), bandwidth or 0)
            models = self.loop.run(moments, alpha, bandwidth, _FINAL_STEPS, TOLERANCE)
            if before.alpha / 1.5 <= alpha <= before.alpha * 1.5 and bandwidth >= 0.9 * before.bandwidth:
                break
        return models

    def from_shares(self, shares: Array) -> Models:
        moments = self.loop.moments(shares * self._trust)
        if shares.shape[1] == 1 and self.bandwidth == SQUARED:
            return self.loop.run(moments, self._first_ridge.alpha if self.alpha is None else self.alpha, SQUARED, 1)
        first = self.loop.run(moments, self._first_alpha, SQUARED, 1)
        return self._tuned(first._replace(moments=moments, bandwidth=SQUARED if self.bandwidth == SQUARED else np.inf))

    @cached_property
    def _on_fewer_rows(self) -> "RegimeSearch | None":
        Z, Y, weights, fuzziness = self.loop
        if len(Z) < 2 * (size := max(_RACE_ROWS[0], _RACE_ROWS[1] * Z.shape[1])):
            return None
        some = evenly(len(Z), size)
        loop = FuzzyLoop(Z[some], Y[some], weights if weights is None else weights[some], fuzziness)
        return replace(self, loop=loop, inputs=self.inputs[some], alpha=self.alpha and self.alpha * size / len(Z))

    def _race(self, starts: Iterable[Indices], n_models: int, alpha: float, bandwidth: float) -> Models:
        one_hot, run = np.eye(n_models + 1, n_models), self.loop.run
        moments = (self.loop.moments(one_hot[labels] * self._trust) for labels in progress(starts, "starts"))
        heats = [run(each, alpha, bandwidth, _HEAT_STEPS, TOLERANCE) for each in moments]
        winner = next(heat for heat in heats if not any(_is_lower(other, heat) for other in heats))
        return run(winner.moments, alpha, bandwidth, _FINAL_STEPS, TOLERANCE)

    def with_models(self, n_models: int, fewer: Models | None = None) -> Models:
        """`fewer` has one model less, to grow from."""
        if n_models == 1:
            return self.from_shares(np.ones((len(self.inputs), 1)))
        Z, Y, *_ = self.loop
        grown = [] if fewer is None else [addition(self.loop.errors(fewer))]
        # Under correntropy the starts race at the noise to expect, if the models shared the targets' spread out.
        first = n_models, self._first_alpha, SQUARED if self.bandwidth == SQUARED else 1 / n_models
        if self._on_fewer_rows:
            found = self.loop.errors(self._on_fewer_rows.with_models(n_models)).argmin(axis=1)
            return self._tuned(self._race([found, *grown], *first))
        n_init = min(_MOST_STARTS, int(_RACE_WORK / Z.size / Z.shape[1])) if self.n_init is None else self.n_init
        drawn = patches(self.inputs, Y, n_models, Z.shape[1], self.rng)
        best = self._tuned(self._race(chain(grown, islice(drawn, max(n_init, 1))), *first))
        for _ in range(_MOST_ROUNDS if n_init >= 3 else 0):
            swaps = islice(exchanges(self.inputs, self.loop.errors(best), self.rng), n_init * n_models // 4)
            challenger = self._race(chain(swaps, islice(drawn, n_init // 3)), n_models, best.alpha, best.bandwidth)
            if not _is_lower(challenger, best):
                break
            best = self._tuned(challenger)
        return best


def _is_lower(models: Models, other: Models) -> bool:
    """Closer objectives are those of one optimum, and rounding must not choose between them."""
    rounding = LEAST_RESIDUAL * other.moments[:, 0, 0].sum()
    return (1 + 2 * TOLERANCE) * models.objectives[-1] + rounding < other.objectives[-1]
