"""The soft sensor's parameters and public methods. The work is in `_sensor`."""

from collections.abc import Hashable, Mapping
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from functools import partial
from numbers import Real
from operator import attrgetter
from typing import Any, ClassVar, Self, cast

import numpy as np

from elmfast._estimators.base import Estimator
from elmfast._estimators.parameters import AUTO, NONE, Rule, seed_from
from elmfast._invariants import require
from elmfast._progress import show_progress
from elmfast._sensor.backtest import Backtest, before_its_batch
from elmfast._sensor.export import Export
from elmfast._sensor.filled import Filling, find_filling, real_samples
from elmfast._sensor.fit import fit, misfit
from elmfast._sensor.fitted import FittedSensor
from elmfast._sensor.frames import contribution_columns, estimate_columns, frame_of, library_of, time_labels
from elmfast._sensor.health import Health, health_of
from elmfast._sensor.lab import NO_LAB, Lab, lab_number, read_lab
from elmfast._sensor.lags import SensorSettings
from elmfast._sensor.leaks import lab_columns
from elmfast._sensor.model import SensorState
from elmfast._sensor.report import SensorSummary, summarise
from elmfast._sensor.roles import Roles
from elmfast._sensor.service import Service, through_last_rows
from elmfast._sensor.session import Estimate, LabVerdict, estimate
from elmfast._sensor.times import check_zones, duration, read_times
from elmfast._threads import use_threads
from elmfast._types import Array, Seed, is_auto

_TRAINING_SHARE = 0.6  # of the lab values, in a backtest with no start


def _limits(bounds: Any) -> tuple[float, float]:
    low, high = (None, None) if bounds is None else bounds
    return float(-np.inf if low is None else low), float(np.inf if high is None else high)


def _are_bounds(value: Any) -> bool:
    is_pair = isinstance(value, tuple | list | np.ndarray) and np.shape(value) == (2,)
    return is_pair and all(end is None or isinstance(end, Real) for end in value) and bool(np.less(*_limits(value)))


_DURATION = Rule('a duration of at least 0, such as "2h" or a timedelta', lambda value: duration(value) >= 0)
_COLUMN = Rule("the name of a column, or None", lambda value: isinstance(value, Hashable))
_LIMITS = Rule(
    "a dict from sensors' names to pairs (low, high) of rising numbers or None",
    lambda value: isinstance(value, Mapping) and all(map(_are_bounds, value.values())),
)


