"""Refuse an export with a row for each time and tag, whose tags would be averaged into one sensor."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from elmfast._data.columns import Column
from elmfast._types import Array

_SAMPLED_TIMES = 1000


def _names_the_series(tags: Any, times: Any, values: list[Any]) -> bool:
    """Whether each row belongs to the series that its tag names. All are pandas series, in time order.

    Either the tags tell apart the rows that share a time, or the values leap whenever the tag changes.
    """
    rows_per_time = len(times) / times.nunique()
    if 1 < tags.nunique() <= 2 * rows_per_time and rows_per_time > 1.5:
        return tags.groupby(times).nunique().sum() > 0.9 * len(tags)
    return any(each.diff().var() > 10 * each.groupby(tags).diff().var() > 0 for each in values)


def refuse_long_format(times: Array, distinct_times: Array, columns: Mapping[Any, Column]) -> None:
    """`times` has the time of each row, and `distinct_times` is sorted."""
    numeric = [name for name, column in columns.items() if column.numbers is not None]
    is_narrow = len(numeric) <= 2  # a value, and perhaps its quality
    if len(times) == len(distinct_times) and (len(numeric) == len(columns) or not is_narrow):
        return
    import pandas as pd

    rows = np.flatnonzero(times <= distinct_times[:_SAMPLED_TIMES][-1])
    rows = rows[np.argsort(times[rows], kind="stable")]
    cells = {
        name: pd.Series((column.factorised[0] if column.numbers is None else column.numbers)[rows], dtype=float)
        for name, column in columns.items()
    }
    for name, tags in cells.items():
        values = [cells[each] for each in numeric] if is_narrow and name not in numeric else []
        if len(cells) > 1 and _names_the_series(tags, pd.Series(times[rows]), values):
            value = next(each for each in [*numeric, *columns] if each != name)
            raise ValueError(
                f"sensors is in long format: its column {name!r} tells which tag each row is of. Give each tag a "
                f"column of its own: sensors.pivot(columns={name!r}, values={value!r}), with the times as the index."
            )
