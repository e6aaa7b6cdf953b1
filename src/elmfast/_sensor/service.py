"""A soft sensor in service, where one mistyped time must not stop it.

A step that leaps ahead may be a restart after a shutdown, or a wrong date, and only later steps can tell. So the leap
is taken on a copy, and the session that it left is kept. A later step that fits a kept session carries on from there.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from elmfast._sensor.export import Export
from elmfast._sensor.model import SensorModel, SensorState
from elmfast._sensor.session import Estimate, LabVerdict, Session
from elmfast._sensor.times import describe_duration, describe_time

_MOST_KEPT = 3


def through_last_rows(model: SensorModel, state: SensorState, export: Export, end: float) -> tuple[SensorState, ...]:
    """The states after a leap to the export's last rows, which a fit has left out as strays."""
    session = Session(model, state)
    list(export.read_by(model.reader).feed(session, np.empty(0), end))
    return replace(state, until=(state.clock + end) / 2), session.state()


class Service:
    def __init__(self, model: SensorModel, states: tuple[SensorState, ...]) -> None:
        """The last of the states is the current one."""
        *self.kept, self.current = (Session(model, state) for state in states)
        self.model = model

    def states(self) -> tuple[SensorState, ...]:
        return tuple(session.state() for session in (*self.kept, self.current))

    def step(self, time: Any, readings: Any) -> Estimate:
        return self.current.step(time, readings) or self._unexpected_step(time, readings)

    def _unexpected_step(self, time: Any, readings: Any) -> Estimate:
        """The time is earlier than the last row, or so much later that the lags start afresh."""
        now, stale, current = self.model.reader.moment(time, "time"), self.model.timing.stale, self.current
        source = next((each for each in self.kept[::-1] if each.monitor.clock <= now < each.until), current)
        if now < (clock := source.monitor.clock):
            last = describe_time(clock, self.model.reader.zoned)
            raise ValueError(f"The step at {time} is earlier than the last row, at {last}. Use predict for the past.")
        following = Session(self.model, source.state())
        estimate = following.step(time, readings, True)
        kept = [each for each in (*self.kept, current) if each is not source]
        current.until = current.monitor.clock + stale
        if now > clock + stale:
            source.until = (clock + now) / 2
            kept.append(source)
        following.until, self.kept, self.current = np.inf, kept[-_MOST_KEPT:], following
        return estimate

    def add(self, time: float, value: float) -> LabVerdict:
        """A result goes to every session that may yet need it."""
        takers = [each for each in (*self.kept, self.current) if each.earliest <= time < each.until]
        if not takers:
            raise ValueError(
                f"The sample of {describe_time(time, self.model.reader.zoned)} is too old to add: this sensor keeps "
                f"its rows for {describe_duration(self.model.timing.lateness)}. Fit again to use it."
            )
        return [session.add(time, value) for session in takers].pop()
