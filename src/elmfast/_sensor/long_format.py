"""Refuse an export with a row for each time and tag, whose tags would be averaged into one sensor."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from elmfast._data.columns import Column
from elmfast._types import Array

_SAMPLED_TIMES = 1000
_MOST_VALUES = 2  # columns of numbers: a value, and perhaps its quality


def _names_the_series(tags: Any, times: Array, values: list[Any]) -> bool:
    """Whether each row belongs to the series that its tag names. The tags and values are pandas series, in time order.

    Either the tags tell apart the rows that share a time, or the values leap whenever the tag changes.
    """
    rows_per_time = len(times) / len(np.unique(times))
    if 1 < tags.nunique() <= 2 * rows_per_time and rows_per_time > 1.5:
        return tags.groupby(times).nunique().sum() > 0.9 * len(tags)
    leaps = (each.diff().var() > 10 * each.groupby(tags).diff().var() > 0 for each in values)
    return (tags != tags.shift()).mean() > 0.1 and any(leaps)


def refuse_long_format(times: Array, distinct_times: Array, columns: Mapping[Any, Column]) -> None:
    """`times` has the time of each row, and `distinct_times` is sorted."""
    n_typed = sum(column.numbers is not None for column in columns.values())
    if len(times) == len(distinct_times) and (n_typed == len(columns) or n_typed > _MOST_VALUES):
        return
    import pandas as pd

    rows = np.flatnonzero(times <= distinct_times[:_SAMPLED_TIMES][-1])
    rows = rows[np.argsort(times[rows], kind="stable")]
    cells = {name: pd.Series(column.cells[rows].to_list()) for name, column in columns.items()}
    numbers = {name: pd.to_numeric(each, errors="coerce").astype(float) for name, each in cells.items()}
    numbers = {name: each for name, each in numbers.items() if 2 * each.count() > len(rows)}
    for name, tags in cells.items():
        values = [] if name in numbers or len(numbers) > _MOST_VALUES else list(numbers.values())
        if (others := [each for each in numbers if each != name]) and _names_the_series(tags, times[rows], values):
            raise ValueError(
                f"sensors is in long format: its column {name!r} tells which tag each row is of. Give each tag a "
                f"column of its own: sensors.pivot(columns={name!r}, values={others[0]!r}), with the times as index."
            )
