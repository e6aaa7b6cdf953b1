"""One small simulated plant, and a soft sensor fitted on its past, for the tests of `SoftSensor`."""

from copy import deepcopy
from functools import cache

import numpy as np
import pandas as pd

from elmfast import SoftSensor, datasets

SENSORS, LAB = datasets.make_plant(20, random_state=0)
DELAY = pd.Timedelta("4h")  # longer than the time between samples
START = pd.Timestamp("2025-01-15 01:00")
FUTURE = LAB[LAB.index > START]
NUMBERS = ["estimate", "lower", "upper"]


def fit(sensors=SENSORS, lab=LAB, start=START, **parameters):
    sensor = SoftSensor(**{"lab_delay": DELAY, "max_lag": "3h"} | parameters)
    return sensor.fit(sensors[sensors.index <= start], lab[lab.index + DELAY <= start])


_fitted = cache(fit)


def fitted():
    return deepcopy(_fitted())


@cache
def expected():
    return fitted().predict(SENSORS, LAB, FUTURE.index)


def assert_same(result, other=None, tolerance=1e-7):
    other = expected() if other is None else other
    for name in NUMBERS:
        np.testing.assert_allclose(np.asarray(result[name]), np.asarray(other[name]), rtol=0, atol=tolerance)
    assert list(result["in_domain"]) == list(other["in_domain"])


def error(result, lab=LAB):
    return np.sqrt(np.nanmean((result["estimate"] - lab.reindex(result.index)) ** 2))


def run_live(sensor, sensors, lab):
    """Step through the rows, and add each result just before the first row at which it is known."""
    waiting, steps = list(lab.items()), []
    for time, readings in sensors.to_dict("index").items():
        while waiting and waiting[0][0] + DELAY <= time:
            sensor.add_lab(*waiting.pop(0))
        steps.append(sensor.step(time, readings))
    return pd.DataFrame(steps, sensors.index)
