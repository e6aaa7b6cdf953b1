"""A ridge solution that follows arriving rows.

An anchor holds the statistics of all earlier rows, and is solved exactly. Single rows then move the solution by
rank-one steps, O(columns²) each. Every so often they are added to the statistics, and the steps are thrown away, so
rounding errors never pile up. Nothing is changed in place: a call that fails leaves the old stream whole.
"""

from dataclasses import replace
from functools import cached_property
from math import hypot, log, sqrt
from typing import Annotated, Literal

import numpy as np

from elmfast._data.rows import Block, stack_rows
from elmfast._ext import linalg
from elmfast._ext.updates import Innovation
from elmfast._invariants import require
from elmfast._records import Record, Sizes
from elmfast._robust.deviation import robust_deviation
from elmfast._robust.outliers import REJECTION
from elmfast._solvers.factor import EPSILON, Cholesky, add_to_diagonal, try_cholesky
from elmfast._solvers.features import Ridge, solve_ridge
from elmfast._solvers.statistics import Precision, Statistics, measure_basis
from elmfast._stages.basis import Basis
from elmfast._stages.core import Stage
from elmfast._stream.screening import Screen
from elmfast._tuning.ridge import alpha_by_gcv
from elmfast._types import Array

RECENT_ROWS = 512
FEWEST_RESIDUALS = 32  # that say anything about the errors' size
_PERIOD = 128  # rows between anchors, at least; wide layers take half their width
_LEAST_RIDGE_SHARE = 0.25  # forgetting fades the ridge too, until the next anchor restores it
_LARGEST_STEP = 1e7  # weight·‖u‖², beyond which a rank-one step keeps too few digits
_SQUARABLE = 1e280  # a larger residual is left to `merge`, which can refuse it
_RETUNING_ROWS = 512
# Lab values come late, so a prediction is made some rows ahead of the model. Residuals are taken up to this far ahead.
_LEAD = 32
_BANDWIDTH = 3.0  # in robust deviations
_GROSS_DEVIATIONS, _GROSS_SPREADS = 12.0, 3.0  # a gross error exceeds both: robust deviations, and the target's own


class Policy(Record):
    forgetting: float
    alpha: float | None  # None is tuned again from time to time
    screening: Literal["none", "gross", "correntropy"] = "none"
    bandwidth: float | None = None  # None follows the recent residuals

    def check(self, sizes: Sizes) -> None:
        require(0 < self.forgetting <= 1, "Policy.forgetting is not in (0, 1]")


class Recent(Record):
    """The latest rows that were learned, oldest first, with their residuals from before that."""

    X: Annotated[Array, "rows? inputs"]
    Y: Annotated[Array, "rows? outputs"]
    weights: Annotated[Array, "rows?"]
    residuals: Annotated[Array, "rows? outputs"]

    def then(self, *later: Array) -> "Recent":
        earlier = self.X, self.Y, self.weights, self.residuals
        count = min(len(later[0]), RECENT_ROWS)
        start = max(0, len(self.X) + count - RECENT_ROWS)
        return Recent(*(np.concatenate([a[start:], b[len(b) - count :]]) for a, b in zip(earlier, later, strict=True)))


