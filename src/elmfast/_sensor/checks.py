"""What sound readings look like, so that a failed sensor can be named and replaced.

A reading fails if it is missing for longer than is usual for its sensor, is wildly out of range, stands still
for much longer than in training, or is offset.

The standardised sensors are taken to be jointly normal, with precision matrix Λ. Then (Λx)ⱼ/Λⱼⱼ is sensor j's residual:
its reading less what the others say. A residual that is, or jumps, far beyond its training values is an offset, as is a
leap of one reading alone, provided that the other residuals are quiet once that sensor is replaced. This is the idea
known as fault identification by reconstruction. Failed sensors F take their mean given the sound ones S, which is
-Λ_FF⁻¹Λ_FS·x_S, plus their last residual, which fades. Its covariance Λ_FF⁻¹ widens the interval.
So does their share of the estimate, as the members were scored with those sensors in place.
"""

from typing import Annotated, NamedTuple, TypeAlias

import numpy as np

from elmfast._data.rows import evenly
from elmfast._ext import linalg
from elmfast._ext.sensing import SENTINEL
from elmfast._invariants import require
from elmfast._records import Record, Sizes
from elmfast._sensor.export import Export
from elmfast._sensor.lags import Timing
from elmfast._types import Array, Indices

_SAMPLED_ROWS = 8192
_FEW = 20  # gaps or runs, too few to say what is usual
_WILD = 10  # ranges beyond the range
_MARGIN = 0.5  # ranges beyond the range, up to which the model extrapolates
_LEAST_OFFSET = 0.75  # of the sensor's deviation: less is left to the drift

PerColumn: TypeAlias = Annotated[Array, "inputs", np.float64]


class Checks(Record):
    """All but the center and the durations are in standard units, (reading - center)·factor."""

    center: PerColumn
    factor: PerColumn
    low: PerColumn
    high: PerColumn
    fence: PerColumn  # a larger size is wild
    patience: PerColumn  # how long a reading holds
    still_rows: PerColumn  # a sensor is frozen after more repeats than this,
    still_time: PerColumn  # over more than this time
    precision: Annotated[Array, "inputs inputs"]
    limit: PerColumn  # of the residual
    jump_limit: PerColumn  # of its change from row to row
    leap: PerColumn  # of the reading's own change
    fading: PerColumn  # the residual's time constant
    effect: PerColumn  # on the standardised estimate

    def check(self, sizes: Sizes) -> None:
        require(linalg.cholesky(self.precision.copy()), "the sensors' precision matrix is not positive definite")


class Habits(NamedTuple):
    """Of one column: the first fields of `Checks`."""

    center: float
    factor: float
    low: float
    high: float
    fence: float
    patience: float
    still_rows: float
    still_time: float


