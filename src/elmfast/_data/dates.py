"""Dates that are written as text in another notation than ISO's, such as "7/29/2010 5:30 PM" or "19-Oct-09".

A text is split into its time of day and its day, which pandas reads. A notation is the format of the day's fields,
such as "%m %d %Y". It leaves the separators and the time of day free, as exports vary those from row to row.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, time
from functools import lru_cache
from typing import Any

# Where two of them read a column equally well, the earlier one is meant.
NOTATIONS = (
    *("%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%Y %m %d", "%y %m %d", "%Y %m", "%m %Y"),
    *("%d %b %Y", "%d %b %y", "%b %d %Y", "%b %d %y", "%Y %b %d", "%Y %b", "%b %Y"),
)

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_NAME = _MONTH + "(uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?"
_DAY, _YEAR = r"\d\d?(st|nd|rd|th)?", r"\d\d(\d\d)?"
_DAYS = (
    rf"\d\d?[-/.] ?\d\d?[-/.] ?{_YEAR}",
    r"\d{4}[-/.年] ?\d\d?[-/.月] ?\d\d?日?",
    rf"({_DAY}\W*{_NAME}\W*|{_NAME}\W*{_DAY}\W+){_YEAR}",
    rf"\d{{4}}\W*{_NAME}(\W*{_DAY})?|{_NAME}\W*\d{{4}}",
    r"(19|20)\d\d[-/](0[1-9]|1[0-2])|(0[1-9]|1[0-2])[-/](19|20)\d\d",
    r"\d\d?\W+[^\W\d]{3,9}\W+(19|20)\d\d",  # in another language, which is refused
)
_DATE = re.compile(rf"\s*((mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+)?({'|'.join(_DAYS)})[\s,.]*", re.IGNORECASE)
_FIELD = re.compile(rf"\d+|{_MONTH}", re.IGNORECASE)
_CLOCK = re.compile(r"(?:^| at |[\sT:])(\d\d?)(:\d\d[\d:.,]*)(?i: ?([ap])\.?m\.?)? ?([A-Z]*(?:[-+][\d:]+)?)")


@lru_cache(1 << 15)
def _fields(day: str) -> str:
    return " ".join(field[0] for field in _FIELD.finditer(day)) if _DATE.fullmatch(day) else ""


def split_date(text: str) -> tuple[str, str, str]:
    """The fields of the day, which are "" if the text is no date. Then the time of day and the zone, as in ISO."""
    if not (clock := _CLOCK.search(text)):
        return _fields(text), "00:00", ""
    hour, rest, half, zone = clock.groups()
    hour = int(hour) % 12 + 12 * (half in "pP") if half else hour
    zone = "Z" if zone in ("UTC", "GMT") else zone
    return _fields(f"{text[: clock.start()]} {text[clock.end() :]}"), f"{hour:0>2}{rest}", zone


def find_notation(texts: list[str], column: str) -> str:
    """The notation that reads the most of these dates. `column` is for the error, if two of them are possible."""
    import pandas as pd

    days = list({split_date(text)[0] for text in texts})
    readings = {notation: pd.to_datetime(days, format=notation, errors="coerce").dropna() for notation in NOTATIONS}
    best = max(readings, key=lambda notation: len(readings[notation]))
    for notation, dates in readings.items():
        if notation == best or not 0 < len(dates) == len(readings[best]):
            continue
        # Any day can pass for a year of two digits, but the dates then scatter over decades.
        if notation[1] != "y" or dates.max() - dates.min() < readings[best].max() - readings[best].min():
            raise ValueError(
                f"The day and the {'year' if notation[1] == 'y' else 'month'} cannot be told apart in {column}, which "
                f"holds dates such as {texts[0]!r}. Parse them first, with pandas.to_datetime(column, format=...)."
            )
    return best


def with_dates_read(cells: Sequence[Any], notation: str) -> list[Any]:
    """Each text that is a date in this notation becomes a datetime. The other cells stay as they are."""
    import pandas as pd

    parts = [split_date(cell if isinstance(cell, str) else "") for cell in cells]
    days = pd.to_datetime([part[0] for part in parts], format=notation, errors="coerce").to_pydatetime()
    read = list(cells)
    for position, (day, (_, clock, zone)) in enumerate(zip(days, parts, strict=True)):
        if day is not pd.NaT:
            with suppress(ValueError):  # no such hour, or a zone's name, which may stand for several
                read[position] = datetime.combine(day, time.fromisoformat(clock + zone))
    return read
