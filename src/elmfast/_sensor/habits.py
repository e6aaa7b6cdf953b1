"""What one sensor's sound readings look like: their range, their pace, and whether they ever stand still.

Normal is what the plant looked like when it was sampled, so a shutdown sets no range and no scale.
"""

from collections.abc import Container
from typing import NamedTuple

import numpy as np

from elmfast._data.blocks import ENOUGH_ROWS, thinned
from elmfast._ext.sensing import LEAP, WILD
from elmfast._types import Array, Indices

FEW = 20  # readings or rows, too few to say what is usual


class Habits(NamedTuple):
    """The first fields of `Checks`, but the range is in the sensor's own units."""

    center: float
    factor: float
    low: float
    high: float
    code: float
    patience: float
    still: float
    rests: bool


class Ambiguities(NamedTuple):
    """Readings that may be real or failures."""

    target: float  # the value that the sensor leaps to, or NaN
    near: tuple[float, float] | None  # if some readings lie far from the others: the range of the others


class SensorProfile(NamedTuple):
    habits: Habits
    sampled: Array  # the standardised readings in the sampled rows, with NaN for those that are not sound
    n_gaps: int
    ambiguities: Ambiguities


def _sound_range(values: Array, ranges: float) -> tuple[float, float]:
    """Beyond it a value is wild. It rests on the distinct values, so a code that is repeated often counts once."""
    distinct = np.unique(values)
    spare = -(-len(distinct) // 20) if len(distinct) >= 10 else 0
    low, high = distinct[spare], distinct[-1 - spare]
    return low - ranges * (high - low), high + ranges * (high - low)


def is_wild(values: Array, ranges: float = WILD) -> Array:
    return values != values.clip(*_sound_range(values, ranges))


def _patience(rows: Indices, times: Array, moves: Array) -> float:
    """How long a reading holds: not at all if every row has one, and for ever if only changes are stored.

    A sensor that is stored on change keeps no pace, or takes up where it left off after each pause. One that drops out
    has moved on meanwhile.
    """
    pauses = np.diff(rows)
    pace = np.quantile(pauses, 0.5, method="lower")
    is_late = np.abs(pauses - pace) > 1 + pace / 10
    pauses_often = pauses @ is_late > pauses.sum() / 10
    if is_late.mean() > 0.5 or (pauses_often and np.median(moves[is_late]) <= 2 * np.median(moves[~is_late])):
        return np.inf
    return 0.0 if np.mean(pauses == 1) >= 0.8 else 2 * float(np.quantile(np.diff(times)[~is_late], 0.99))


def _leap_target(values: Array, moves: Array) -> tuple[float, float]:
    """The commonest value after a move of many times the usual size, and for how many readings the sensor stays there.

    Both are NaN if there is none, or if the sensor often comes to that value in another way.
    """
    some = thinned(moves, ENOUGH_ROWS)
    usual = np.median(some[some > 0]) if some.any() else np.inf
    targets, counts = np.unique(values[1:][moves > 6 * usual], return_counts=True)
    if not len(targets):
        return np.nan, np.nan
    is_there = values == (target := float(targets[counts.argmax()]))
    n_visits = np.sum(is_there[1:] > is_there[:-1])
    stands_out = counts.max() > n_visits / 2 and is_there.sum() > 2
    return (target, is_there.sum() / n_visits) if stands_out else (np.nan, np.nan)


def _standstills(values: Array, times: Array, moves: Array, low: float, high: float) -> tuple[float, bool, Array]:
    """For a noisy sensor: how long it repeats a value by chance, whether it has rested for longer, and where.

    Two long standstills may have been failures, but not one that lasts to the end. A rest at either end of the range,
    like a pump's at 0, is always the plant.
    """
    least, never = 2 * float(np.median(np.diff(times[:ENOUGH_ROWS]))), np.zeros(len(values), bool)
    if moves.all():
        return least, False, never
    starts = np.flatnonzero(np.append(True, moves))
    is_inside = (low < values[starts]) & (values[starts] < high)
    lengths = np.diff(starts, append=len(values))
    if is_inside.sum() < FEW or lengths @ (lengths > 8) > len(values) / 2:
        return np.inf, True, never
    durations = (times[starts + lengths - 1] - times[starts]) * is_inside
    limit = least + 4 * float(np.quantile(durations[is_inside], 0.98))
    is_long = durations > limit
    return limit, bool(is_long.sum() > 2 or is_long[-1]), np.repeat(is_long, lengths)


def _sort_out(values: Array, moves: Array, usual: Array, overruled: Container[str]) -> tuple[Array, float, Ambiguities]:
    """The usual readings without the failures among them, and the failure code or NaN."""
    target, stay = _leap_target(values, moves)
    target = target if target in usual else np.nan
    if len(others := usual[usual != target]) < FEW or others.min() == others.max():
        usual = values
    lowest, highest = _sound_range(usual[usual != target], LEAP + 1)
    # What the sensor has stayed at to the end is a new calibration.
    is_final = np.abs(usual - np.median(usual[-FEW:])) < (highest - lowest) / 2
    is_far = (usual != usual.clip(lowest, highest)) & (usual != target) & ~is_final
    drops_out = stay < 3 and target in (usual.min(), usual.max())
    looks_like_a_code = target < lowest or target > highest or drops_out
    code = target if looks_like_a_code != ("target" in overruled) else np.nan
    is_sound = (usual != code) & (~is_far | ("far" in overruled))
    return usual[is_sound], code, Ambiguities(target, (lowest, highest) if is_far.any() else None)


def profile_of(
    column: Array, times: Array, starts: Array | None, is_level: bool, sampled: Indices, overruled: Container[str]
) -> SensorProfile | None:
    """None if the sensor never moves. `overruled` names the doubts in which the lab contradicts the first guess."""
    rows = np.flatnonzero(~np.isnan(column))
    values, read_at = (column, times) if len(rows) == len(column) else (column[rows], times[rows])
    if not len(values) or (values.min() == values.max() and not is_level):
        return None
    moves = np.abs(np.diff(values))
    patience = 0.0 if len(rows) == len(column) else np.inf if len(rows) < FEW else _patience(rows, read_at, moves)
    last = np.maximum(np.searchsorted(rows, sampled, "right") - 1, 0)
    held = np.where(np.abs(times[sampled] - read_at[last]) <= patience, values[last], np.nan)

    # A counter that returns to 0 with each batch has not leapt.
    within_batches = moves if starts is None else moves * (np.diff(np.cumsum(starts)[rows]) == 0)
    usual, code, doubts = _sort_out(values, within_batches, held[~np.isnan(held)], overruled)
    low, high = np.quantile(usual, [0.002, 0.998]).tolist()
    low, high = (0, 1) if is_level else (low, high) if low < high else (usual.min(), usual.max())
    span = high - low
    center, factor = usual.mean(), 1 / (usual.std() or 1)

    still, rests = np.inf, True
    if patience < np.inf and not is_level:
        still, rests, is_still = _standstills(values, read_at, moves, low, high)
        held[is_still[last]] = np.nan
    held[(held == code) | (np.abs(held - held.clip(low, high)) > span / 2)] = np.nan
    n_sound = np.count_nonzero((low - WILD * span <= values) & (values <= high + WILD * span) & (values != code))
    habits = Habits(center, factor, low, high, code, patience, still, rests)
    return SensorProfile(habits, (held - center) * factor, len(column) - int(n_sound), doubts)