def sound_range(values: Array, ranges: float = _WILD) -> tuple[float, float]:
    """Beyond it a value is wild. It rests on the distinct values, so a code that is repeated often counts once."""
    distinct = np.unique(values)
    spare = -(-len(distinct) // 20) if len(distinct) >= 10 else 0
    low, high = distinct[spare], distinct[-1 - spare]
    return low - ranges * (high - low), high + ranges * (high - low)


def _patience(rows: Indices, times: Array) -> float:
    """A sensor that is read in nearly every row has none."""
    if len(rows) < _FEW:
        return np.inf
    return 0.0 if np.mean(np.diff(rows) == 1) >= 0.95 else 2 * float(np.quantile(np.diff(times[rows]), 0.99))


def _most_repeats(values: Array) -> float:
    """The two longest standstills may have been failures. A sensor that rests most of the time may rest much longer."""
    changes = values[1:] != values[:-1]
    if changes.all():
        return 2.0
    runs = np.sort(np.diff(np.flatnonzero(changes), prepend=-1, append=len(changes)))
    usual = runs[np.searchsorted(np.cumsum(runs), len(values) / 2)]  # for a reading
    return float(max(2 * runs[-3], 8 * (usual - 1))) if len(runs) >= _FEW else np.inf


def _survey(column: Array, times: Array, is_level: bool, sampled: Indices) -> tuple[Habits, Array, int] | None:
    """Also the standardised column in the sampled rows, and its number of gaps. None if it never moves."""
    present = np.isfinite(column) & (column != SENTINEL)
    rows = np.arange(len(column)) if present.all() else np.flatnonzero(present)
    values = column if len(rows) == len(column) else column[rows]
    if not len(values) or (values.min() == values.max() and not is_level):
        return None
    some = values[evenly(len(values), _SAMPLED_ROWS)]
    some = some if some.min() < some.max() else values
    lowest, highest = (0, 1) if is_level else sound_range(some)
    some = some[(lowest <= some) & (some <= highest)]
    low, high = np.quantile(some, [0.002, 0.998])
    low, high = (0, 1) if is_level else (low, high) if low < high else (some.min(), some.max())
    low, high = low - _MARGIN * (high - low), high + _MARGIN * (high - low)
    center, factor = some.clip(low, high).mean(), 1 / (some.clip(low, high).std() or 1)
    patience = 0.0 if len(rows) == len(column) else _patience(rows, times)
    still = np.inf if is_level else _most_repeats(values)
    fence = (max(highest - center, center - lowest) + is_level) * factor
    pace = np.median(np.diff(times[rows[:_SAMPLED_ROWS]])) if len(rows) > 1 else 1
    low, high = (low - center) * factor, (high - center) * factor
    last = np.maximum(np.searchsorted(rows, sampled, "right") - 1, 0)
    scaled = (values[last] - center) * factor
    is_sound = (np.abs(times[sampled] - times[rows[last]]) <= patience) & (np.abs(scaled) <= fence)
    n_gaps = len(column) - int(np.count_nonzero((lowest <= values) & (values <= highest)))
    habits = Habits(center, factor, low, high, fence, patience, still, still * pace)
    return habits, np.where(is_sound, scaled.clip(low, high), np.nan), n_gaps


def _precision(X: Array) -> Array:
    """The ridge keeps twins apart, and grows where there are few rows for each sensor."""
    n, d = X.shape
    covariance = linalg.syrk(X.T, alpha=1 / n)
    np.einsum("ii->i", covariance)[:] += 1e-3 + 0.1 * d / n
    linalg.cholesky(covariance)
    return np.ascontiguousarray(linalg.mirror(linalg.invert_from_cholesky(covariance)))


def _limit(values: Array) -> Array:
    sizes = np.abs(values)
    rare = np.sort(sizes, axis=0)[-1 - len(sizes) // 1000]
    return np.maximum(np.maximum(6 * np.sqrt(np.mean(sizes**2, axis=0)), 2 * rare), _LEAST_OFFSET)


def _relations(before: Array, X: Array, step: float, n_rows: int) -> tuple[Array, ...]:
    """From pairs of neighbouring rows. Residuals come from the other half of the record, as the future's will."""
    complete = ~np.isnan(before + X).any(axis=1)
    if complete.sum() >= max(len(X) / 3, _FEW):
        before, X = before[complete], X[complete]
    before, X = np.nan_to_num(before), np.nan_to_num(X)
    halves = [slice(len(X) // 2), slice(len(X) // 2, None)]
    crossed = [_precision(X[half]) for half in halves[::-1]]
    earlier, residuals = (
        np.vstack([linalg.matmul(rows[half], P / P.diagonal()) for half, P in zip(halves, crossed, strict=True)])
        for rows in (before, X)
    )
    change = np.mean((residuals - earlier) ** 2, axis=0) / (2 * np.mean(residuals**2, axis=0) + 1e-12)
    lasting = 1 / change.clip(1e-3, 1)  # in rows
    # A residual that wanders slowly has shown little of its range.
    limit = _limit(residuals) * (1 + 8 * np.sqrt((lasting - 1) / n_rows))
    return _precision(X), limit, _limit(residuals - earlier), _limit(X - before), step * lasting


def learn_checks(export: Export, lab_times: Array, timing: Timing) -> tuple[Checks, Indices]:
    """Also each column's number of gaps. The columns that never move are dropped from the export."""
    times, reader = export.times, export.reader
    # Rows far from any lab sample are likely a shutdown.
    next_sample = np.append(lab_times, np.inf)[np.searchsorted(lab_times, times[1:])]
    running = 1 + np.flatnonzero(next_sample - times[1:] <= max(timing.stale, timing.interval))
    running = running if len(running) >= _FEW else np.arange(1, len(times))
    sampled = running[evenly(len(running), _SAMPLED_ROWS)]
    is_level = reader.vocabulary.levels[reader.origins] > 0
    pairs = np.concatenate([sampled - 1, sampled])
    surveys = [_survey(export.column(k), times, level, pairs) for k, level in enumerate(is_level)]
    moves = np.array([survey is not None for survey in surveys], bool)
    if not moves.any():
        raise ValueError("No column of sensors holds numbers that vary.")
    export.keep(moves)
    habits, samples, n_gaps = map(np.array, zip(*filter(None, surveys), strict=True))
    before, after = np.split(samples.T.copy(), 2)
    precision, limit, jump_limit, leap, fading = _relations(before, after, timing.step, len(running))
    limit[is_level[moves]] = jump_limit[is_level[moves]] = leap[is_level[moves]] = np.inf
    return Checks(*habits.T.copy(), precision, limit, jump_limit, leap, fading, np.zeros(len(limit))), n_gaps  # type: ignore[call-arg]
