"""One cell of the user's table: what kind of value it holds, its number, and its name as a level.

A time is the seconds since 1970 in UTC, to the microsecond, and a duration is seconds. So neither has a unit or a zone.
"""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from datetime import date, datetime, time, timedelta
from math import isnan, nan
from numbers import Real
from typing import Any

import numpy as np

from elmfast._data.dates import split_date
from elmfast._types import Array

NUMBER, DURATION, TIME, ZONED_TIME = "number", "duration", "time", "time with a zone"
WORD = "word"  # text that is no number and no date, or an object that is known by its text
EMPTY = "gap"
GAP_LABEL = ""
FEW_VALUES = 12  # so few different numerals may well be labels
PLAIN_TYPES = {float, int, bool, type(None), np.float64, np.float32, np.int64, np.bool_}  # NumPy makes floats of them

_NUMERAL = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)", re.IGNORECASE)
_SIGN = "[-+−–—‐‑－]?"
# With separators or another minus sign. Accountants put that behind the number, or use brackets.
_OTHER_NUMERAL = re.compile(
    rf"{_SIGN} ?((\d{{1,3}}(,\d\d)*([,.'’\s]\d{{3}})+|\d+)([.,]\d+)?|[.,]\d+)([eE]{_SIGN}\d+)?"
    r"|[\d.,]*[.,]\d+-|\([\d,]*\.\d+\)"
)
_AMOUNT = rf"{_SIGN}\.?\d[\d.,'\s]*(?:[eE][-+]?\d+)?\s*"
# The unit follows the amount, or a currency stands before it. Three capitals before a whole number may be a label.
_WITH_UNIT = re.compile(
    rf"{_AMOUNT}((?:[^\W\d_]|[%‰°℃℉$€£¥]).{{0,9}})|{_SIGN}([$€£¥]|[A-Z]{{3}}(?= .*[.,]\d\d$)) ?{_AMOUNT}"
)
_LIKE_A_CODE = re.compile(r"\d+[A-Za-z]+")
is_iso_date = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d[-+:.,\dZ]*)?|\d{8}T\d{6}Z?").fullmatch
_TRUTHS = {"true": 1.0, "false": 0.0}
_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)


def _is_gap(cell: Any) -> bool:
    return cell is None or type(cell).__name__ == "NAType" or (not isinstance(cell, np.ndarray) and cell != cell)


def seconds_of(times: Array) -> Array:
    """Of NumPy's times or durations."""
    ticks = times.astype(f"{times.dtype.kind}8[us]")
    return np.where(np.isnat(ticks), nan, ticks.astype(np.int64) / 1e6)


def _interpret_time(moment: datetime) -> tuple[str, float]:
    return (ZONED_TIME, moment.timestamp()) if moment.tzinfo else (TIME, (moment - _EPOCH) // _MICROSECOND / 1e6)


def _interpret_text(text: str) -> tuple[str, float]:
    if _NUMERAL.fullmatch(text):
        return EMPTY if isnan(number := float(text)) else NUMBER, number
    if is_iso_date(text):
        try:
            return _interpret_time(datetime.fromisoformat(text))
        except ValueError:
            pass
    if _OTHER_NUMERAL.fullmatch(text):
        return NUMBER, nan
    day, _, zone = split_date(text)
    if day:
        return ZONED_TIME if zone else TIME, nan
    return WORD if text else EMPTY, _TRUTHS.get(text.lower(), nan)


def interpret(cell: Any) -> tuple[str, float]:
    """The kind of one cell, and its number. That is NaN also for a number or a date in another notation.

    The kind of a container, such as a list, is the name of its type.
    """
    if isinstance(cell, (str, bytes)):
        return _interpret_text((cell if type(cell) is str else label_of(cell)).strip())
    if _is_gap(cell):
        return EMPTY, nan
    if type(cell) in PLAIN_TYPES:
        return NUMBER, float(cell)
    if isinstance(cell, datetime):
        return _interpret_time(cell)
    if isinstance(cell, date):
        return interpret(datetime.combine(cell, time()))
    if isinstance(cell, time):
        return DURATION, interpret(datetime.combine(_EPOCH, cell, None))[1]
    if isinstance(cell, timedelta):
        return DURATION, cell // _MICROSECOND / 1e6
    if isinstance(cell, np.datetime64 | np.timedelta64):
        return TIME if isinstance(cell, np.datetime64) else DURATION, float(seconds_of(np.asarray(cell)))
    if hasattr(cell, "start_time"):  # a month, say
        return interpret(cell.start_time)
    if hasattr(cell, "as_py"):  # pyarrow's scalars
        return interpret(cell.as_py())
    try:
        return NUMBER, float(cell)
    except TypeError:
        return WORD if isinstance(cell, Hashable) and not isinstance(cell, complex) else type(cell).__name__, nan


def first_with_unit(words: Sequence[str], n_cells: int, n_harmless: int) -> str | None:
    """One of these words, if most of the `n_cells`, and more than `n_harmless`, are numbers with the same unit.

    Labels such as "1A" and "316L" look like that too, so it takes more than a few of that form.
    """
    units = {word: found[1] or found[2] for word in words if (found := _WITH_UNIT.fullmatch(word.strip()))}
    ((unit, count),) = Counter(units.values()).most_common(1) or [("", 0)]
    if count <= max(n_cells / 2, FEW_VALUES if all(map(_LIKE_A_CODE.fullmatch, units)) else n_harmless):
        return None
    return next(word for word in units if units[word] == unit)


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


def plain_spelling(label: str) -> str:
    """What stays of a label when spaces, letter case and the way that a number is written do not count."""
    text = "".join(label.casefold().split())
    if text in _TRUTHS or _NUMERAL.fullmatch(text):
        number = _interpret_text(text)[1]
        return label_of(number if number % 1 == 0 else np.float32(number))
    # The band (0, 30] of `pandas.cut` is (0.0, 30.0] in a column that has a gap. In pyarrow it is a dict of its ends.
    text = re.sub(r"\{'left':(.*),'right':(.*)\}", r"(\1,\2)", text)
    return re.sub(r"\.0\b", "", text).replace("[", "(").replace("]", ")")
