"""Tell bad lab values from a merely heavy or skewed tail, and choose the bandwidth that parts them.

Along a natural tail (normal, Student, lognormal, Pareto), rows run out at a steady or rising rate per doubling
of their size. Gross errors show as a valley: that rate drops, and more rows lie beyond.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from elmfast._data.rows import Rows
from elmfast._loops.deviation import core_of, resolution
from elmfast._solvers.base import HeldOut
from elmfast._types import Array

NARROWEST_BANDWIDTH = 2.5  # in robust deviations
REJECTION = 3.7  # in bandwidths: the weight there is 1e-3
CONVINCING = 6.0  # a log likelihood ratio
SUSPICIOUS = 3.0
_CELLS = 3  # per doubling
_HARMLESS = 0.2  # errors below this share of the target's deviation are never gross
_SCALE_ROWS = 50_000


class Errors(NamedTuple):
    sizes: Array  # (rows,) signed, in robust deviations, of each row's worst target
    shares: Array  # (rows,) of the target's deviation

    def counted(self, weights: Array | None) -> "Errors":
        return self if weights is None else Errors(self.sizes[weights > 0], self.shares[weights > 0])


def _local_spread(errors: Array, predictions: Array, some: slice | Array) -> Array | float:
    """How much larger errors run at each level of the prediction, so that a noisy regime is not taken for outliers."""
    sizes, levels = np.abs(errors[some]), predictions[some]
    n_bins = min(len(sizes) // 24, 32)
    if n_bins < 2:
        return 0.0
    per_bin = len(sizes) // n_bins
    order = np.argsort(levels)[np.linspace(0, len(sizes) - 1, n_bins * per_bin).astype(np.intp)].reshape(n_bins, -1)
    typical = np.sort(sizes[order], axis=1)[:, int(0.4 * per_bin)]
    overall = np.sort(sizes)[int(0.4 * len(sizes))]
    excess = typical - overall * (1 + 2 / np.sqrt(per_bin))
    return np.interp(predictions, levels[order[:, per_bin // 2]], 2 * np.maximum(excess, 0))


class Yardstick(NamedTuple):
    """What each target's residuals are measured against."""

    offsets: Array  # (targets,)
    units: Array  # (rows, targets): the robust deviation to expect
    target_deviations: Array

    @classmethod
    def of(cls, held_out: HeldOut, Y: Array, weights: Array | None = None) -> "Yardstick":
        """Rows of weight 0 get a unit, but do not set it."""
        step = -(-len(Y) // _SCALE_ROWS)
        some = slice(None, None, step) if weights is None else np.flatnonzero(weights)[::step]
        made = cls(np.empty(Y.shape[1]), np.empty(Y.shape), np.empty(Y.shape[1]))
        for target, (residuals, y) in enumerate(zip(held_out.residuals.T, Y.T, strict=True)):
            made.offsets[target] = offset = core_of(residuals[some])[0]
            errors = (residuals - offset) / held_out.deviation
            level, spread = core_of(y[some])
            rounding = 1e-9 * (abs(level) + spread) + 1e-100
            deviation = max(core_of(errors[some])[1], resolution(y[some]) / 2, rounding)
            made.units[:, target] = (deviation + _local_spread(errors, y - residuals, some)) * held_out.deviation
            usual = y[some][np.abs(residuals[some] - offset) <= 3 * NARROWEST_BANDWIDTH * made.units[some, target]]
            made.target_deviations[target] = max(usual.std() if len(usual) else 0, rounding)
        return made

    def measure(self, residuals: Array) -> Errors:
        errors = residuals - self.offsets
        sizes = errors / self.units
        worst = np.arange(len(sizes)), np.abs(sizes).argmax(axis=1)
        return Errors(sizes[worst], np.abs(errors[worst]) / self.target_deviations[worst[1]])


def measure_errors(held_out: HeldOut, Y: Array, weights: Array | None = None) -> Errors:
    return Yardstick.of(held_out, Y, weights).measure(held_out.residuals)


def _deepest_valley(sizes: Array) -> tuple[float, float]:
    """For ascending sizes: the log likelihood ratio of a drop in the rate, and the first size beyond the valley."""
    n, logs = len(sizes), _CELLS * np.log2(np.clip(sizes, 0.5, 1e12))
    edges = np.arange(np.floor(logs[-1]) + 1)
    if len(edges) <= _CELLS + 2:
        return 0.0, np.inf
    ended = np.searchsorted(logs, edges)
    exposure = np.concatenate([[0], np.cumsum(logs)])[ended] + (n - ended) * edges
    cut, end = np.arange(_CELLS, len(edges))[:, None], np.arange(len(edges))
    inner, inner_exposure = ended[cut] - ended[cut - _CELLS], exposure[cut] - exposure[cut - _CELLS]
    outer, outer_exposure = np.maximum(ended[end] - ended[cut], 0), np.maximum(exposure[end] - exposure[cut], 1e-9)
    inner_rate, outer_rate = inner / inner_exposure, outer / outer_exposure
    pooled = (inner + outer) / (inner_exposure + outer_exposure)
    strength = xlogy(inner, inner_rate) + xlogy(outer, outer_rate) - xlogy(inner + outer, pooled)
    # Few rows cannot make a ratio convincing, but an empty stretch of several doublings is plain without it.
    strength = np.maximum(strength, (outer == 0) * (end - cut) * CONVINCING / (3 * _CELLS))
    # A tail that loses over 3/4 of its rows per doubling has a finite variance: it does no harm.
    is_valley = (end >= cut + 2) & (outer_rate <= inner_rate / 2) & (outer_rate * _CELLS < np.log(4))
    strength = np.where(is_valley & (ended[end] >= n / 2), strength, 0)
    row, last = np.unravel_index(np.argmax(strength), strength.shape)
    if strength[row, last] == 0:
        return 0.0, np.inf
    starts = np.arange(row + _CELLS, last - 1)[::-1]
    emptiest = starts[np.argmin(ended[starts + 2] - ended[starts])]
    return float(strength[row, last]), float(sizes[ended[emptiest + 1]])


def _has_two_wild_tails(errors: Errors) -> bool:
    """Noise like Cauchy's has no valley, yet it ruins a squared fit, and dropping both tails keeps the mean."""
    far = np.abs(errors.sizes) > 2 * NARROWEST_BANDWIDTH
    above, total = np.count_nonzero(errors.sizes[far] > 0), np.count_nonzero(far)
    balanced = min(above, total - above) >= max(2, total / 4)
    return bool(balanced and np.minimum(errors.shares[far], 1e6) @ np.minimum(errors.shares[far], 1e6) > len(far) / 4)


def outlier_bandwidth(errors: Errors, strength: float = CONVINCING) -> float | None:
    """The widest bandwidth that rejects every gross outlier, in robust deviations. None if there are none."""
    order = np.argsort(np.abs(errors.sizes))
    sizes, bandwidth = np.abs(errors.sizes[order]), None
    while len(sizes) > 3:
        found, first = _deepest_valley(sizes)
        inside = np.searchsorted(sizes, first)
        if found < strength or np.median(errors.shares[order[inside : len(sizes)]]) < _HARMLESS:
            break
        sizes, bandwidth = sizes[:inside], max(first / REJECTION, NARROWEST_BANDWIDTH)
    rest = Errors(errors.sizes[order[: len(sizes)]], errors.shares[order[: len(sizes)]])
    return NARROWEST_BANDWIDTH if _has_two_wild_tails(rest) else bandwidth


def shows_outliers(held_out: HeldOut, rows: Rows) -> bool:
    """A quick look at many rows: a sample of them, and each target's extremes."""
    residuals, weights = held_out.residuals, rows.weights
    if weights is not None:
        residuals = residuals * (weights > 0)[:, None]
    extremes = np.concatenate([residuals.argmin(axis=0), residuals.argmax(axis=0)])
    some = np.union1d(np.arange(0, rows.n_rows, -(-rows.n_rows // _SCALE_ROWS)), extremes)
    some = some if weights is None else some[weights[some] > 0]
    deviation = np.broadcast_to(held_out.deviation, rows.n_rows)[some]
    return outlier_bandwidth(measure_errors(HeldOut(residuals[some], deviation), rows.take(some).Y)) is not None
