"""A historian's export in time order, one row to a time. It is read in blocks, and never copied whole."""

from collections.abc import Hashable, Iterator
from copy import copy
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from elmfast._data.cells import SideBySide
from elmfast._data.columns import Column
from elmfast._data.vocabulary import warn_of_unknown_levels
from elmfast._ext.sensing import SENTINEL, Front
from elmfast._memory import require_few_columns
from elmfast._numbers import HUGE
from elmfast._sensor.long_format import refuse_long_format
from elmfast._sensor.reader import SensorReader, level_flags
from elmfast._sensor.roles import FIRST_MARKS, Roles, held
from elmfast._sensor.times import check_zones, describe_time, read_times, split_times
from elmfast._types import NO_INDICES, Array, Indices

_BLOCK_ROWS = 4096
_STRAY_SHARE = 0.05  # of the rows, at each end


class Timeline:
    """Sorts rows by their times. Values that share a time are averaged, gaps aside."""

    def __init__(self, times: Array, is_kept: Array | None = None) -> None:
        rows = np.arange(len(times)) if is_kept is None else np.flatnonzero(is_kept)
        self.times, self.order = times[: len(rows)], None
        if (np.diff(self.times) <= 0).any() or (rows[-1:] >= len(rows)).any():
            self.order = rows[np.argsort(times[rows], kind="stable")]
            self.times, starts = np.unique(times[self.order], return_index=True)
            self.starts = np.append(starts, len(rows))

    def whole(self, values: Any) -> Array:
        return self.take(values, 0, len(self.times))

    def take(self, values: Any, start: int, stop: int) -> Array:
        if self.order is None:
            return values[start:stop]
        starts = self.starts[start : stop + 1]
        rows = np.asarray(values[self.order[starts[0] : starts[-1]]], float)
        if len(rows) == stop - start:
            return rows
        rows, starts = np.where(rows == SENTINEL, np.nan, rows), starts[:-1] - starts[0]
        present = ~np.isnan(rows)
        means = np.add.reduceat(np.where(present, rows, 0), starts) / np.add.reduceat(present, starts).clip(1)
        # Rounding must not move the mean of equal values. The ends are NaN if all values are gaps.
        return means.clip(np.fmin.reduceat(rows, starts), np.fmax.reduceat(rows, starts))


def _ends_of_the_record(times: Array) -> tuple[float, float]:
    """Without the few rows beyond a long gap, which may have a wrong date.

    Those at the start are lost, so their gap must be longer than the record. Those at the end are read after the fit.
    """
    outer, gaps = int(_STRAY_SHARE * len(times)), np.diff(times)
    span = times[-1 - outer] - times[outer]
    early, late = gaps[:outer] > span, gaps[::-1][:outer] > span / max(10, len(times) / 1000)
    n_early, n_late = (np.flatnonzero(each).max(initial=-1) + 1 for each in (early, late))
    return times[n_early], times[-1 - n_late]


