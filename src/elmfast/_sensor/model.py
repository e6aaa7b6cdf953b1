"""What a fit leaves behind: a model that never changes, and a state that time moves on."""

from typing import Annotated

import numpy as np

from elmfast._ext.sensing import MONITOR_ROWS, Front
from elmfast._invariants import require
from elmfast._records import Record, Sizes
from elmfast._sensor.blend import Belief, Blend
from elmfast._sensor.checks import Checks
from elmfast._sensor.features import Features
from elmfast._sensor.lags import Timing
from elmfast._sensor.members import SensorMembers
from elmfast._sensor.reader import SensorReader
from elmfast._sensor.roles import FIRST_MARKS
from elmfast._types import Array


class SensorModel(Record):
    reader: SensorReader
    timing: Timing
    checks: Checks
    features: Features
    members: SensorMembers
    blend: Blend
    center: float  # the members model (lab value - center)/spread
    spread: float
    bounds: tuple[float, float]
    unknown: Annotated[Array, "lags"]  # the variance that is added while the past is known only up to each lag


class SensorState(Record):
    """The compiled `Monitor` and `History` describe their arrays."""

    clock: float
    monitor: Annotated[Array, "states sensors", np.float64]
    history: Annotated[Array, "rows? *"]
    belief: Belief  # from before the recent results
    results: Annotated[Array, "results? *", np.float64]  # the sample's time, the value, and as `reduced_at` gives it
    waiting: Annotated[Array, "waiting? 3", np.float64]  # when it is due, the sample's time, and the value
    until: float = np.inf  # if a leap in time has left this state behind, a step before this time returns to it
    marks: tuple[float, float] = FIRST_MARKS

    @classmethod
    def of(cls, front: Front, belief: Belief, results: Array, waiting: Array, until: float = np.inf) -> "SensorState":
        rows = front.monitor.clock, front.monitor.state.copy(), front.history.recent().copy()
        return cls(*rows, belief, results, waiting, until, (front.running, front.label))

    def check(self, sizes: Sizes) -> None:
        require(sizes["states"] == MONITOR_ROWS, "the monitor's state has the wrong size")
