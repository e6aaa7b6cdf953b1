"""The user's times and durations as whole microseconds, held in floats. A time counts from 1970 in UTC."""

import re
from datetime import datetime, timedelta
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from elmfast._data.cells import as_frame
from elmfast._data.columns import Column, pandas_zone
from elmfast._data.values import DURATION, EMPTY, TIME, ZONED_TIME, interpret
from elmfast._types import Array

NEVER = -1e18  # before any time
SECOND, DAY = 1e6, 86_400e6
_SPELLINGS = {
    "ms": 1e3,
    "s sec second seconds": SECOND,
    "m min minute minutes": 60e6,
    "h hr hour hours": 3600e6,
    "d day days": DAY,
    "w week weeks": 7 * DAY,
}
_UNITS = {word: length for words, length in _SPELLINGS.items() for word in words.split()}
_AMOUNT = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*([a-z]+)\s*")


def duration(value: Any) -> float:
    """Of a timedelta, or of text such as "2h" or "1h 30min". NaN for anything else, also for "1M", which is unclear."""
    if isinstance(value, timedelta | np.timedelta64):
        kind, seconds = interpret(value)
        return float(np.round(seconds * SECOND)) if kind == DURATION else np.nan
    if not isinstance(value, str) or not value or re.search(r"M\b", value) or _AMOUNT.sub("", value.lower()):
        return np.nan
    amounts = _AMOUNT.findall(value.lower())
    return float(np.round(sum(float(amount) * _UNITS.get(unit, np.nan) for amount, unit in amounts)))


def unit_for(microseconds: float) -> tuple[str, float]:
    """The name and the length of a unit that suits this duration."""
    unit = next((unit for unit in ("d", "h", "min") if microseconds >= 2 * _UNITS[unit]), "s")
    return unit, _UNITS[unit]


def describe_duration(microseconds: float) -> str:
    unit, length = unit_for(microseconds)
    return f"{microseconds / length:.3g} {unit}"


def describe_time(microseconds: float, zoned: bool) -> str:
    return f"{datetime(1970, 1, 1) + timedelta(microseconds=microseconds)}{' UTC' * zoned}"


def check_zones(name: str, zoned: bool, expected: bool) -> None:
    if zoned != expected:
        having, lacking = (name, "the sensors in fit") if zoned else ("the sensors in fit", name)
        raise ValueError(
            f"There is a time zone on {having}, but none on {lacking}. Give both a zone (tz_localize), or neither."
        )


def as_series(times: Any) -> Any:
    """A narwhals series, or None for what is no series and no index."""
    return as_frame(times.to_series() if hasattr(times, "to_series") else times)


def read_times(times: Any, name: str) -> tuple[Array, bool]:
    """From an index, a series or a sequence: the times, and whether they have a zone."""
    column = Column(np.atleast_1d(times) if (series := as_series(times)) is None else series, name)
    kinds, seconds = {column.kind}, column.numbers
    if seconds is None:
        positions, distinct = column.factorised
        if text := next((cell for cell in distinct if isinstance(cell, str)), None):
            raise TypeError(f"The times of {name} are text, such as {text!r}: parse them as dates first.")
        found, numbers = zip(*map(interpret, distinct), strict=True)
        kinds, seconds = set(found) - {EMPTY}, np.array(numbers)[positions]
    if len(seconds) and kinds not in ({TIME}, {ZONED_TIME}):
        raise TypeError(f"{name} needs times, all with a zone or all without: a DatetimeIndex, or a column of dates.")
    if np.isnan(seconds).any():
        raise ValueError(f"A time is missing in {name}, first at row {np.isnan(seconds).argmax()}.")
    return np.round(seconds * SECOND), kinds == {ZONED_TIME}


def split_times(data: Any, name: str, labels: Any = None) -> tuple[Any, Any, list[nw.Series[Any]]]:
    """The native times of a frame or series, from its index or its one column of dates; their name; and the rest.

    The column named `labels` is never taken for the times.
    """
    if (frame := as_frame(data)) is None:
        raise TypeError(
            f"{name} must be a pandas or polars frame or a pyarrow table, with times; got a {type(data).__name__}."
        )
    columns = [frame] if isinstance(frame, nw.Series) else list(frame.iter_columns())
    index = nw.maybe_get_index(frame)
    if index is not None and index.nlevels > 1:
        raise TypeError(
            f"{name} needs its times alone in its index. If it is in long format, pivot it with {name}.unstack()."
        )
    dated = [each for each in columns if each.dtype in (nw.Datetime, nw.Date) or pandas_zone(each.to_native())]
    dated = [each for each in dated if labels is None or each.name != labels]
    if len(dated) == 1 and (index is None or index.dtype.kind != "M"):
        return dated[0].to_native(), dated[0].name, [column for column in columns if column is not dated[0]]
    if index is None or dated:
        raise TypeError(
            f"{name} needs its times in one place, but has {len(dated)} columns of dates. "
            "Parse times that are text, and drop other dates."
        )
    return index, index.name, columns
