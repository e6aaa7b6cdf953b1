"""Tell bad lab values from a merely heavy or skewed tail, and choose the bandwidth that parts them.

Along a natural tail (normal, Student, lognormal, Pareto), rows run out at a steady or rising rate per doubling
of their size. Gross errors show as a valley: that rate drops, and more rows lie beyond.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from elmfast._data.rows import Rows
from elmfast._robust.deviation import core_of, least_deviation
from elmfast._solvers.base import HeldOut
from elmfast._types import Array

NARROWEST_BANDWIDTH = 2.5  # in robust deviations
REJECTION = 3.7  # in bandwidths: the weight there is 1e-3
CONVINCING = 6.0  # a log likelihood ratio
SUSPICIOUS = 3.0
_CELLS = 3  # per doubling
_HARMLESS = 0.2  # errors below this share of the target's deviation are never gross
_COMMON = 0.05  # a share of the rows
_SCALE_ROWS = 50_000
_DEEP_BANDWIDTH = 1.6
_CROWDED_BANDWIDTH = 2.0
_TYPICAL_WORST = 1.2  # the largest median size


class Errors(NamedTuple):
    """Of each row's worst target."""

    sizes: Array  # signed, in the robust deviations to expect at that row
    plain_sizes: Array  # unsigned, in those of a typical row
    shares: Array  # unsigned, of the target's deviation

    def take(self, which: Array) -> "Errors":
        return Errors(self.sizes[which], self.plain_sizes[which], self.shares[which])

    def counted(self, weights: Array | None) -> "Errors":
        return self if weights is None else self.take(weights > 0)


class Cut(NamedTuple):
    """Where good rows end."""

    bandwidth: float  # in robust deviations
    plain_bandwidth: float = np.inf  # so that a row that is hard to predict cannot hide a gross error
    strength: float = 0.0

    def sizes(self, errors: Errors) -> Array:
        """In bandwidths."""
        return np.maximum(np.abs(errors.sizes) / self.bandwidth, errors.plain_sizes / self.plain_bandwidth)


NARROW = Cut(NARROWEST_BANDWIDTH, 1.5 * NARROWEST_BANDWIDTH)


