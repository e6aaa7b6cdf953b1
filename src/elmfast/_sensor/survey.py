"""Passes over the training rows, which give the averages over the lags at the lab's samples."""

from collections.abc import Iterator, Mapping

import numpy as np

from elmfast._data.blocks import ENOUGH_ROWS
from elmfast._diagnosis.filling import FEWEST_SAMPLES
from elmfast._ext.sensing import LEAP, SENTINEL, Front, History, Monitor
from elmfast._sensor.checks import Checks, learn_checks
from elmfast._sensor.export import Export
from elmfast._sensor.lab import Lab
from elmfast._sensor.lags import Timing, choose_timing
from elmfast._sensor.times import describe_time
from elmfast._types import Array

_STRETCH = 256  # consecutive samples, which show the drift


class SensorSurvey:
    """`sample` and its `averages`, as (samples, lags, sensors), are what tuning sees."""

    def __init__(self, export: Export, lab: Lab, delay: float, max_lag: float | None) -> None:
        self.export, self.lab = export, lab
        self.within = lab.during(export.times)
        self._require_samples(self.within)
        timing = choose_timing(export.times, self.within.times, delay, max_lag)
        self.learn(timing, {})

    def learn(self, timing: Timing, overruled: Mapping[int, list[str]]) -> None:
        self.checks, self.profiles = learn_checks(self.export, self.within.times, timing, overruled)
        self.read(timing)
        self._require_samples(self.sample)

    def _require_samples(self, usable: Lab) -> None:
        def span(times: Array) -> str:
            ends = (describe_time(time, self.export.zoned) for time in (*times[:1], *times[-1:]))
            return " to ".join(ends) or "nowhere"

        if len(usable.times) < FEWEST_SAMPLES:
            raise ValueError(
                f"A fit needs {FEWEST_SAMPLES} lab values that overlap the sensors in time; got {len(usable.times)}. "
                f"The sensors run from {span(self.export.times)}, and the lab values from {span(self.lab.times)}."
            )

    def _pass(self, lab: Lab) -> Iterator[tuple[Lab, Array]]:
        """In blocks, and only for the samples that have rows. `front` ends after the last row."""
        width, start = len(self.checks.center), 0
        self.front = Front(Monitor(self.checks, self.timing.stale), History(self.timing, width))
        for block in self.export.feed(self.front, lab.times, np.inf):
            usable = np.flatnonzero(~np.isnan(block[:, 0]))
            yield lab.take(start + usable), block[usable].reshape(-1, len(self.timing.lags), width)
            start += len(block)

    def read(self, timing: Timing) -> None:
        self.timing, chosen = timing, self.within
        if (n := len(chosen.times)) > ENOUGH_ROWS:
            starts = np.linspace(0, n - _STRETCH, ENOUGH_ROWS // _STRETCH).astype(np.intp)
            chosen = chosen.take(np.unique(starts[:, None] + np.arange(_STRETCH)))
        labs, averages = zip(*self._pass(chosen), strict=True)
        self.sample, self.averages = Lab(*map(np.concatenate, zip(*labs, strict=True))), np.concatenate(averages)

    def readings(self, column: int) -> Array:
        """One column in standard units, with NaN for gaps. It is roughly cleaned, which is enough to choose by."""
        checks, raw = self.checks, self.export.column(column)
        low, high = checks.low[column], checks.high[column]
        values = (raw - checks.center[column]) * checks.factor[column]
        within = values.clip(low, high)
        is_far = np.abs(values - within) > LEAP * (high - low)
        within[is_far | (raw == checks.code[column]) | (raw == SENTINEL)] = np.nan
        return checks.bent(column, within)

    def averaged(self, columns: Array, times: Array) -> Array:
        """(times, lags, columns), for any columns with a value or a gap in each row of the export."""
        width = columns.shape[1]
        front = Front(Monitor(Checks.none(width), self.timing.stale), History(self.timing, width))
        return np.nan_to_num(front.run(self.export.times, columns, times)).reshape(len(times), -1, width)

    def every_sample(self) -> Iterator[tuple[Lab, Array]]:
        return self._pass(self.within) if len(self.within.times) > ENOUGH_ROWS else iter([(self.sample, self.averages)])
