"""A soft sensor in motion: the compiled engine, and the lab results on their way into it.

The filters must take results in the order of their samples. So the recent ones are kept, with a belief from before
them. One that comes late or is corrected takes its place among them, and they are learned again.
"""

from heapq import heappop, heappush
from typing import Any, Literal, NamedTuple

import numpy as np

from elmfast._ext.sensing import Engine, History, Monitor, Tracker
from elmfast._sensor.blend import Belief
from elmfast._sensor.export import Export
from elmfast._sensor.lab import NO_LAB, Lab
from elmfast._sensor.model import SensorModel, SensorState
from elmfast._sensor.times import NEVER
from elmfast._types import Array


class Estimate(NamedTuple):
    """What `SoftSensor.step` returns."""

    estimate: float
    lower: float
    upper: float
    in_domain: bool
    suspect: Any
    status: str


class LabVerdict(NamedTuple):
    """What `SoftSensor.add_lab` returns."""

    estimate: float = np.nan  # that was made for the sample
    error: float = np.nan  # the result less that
    weight: float = 0.0  # how far the result was believed


class Session(Engine):
    base: Belief  # from before the `results`
    next_base: Belief  # takes its place once no result can come before it
    verdicts: dict[float, tuple[LabVerdict, float]]  # by the sample's time, with 1 if the interval missed the result

    def __init__(self, model: SensorModel, state: SensorState) -> None:
        """Leaves the state as it is."""
        self.model, self.until = model, state.until
        monitor = Monitor(model.checks, model.timing.stale, state.clock, state.monitor)
        history = History(model.timing, len(model.checks.center), state.history, model.features.taps)
        self.base = state.belief
        super().__init__(model, monitor, history, state.marks, self._tracker_from(self.base), Estimate)
        self.results = {row[0]: row for row in state.results.copy()}  # by the sample's time
        self._learn_again()
        self.waiting: dict[float, float] = {}  # the values, by their samples' times
        self.queue = [(np.inf, np.inf)]  # a heap of when each is due, with that time
        self._wait_for(state.waiting.tolist())

    def _tracker_from(self, belief: Belief) -> Tracker:
        return Tracker(self.model.members, self.model.blend, belief)

    def state(self) -> SensorState:
        results = [self.results[time] for time in sorted(self.results)]
        waiting = [(due, time, self.waiting[time]) for due, time in sorted(self.queue) if time in self.waiting]
        tables = np.reshape(results, (-1, len(self.model.members.projection) + 4)), np.reshape(waiting, (-1, 3))
        return SensorState.of(self, self.base, *tables, self.until)

    def _wait_for(self, results: list[list[float]]) -> None:
        """Each is a row of `SensorState.waiting`."""
        for due, time, value in results:
            self.waiting[time] = value
            heappush(self.queue, (due, time))
        self.due = self.queue[0][0]

    def _result(self, time: float, value: float) -> Array | None:
        """A row of `SensorState.results`, or None if the value is withdrawn or its sample has no rows."""
        if np.isnan(value) or (reduced := self.reduced_at(time)) is None:
            return None
        return np.concatenate([(time, value), reduced])

    def _teach(self, tracker: Tracker, result: Array) -> tuple[LabVerdict, float]:
        center, spread, value = self.model.center, self.model.spread, float(result[1])
        clocks, reduced, excess = result[[0, -1]], result[2:-2], result[-2]
        standard, weight, missed = tracker.learn(clocks, reduced, np.array([(value - center) / spread]), excess)
        estimate = self.within_bounds(estimate := center + spread * standard, estimate)
        return LabVerdict(estimate, value - estimate, weight), missed

    def _learn(self, time: float, result: Array) -> None:
        self.verdicts[time], self.newest = self._teach(self.tracker, result), time
        if time - self.next_base.time > self.model.timing.lateness:
            self.base, self.next_base = self.next_base, Belief.of(self.tracker)
            self.results = {time: result for time, result in self.results.items() if time > self.base.time}
            self.verdicts = {time: verdict for time, verdict in self.verdicts.items() if time > self.base.time}

    def _learn_again(self) -> None:
        self.tracker, self.verdicts = self._tracker_from(self.base), {}
        self.next_base, self.newest = self.base, self.base.time
        for time, result in sorted(self.results.items()):
            if not np.isnan(result[2]):  # the fit leaves no inputs for a value that it has rejected
                self._learn(time, result)

    def _take(self, time: float, value: float) -> None:
        if time in self.results and self.results[time][1] == value:
            return
        self.results.pop(time, None)
        if (result := self._result(time, value)) is not None:
            self.results[time] = result
        if time <= self.newest:
            self._learn_again()
        elif result is not None:
            self._learn(time, result)

    def release(self, now: float) -> None:
        """The engine calls it when a result is due."""
        while self.queue[0][0] <= now:
            if (time := heappop(self.queue)[1]) in self.waiting:
                self._take(time, self.waiting.pop(time))
        self.due = self.queue[0][0]

    @property
    def earliest(self) -> float:
        """Of the samples whose results can still be taken."""
        return self.monitor.clock - self.model.timing.lateness

    def expect(self, lab: Lab) -> None:
        """Results that will be known after the lab's delay."""
        lab = lab.take(lab.times >= self.earliest)
        self._wait_for(lab.waiting(self.model.timing.delay).tolist())

    def foreseen(self) -> tuple[Tracker, dict[float, tuple[LabVerdict, float]]]:
        """The tracker and the verdicts, as if the results that wait only for the next row had been learned."""
        tracker, verdicts = self.tracker, self.verdicts
        for time in sorted({time for due, time in self.queue if due == time + 1} & self.waiting.keys()):
            if (result := self._result(time, self.waiting[time])) is not None:
                tracker = self._tracker_from(Belief.of(tracker))
                verdicts = verdicts | {time: self._teach(tracker, result)}
        return tracker, verdicts

    def add(self, time: float, value: float) -> LabVerdict:
        """A result that has arrived. It waits only for the sensors' rows up to its sample."""
        if is_past := time < self.monitor.clock:
            self.waiting.pop(time, None)
            self._take(time, value)
        else:
            self._wait_for([[time + 1, time, value]])
        return (self.verdicts if is_past else self.foreseen()[1]).get(time, [LabVerdict()])[0]

    def check_repeat(self, time: Any, row: Array) -> None:
        """The engine calls it for a step at the time of the last row."""
        running, label = row[-2:]
        differs = (running == running and (running > 0.5) != self.running) or (label == label and label != self.label)
        if differs or not np.array_equal(row[:-2], self.monitor.state[0], equal_nan=True):
            raise ValueError(f"There is already a row at {time}, with other readings.")


