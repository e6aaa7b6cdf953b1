"""All that a `SoftSensor` has learned."""

from typing import Annotated

import numpy as np

from elmfast._invariants import require
from elmfast._records import Record, Sizes
from elmfast._sensor.filled import Filling
from elmfast._sensor.frames import Library
from elmfast._sensor.influence import Influence
from elmfast._sensor.model import SensorModel, SensorState
from elmfast._sensor.report import SensorSummary
from elmfast._sensor.session import Session
from elmfast._types import Array


class FittedSensor(Record):
    model: SensorModel
    state: SensorState  # at the end of the fit
    live_states: tuple[SensorState, ...]  # where `step` and `add_lab` take up, if that is not `state`
    influence: Influence
    filling: Filling
    summary: SensorSummary
    library: Library
    feature_names_in: Annotated[Array, "columns", np.object_]

    def check(self, sizes: Sizes) -> None:
        require(len(self.influence.gain) == len(self.model.reader.names), "influence does not fit the sensors")
        for state in (self.state, *self.live_states):
            Session(self.model, state)  # the compiled classes check the size of every array that they take

    @property
    def n_features_in(self) -> int:
        return len(self.feature_names_in)
