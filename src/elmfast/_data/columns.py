"""One column of the user's table: what kind of values it holds, and those values as numbers.

A time is the seconds since 1970 in UTC, to the microsecond, and a duration is seconds. So neither has a unit or a zone.
"""

import re
from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta
from importlib.util import find_spec
from math import nan
from numbers import Real
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from elmfast._types import Array

NUMBER, CATEGORY, DURATION, TIME, ZONED_TIME = "number", "category", "duration", "time", "time with a zone"
EMPTY = "gap"  # the kind of a missing cell, and of a column that holds nothing else
KINDS = (NUMBER, CATEGORY, DURATION, TIME, ZONED_TIME, EMPTY)
GAP_LABEL = ""

_NUMERAL = re.compile(r"\s*[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)\s*", re.IGNORECASE)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d\S*)?")
_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)
_PLAIN_TYPES = {float, int, bool, type(None), np.float64, np.float32, np.int64, np.bool_}
_HAS_ARROW = find_spec("pyarrow") is not None
_FEW_CELLS = 64  # too few to be worth a search for repeats


class Column(NamedTuple):
    """Numbers, with NaN for a gap. Or, of text and other objects, each cell's position in `distinct`."""

    kind: str | None  # None if the type of the column leaves it to the values
    values: Array
    distinct: Sequence[Any] | None = None


def _is_gap(cell: Any) -> bool:
    return cell is None or type(cell).__name__ == "NAType" or (not isinstance(cell, np.ndarray) and cell != cell)


def _interpret_text(text: str) -> tuple[str, float]:
    if not text:
        return EMPTY, nan
    if _NUMERAL.fullmatch(text):
        return interpret(float(text))
    try:
        return interpret(datetime.fromisoformat(text)) if _ISO_DATE.fullmatch(text) else (CATEGORY, nan)
    except ValueError:
        return CATEGORY, nan


def interpret(cell: Any) -> tuple[str, float]:
    """The kind of one cell, and its number. An object of no known kind raises a TypeError."""
    if isinstance(cell, str | bytes):
        return _interpret_text(label_of(cell))
    if _is_gap(cell):
        return EMPTY, nan
    if isinstance(cell, datetime):
        kind, epoch = (TIME, _EPOCH) if cell.tzinfo is None else (ZONED_TIME, _EPOCH.replace(tzinfo=UTC))
        return kind, (cell - epoch) // _MICROSECOND / 1e6
    if isinstance(cell, date):
        return interpret(datetime.combine(cell, time()))
    if isinstance(cell, time):
        return DURATION, interpret(datetime.combine(_EPOCH, cell, None))[1]
    if isinstance(cell, timedelta):
        return DURATION, cell // _MICROSECOND / 1e6
    if isinstance(cell, np.datetime64 | np.timedelta64):
        return TIME if isinstance(cell, np.datetime64) else DURATION, float(_seconds(np.asarray(cell)))
    return interpret(cell.start_time) if hasattr(cell, "start_time") else (NUMBER, float(cell))  # a month, say


def label_of(cell: Any) -> str:
    """The text by which a level is known. 4, 4.0 and "4" are one level, as a gap turns integers into floats."""
    if isinstance(cell, str):
        return str(cell)
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if _is_gap(cell):
        return GAP_LABEL
    is_whole = isinstance(cell, Real) and not isinstance(cell, bool) and cell % 1 == 0
    return str(int(cell) if is_whole else cell)


def _seconds(times: Array) -> Array:
    ticks = times.astype(f"{times.dtype.kind}8[us]")
    return np.where(np.isnat(ticks), nan, ticks.astype(np.int64) / 1e6)


def _of_objects(cells: list[Any], kind: str | None = None) -> Column:
    if kind is None and set(map(type, cells)) <= _PLAIN_TYPES:
        return Column(NUMBER, np.array(cells, np.float64))
    try:
        positions = {cell: position for position, cell in enumerate(dict.fromkeys(cells))}
    except TypeError:  # a list or a dict, which `interpret` will refuse
        return Column(kind, np.arange(len(cells)), cells)
    return Column(kind, np.fromiter(map(positions.__getitem__, cells), np.intp, len(cells)), list(positions))


def _of_text(series: nw.Series[Any], kind: str | None) -> Column:
    """Arrow finds the distinct values of a long column several times faster than a dict does."""
    if not _HAS_ARROW or len(series) <= _FEW_CELLS:
        return _of_objects(series.to_list(), kind)
    try:
        coded = series.to_arrow().dictionary_encode()
    except (TypeError, ValueError, NotImplementedError):  # objects of several types
        return _of_objects(series.to_list(), kind)
    coded = coded.combine_chunks() if hasattr(coded, "chunks") else coded
    distinct = [*coded.dictionary.to_pylist(), None]
    return Column(kind, coded.indices.cast("int32").fill_null(len(distinct) - 1).to_numpy(), distinct)


def column_of_array(cells: Array) -> Column:
    if cells.dtype.kind in "mM":
        return Column(TIME if cells.dtype.kind == "M" else DURATION, _seconds(cells))
    return Column(NUMBER, cells) if cells.dtype.kind in "fiub" and cells.ndim == 1 else _of_objects(cells.tolist())


def column_of_series(series: nw.Series[Any]) -> Column:
    dtype = series.dtype
    if dtype == nw.Categorical or dtype == nw.Enum:
        return _of_text(series, CATEGORY)
    if dtype == nw.String:
        return _of_text(series, None)
    if isinstance(dtype, nw.Datetime) and dtype.time_zone is not None:
        in_utc = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return Column(ZONED_TIME, _seconds(in_utc.to_numpy()))
    cells = series.to_numpy()
    if cells.dtype == object and (dtype == nw.Boolean or dtype.is_numeric()):
        cells = series.cast(nw.Float64).to_numpy()
    return column_of_array(cells)