def _local_spread(errors: Array, predictions: Array, some: slice | Array, deviation: float) -> Array | float:
    """How much larger errors run at each level of the prediction, so that a noisy regime is not taken for outliers."""
    sizes, levels = np.abs(errors[some]), predictions[some]
    n_bins = min(len(sizes) // 24, 32)
    # Predictions that hardly vary are ordered by the left-out target itself, which would gather the outliers.
    if n_bins < 2 or levels.std() < deviation / 2:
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
    typical_units: Array  # (targets,)
    target_deviations: Array

    @classmethod
    def of(cls, held_out: HeldOut, Y: Array, weights: Array | None = None) -> "Yardstick":
        """Rows of weight 0 get a unit, but do not set it."""
        step = -(-len(Y) // _SCALE_ROWS)
        some = slice(None, None, step) if weights is None else np.flatnonzero(weights)[::step]
        made = cls(np.empty(Y.shape[1]), np.empty(Y.shape), np.empty(Y.shape[1]), np.empty(Y.shape[1]))
        for target, (residuals, y) in enumerate(zip(held_out.residuals.T, Y.T, strict=True)):
            made.offsets[target] = offset = core_of(residuals[some])[0]
            errors = (residuals - offset) / held_out.deviation
            level, spread = core_of(y[some])
            rounding = 1e-9 * (abs(level) + spread) + 1e-100
            deviation = max(core_of(errors[some])[1], rounding)
            units = (deviation + _local_spread(errors, y - residuals, some, deviation)) * held_out.deviation
            made.units[:, target] = np.maximum(units, least_deviation(y[some]))
            made.typical_units[target] = np.median(made.units[some, target])
            usual = y[some][np.abs(residuals[some] - offset) <= 2 * NARROWEST_BANDWIDTH * made.units[some, target]]
            made.target_deviations[target] = max(min(usual.std() if len(usual) else 0, 2 * spread or np.inf), rounding)
        # The worst of many targets is large in every row, and most rows must count as good.
        excess = max(1, np.median(np.abs(made.measure(held_out.residuals, some).sizes)) / _TYPICAL_WORST)
        made.units[:] *= excess
        made.typical_units[:] *= excess
        return made

    def measure(self, residuals: Array, rows: slice | Array = slice(None)) -> Errors:
        errors = residuals[rows] - self.offsets
        sizes = errors / self.units[rows]
        worst = np.arange(len(sizes)), np.abs(sizes).argmax(axis=1)
        plain = np.abs(errors[worst])
        return Errors(sizes[worst], plain / self.typical_units[worst[1]], plain / self.target_deviations[worst[1]])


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
    # Each band [start, cut] is set against each band [cut, end].
    cut, end = np.arange(_CELLS, len(edges))[:, None], np.arange(len(edges))
    start = np.maximum(cut - _CELLS * np.array([1, 2])[:, None, None], 0)
    inner, inner_exposure = ended[cut] - ended[start], exposure[cut] - exposure[start]
    outer, outer_exposure = np.maximum(ended[end] - ended[cut], 0), np.maximum(exposure[end] - exposure[cut], 1e-9)
    inner_rate, outer_rate = inner / inner_exposure, outer / outer_exposure
    pooled = (inner + outer) / (inner_exposure + outer_exposure)
    strength = xlogy(inner, inner_rate) + xlogy(outer, outer_rate) - xlogy(inner + outer, pooled)
    # Few rows cannot make a ratio convincing, but an empty stretch of several doublings is plain without it.
    strength = np.maximum(strength, (outer == 0) * (end - cut) * CONVINCING / (3 * _CELLS))
    # A tail that loses over 3/4 of its rows per doubling has a finite variance: it does no harm.
    is_valley = (end >= cut + 2) & (outer_rate <= inner_rate / 1.5) & (outer_rate * _CELLS < np.log(4))
    strength = np.where(is_valley & (ended[end] >= n / 2), strength, 0).max(axis=0)
    row, last = np.unravel_index(np.argmax(strength), strength.shape)
    if strength[row, last] == 0:
        return 0.0, np.inf
    starts = np.arange(row + _CELLS, last - 1)[::-1]
    emptiest = starts[np.argmin(ended[starts + 2] - ended[starts])]
    return float(strength[row, last]), float(sizes[ended[emptiest + 1]])


def _has_two_wild_tails(errors: Errors) -> bool:
    """Noise like Cauchy's has no valley, yet it ruins a squared fit, and dropping both tails keeps the mean."""
    far = np.abs(errors.sizes) > REJECTION * NARROWEST_BANDWIDTH
    above, total = np.count_nonzero(errors.sizes[far] > 0), np.count_nonzero(far)
    balanced = min(above, total - above) >= max(2, total / 4)
    return bool(balanced and np.minimum(errors.shares[far], 1e6) @ np.minimum(errors.shares[far], 1e6) > len(far) / 4)


def _has_plateau(errors: Errors) -> bool:
    """Many gross errors can fill a skewed tail's valley. But a natural tail that thins so slowly never ends so soon."""
    first = NARROW.plain_bandwidth
    far = errors.plain_sizes > first
    if np.count_nonzero(far) < max(30, 2 * _COMMON * len(far)):
        return False
    middle, end = np.quantile(errors.plain_sizes[far], [0.5, 0.9])
    return bool(middle > 2 * first and end / middle < (middle / first) ** 0.75 and np.median(errors.shares[far]) > 2)


def _cut_at(errors: Errors, first: float, strength: float = 0.0) -> Cut:
    """The widest bandwidths that reject the rows from size `first` on."""
    bandwidth, beyond = max(first / REJECTION, _CROWDED_BANDWIDTH), errors.plain_sizes[np.abs(errors.sizes) >= first]
    # The rarer outliers are, the more benefit of the doubt a hard row gets.
    doubt = max(1, _COMMON * len(errors.sizes) / len(beyond))
    return Cut(bandwidth, max(doubt * float(np.sort(beyond)[len(beyond) // 8]) / 3, 1.5 * bandwidth), strength)


def find_cut(errors: Errors, strength: float = CONVINCING) -> Cut | None:
    """None if there are no gross outliers. They may come in several sizes: the innermost valley counts."""
    rest, cut = errors.take(np.argsort(np.abs(errors.sizes))), None
    while len(rest.sizes) > 3:
        sizes = np.abs(rest.sizes)
        found, first = _deepest_valley(sizes)
        if found < strength or np.median(rest.shares[sizes >= first]) < _HARMLESS:
            break
        rest, cut = rest.take(sizes < first), _cut_at(errors, first, max(found, cut.strength if cut else 0))
        strength = CONVINCING
    if (cut is None or cut.strength < CONVINCING) and _has_plateau(errors):
        return NARROW._replace(strength=CONVINCING)
    return Cut(NARROWEST_BANDWIDTH, strength=CONVINCING) if _has_two_wild_tails(rest) else cut


def suspected_cut(errors: Errors) -> Cut | None:
    """For errors that outliers may have blurred: a shallow valley will do, or large errors that carry much variance."""
    first = 1.5 * NARROWEST_BANDWIDTH
    gross = np.minimum(errors.shares[(errors.plain_sizes > first) & (errors.shares > 1.5)], 1e6)
    heavy = gross @ gross > len(errors.shares) / 4
    return find_cut(errors, SUSPICIOUS) or (NARROW if heavy else None)


def first_cut(errors: Errors) -> Cut | None:
    """A plain fit bends towards its outliers and hides some, so cut deep. Good rows return in the next round."""
    cut = suspected_cut(errors)
    if cut is None or cut.bandwidth > 2 * NARROWEST_BANDWIDTH:
        return cut
    return Cut(_DEEP_BANDWIDTH, _DEEP_BANDWIDTH, cut.strength)


def shows_outliers(held_out: HeldOut, rows: Rows) -> bool:
    """A quick look at many rows: a sample of them, and each target's extremes."""
    residuals, weights = held_out.residuals, rows.weights
    if weights is not None:
        residuals = residuals * (weights > 0)[:, None]
    extremes = [row for column in residuals.T for row in (column.argmin(), column.argmax())]
    some = np.union1d(np.arange(0, rows.n_rows, -(-rows.n_rows // _SCALE_ROWS)), extremes)
    some = some if weights is None else some[weights[some] > 0]
    deviation = np.broadcast_to(held_out.deviation, rows.n_rows)[some]
    return find_cut(measure_errors(HeldOut(residuals[some], deviation), rows.take(some).Y)) is not None
