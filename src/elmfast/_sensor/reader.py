"""The user's sensors as rows of numbers. A category has a column for each level, and a word among numbers is a gap."""

from collections.abc import Container, Hashable, Mapping
from functools import cache, cached_property
from typing import Annotated, Any

import numpy as np

from elmfast._data.columns import CATEGORY, Column
from elmfast._data.field import Field, sight
from elmfast._data.values import DURATION, NUMBER, TIME, ZONED_TIME, interpret
from elmfast._data.vocabulary import Vocabulary
from elmfast._invariants import require
from elmfast._records import Record, Sizes
from elmfast._report.summary import MOST_LISTED
from elmfast._sensor.roles import Roles, batch_mark, running_mark
from elmfast._sensor.times import SECOND, check_zones
from elmfast._types import Array, Indices

_IDLE, _NOT_A_NUMBER = -1, -2  # in place of a column, for the compiled step
_MOST_LEVELS = 64  # more are serial numbers or comments


@cache
def level_flags(n_levels: int) -> Array:
    """By code: 1 for that level and 0 for the others. A gap's row, `n_levels`, is NaN. A new level's is infinite."""
    return np.vstack([np.eye(n_levels), np.full((2, n_levels), [[np.nan], [np.inf]])], dtype=np.float16)


class SensorReader(Record):
    names: Annotated[tuple[Hashable, ...], "sensors"]
    vocabulary: Annotated[Vocabulary, "sensors fields"]
    origins: Annotated[Indices, "inputs", "[0, sensors)"]  # each column's sensor. One that never moved has no column
    zoned: bool
    roles: Roles = Roles()

    @classmethod
    def of(
        cls, columns: Mapping[Any, Column], weights: Array, zoned: bool, roles: Roles, unread: Container[Any]
    ) -> "SensorReader":
        """From the rows of weight 1. Free text, dates and the unread sensors get no column."""
        fields, widths = [], []
        for number, (name, column) in enumerate(columns.items()):
            field = Field.of(number, sight(column, weights))
            levels = tuple(filter(None, field.labels))  # a blank is a gap, and no level
            is_category = field.kind == CATEGORY and len(levels) <= _MOST_LEVELS
            fields.append(Field(number, field.kind, levels) if is_category or not field.has_levels else Field(number))
            widths.append(len(levels) if is_category else field.kind in (NUMBER, DURATION) and name not in unread)
        return cls(tuple(columns), Vocabulary.of_fields(fields), np.repeat(range(len(widths)), widths), zoned, roles)

    def check(self, sizes: Sizes) -> None:
        require(len(self.names) == len(self.vocabulary.levels), "the sensors' names do not fit")
        counts = np.bincount(self.origins, minlength=len(self.names))
        fits = ((counts == 0) | (counts == self.vocabulary.levels.clip(1))).all()
        require(fits and (np.diff(self.origins) >= 0).all(), "the sensors' levels do not fit their columns")

    @cached_property
    def places(self) -> dict[Any, tuple[slice, Field]]:
        edges = np.searchsorted(self.origins, np.arange(len(self.names) + 1)).tolist()
        return {name: (slice(*edges[k : k + 2]), self.vocabulary.fields[k]) for k, name in enumerate(self.names)}

    @cached_property
    def limits(self) -> Array:
        """(columns, 2)."""
        found = np.full((len(self.origins), 2), [-np.inf, np.inf])
        for name, *ends in self.roles.limits:
            found[self.place_of(name)[0]] = ends
        return found

    @cached_property
    def suspects(self) -> tuple[Hashable, ...]:
        """Whom a flag may blame: nobody, each column's sensor, and a batch that goes on too long."""
        return None, *(self.names[origin] for origin in self.origins), self.roles.batch

    @cached_property
    def _marks(self) -> dict[Any, tuple[int, Any]]:
        """By a column's name: its place in a row, and how it is read."""
        marks = {self.roles.running: (-2, running_mark), self.roles.batch: (-1, batch_mark)}
        return {name: mark for name, mark in marks.items() if name is not None}

    def place_of(self, name: Any) -> tuple[slice, Field]:
        if name not in self.places:
            raise ValueError(
                f"Unknown sensor {name!r}: fit saw {', '.join(map(repr, self.names[:MOST_LISTED]))} and no such name."
            )
        return self.places[name]

    def column_of(self, name: Any) -> int:
        if name in self._marks:
            return _NOT_A_NUMBER
        columns, field = self.place_of(name)
        return _IDLE if columns.start == columns.stop else columns.start if field.kind == NUMBER else _NOT_A_NUMBER

    def write(self, row: Array, name: Any, cell: Any) -> None:
        if mark := self._marks.get(name):
            row[mark[0]] = mark[1](cell)
            return
        columns, field = self.place_of(name)
        if field.kind == CATEGORY:
            n_levels = len(field.labels)
            row[columns] = level_flags(n_levels)[int(min(n_levels, field.code(cell)))]
        else:
            row[columns.start] = field.numbers([cell], lambda _: f"the reading of {name!r}")[0]

    def moment(self, time: Any, name: str) -> float:
        kind, seconds = interpret(time)
        if kind not in (TIME, ZONED_TIME) or np.isnan(seconds):
            raise TypeError(f"{name} must be a date and time; got {time!r}.")
        check_zones(name, kind == ZONED_TIME, self.zoned)
        return float(round(seconds * SECOND))
