"""When a reading is replaced: only if something contradicts it. A resting pump or a new setting is the plant.

A reading fails by itself if it is missing for longer than its sensor's pace allows, is a failure code, is wildly out of
range, or stands still in a sensor that has always been noisy. `habits.py` measures those things.

Other sensors are its witnesses if they predict it well. The standardised sensors are taken to be jointly normal, with
precision matrix Λ. Then (Λx)ⱼ/Λⱼⱼ is sensor j's residual, its reading less what the others say, and 1/Λⱼⱼ is the share
of its variance that they leave. A sensor is contradicted if its residual is far beyond its training values, and the
other residuals are quiet once it is replaced. This is the idea known as fault identification by reconstruction.

Failed sensors F take their mean given the sound ones S, which is -Λ_FF⁻¹Λ_FS·x_S, plus their last residual, which
fades. Its covariance Λ_FF⁻¹ widens the interval. So does their share of the estimate, as the members were scored with
those sensors in place.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, TypeAlias

import numpy as np

from elmfast._data.blocks import ENOUGH_ROWS, GLIMPSE_ROWS, evenly, thinned
from elmfast._ext import linalg
from elmfast._invariants import require
from elmfast._numbers import TRACE
from elmfast._records import Record, Sizes
from elmfast._sensor.export import Export
from elmfast._sensor.habits import FEW, SensorProfile, profile_of
from elmfast._sensor.lags import Timing
from elmfast._solvers.factor import add_to_diagonal
from elmfast._types import NO_INDICES, Array, Indices

WITNESS = 10  # the others predict a sensor well if they leave less than 1/WITNESS of its variance
_ROWS_A_SAMPLE = 32  # before each sample, in which the plant is taken to run normally
_LEAST_OFFSET = 0.75  # of the sensor's deviation: less is left to the drift

NO_CURVES = NO_INDICES, np.empty((0, 2))

PerColumn: TypeAlias = Annotated[Array, "inputs", np.float64]


class Checks(Record):
    """All but the center, the code and the durations are in standard units, (reading - center)·factor."""

    center: PerColumn
    factor: PerColumn
    low: PerColumn
    high: PerColumn
    code: PerColumn  # what the sensor logs when it fails, or NaN
    patience: PerColumn  # how long a reading holds
    still: PerColumn  # how long it may be repeated by chance,
    rests: Annotated[Array, "inputs", np.bool_]  # and whether longer standstills are part of the plant
    precision: Annotated[Array, "inputs inputs"]
    limit: PerColumn  # of the residual; infinite without a witness
    fading: PerColumn  # the residual's time constant
    effect: PerColumn  # on the standardised estimate
    lost_since: PerColumn  # when a sensor last moved that the fit had long done without, or infinity
    curved: Annotated[Indices, "curved?"]  # the columns that are bent before they are averaged,
    curves: Annotated[Array, "curved? knots"]  # and their values at even steps from `low` to `high`

    @classmethod
    def none(cls, width: int) -> "Checks":
        """Every reading is taken as it is, and holds until the next."""
        zeros, endless = np.zeros(width), np.full(width, np.inf)
        habits = zeros, zeros + 1, -endless, endless, endless, endless, endless, zeros == 0
        return cls(*habits, np.eye(width), endless, endless, zeros, endless, *NO_CURVES)

    @cached_property
    def stakes(self) -> Array:
        """How far each column's failure can move the estimate. The wrong twin may be blamed, so twins share theirs."""
        shared = np.linalg.solve(self.precision, self.effect) * (self.limit < np.inf)
        return np.maximum(np.abs(self.effect), np.abs(shared))

    def bent(self, column: int, values: Array) -> Array:
        """Standardised readings within the range, through the column's curve if it has one."""
        for curve in self.curves[self.curved == column]:
            return np.interp(values, np.linspace(self.low[column], self.high[column], len(curve)), curve)
        return values

    def check(self, sizes: Sizes) -> None:
        require(linalg.cholesky(self.precision.copy()), "the sensors' precision matrix is not positive definite")


def _precision(X: Array) -> Array:
    """The ridge keeps twins apart, and grows where there are few rows for each sensor."""
    n, d = max(len(X), 1), X.shape[1]
    linalg.cholesky(covariance := add_to_diagonal(linalg.syrk(X.T, alpha=1 / n), TRACE + 0.1 * d / n))
    return np.ascontiguousarray(linalg.mirror(linalg.invert_from_cholesky(covariance)))


