"""A historian's export in time order, one row to a time. It is read in blocks, and never copied whole."""

import re
from collections.abc import Iterator
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np

from elmfast._data.cells import SideBySide
from elmfast._data.columns import Column, column_of_series, label_of
from elmfast._ext.sensing import SENTINEL, Front
from elmfast._sensor.reader import SensorReader, level_flags, levels_of, number_in
from elmfast._sensor.times import check_zones, read_times, split_times
from elmfast._types import Array

_BLOCK_ROWS = 4096
_MOST_LEVELS = 64  # more are serial numbers or comments
_DECIMAL_COMMA = re.compile(r"\s*[-+]?[\d.]*\d,\d+\s*")


class Timeline:
    """Sorts rows by their times. Values that share a time are averaged, gaps aside."""

    def __init__(self, times: Array) -> None:
        self.times, self.order = times, None
        if (np.diff(times) <= 0).any():
            self.order = np.argsort(times, kind="stable")
            self.times, starts = np.unique(times[self.order], return_index=True)
            self.starts = np.append(starts, len(times))

    def take(self, values: Any, start: int, stop: int) -> Array:
        if self.order is None:
            return values[start:stop]
        starts = self.starts[start : stop + 1]
        rows = np.asarray(values[self.order[starts[0] : starts[-1]]], float)
        if len(rows) == stop - start:
            return rows
        present, starts = ~np.isnan(rows) & (rows != SENTINEL), starts[:-1] - starts[0]
        rows = np.where(present, rows, np.nan)
        lowest, highest = np.fmin.reduceat(rows, starts), np.fmax.reduceat(rows, starts)
        with np.errstate(invalid="ignore"):
            means = np.add.reduceat(np.where(present, rows, 0), starts) / np.add.reduceat(present, starts, dtype=float)
        return np.where(lowest == highest, lowest, means)


def _encode(name: Any, column: Column, levels: tuple[str, ...]) -> list[Array]:
    positions, distinct = column.values, column.distinct
    if distinct is None:
        if not levels:
            return [positions]
        distinct, positions = np.unique(positions, return_inverse=True)  # type: ignore[assignment]
    assert distinct is not None
    try:
        table = np.array([level_flags(cell, levels) if levels else [number_in(cell)] for cell in distinct])
    except TypeError as error:
        raise TypeError(f"sensors, column {name!r}, must hold numbers or text: {error}.") from None
    return [flags[positions] for flags in table.astype(np.float16 if levels else float).T]


class Export:
    def __init__(self, sensors: Any, reader: SensorReader | None = None) -> None:
        """Without a reader, every column is read as what it seems to be."""
        self.native_times, series = split_times(sensors, "sensors")
        self.given_times, self.zoned = read_times(self.native_times, "sensors")
        if not series or not len(self.given_times):
            raise ValueError("sensors is empty: it needs at least one row, and one column beside its times.")
        self.timeline = Timeline(self.given_times)
        self.cells = {column.name: column_of_series(column) for column in series}
        for name, column in self.cells.items():
            commas = [cell for cell in column.distinct or () if _DECIMAL_COMMA.fullmatch(label_of(cell))]
            if commas and 2 * len(commas) >= len(column.distinct or ()):
                raise ValueError(f"sensors, column {name!r}, holds numbers as text, such as {commas[0]!r}: parse them.")
        self.reader = reader or self._guess_reader()
        check_zones("sensors", self.zoned, self.reader.zoned)
        for name in self.cells:
            self.reader.place_of(name)

    def _guess_reader(self) -> SensorReader:
        levels = tuple(map(levels_of, self.cells.values()))
        widths = [(len(each) or 1) * (len(each) <= _MOST_LEVELS) for each in levels]
        levels = tuple(each * bool(width) for each, width in zip(levels, widths, strict=True))
        return SensorReader(tuple(self.cells), levels, np.repeat(np.arange(len(levels)), widths), self.zoned)

    @cached_property
    def columns(self) -> list[Array]:
        """In the user's order of rows. A sensor that the export lacks is a gap."""
        gap, columns = Column(None, np.broadcast_to(np.nan, len(self.given_times))), []
        for name, (place, levels) in self.reader.places.items():
            if place.start < place.stop:
                columns += _encode(name, self.cells.get(name, gap), levels)
        return columns

    def keep(self, kept: Array) -> None:
        """Read only these columns from now on."""
        reader = self.reader
        self.columns = [column for column, wanted in zip(self.columns, kept, strict=True) if wanted]
        self.reader = SensorReader(reader.names, reader.levels, reader.origins[kept], reader.zoned)

    def read_by(self, reader: SensorReader) -> "Export":
        other = copy(self)
        vars(other).pop("columns", None)
        other.reader = reader
        return other

    def until(self, time: float) -> "Export":
        """The rows up to a time, read as if there were no others."""
        if time < self.times[0]:
            raise ValueError("start is before the first row of sensors.")
        other, earlier = self.read_by(self.reader), self.given_times <= time
        rows = slice(int(earlier.sum())) if self.timeline.order is None else earlier
        other.given_times = self.given_times[rows]
        other.timeline = Timeline(other.given_times)
        other.cells = {name: column._replace(values=column.values[rows]) for name, column in self.cells.items()}
        other.reader = other._guess_reader()
        return other

    @property
    def times(self) -> Array:
        return self.timeline.times

    def column(self, number: int) -> Array:
        return np.ascontiguousarray(self.timeline.take(self.columns[number], 0, len(self.times)), float)

    def feed(self, front: Front, asked: Array, to_the_end: bool = False) -> Iterator[Array]:
        """Run the rows that are new to `front` through it. Yield its answers for the sorted times, in blocks."""
        first = int(np.searchsorted(self.times, front.monitor.clock, "right"))
        last = len(self.times) if to_the_end else int(np.searchsorted(self.times, asked[-1], "right"))
        rows, answered = SideBySide(self.columns), 0
        for start in range(first, last, _BLOCK_ROWS):
            stop = min(start + _BLOCK_ROWS, last)
            until = int(np.searchsorted(asked, self.times[stop - 1], "right"))
            yield front.run(self.times[start:stop], self.timeline.take(rows, start, stop), asked[answered:until])
            answered = until
        yield front.run(np.empty(0), np.empty(0), asked[answered:])
