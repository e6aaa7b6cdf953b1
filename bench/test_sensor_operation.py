"""The soft sensor in operation: its alarm on simulated plants, and its error on a ladle furnace's batches."""

import os

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from bench.accuracy.tables import read
from elmfast import SoftSensor


def smoothed(values, rows):
    kept = np.exp(-1 / rows)
    return lfilter([1 - kept], [1, -kept], values)


def wandering(rng, n_rows, rows):
    values = smoothed(rng.normal(size=2 * n_rows), rows)[n_rows:]
    return values / values.std()


def alarms(seed, n_results, change=None, size=0.0):
    """`needs_refit` after each later result of a plant drawn by lot. A change is `size` times the fit's RMSE."""
    rng = np.random.default_rng(seed)
    n_sensors, every, n_fitted = rng.integers(3, 13), rng.integers(4, 17), rng.integers(150, 600)
    n_rows, end = every * (n_fitted + n_results), every * n_fitted
    causes = np.array([wandering(rng, n_rows, rng.uniform(10, 100)) for _ in range(n_sensors)])
    effects = np.array([smoothed(cause, rng.uniform(1, 15)) for cause in causes[:3]])
    values = rng.normal(size=3) @ effects + rng.uniform(0, 0.3) * effects[0] ** 2
    values += rng.uniform(0, 0.3) * wandering(rng, n_rows, 40 * every) + rng.normal(0, rng.uniform(0.05, 0.3), n_rows)
    times = pd.date_range("2025", periods=n_rows, freq="10min")
    sensors = pd.DataFrame(causes.T + rng.normal(0, 0.05, causes.T.shape), times)
    sensor = SoftSensor().fit(sensors[:end], pd.Series(values, times)[:end:every])
    if change:
        cause = effects[1] if change == "gain" else wandering(rng, n_rows, 3 * every)
        values += size * sensor.summary().held_out_rmse * cause
    found = []
    for row, (time, readings) in enumerate(sensors[end:].to_dict("index").items(), end):
        sensor.step(time, readings)
        if row % every == 0:
            sensor.add_lab(time, values[row])
            found.append(sensor.health().needs_refit)
    return found


def test_false_alarms(record):
    record("over 500 results", 100 * np.mean([any(alarms(seed, 500)) for seed in range(200)]), at_most=5, unit="%")


@pytest.mark.parametrize("size", [2, 3, 5])
@pytest.mark.parametrize("change", ["gain", "cause"])
def test_true_alarms(record, change, size):
    record("within 20 results", 100 * np.mean([any(alarms(seed, 20, change, size)) for seed in range(100)]), unit="%")


@pytest.mark.skipif("ELMFAST_DATA" not in os.environ, reason="needs the plant records")
def test_ladle_furnace(record):
    """It is fitted on 600 heats. A dip under 1450 °C has failed, and a few heats overlap in time."""
    table = read("ladle_furnace", "records")
    table = table.set_index(pd.to_datetime(table.pop("time")))
    sensors, dips = table.drop(columns="temperature"), table.query("temperature > 1450")
    lab, heats = dips["temperature"], table["heat"]
    start, runs = table.index[heats > 600][0], heats[heats.diff() != 0]
    is_first, is_last = (~dips["heat"].duplicated(keep=end) for end in ("first", "last"))
    is_scored = ~dips["heat"].isin(runs[runs.duplicated()]) & (dips.index >= start)
    sensor = SoftSensor("30s", batch="heat").fit(sensors[:start], lab[:start])
    tasks = {"between dips": (lab, True, 6.7), "first to last": (lab[is_first], is_last, 8.4)}
    for what, (known, asked, target) in tasks.items():
        wanted = lab[is_scored & ~is_first & asked]
        errors = sensor.predict(sensors, known, wanted.index)["estimate"] - wanted
        record(f"RMSE {what}", np.sqrt(np.mean(errors**2)), at_most=target, unit=" °C")
    found = sensor.predict(sensors, lab, (firsts := lab[is_scored & is_first]).index)
    record("first dips in their interval", 100 * firsts.between(found["lower"], found["upper"]).mean(), unit="%")