def _residuals(X: Array, precision: Array) -> Array:
    return linalg.matmul(X, precision / precision.diagonal())


def _agreeing(X: Array) -> Array:
    """The rows in which no sensor is far from its witnesses, so that failures in training set no relation."""
    is_kept, some = np.ones(len(X), bool), evenly(len(X), 2 * GLIMPSE_ROWS)
    spreads = np.quantile(np.abs(X[some] - np.median(X[some], axis=0)), 0.7, axis=0)
    for _ in range(2):
        X = X - X[is_kept].mean(axis=0)
        sizes = np.abs(_residuals(X, _precision(X[is_kept])))
        usual = np.quantile(sizes[some], 0.7, axis=0)
        worst = (sizes / np.where(2 * usual < spreads, np.maximum(4 * usual, _LEAST_OFFSET), np.inf)).max(axis=1)
        if (is_kept := worst <= max(1, np.quantile(worst, 0.75))).all():
            break
    return is_kept


def _relations(before: Array, X: Array, step: float, n_last: int) -> tuple[Array, ...]:
    """The mean, the precision, the limits and the fading times, from pairs of neighbouring rows.

    The residuals that set the limits come from the other half of the record, as the future's will.
    """
    complete = ~np.isnan(before + X).any(axis=1)
    if complete.sum() >= max(len(X) / 3, FEW):
        before, X = before[complete], X[complete]
    before, X = np.nan_to_num(before), np.nan_to_num(X)
    mean = X[is_kept := _agreeing(X)].mean(axis=0)
    last, before, X = X[-n_last:] - mean, before[is_kept] - mean, X[is_kept] - mean
    precision, halves = _precision(X), np.array_split(X, 2)
    crossed = np.vstack([_residuals(half, _precision(other)) for half, other in zip(halves, halves[::-1], strict=True)])
    variances = np.mean(crossed**2, axis=0)
    # An offset that lasted to the end of the record is the new normal.
    lasting = np.abs(np.median(_residuals(last, precision), axis=0))
    limit = np.maximum(10 * np.sqrt(variances) + 2 * lasting, _LEAST_OFFSET)
    change = np.mean(_residuals(X - before, precision) ** 2, axis=0) * precision.diagonal() / 2
    return mean, precision, np.where(variances * WITNESS < X.var(axis=0), limit, np.inf), step / change.clip(TRACE, 1)


def learn_checks(
    export: Export, starts: Array | None, lab_times: Array, timing: Timing, overruled: Mapping[int, list[str]]
) -> tuple[Checks, list[SensorProfile]]:
    """The columns that never move are dropped from the export. `overruled` is by column, as `profile_of` takes it."""
    times, reader = export.times[export.taught], export.reader
    next_sample = np.append(lab_times, np.inf)[np.searchsorted(lab_times, times[1:])]
    reach = _ROWS_A_SAMPLE * timing.step + timing.window + timing.longest_batch
    running = 1 + np.flatnonzero(next_sample - times[1:] <= reach)
    running = running if len(running) >= FEW else np.arange(1, len(times))
    sampled = thinned(running, ENOUGH_ROWS)
    is_level = reader.vocabulary.levels[reader.origins] > 0
    pairs = np.concatenate([sampled - 1, sampled])
    found = [
        profile_of(export.column(k), times, starts, level, pairs, overruled.get(k, ()))
        for k, level in enumerate(is_level)
    ]
    moves = np.array([profile is not None for profile in found], bool)
    if not moves.any():
        raise ValueError("No column of sensors holds numbers that vary.")
    export.keep(moves)
    profiles = list(filter(None, found))
    before, after = np.split(np.column_stack([profile.sampled for profile in profiles]), 2)
    mean, precision, limit, fading = _relations(before, after, timing.step, 1 + 3 * len(sampled) // len(lab_times))
    limit[is_level[moves]] = np.inf
    center, factor, low, high, *others = map(np.array, zip(*(profile.habits for profile in profiles), strict=True))
    center += mean / factor
    habits = center, factor, (low - center) * factor, (high - center) * factor, *others
    to_be_fitted = np.zeros(len(limit)), np.full(len(limit), np.inf), *NO_CURVES
    return Checks(*habits, precision, limit, fading, *to_be_fitted), profiles  # type: ignore[call-arg]
