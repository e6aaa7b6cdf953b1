"""Passes over the training rows, which give the averages over the lags at the lab's samples."""

from collections.abc import Iterator, Mapping

import numpy as np

from elmfast._data.blocks import ENOUGH_ROWS, GLIMPSE_ROWS
from elmfast._diagnosis.filling import FEWEST_SAMPLES
from elmfast._ext.sensing import LEAP, Front, History, Monitor
from elmfast._sensor.checks import Checks, learn_checks
from elmfast._sensor.export import Export
from elmfast._sensor.features import Features
from elmfast._sensor.lab import Lab
from elmfast._sensor.lags import SensorSettings, choose_timing
from elmfast._sensor.roles import FIRST_MARKS
from elmfast._sensor.shortlist import MOST_READ, shortlist
from elmfast._sensor.times import describe_duration, describe_time
from elmfast._types import Array

_STRETCH = 256  # consecutive samples, which show the drift


class SensorSurvey:
    """`sample` and its `averages`, as (samples, lags, sensors), are what tuning sees. A composite has their mean."""

    def __init__(self, export: Export, lab: Lab, settings: SensorSettings) -> None:
        self.export, self.lab = export, lab
        # A composite's window may hold a running plant, even if it ends in a stop.
        self.within = (lab if settings.window else lab.take(export.runs_at(lab.times))).during(export.times)
        self.row_times = export.times[export.taught]
        if settings.window > (length := np.ptp(export.times)):
            window, record = map(describe_duration, (settings.window, length))
            raise ValueError(f"sample_window is {window}, which is longer than the sensors' record of {record}.")
        self._require_samples(self.within.during(self.row_times))
        self.starts = None if export.roles.batch is None else export.batch_starts(export.taught)
        self.timing = choose_timing(self.row_times, self.starts, self.within.times, settings)
        if len(set(origins := export.reader.origins)) > MOST_READ:
            export.keep(kept := shortlist(export, self.starts, self.within, self.timing))
            export.passed_over = origins[~kept]
        self.learn({})

    def learn(self, overruled: Mapping[int, list[str]]) -> None:
        self.checks, self.profiles = learn_checks(self.export, self.starts, self.within.times, self.timing, overruled)
        self.read()
        self._require_samples(self.sample)

    def _require_samples(self, usable: Lab) -> None:
        def span(times: Array) -> str:
            ends = (describe_time(time, self.export.zoned) for time in (*times[:1], *times[-1:]))
            return " to ".join(ends) or "nowhere"

        if len(usable.times) < FEWEST_SAMPLES:
            running = f", while {self.export.roles.running!r} is true" * (self.export.roles.running is not None)
            raise ValueError(
                f"A fit needs {FEWEST_SAMPLES} lab values that overlap the sensors in time{running}; "
                f"got {len(usable.times)}. "
                f"The sensors run from {span(self.export.times)}, and the lab values from {span(self.lab.times)}."
            )

    def _front(self, checks: Checks, window: float, features: Features | None = None) -> Front:
        timing, width = self.timing, len(checks.center)
        features = features or Features.averages(timing, width)
        front = Front(Monitor(checks, timing.stale), History(timing, width, None, features.taps), features, FIRST_MARKS)
        front.window = window
        return front

    def _pass(self, lab: Lab, window: float, features: Features | None = None) -> Iterator[tuple[Lab, Array]]:
        """In blocks: the samples that have rows, and their features. `front` ends after the last row."""
        self.front, start = self._front(self.checks, window, features), 0
        for block in self.export.feed(self.front, lab.times, np.inf):
            usable = np.flatnonzero(~np.isnan(block[:, 0]))
            yield lab.take(start + usable)._replace(batches=block[usable, 0]), block[usable, 1:]
            start += len(block)

    def _joined(self, lab: Lab, window: float, features: Features | None = None) -> tuple[Lab, Array]:
        labs, blocks = zip(*self._pass(lab, window, features), strict=True)
        return Lab(*map(np.concatenate, zip(*labs, strict=True))), np.concatenate(blocks)

    def _as_averages(self, features: Array) -> Array:
        n_lags = len(self.timing.lags)
        return np.ascontiguousarray(features[:, 1:]).reshape(-1, n_lags, (features.shape[1] - 1) // n_lags)

    def read(self) -> None:
        chosen = self.within
        if (n := len(chosen.times)) > ENOUGH_ROWS:
            starts = np.linspace(0, n - _STRETCH, ENOUGH_ROWS // _STRETCH).astype(np.intp)
            chosen = chosen.take(np.unique(starts[:, None] + np.arange(_STRETCH)))
        self.sample, features = self._joined(chosen, self.timing.window)
        self.averages = self._as_averages(features)

    def moments_in(self, lab: Lab) -> tuple[Array, Array]:
        """Some times within these composites' windows, and the averages then."""
        shares = np.random.default_rng(0).random((1 + GLIMPSE_ROWS // len(lab.times), len(lab.times)))
        times = np.unique(lab.times - shares * self.timing.window)
        found, features = self._joined(Lab.of(times, times), 0)
        return found.times, self._as_averages(features)

    def features(self, features: Features) -> Iterator[tuple[Lab, Array]]:
        """Of every sample, in blocks."""
        if self.timing.window or len(self.within.times) > ENOUGH_ROWS:
            return self._pass(self.within, self.timing.window, features)
        return iter([(self.sample, self.features_at(features, self.sample, self.averages))])

    def features_at(self, features: Features, lab: Lab, averages: Array) -> Array:
        """A composite has the mean of the hidden nodes, which its mean averages do not tell."""
        if self.timing.window:
            return self._joined(lab, self.timing.window, features)[1]
        return features.at(lab.times, averages)

    def readings(self, column: int) -> Array:
        """One column in standard units, with NaN for gaps. It is roughly cleaned, which is enough to choose by."""
        checks, raw = self.checks, self.export.column(column)
        low, high = checks.low[column], checks.high[column]
        values = (raw - checks.center[column]) * checks.factor[column]
        within = values.clip(low, high)
        is_far = np.abs(values - within) > LEAP * (high - low)
        within[is_far | (raw == checks.code[column])] = np.nan
        return checks.bent(column, within)

    def averaged(self, columns: Array, times: Array) -> Array:
        """(times, lags, columns), for any columns with a value or a gap in each taught row."""
        front = self._front(Checks.none(columns.shape[1]), self.timing.window)
        found = front.run(self.export.times, self.export.rows_with(columns), times)
        return self._as_averages(found[:, 1:])[:, :, : columns.shape[1]]
