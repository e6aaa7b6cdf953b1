"""Which sensors matter, in which direction, and how long afterwards."""

from typing import Annotated

import numpy as np

from elmfast._data.rows import evenly
from elmfast._ext.sensing import FeatureMap
from elmfast._records import Record
from elmfast._sensor.features import Features
from elmfast._sensor.model import SensorModel
from elmfast._sensor.pilot import Pilot
from elmfast._types import Array

_PROBED_SAMPLES = 128


class Influence(Record):
    """Of each of the user's sensors. A category has no gain."""

    importance: Annotated[Array, "columns"]
    gain: Annotated[Array, "columns", np.float64]
    lag: Annotated[Array, "columns"]


def column_effects(pilot: Pilot, features: Features, gains: Array) -> Array:
    """How far the estimate moves when a column's past is swapped with another sample's, signed by its linear gain."""
    some = evenly(len(pilot.averages), _PROBED_SAMPLES)
    times, averages = pilot.lab.times[some], pilot.averages[some]
    feature_map, others = FeatureMap(features, *averages.shape[1:]), np.random.default_rng(0).permutation(len(some))
    before, effects = feature_map(times, averages) @ gains, np.empty(pilot.n_sensors)
    for column in range(pilot.n_sensors):
        own = averages[:, :, column].copy()
        averages[:, :, column] = own[others]
        effects[column] = np.sqrt(np.mean(np.square(feature_map(times, averages) @ gains - before)) / 2)
        averages[:, :, column] = own
    return np.copysign(effects, pilot.gains.sum(axis=1))


def influence_of(model: SensorModel, pilot: Pilot) -> Influence:
    reader, variances = model.reader, model.checks.effect**2
    importance = np.bincount(reader.origins, variances, len(reader.names))
    gain, lag = np.zeros((2, len(reader.names)))
    order = np.argsort(variances)  # a category takes the lag of its most important level
    gain[reader.origins] = pilot.gains.sum(axis=1) * model.checks.factor * model.spread
    lag[reader.origins[order]] = pilot.delays()[order]
    gain[reader.vocabulary.levels > 0] = np.nan
    return Influence(importance / (importance.sum() or 1), gain, lag)
