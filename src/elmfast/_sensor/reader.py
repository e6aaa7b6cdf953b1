"""The user's sensors as rows of numbers. A category has a column for each level, and text among numbers is a gap."""

from collections.abc import Hashable
from functools import cached_property
from typing import Annotated, Any

import numpy as np

from elmfast._data.columns import CATEGORY, GAP_LABEL, NUMBER, TIME, ZONED_TIME, Column, interpret, label_of
from elmfast._invariants import require
from elmfast._records import Record, Sizes
from elmfast._sensor.times import SECOND, check_zones
from elmfast._types import Array, Indices

_IDLE, _CATEGORY = -1, -2  # in place of a column, for the compiled step


def number_in(cell: Any) -> float:
    kind, number = interpret(cell)
    return number if kind == NUMBER else np.nan


def level_flags(cell: Any, levels: tuple[str, ...]) -> Array:
    """1 for the cell's level and 0 for the others. A gap is NaN throughout, and a new level is infinite."""
    label = label_of(cell)
    if label not in levels:
        return np.full(len(levels), np.nan if label == GAP_LABEL else np.inf)
    return np.array([label == level for level in levels], float)


def levels_of(column: Column) -> tuple[str, ...]:
    """None for a sensor, whose distinct numbers outnumber its words for a failure."""
    if column.distinct is None:
        return ()
    labels = {label_of(column.distinct[position]) for position in np.unique(column.values)} - {GAP_LABEL}
    n_words = sum(interpret(label)[0] != NUMBER for label in labels if label not in ("True", "False"))
    return (
        tuple(sorted(labels))
        if column.kind == CATEGORY or 2 * n_words >= len(labels) or {"True", "False"} & labels
        else ()
    )


class SensorReader(Record):
    names: tuple[Hashable, ...]
    levels: tuple[tuple[str, ...], ...]  # of each sensor; none for numbers
    origins: Annotated[Indices, "inputs"]  # each column's sensor. A sensor that never moved has no column
    zoned: bool

    def check(self, sizes: Sizes) -> None:
        counts = np.bincount(self.origins, minlength=len(self.names))
        require(len(counts) == len(self.names) == len(self.levels), "the sensors' names do not fit their columns")
        fits = all(count in (0, len(levels) or 1) for count, levels in zip(counts, self.levels, strict=True))
        require(fits and (np.diff(self.origins) >= 0).all(), "the sensors' levels do not fit their columns")

    @cached_property
    def places(self) -> dict[Any, tuple[slice, tuple[str, ...]]]:
        edges = np.searchsorted(self.origins, np.arange(len(self.names) + 1)).tolist()
        return {name: (slice(*edges[k : k + 2]), self.levels[k]) for k, name in enumerate(self.names)}

    def place_of(self, name: Any) -> tuple[slice, tuple[str, ...]]:
        if name not in self.places:
            raise ValueError(
                f"Unknown sensor {name!r}: fit saw {', '.join(map(repr, self.names[:8]))} and no such name."
            )
        return self.places[name]

    def column_of(self, name: Any) -> int:
        columns, levels = self.place_of(name)
        return _IDLE if columns.start == columns.stop else _CATEGORY if levels else columns.start

    def write(self, row: Array, name: Any, cell: Any) -> None:
        columns, levels = self.place_of(name)
        try:
            row[columns] = level_flags(cell, levels) if levels else number_in(cell)
        except TypeError:
            raise TypeError(f"The reading of {name!r} must be a number or text; got {cell!r}.") from None

    def moment(self, time: Any, name: str) -> float:
        kind, seconds = interpret(time) if np.isscalar(time) or hasattr(time, "isoformat") else (None, np.nan)
        if kind not in (TIME, ZONED_TIME) or np.isnan(seconds):
            raise TypeError(f"{name} must be a date and time; got {time!r}.")
        check_zones(name, kind == ZONED_TIME, self.zoned)
        return float(round(seconds * SECOND))