def _before_any_row(model: SensorModel, fitted: SensorState) -> SensorState:
    belief = Belief.of(Session(model, fitted).tracker).timeless()
    monitor = Monitor(model.checks, model.timing.stale).state
    return SensorState(NEVER, monitor, fitted.history[:0], belief, fitted.results[:0], fitted.waiting[:0])


def estimate(
    model: SensorModel,
    states: list[SensorState],
    export: Export,
    times: Array,
    lab: Lab = NO_LAB,
    kind: Literal["live", "as sampled", "explained"] = "live",
) -> Array:
    """The engine's answers. Each time carries on from the last of the states that is earlier than it.

    Before the first state, which is the end of the fit, the gains are the fitted ones and the rest starts afresh.
    """
    asked, positions = np.unique(times, return_inverse=True)
    answers: list[Array] = []
    parts = np.split(asked, np.searchsorted(asked, [state.clock for state in states], "right"))
    for state, part in zip([None, *states], parts, strict=True):
        if len(part) or (state is None and not len(asked)):
            session = Session(model, state or _before_any_row(model, states[0]))
            session.expect(lab)
            session.window = model.timing.window * (kind == "as sampled")
            if kind == "explained":
                session.explain(model.features)
            answers += export.feed(session, part, part.max(initial=NEVER))
    return np.concatenate(answers)[positions]
