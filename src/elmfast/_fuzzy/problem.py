"""One fuzzy fit, from the rows to the solution: choose on a sample, then run the loop on all rows."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from elmfast._data.rows import Rows
from elmfast._data.summary import Summary, summarise_inputs
from elmfast._ext.fuzzy import squared_errors
from elmfast._fuzzy.criteria import Spectra, weighted_deviation, weighted_quantile
from elmfast._fuzzy.gate import Evidence, learn_gate
from elmfast._fuzzy.loop import SQUARED, FuzzyLoop, Solution
from elmfast._fuzzy.sample import Sample, varying_inputs
from elmfast._fuzzy.search import MOST_MODELS, Search, Settings
from elmfast._memory import require_memory
from elmfast._robust.correntropy import gaussian_weights
from elmfast._stages.core import Stage
from elmfast._stages.inputs import standard_scale
from elmfast._types import Array

_SEARCH_ROWS = 2000
_SEARCH_ROWS_PER_INPUT = 10
_GATE_ROWS = 30_000
_STRONG_EVIDENCE = 6  # twice the logarithm of a Bayes factor of 20


def _center_and_spread(Y: Array, weights: Array | None, robust: bool) -> tuple[Array, Array]:
    if not robust:
        summary = Summary.of(Y, weights)
        if not np.isfinite(summary.squares).all():
            raise ValueError("y holds values too large to square.")
        return summary.mean, np.where(summary.varies, summary.deviation, 0)
    weights = np.ones(len(Y)) if weights is None else weights
    center = np.array([weighted_quantile(y, weights, 0.5) for y in Y.T])
    return center, np.array([weighted_deviation(sizes, weights, 0) for sizes in np.abs(Y - center).T])


class Problem:
    """The rows with their targets scaled to a spread of 1. `start` is the user's memberships, if any."""

    def __init__(
        self,
        rows: Rows,
        settings: Settings,
        fuzziness: float,
        start: Array | None,
        balance_targets: bool,
        rng: np.random.Generator,
    ) -> None:
        self.rows, self.fuzziness, self.start, self.rng = rows, fuzziness, start, rng
        self.summary = summarise_inputs(rows)
        self.scale = standard_scale(self.summary)
        Y = rows.map_rows(lambda block: block.Y)
        self.target_center, spread = _center_and_spread(Y, rows.weights, settings.bandwidth != SQUARED)
        # A bandwidth in the targets' units makes sense only if they keep one scale.
        if settings.bandwidth or not balance_targets:
            spread = np.full_like(spread, spread.max())
        self.target_unit = np.where(spread > 0, spread, 1)
        self.Y = np.clip((Y - self.target_center) / self.target_unit, -1e50, 1e50)
        self.settings = settings._replace(bandwidth=settings.bandwidth and settings.bandwidth / self.target_unit[0])

    def _draw(self, size: int) -> Sample:
        return Sample.draw(self.rows, self.scale, size, self.rng)

    @cached_property
    def sample(self) -> Sample:
        return self._draw(max(_SEARCH_ROWS, _SEARCH_ROWS_PER_INPUT * int(np.count_nonzero(self.scale.factor))))

    def sample_loop(self, Z: Array) -> FuzzyLoop:
        """Z has the sample's rows."""
        return FuzzyLoop(Z, self.Y[self.sample.indices], self.sample.weights, self.fuzziness)

    def search(self, loop: FuzzyLoop) -> Solution:
        """The best solution of a `sample_loop`."""
        sample = self.sample
        search = Search(loop, varying_inputs(sample.X, self.scale), sample.weights, self.settings, self.rng)
        return (
            search.solve() if self.start is None else search.from_shares(self.start[sample.indices] ** self.fuzziness)
        )

    def smoothest_columns(self, pilot: Array, choices: Iterable[Array]) -> int:
        """The first choice of the sample's columns that no later one clearly beats, in the regimes found on `pilot`."""
        loop = self.sample_loop(pilot)
        found = self.search(loop)
        memberships, sizes = loop.memberships(found)
        shares = memberships**self.fuzziness
        if found.bandwidth != SQUARED:
            shares *= gaussian_weights(sizes, found.bandwidth)[:, None]
        spectra = (Spectra.of(loop._replace(Z=Z).moments(shares), self.Y.shape[1]) for Z in choices)
        scores = np.array([each.best_alpha(len(shares))[1] for each in spectra])
        return int(np.argmax(scores <= scores.min() + _STRONG_EVIDENCE))

    def solve(self, Z: Array, max_iter: int, tol: float) -> tuple[FuzzyLoop, Solution]:
        """Models from a search come in the order of their mean prediction; those from a start keep its order."""
        loop = FuzzyLoop(Z, self.Y, self.rows.weights, self.fuzziness)
        n_models, alpha, bandwidth, n_init = self.settings
        n_sums = (n_models or MOST_MODELS) * (Z.shape[1] + self.Y.shape[1] + 1) ** 2
        require_memory(8 * n_sums * (8 + 2 * n_init * (self.start is None)), "Lower n_models, or use fewer columns")
        if self.start is not None and alpha is not None and bandwidth is not None:
            return loop, loop.run(loop.moments(self.start**self.fuzziness), alpha, bandwidth, max_iter, tol)
        found = self.search(self.sample_loop(Z[self.sample.indices]))
        # The best ridge does not grow with the rows, but the sample's weights were raised to stand for them all.
        alpha = found.alpha * self.sample.share if alpha is None else alpha
        if self.start is None:
            moments = found.moments[np.argsort(found.coefficients[:, 0, 0], kind="stable")]
        else:
            moments = found.moments if bandwidth is None else loop.moments(self.start**self.fuzziness)
        return loop, loop.run(moments, alpha, found.bandwidth if bandwidth is None else bandwidth, max_iter, tol)

    def learn_gate(self, loop: FuzzyLoop, solution: Solution, trust: Array) -> Stage:
        def evidence(sample: Sample) -> Evidence:
            errors = squared_errors(loop.Z[sample.indices], loop.Y[sample.indices], solution.coefficients)
            return Evidence.of(sample.X, errors, sample.weights, trust[sample.indices])

        many = evidence(self._draw(_GATE_ROWS)) if self.sample.share < 1 else None
        return learn_gate(evidence(self.sample), many, self.summary, self.scale)
