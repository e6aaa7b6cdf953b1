"""The soft sensor's parameters and public methods. The work is in `_sensor`."""

from datetime import timedelta
from functools import partial
from numbers import Real
from operator import attrgetter
from typing import Any, ClassVar, Self

import numpy as np

from elmfast._estimators.base import Estimator
from elmfast._estimators.parameters import AUTO, NONE, Rule, seed_from
from elmfast._invariants import require
from elmfast._progress import show_progress
from elmfast._records import Sizes
from elmfast._sensor.backtest import Backtest
from elmfast._sensor.export import Export
from elmfast._sensor.filled import Filling, find_filling, real_samples
from elmfast._sensor.fit import Settings, fit, misfit
from elmfast._sensor.frames import Library, estimate_columns, frame_of, library_of, time_labels
from elmfast._sensor.influence import Influence
from elmfast._sensor.lab import NO_LAB, Lab, lab_number, read_lab
from elmfast._sensor.leaks import lab_columns
from elmfast._sensor.model import SensorModel, SensorState
from elmfast._sensor.report import SensorSummary, summarise
from elmfast._sensor.service import Service, through_last_rows
from elmfast._sensor.session import Estimate, Session, estimate
from elmfast._sensor.times import check_zones, duration, read_times
from elmfast._threads import use_threads
from elmfast._types import Seed, is_auto

_TRAINING_SHARE = 0.6  # of the lab values, in a backtest with no start


def _limits(bounds: Any) -> tuple[float, float]:
    low, high = (None, None) if bounds is None else bounds
    return float(-np.inf if low is None else low), float(np.inf if high is None else high)


def _are_bounds(value: Any) -> bool:
    is_pair = isinstance(value, tuple | list | np.ndarray) and np.shape(value) == (2,)
    return is_pair and all(end is None or isinstance(end, Real) for end in value) and np.less(*_limits(value))


_DURATION = Rule('a duration of at least 0, such as "2h" or a timedelta', lambda value: duration(value) >= 0)