@dataclass(eq=False, repr=False)
class SoftSensor(Estimator[FittedSensor]):
    """Estimates a lab value from a plant's sensors, at any time, with an interval.

    It takes a historian's export and the lab's log as they are. It finds each sensor's lag, follows drift as results
    arrive, and works around failed sensors. No estimate uses anything that was unknown at its time.

    Parameters
    ----------
    lab_delay : str or timedelta
        How long after its sample a result is known, such as "2h" or "1h 30min".
    max_lag : "auto", str or timedelta
        How far back a sensor may matter. "auto" is 128 rows or 8 lab intervals, whichever is longer, but at most a
        tenth of the record.
    bounds : (low, high) or None
        Physical limits for the estimate and its interval. Either may be None.
    n_threads : int or None
        None uses every core.
    random_state : int, NumPy generator or None
        Picks the hidden nodes. None is the same as 0, so that a fit can be repeated.
    verbose : bool
        Show progress.
    running : column name or None
        True while the plant runs. Other rows teach nothing, and their estimate is NaN.
    limits : dict or None
        A pair (low, high) by sensor. A reading outside it is a gap.
    sample_window : str, timedelta or None
        Each lab value is a composite: the mean over this long, up to its time. The estimate stays the live value.
    batch : column name or None
        A batch is a run of rows with one label. Its lags start afresh, and the model sees its age and its totals.

    Attributes
    ----------
    inputs_ : frame
        By sensor: `importance`, which sums to 1; `gain`, the lasting change of the lab value for one unit of the
        sensor; `lag`, the time around which that change comes, or NaT if the record cannot tell; and `gain_error`, the
        gain's standard error.
    """

    _own_rules: ClassVar[dict[str, Rule]] = {
        "lab_delay": _DURATION,
        "max_lag": AUTO | _DURATION,
        "bounds": NONE | Rule("a pair (low, high) of rising numbers or None", _are_bounds),
        "running": _COLUMN,
        "limits": NONE | _LIMITS,
        "sample_window": NONE | _DURATION,
        "batch": _COLUMN,
    }

    lab_delay: str | timedelta = "0s"
    max_lag: str | timedelta = "auto"
    bounds: tuple[float | None, float | None] | None = None
    n_threads: int | None = None
    random_state: Seed = None
    verbose: bool = False
    _: KW_ONLY
    running: Hashable = None
    limits: Mapping[Any, tuple[float | None, float | None]] | None = None
    sample_window: str | timedelta | None = None
    batch: Hashable = None

    _live = cast(Service | None, None)  # there is one once `step` or `add_lab` has been called

    def _check_fitted(self) -> None:
        require(isinstance(self.fitted_, FittedSensor), "it holds no fitted model")

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if service := state.pop("_live", None):
            state["fitted_"] = self.fitted_.but(live_states=service.states())
        return state

    def _states(self) -> list[SensorState]:
        """Those that `predict` carries on from, in time order: the fit's, and the ones that led to the current one."""
        live = self._live.states() if self._live else self.fitted_.live_states
        earlier = (each for each in live if each.clock <= live[-1].clock)
        return [self.fitted_.state, *sorted(earlier, key=attrgetter("clock"))]

    def _service(self) -> Service:
        self._live = self._live or Service(self.fitted_.model, self.fitted_.live_states or (self.fitted_.state,))
        return self._live

    def _settings(self) -> SensorSettings:
        max_lag = None if is_auto(self.max_lag) else duration(self.max_lag)
        seed = seed_from(0 if self.random_state is None else self.random_state)
        window = 0 if self.sample_window is None else duration(self.sample_window)
        return SensorSettings(duration(self.lab_delay), max_lag, window, _limits(self.bounds), seed)

    def _results(self, lab: Any, export: Export, states: list[SensorState]) -> Lab:
        """A column that was filled in the fit is taken to be filled still."""

        def frozen_misfit(samples: Lab) -> float:
            errors = (
                estimate(self.fitted_.model, states, export, samples.times, kind="as sampled")[:, 0] - samples.values
            )
            return len(errors) * float(np.log(np.nanmedian(np.abs(errors)) + 1e-300))

        results = read_lab(lab, export.zoned)[0]
        return real_samples(results, self.fitted_.filling or find_filling(results, frozen_misfit))

    def fit(self, sensors: Any, lab: Any) -> Self:
        """Learn from a record.

        Parameters
        ----------
        sensors : frame
            A pandas frame with a time index, or a polars frame or pyarrow table with one column of times.
        lab : series or frame
            The results, by the time at which each sample was taken.
        """
        with self._working():
            export, record, results, row_times, _, filling = self._read(sensors, lab)
            fitted = fit(record, results, self._settings())
            end, names = record.strays.max(initial=-np.inf), np.array(list(map(str, export.cells)), object)
            live = through_last_rows(fitted.model, fitted.state, export, end) if end > fitted.state.clock else ()
            summary = summarise(fitted, row_times, filling, record)
        found = fitted.model, fitted.state, live, fitted.influence, filling, summary, library_of(sensors), names
        self.fitted_, self._live = FittedSensor(*found), None
        return self

    def _read(self, sensors: Any, lab: Any) -> tuple[Export, Export, Lab, Array, str, Filling]:
        """The whole export, its rows to train on, the lab's real samples, the rest of `read_lab`, and the filling."""
        limits = tuple((name, *_limits(ends)) for name, ends in (self.limits or {}).items())
        export = Export(sensors, Roles(self.running, self.batch, limits))
        results, row_times, name = read_lab(lab, export.zoned)
        export.unread = lab_columns(export, results)
        record = export.for_training()
        filling = find_filling(results, partial(misfit, record, self._settings()))
        return export, record, real_samples(results, filling), row_times, name, filling

    def summary(self) -> SensorSummary:
        """What the fit did, and its error beside a linear model's and the last lab value's."""
        return self.fitted_.summary

    @property
    def inputs_(self) -> Any:
        found = self.fitted_.influence
        columns = {"importance": found.importance, "gain": found.gain, "lag": found.lag.round().astype("m8[us]")}
        columns["gain_error"] = found.gain_error
        return frame_of(self.fitted_.library, "sensor", list(self.fitted_.model.reader.names), columns)

    def step_response(self) -> Any:
        """The estimate's mean response to a lasting step of one unit: a frame by elapsed time and by sensor.

        It ends at the `gain` of `inputs_`, whose `gain_error` says how far to believe it. A category's column is NaN.
        """
        elapsed, values = self.fitted_.influence.response(self.fitted_.model.timing)
        columns = dict(zip(self.fitted_.model.reader.names, values.T, strict=True))
        return frame_of(self.fitted_.library, "elapsed", elapsed.round().astype("m8[us]"), columns)

    @property
    def feature_importances_(self) -> Any:
        return self.fitted_.influence.importance

    def predict(self, sensors: Any, lab: Any = None, at: Any = None) -> Any:
        """Estimate from what was known at each time. The sensor is not changed.

        Parameters
        ----------
        sensors : frame
            As in `fit`. It may overlap the training rows.
        lab : series, frame or None
            Each result is learned `lab_delay` after its sample. With None, the model stays as it is.
        at : times or None
            When to estimate. None means at every row of `sensors`, in time order.

        Returns
        -------
        frame
            By time: `estimate`; `lower` and `upper`, a 90% interval; `in_domain`, whether the status is "good";
            `suspect`, the sensor to blame if it is "degraded"; and `status`, which is one of those two or "down".
        """
        return self._answer(sensors, lab, at, "live", estimate_columns)

    def contributions(self, sensors: Any, lab: Any = None, at: Any = None) -> Any:
        """Split each estimate of `predict`, which takes the same arguments. The difference of two rows explains a move.

        Returns
        -------
        frame
            By time. Each sensor's column is what it adds by not being at its mean in training. "lab" is all the rest:
            the level that the results have taught, cycles, and a batch's age.
        """
        return self._answer(sensors, lab, at, "explained", contribution_columns)

    def _answer(self, sensors: Any, lab: Any, at: Any, kind: Any, columns_of: Any) -> Any:
        states, reader = self._states(), self.fitted_.model.reader
        with use_threads(self.n_threads), show_progress(self.verbose, "predict"):
            export = Export(sensors, reader.roles, reader)
            results = NO_LAB if lab is None else self._results(lab, export, states)
            times, zoned = (export.times, reader.zoned) if at is None else read_times(at, "at")
            check_zones("at", zoned if len(times) else reader.zoned, reader.zoned)
            answers = estimate(self.fitted_.model, states, export, times, results, kind)
        native = at if type(at) is type(export.native_times) else export.native_times
        label, keys = getattr(native, "name", export.time_name), time_labels(native, times)
        return frame_of(library_of(sensors), label, keys, columns_of(answers, reader))

    def backtest(self, sensors: Any, lab: Any, start: Any = None) -> Backtest:
        """Fit on what was known at `start`, and replay the rest. This sensor is not changed, and need not be fitted.

        `start` is a time. By default 60% of the lab values come before it. Within a batch, it moves to before that.
        """
        with self._working("backtest"):
            (export, record, results, _, name, _), settings = self._read(sensors, lab), self._settings()
            within = results.during(record.times).times
            usual = within[int(_TRAINING_SHARE * len(within))] if len(within) else record.times[-1]
            begin = usual if start is None else record.reader.moment(start, "start")
            if self.batch is not None:
                begin = before_its_batch(record, begin)
            known = results.take(results.times + settings.delay <= begin)
            fitted = fit(export.for_training(begin), known, settings)
            return Backtest(fitted, export.read_by(fitted.model.reader), results, begin, library_of(sensors), name)

    def step(self, time: Any, readings: Any) -> Estimate:
        """Take one new row, a mapping from sensors' names to readings, and return the values of `predict`.

        It carries on from the end of `fit`. A sensor that is left out is a gap. A time far ahead is taken for a
        restart; if it was mistyped, the next right one undoes it.
        """
        return (self._live or self._service()).step(time, readings)

    def add_lab(self, sampled_at: Any, value: Any) -> LabVerdict:
        """Take a result that has arrived. It may be late or out of order. It replaces an earlier one for its sample,
        and NaN withdraws that.

        It returns the `estimate` that was made for the sample, the `error` by which the result exceeds that, and the
        `weight` from 0 to 1 with which it was believed. They are NaN, NaN and 0 for a sample that teaches nothing.
        """
        service, reader = self._service(), self.fitted_.model.reader
        time = reader.moment(sampled_at, "sampled_at")
        return service.add(time, lab_number(value, time, reader.zoned))

    def health(self) -> Health:
        """The recent errors, the failed sensors, and whether it is time to fit again. It prints as plain lines."""
        return health_of(self._service().current)
