"""The lab's results, in the order of their samples."""

from typing import Any, NamedTuple

import numpy as np

from elmfast._data.columns import Column
from elmfast._data.values import EMPTY, NUMBER, interpret
from elmfast._ext.sensing import SENTINEL
from elmfast._sensor.export import Timeline
from elmfast._sensor.times import check_zones, describe_time, read_times, split_times
from elmfast._types import Array, Indices


class Lab(NamedTuple):
    times: Array
    values: Array
    batches: Array  # when each sample's batch began; -infinity without batches, and until a survey has read the rows

    @classmethod
    def of(cls, times: Array, values: Array) -> "Lab":
        return cls(times, values, np.full(len(times), -np.inf))

    @property
    def clocks(self) -> Array:
        """All that the drift depends on."""
        return np.column_stack([self.times, self.batches])

    def take(self, which: Array | Indices | slice) -> "Lab":
        return Lab(*(each[which] for each in self))

    def during(self, row_times: Array) -> "Lab":
        """The samples from the first of these sorted times to the last."""
        return self.take((row_times[0] <= self.times) & (self.times <= row_times[-1]))

    def known_at(self, delay: float) -> Array:
        """No value helps to estimate its own sample, even without a delay."""
        return self.times + max(delay, 1)

    def waiting(self, delay: float) -> Array:
        """As the rows of `SensorState.waiting`."""
        return np.column_stack([self.known_at(delay), self.times, self.values])


NO_LAB = Lab.of(np.empty(0), np.empty(0))


def lab_number(cell: Any, time: float, zoned: bool) -> float:
    """NaN for a gap."""
    kind, number = interpret(cell)
    if kind != EMPTY and not (kind == NUMBER and np.isfinite(number)):
        raise ValueError(f"The lab result for {describe_time(time, zoned)} is {cell!r}: make it a number or a gap.")
    return np.nan if number == SENTINEL else number


def read_lab(lab: Any, zoned: bool) -> tuple[Lab, Array, str]:
    """Also the time of each of the user's rows, which is NaN for a blank one, and the name of the values."""
    native_times, _, columns = split_times(lab, "lab")
    times, has_zone = read_times(native_times, "lab")
    if len(columns) != 1:
        raise ValueError(
            f"lab must have one column of values beside its times; got {len(columns)}. "
            "If it is in long format, pivot it or take the rows of one quality."
        )
    if len(times):
        check_zones("lab", has_zone, zoned)
    if (values := (column := Column(columns[0], "lab")).numbers) is None:
        positions, distinct = column.factorised
        values = np.array([lab_number(distinct[k], time, zoned) for k, time in zip(positions, times, strict=True)])
    values = np.where(values == SENTINEL, np.nan, values).astype(float)
    for row in np.flatnonzero(np.isinf(values)):
        lab_number(float(values[row]), times[row], zoned)
    timeline = Timeline(times)
    merged = Lab.of(timeline.times, timeline.whole(values))
    return (
        merged.take(~np.isnan(merged.values)),
        np.where(np.isnan(values), np.nan, times),
        str(columns[0].name or "lab value"),
    )