class SoftSensor(Estimator):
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
    }

    lab_delay: str | timedelta
    max_lag: str | timedelta
    bounds: tuple[float | None, float | None] | None
    random_state: Seed
    chain_: SensorModel
    state_: SensorState  # at the end of the fit
    live_states_: tuple[SensorState, ...]  # where `step` and `add_lab` take up, if that is not `state_`
    influence_: Influence
    filling_: Filling
    summary_: SensorSummary
    library_: Library

    def __init__(
        self,
        lab_delay: str | timedelta = "0s",
        max_lag: str | timedelta = "auto",
        bounds: tuple[float | None, float | None] | None = None,
        n_threads: int | None = None,
        random_state: Seed = None,
        verbose: bool = False,
    ) -> None:
        self._store_parameters(locals())

    def __sklearn_is_fitted__(self) -> bool:
        return "chain_" in self.__dict__

    def _check_fitted(self, sizes: Sizes) -> None:
        require(len(self.influence_.gain) == len(self.chain_.reader.names), "influence_ does not fit the sensors")
        for state in (self.state_, *self._live_states()):
            Session(self.chain_, state)  # the compiled classes check the size of every array that they take

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if service := state.pop("_running", None):
            state["live_states_"] = service.states()
        return state

    def _live_states(self) -> tuple[SensorState, ...]:
        self._require_fitted()
        return self._running.states() if "_running" in vars(self) else vars(self).get("live_states_", ())

    def _states(self) -> list[SensorState]:
        """Those that `predict` carries on from, in time order: the fit's, and the ones that led to the current one."""
        live = self._live_states()
        return [self.state_, *sorted((each for each in live if each.clock <= live[-1].clock), key=attrgetter("clock"))]

    def _service(self) -> Service:
        if "_running" not in vars(self):
            states = self._live_states() or (self.state_,)
            self._running: Service = Service(self.chain_, states)
        return self._running

    def _settings(self) -> Settings:
        max_lag = None if is_auto(self.max_lag) else duration(self.max_lag)
        seed = seed_from(0 if self.random_state is None else self.random_state)
        return Settings(duration(self.lab_delay), max_lag, _limits(self.bounds), seed)

    def _results(self, lab: Any, export: Export, states: list[SensorState]) -> Lab:
        """A column that was filled in the fit is taken to be filled still."""

        def frozen_misfit(samples: Lab) -> float:
            errors = estimate(self.chain_, states, export, samples.times)[:, 0] - samples.values
            return len(errors) * float(np.log(np.median(np.abs(errors)) + 1e-300))

        results = read_lab(lab, export.zoned)[0]
        return real_samples(results, self.filling_ or find_filling(results, frozen_misfit))

    def fit(self, sensors: Any, lab: Any) -> Self:
        """Learn from a record.

        Parameters
        ----------
        sensors : frame
            A pandas frame with a time index, or a polars frame or pyarrow table with one column of times.
        lab : series or frame
            The results, by the time at which each sample was taken.
        """
        with self._refit() as draft:
            draft.__dict__.pop("_running", None)
            export, settings = Export(sensors), self._settings()
            results, row_times, _ = read_lab(lab, export.zoned)
            export.unread = lab_columns(export, results)
            record = export.for_training()
            draft.filling_ = find_filling(results, partial(misfit, record, settings))
            fitted = fit(record, real_samples(results, draft.filling_), settings)
            draft.chain_, draft.state_, draft.influence_ = fitted.model, fitted.state, fitted.influence
            if (end := record.strays.max(initial=-np.inf)) > fitted.state.clock:
                draft.live_states_ = through_last_rows(fitted.model, fitted.state, export, end)
            draft.summary_ = summarise(fitted, row_times, draft.filling_, record)
            draft.library_, draft.n_features_in_ = library_of(sensors), len(export.cells)
            draft.feature_names_in_ = np.array(list(map(str, export.cells)), object)
        return self

    def summary(self) -> SensorSummary:
        """What the fit did, and its error beside a linear model's and the last lab value's."""
        self._require_fitted()
        return self.summary_

    @property
    def inputs_(self) -> Any:
        self._require_fitted()
        found = self.influence_
        columns = {"importance": found.importance, "gain": found.gain, "lag": found.lag.round().astype("m8[us]")}
        columns["gain_error"] = found.gain_error
        return frame_of(self.library_, "sensor", list(self.chain_.reader.names), columns)

    def step_response(self) -> Any:
        """The estimate's mean response to a lasting step of one unit: a frame by elapsed time and by sensor.

        It ends at the `gain` of `inputs_`, whose `gain_error` says how far to believe it. A category's column is NaN.
        """
        self._require_fitted()
        elapsed, values = self.influence_.response(self.chain_.timing)
        columns = dict(zip(self.chain_.reader.names, values.T, strict=True))
        return frame_of(self.library_, "elapsed", elapsed.round().astype("m8[us]"), columns)

    @property
    def feature_importances_(self) -> Any:
        self._require_fitted()
        return self.influence_.importance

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
            By time: `estimate`; `lower` and `upper`, a 90% interval; `in_domain`, False for a flagged row; and
            `suspect`, the sensor to blame for the flag.
        """
        states, reader = self._states(), self.chain_.reader
        with use_threads(self.n_threads), show_progress(self.verbose, "predict"):
            export = Export(sensors, reader)
            results = NO_LAB if lab is None else self._results(lab, export, states)
            times, zoned = (export.times, reader.zoned) if at is None else read_times(at, "at")
            check_zones("at", zoned if len(times) else reader.zoned, reader.zoned)
            answers = estimate(self.chain_, states, export, times, results)
        native = at if type(at) is type(export.native_times) else export.native_times
        label, keys = getattr(native, "name", export.time_name), time_labels(native, times)
        return frame_of(library_of(sensors), label, keys, estimate_columns(answers, reader))

    def backtest(self, sensors: Any, lab: Any, start: Any = None) -> Backtest:
        """Fit on what was known at `start`, and replay the rest. This sensor is not changed, and need not be fitted.

        `start` is a time. By default 60% of the lab values come before it.
        """
        self._check_parameters()
        with use_threads(self.n_threads), show_progress(self.verbose, "backtest"):
            export, settings = Export(sensors), self._settings()
            results, _, name = read_lab(lab, export.zoned)
            export.unread = lab_columns(export, results)
            record = export.for_training()
            results = real_samples(results, find_filling(results, partial(misfit, record, settings)))
            within = results.during(record.times).times
            usual = within[int(_TRAINING_SHARE * len(within))] if len(within) else record.times[-1]
            begin = usual if start is None else record.reader.moment(start, "start")
            known = results.take(results.times + settings.delay <= begin)
            fitted = fit(export.for_training(begin), known, settings)
            return Backtest(fitted, export.read_by(fitted.model.reader), results, begin, library_of(sensors), name)

    def step(self, time: Any, readings: Any) -> Estimate:
        """Take one new row, a mapping from sensors' names to readings, and return the five values of `predict`.

        It carries on from the end of `fit`. A sensor that is left out is a gap. A time far ahead is taken for a
        restart; if it was mistyped, the next right one undoes it.
        """
        return (self.__dict__.get("_running") or self._service()).step(time, readings)

    def add_lab(self, sampled_at: Any, value: Any) -> None:
        """Take a result that has arrived. It may be late or out of order. It replaces an earlier one for its sample,
        and NaN withdraws that.
        """
        service, reader = self._service(), self.chain_.reader
        time = reader.moment(sampled_at, "sampled_at")
        service.add(time, lab_number(value, time, reader.zoned))