class Export:
    # `for_training` finds these.
    strays: Array  # the times of the rows that lie far from the others
    taught: Indices | slice  # among the times, those of the rows that have readings of a running plant
    unread: tuple[Hashable, ...] = ()  # the sensors that training is to leave out
    passed_over = NO_INDICES  # the sensors that it has left out because there were too many

    def __init__(self, sensors: Any, roles: Roles, reader: SensorReader | None = None) -> None:
        """Without a reader, it is read through `for_training` or `read_by`."""
        self.native_times, self.time_name, series = split_times(sensors, "sensors", roles.batch)
        self.given_times, self.zoned = read_times(self.native_times, "sensors")
        require_few_columns(len(series), "SoftSensor", "sensors")
        cells = {each.name: Column(each, f"sensors, column {each.name!r}") for each in series}
        if not cells.keys() - {roles.running, roles.batch} or not len(self.given_times):
            raise ValueError("sensors is empty: it needs at least one row, and one column of readings.")
        self.timeline, self.roles, self._warns = Timeline(self.given_times), roles, reader is not None
        self.cells, self.marks = roles.split(cells, len(self.given_times), reader is None)
        if roles.batch is not None and len(self.times) < len(self.given_times):
            self._refuse_shared_times()
        if reader is None or self.cells.keys() - reader.places.keys():
            refuse_long_format(self.given_times, self.times, self.cells)
        if reader is None:
            return
        self.reader = reader
        check_zones("sensors", self.zoned, reader.zoned)
        for name in self.cells:
            reader.place_of(name)

    def _refuse_shared_times(self) -> None:
        rows = np.lexsort((self.marks[1], self.given_times))
        times, labels = self.given_times[rows], self.marks[1][rows]
        for time in times[1:][(np.diff(times) == 0) & (np.diff(labels) > 0)][:1]:
            raise ValueError(
                f"Two batches of {self.roles.batch!r} have a row at {describe_time(time, self.zoned)}. A sensor "
                "follows one batch at a time: give each unit its own, and keep one row where two batches meet."
            )

    def _marked(self, which: int) -> Array:
        """At each of the times: whether the plant runs, or the batch."""
        return held(self.timeline.whole(self.marks[which]), FIRST_MARKS[which])

    def runs_at(self, times: Array) -> Array:
        if self.roles.running is None:
            return np.ones(len(times), bool)
        return np.append(True, self._marked(0) > 0.5)[np.searchsorted(self.times, times, "right")]

    def for_training(self, until: float = np.inf) -> "Export":
        """The rows up to a time that are neither blank nor strays, read as if there were no others."""
        # A merge with the lab's log leaves blank rows.
        gaps = (column.is_gap() for name, column in self.cells.items() if name not in self.unread)
        has_readings = ~reduce(np.logical_and, gaps)
        is_taught = has_readings & self.runs_at(self.given_times)
        is_kept = (has_readings | ~np.isnan(np.fmax(*self.marks))) & (self.given_times <= until)
        timeline = Timeline(self.given_times, is_kept)
        if not (is_taught & is_kept).any():
            running = f" while {self.roles.running!r} is true" * (self.roles.running is not None)
            raise ValueError(f"sensors holds no readings{running}" + " before start" * (until < np.inf) + ".")
        first, last = _ends_of_the_record(times := timeline.times)
        if len(strays := times[(times < first) | (times > last)]):
            is_kept &= (first <= self.given_times) & (self.given_times <= last)
            timeline = Timeline(self.given_times, is_kept)
        is_taught &= is_kept
        other = self.read_by(SensorReader.of(self.cells, is_taught, self.zoned, self.roles, self.unread))
        other.timeline, other.strays, other.taught = timeline, strays, slice(None)
        if (is_taught != is_kept).any():
            other.taught = np.flatnonzero(timeline.whole(is_taught))
        return other

    def batch_starts(self, rows: Indices | slice = slice(None)) -> Array:
        """Whether each of these rows is the first of its batch among them."""
        return np.diff(self._marked(1)[rows], prepend=np.nan) != 0

    def read_by(self, reader: SensorReader) -> "Export":
        other = copy(self)
        vars(other).pop("columns", None)
        other.reader = reader
        return other

    @cached_property
    def columns(self) -> list[Array]:
        """In the user's order of rows. A sensor that the export lacks is a gap."""
        gaps, columns = np.broadcast_to(np.nan, len(self.given_times)), []
        for name, (place, field) in self.reader.places.items():
            if place.start == place.stop:
                continue
            if (column := self.cells.get(name)) is None:
                columns += [gaps] * (place.stop - place.start)
            elif field.has_levels:
                codes, n_levels = field.read(column), len(field.labels)
                columns += list(level_flags(n_levels).T.take(np.fmin(codes, n_levels).astype(np.intp), axis=1))
                if self._warns:
                    warn_of_unknown_levels(codes, column)
            else:
                columns.append(field.read(column) if column.numbers is None else column.numbers)
        return columns

    def keep(self, kept: Array) -> None:
        """Read only these columns from now on."""
        self.columns = [column for column, wanted in zip(self.columns, kept, strict=True) if wanted]
        self.reader = replace(self.reader, origins=self.reader.origins[kept])

    @property
    def times(self) -> Array:
        return self.timeline.times

    def column(self, number: int) -> Array:
        """In the taught rows, with NaN for every kind of gap. A number too large to square is one."""
        values = np.array(self.timeline.whole(self.columns[number])[self.taught], float)
        values[(np.abs(values) >= HUGE) | (values == SENTINEL)] = np.nan
        return values

    def rows_with(self, columns: Array) -> Array:
        """Whole rows, with these columns of the taught rows in place of the sensors."""
        rows = np.full((len(self.times), columns.shape[1] + 2), np.nan)
        rows[self.taught, :-2], rows[:, -2:] = columns, self.timeline.whole(SideBySide(self.marks))
        return rows

    def feed(self, front: Front, asked: Array, end: float) -> Iterator[Array]:
        """Run the rows that are new to `front` through it, up to the end. Yield its answers for the sorted times."""
        first, last = np.searchsorted(self.times, [front.monitor.clock, end], "right").tolist()
        rows, answered = SideBySide(self.columns + self.marks), 0
        for start in range(first, last, _BLOCK_ROWS):
            stop = min(start + _BLOCK_ROWS, last)
            until = int(np.searchsorted(asked, self.times[stop - 1], "right"))
            yield front.run(self.times[start:stop], self.timeline.take(rows, start, stop), asked[answered:until])
            answered = until
        yield front.run(np.empty(0), np.empty(0), asked[answered:])