class Anchor(Record):
    basis: Basis
    statistics: Statistics
    fit_intercept: bool
    policy: Policy
    alpha: float
    least_alpha: float  # that tuning may choose
    deviation: Annotated[Array, "outputs"]  # robust, of each target's out-of-sample residuals
    recent: Recent
    n_learned: int = 0  # rows since `fit`
    tuned_at: int = 0

    def check(self, sizes: Sizes) -> None:
        n_moments = self.basis.n_columns(sizes["inputs"]) + sizes["outputs"]
        require(len(self.statistics.mean) == n_moments, "Anchor.statistics is of other columns")
        require(
            0 < self.statistics.weight < np.inf and 0 <= self.alpha < np.inf and self.n_learned >= 0, "unsound Anchor"
        )

    @cached_property
    def solved(self) -> Ridge:
        dtype = self.basis.nodes.dtype
        return solve_ridge(self.statistics, len(self.deviation), self.alpha, self.fit_intercept, dtype)

    @cached_property
    def whitening(self) -> tuple[Array, Array, float]:
        """The factor, the centre and the intercept's entry that turn the normal matrix into the identity."""
        coefficients, _, factor = self.solved
        p = len(coefficients)
        if not isinstance(factor, Cholesky):
            # A singular matrix gets a ridge at rounding level. Rows that leave its range then fail `_LARGEST_STEP`.
            matrix = self.statistics.moments(self.fit_intercept)[:p, :p]
            ridge = self.alpha + 4 * p * EPSILON * matrix.trace() + 1e-100
            factor = try_cholesky(add_to_diagonal(matrix, ridge)) or Cholesky(1e-50 * np.eye(p))
        center = self.statistics.mean[:p] * self.fit_intercept
        return factor.lower, center, self.fit_intercept / sqrt(self.statistics.weight)

    @cached_property
    def period(self) -> int:
        rows, forgetting = max(_PERIOD, len(self.statistics.mean) // 2), self.policy.forgetting
        return rows if forgetting == 1 else min(rows, int(log(_LEAST_RIDGE_SHARE) / log(forgetting)))

    @cached_property
    def bandwidths(self) -> Array:
        n_targets = len(self.deviation)
        if self.policy.bandwidth is not None:
            return np.full(n_targets, self.policy.bandwidth)
        spread = np.sqrt(np.abs(self.statistics.scatter.diagonal()[-n_targets:]) / self.statistics.weight)
        deviation = np.maximum(self.deviation, 1e-9 * (np.abs(self.statistics.mean[-n_targets:]) + spread) + 1e-100)
        if self.policy.screening == "gross":
            return np.maximum(_GROSS_DEVIATIONS * deviation, _GROSS_SPREADS * spread) * sqrt(n_targets) / REJECTION
        return _BANDWIDTH * sqrt(n_targets) * deviation

    def leverages(self, X: Array) -> Array:
        lower, center, intercept_root = self.whitening
        whitened = linalg.solve_rows(lower, self.basis.columns(X) - center)
        return np.einsum("ij,ij->i", whitened, whitened) + intercept_root**2

    def retuned(self) -> "Anchor":
        """Tuning costs an eigendecomposition, so it waits until a fair share of the rows is new."""
        if self.policy.alpha is not None:
            return replace(self, alpha=self.policy.alpha)
        if self.n_learned - self.tuned_at < max(_RETUNING_ROWS, self.statistics.count // 4):
            return self
        alpha = alpha_by_gcv(self.statistics, len(self.deviation), self.fit_intercept, self.basis.nodes.dtype)
        return replace(self, alpha=max(alpha, self.least_alpha), tuned_at=self.n_learned)


def measure_fading(basis: Basis, block: Block, forgetting: float, like: Statistics) -> Statistics:
    """Each row ages the rows before it. No weight may be 0."""
    precision: Precision = "float64" if like.root is None else "root"
    if forgetting == 1:
        return measure_basis(basis, block, precision)
    decay = forgetting ** np.arange(len(block.X) - 1.0, -1, -1)
    weights = (decay if block.weights is None else decay * block.weights) * (decay > EPSILON**2)
    return replace(measure_basis(basis, block._replace(weights=weights), precision), count=round(decay.sum()))


def stacked(coefficients: Array, intercept: Array) -> Array:
    return np.ascontiguousarray(np.concatenate([coefficients, intercept[None]]).T)


class Stream(Record):
    anchor: Anchor
    solution: Annotated[Array, "outputs unknowns"]  # the intercept last
    screen: Screen
    # One entry for each row since the anchor.
    rows: tuple[Annotated[Array, "1 inputs+outputs"], ...] = ()  # [x, y]
    weights: tuple[float, ...] = ()
    gains: tuple[Annotated[Array, "1 unknowns"], ...] = ()
    earlier: tuple[Annotated[Array, "outputs unknowns"], ...] = ()  # the solution before every `_LEAD` rows

    def check(self, sizes: Sizes) -> None:
        require(sizes["unknowns"] == self.anchor.basis.n_columns(sizes["inputs"]) + 1, "Stream.solution is misshapen")
        require(len(self.rows) == len(self.weights) == len(self.gains), "a Stream's pending rows are incomplete")

    def model(self, solution: Array | None = None) -> Stage:
        solution = self.solution if solution is None else solution
        return self.anchor.basis.model(solution[:, :-1].T, solution[:, -1])

    def step(self, x: Array, y: Array, weight: float) -> tuple["Stream", float] | None:
        """Learn one row, and give its robust weight too. None when it is time for `merge`."""
        anchor, age = self.anchor, len(self.rows)
        if age >= anchor.period:
            return None
        policy, screen, robust = anchor.policy, self.screen, 1.0
        news = Innovation(*anchor.whitening, self.gains, self.solution, anchor.basis.columns(x), y)
        # Raising each new row's weight is the same as fading all the others.
        raised = weight / policy.forgetting ** (age + 1)
        if not (raised * news.whitened_squares < _LARGEST_STEP and raised * news.residual_squares < _SQUARABLE):
            return None
        if policy.screening != "none":
            size = hypot(*(news.residuals[0] / anchor.bandwidths).tolist())
            if policy.bandwidth is None:
                size /= sqrt(1 + raised * news.leverage)
            (robust,), screen = screen.weigh([size], y.tolist(), policy.screening == "gross")
            if robust == 0:
                return replace(self, screen=screen), 0.0
        gain, solution = news.accept(raised * robust)
        rows, weights = (*self.rows, np.concatenate((x, y), axis=1)), (*self.weights, weight * robust)
        earlier = self.earlier if age % _LEAD else (*self.earlier, self.solution)
        return Stream(anchor, solution, screen, rows, weights, (*self.gains, gain), earlier), robust

    @cached_property
    def _pending(self) -> tuple[Array, Array, Array, Array]:
        """The rows since the anchor, as the fields of `Recent`."""
        n_inputs, n_targets = self.anchor.recent.X.shape[1], len(self.solution)
        rows = np.concatenate([np.empty((0, n_inputs + n_targets)), *self.rows])
        X, Y = rows[:, :n_inputs].copy(), rows[:, n_inputs:].copy()
        residuals = Y.copy()
        for number, solution in enumerate(self.earlier):
            which = slice(number * _LEAD, (number + 1) * _LEAD)
            residuals[which] -= self.model(solution)(X[which])
        return X, Y, np.array(self.weights, np.float64), residuals

    @cached_property
    def recent(self) -> Recent:
        return self.anchor.recent.then(*self._pending)

    def _screened(self, block: Block, weights: Array) -> tuple[Array, Screen]:
        anchor = self.anchor
        if anchor.policy.screening == "none" or not len(block.X):
            return np.ones(len(block.X)), self.screen
        with np.errstate(over="ignore"):
            sizes = np.linalg.norm((block.Y - self.model()(block.X)) / anchor.bandwidths, axis=1)
        if anchor.policy.bandwidth is None:
            leverages = stack_rows(lambda which: anchor.leverages(block.X[which]), len(sizes), self.solution.shape[1])
            sizes /= np.sqrt(1 + weights * leverages)
        robust, screen = self.screen.weigh(sizes.tolist(), block.Y.tolist(), anchor.policy.screening == "gross")
        return np.array(robust), screen

    def merge(self, block: Block, policy: Policy | None = None) -> tuple["Stream", Array]:
        """Add the pending rows and the block's to the statistics, and solve afresh. `policy` holds from then on."""
        anchor, weights = self.anchor, np.ones(len(block.X)) if block.weights is None else block.weights
        robust, screen = self._screened(block, weights)
        accepted = slice(None) if robust.all() else robust > 0
        X, Y, weights = block.X[accepted], block.Y[accepted], (weights * robust)[accepted]
        latest = slice(-RECENT_ROWS, None)
        recent = self.recent.then(X[latest], Y[latest], weights[latest], Y[latest] - self.model()(X[latest]))
        if self.rows:
            X, Y, weights = (np.concatenate(pair) for pair in zip(self._pending[:3], (X, Y, weights), strict=True))
        statistics, forgetting = anchor.statistics, anchor.policy.forgetting
        if len(X):
            added = measure_fading(anchor.basis, Block(X, Y, weights), forgetting, statistics)
            statistics = statistics.faded(forgetting ** len(X)).merge(added)
            if not np.isfinite(statistics.scatter.diagonal()).all():
                raise ValueError("X, y or sample_weight holds values too large to square.")
        deviation = anchor.deviation
        if anchor.policy.screening != "none" and len(recent.X) >= FEWEST_RESIDUALS:
            deviation = np.array([robust_deviation(residuals) for residuals in recent.residuals.T])
        anchor = replace(
            anchor,
            statistics=statistics,
            policy=policy or anchor.policy,
            deviation=deviation,
            recent=recent,
            n_learned=anchor.n_learned + len(X),
        ).retuned()
        return Stream(anchor, stacked(*anchor.solved[:2]), screen), robust
