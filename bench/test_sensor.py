"""The soft sensor's fit, backtest and step, against what an engineer would write with pandas and scikit-learn."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import RidgeCV

from bench.harness import best_time, traced
from elmfast import SoftSensor

MINUTE = pd.Timedelta("1min")
WINDOWS = (1, 2, 4, 8, 16, 32)


def make_record(n_rows, n_sensors, rows_a_sample):
    """By the minute. The sensors are noisy mixtures of a fifth as many slow causes, two of which move the lab value."""
    rng = np.random.default_rng(0)
    causes = lfilter([0.14], [1, -0.99], rng.standard_normal((max(2, n_sensors // 5), n_rows)))
    readings = rng.standard_normal((n_sensors, len(causes))) @ causes
    for sensor in readings:
        sensor += rng.normal(0, 0.3, n_rows)
    times = pd.date_range("2025", periods=n_rows, freq=MINUTE)
    lab = np.roll(causes[0], 25) - 0.5 * np.roll(causes[1], 10) + rng.normal(0, 0.1, n_rows)
    return pd.DataFrame(readings.T, times, copy=False).add_prefix("tag "), pd.Series(lab, times)[::rows_a_sample]


def lagged(sensors, at, windows=WINDOWS):
    return np.hstack([sensors.rolling(rows, 1).mean().loc[at] for rows in windows])


def test_fit_a_year_of_100_sensors(race):
    sensors, lab = make_record(525_600, 100, 175)
    peers = {"one rolling mean": (lambda: sensors.rolling(60).mean().shape, 1 / 8)}
    race(lambda: SoftSensor("2h").fit(sensors, lab), peers, max_megabytes=500)


def test_fit_with_a_lab_value_on_every_row(record):
    costs = []
    for n_rows in (50_000, 200_000):
        sensors, lab = make_record(n_rows, 10, 1)
        fit = lambda: SoftSensor("5min").fit(sensors, lab)  # noqa: B023, E731
        costs.append((best_time(fit)[0], traced(fit)[0]))
    for what, growth in zip(("time", "memory"), np.divide(*costs[::-1]), strict=True):
        record(f"{what} for 4 times the rows", growth, at_most=4.4, unit="×")


@pytest.mark.parametrize(("n_samples", "n_sensors"), [(300, 10), (1000, 20), (3000, 30), (3000, 100)])
def test_backtest(race, record, n_samples, n_sensors):
    """The peer has the sensor's own lags. Only some of its refits are timed, and none of its averaging."""
    sensors, lab = make_record(30 * n_samples, n_sensors, 30)
    sensor, first = SoftSensor("10min"), n_samples // 2
    timing = sensor.fit(sensors[: lab.index[first]], lab[:first]).model_.timing
    X, y = lagged(sensors, lab.index, 1 + (timing.lags / timing.step).astype(int)), lab.to_numpy()
    some = np.arange(first + 25, n_samples, 50)[:: 1 + n_sensors // 20]

    race(lambda: sensor.backtest(sensors, lab, lab.index[first]))
    seconds = best_time(lambda: [RidgeCV().fit(X[:k], y[:k]).predict(X[k : k + 1]) for k in some])[0]
    ratio = seconds / len(some) * (n_samples - first) / race.seconds["elmfast"]
    record("against refitting RidgeCV", ratio, at_least=10, unit="×")


@pytest.mark.parametrize("row", ["dict", "Series"])
def test_step_with_100_sensors(race, row):
    """Each call takes 100 rows."""
    sensors, lab = make_record(30_000, 100, 30)
    sensor, pls = SoftSensor("2h").fit(sensors, lab), PLSRegression(5).fit(lagged(sensors, lab.index), lab)
    rows = [readings.to_dict() if row == "dict" else readings for _, readings in sensors[-50:].iterrows()]
    rows, recent = rows + rows[::-1], sensors[-max(WINDOWS) :]
    times = iter(pd.date_range(sensors.index[-1] + MINUTE, periods=200_000, freq=MINUTE).to_pydatetime())

    def by_hand(lags):
        return lambda: [pls.predict(lags().to_numpy().reshape(1, -1)) for _ in rows]

    peers = {
        "rolling means and PLS": (by_hand(lambda: pd.concat([recent.rolling(n).mean()[-1:] for n in WINDOWS])), 100),
        "means of the last rows and PLS": (by_hand(lambda: pd.concat([recent[-n:].mean() for n in WINDOWS])), 100),
    }
    race(lambda: [sensor.step(next(times), readings) for readings in rows], peers)


@pytest.mark.parametrize(("n_rows", "n_sensors"), [(3000, 5), (100_000, 5), (30_000, 100)])
def test_contributions(race, n_rows, n_sensors):
    sensors, lab = make_record(n_rows, n_sensors, 30)
    sensor = SoftSensor("2h").fit(sensors, lab)
    race(lambda: sensor.contributions(sensors, lab), {"predict": (lambda: sensor.predict(sensors, lab), 1 / 5)})


@pytest.mark.parametrize("n_sensors", [32, 300, 1250])
def test_fit_with_four_times_the_sensors(record, n_sensors):
    few, many = (best_time(partial(SoftSensor("1h").fit, *make_record(10_000, k * n_sensors, 20)))[0] for k in (1, 4))
    record("time", many / few, at_most=6, unit="×")
