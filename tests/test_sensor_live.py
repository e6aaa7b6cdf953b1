"""The soft sensor in service: steps, results as they arrive, restarts, and failed sensors."""

import pickle
from dataclasses import replace
from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from plant import DELAY, FUTURE, LAB, SENSORS, START, assert_same, error, expected, fit, fitted, run_live

import elmfast
from elmfast import datasets, reference

ROWS = SENSORS[SENSORS.index > START]
UNSEEN = LAB[LAB.index + DELAY > START]
BREAKS = SENSORS.index > START + pd.Timedelta("6h")


def rough_rows(seed):
    """Uneven, with gaps, a shutdown, and a frozen and an offset sensor."""
    rng = np.random.default_rng(seed)
    rows = ROWS.mask(rng.random(ROWS.shape) < 0.02)
    rows.iloc[200:400, rng.integers(7)] = rows.mean().iloc[0]
    rows.iloc[500:900, rng.integers(2)] += 6
    return rows[(rng.random(len(rows)) < 0.7) & (rows.index.day != 19)]


@pytest.mark.parametrize("seed", range(3))
def test_steps_equal_predict(seed, isa):
    sensor, rows = fitted(), rough_rows(seed)
    before = sensor.predict(rows, LAB)
    steps = run_live(sensor, rows, UNSEEN)
    assert_same(steps, before, 1e-12)
    assert steps["suspect"].fillna("").equals(before["suspect"].fillna(""))
    assert_same(sensor.predict(rows, LAB), before, 0)


@pytest.mark.parametrize("through", ["file", "pickle"])
def test_a_restart_carries_on_exactly(through, tmp_path):
    rows, sensor = rough_rows(0), fitted()
    whole, parts, known = run_live(fitted(), rows, UNSEEN), [], START
    for part in np.split(np.arange(len(rows)), [1, 200, 450]):
        parts.append(run_live(sensor, rows.iloc[part], UNSEEN[UNSEEN.index + DELAY > known]))
        known = rows.index[part[-1]]
        elmfast.save(sensor, path := tmp_path / "sensor.npz")
        sensor = elmfast.load(path) if through == "file" else pickle.loads(pickle.dumps(sensor))
    pd.testing.assert_frame_equal(pd.concat(parts).fillna(""), whole.fillna(""), check_exact=True, check_dtype=False)
    assert str(sensor.summary()) == str(fitted().summary())
    pd.testing.assert_frame_equal(sensor.inputs_, fitted().inputs_)


def test_a_model_whose_parts_do_not_fit_is_refused(tmp_path):
    sensor = fitted()
    features = replace(sensor.model_.features, taps=np.array([10**6]))
    sensor.fitted_ = replace(sensor.fitted_, model=replace(sensor.model_, features=features))
    with pytest.raises(ValueError, match="expected an index"):
        elmfast.save(sensor, tmp_path / "sensor.npz")


def test_predict_carries_on_from_the_last_step():
    sensor = fitted()
    run_live(sensor, ROWS[:700], UNSEEN)
    later = FUTURE.index[FUTURE.index > ROWS.index[700]]
    assert_same(sensor.predict(ROWS[700:], LAB[LAB.index + DELAY > ROWS.index[699]], later), expected().loc[later])


def test_results_that_are_late_out_of_order_or_corrected():
    in_order, jumbled, (first, last) = fitted(), fitted(), (ROWS[:600], ROWS[600:700])
    arrived = UNSEEN[UNSEEN.index + DELAY <= first.index[-1]]
    run_live(in_order, first, arrived)
    run_live(jumbled, first, arrived[::3] + 0.2)
    jumbled.add_lab(mistaken := first.index[100], 2.5)
    for time, value in arrived.sample(frac=1, random_state=0).items():
        jumbled.add_lab(time, value)
    jumbled.add_lab(mistaken, np.nan)
    assert_same(run_live(jumbled, last, LAB[:0]), run_live(in_order, last, LAB[:0]), 0)
    with pytest.raises(ValueError, match=r"2025-01-02 00:00:00 is too old"):
        jumbled.add_lab(datetime(2025, 1, 2), 2.0)


def test_results_that_fit_saw_early_wait_for_their_time():
    sensor = elmfast.SoftSensor(DELAY, "3h").fit(SENSORS[:START], LAB[:START])
    changed = LAB.copy()
    changed[LAB[:START].index[-1]] += 0.1
    first, second = (sensor.predict(ROWS[:60], lab)["estimate"] for lab in (LAB, changed))
    assert list(first != second) == list(first.index >= LAB[:START].index[-1] + DELAY)


def test_memory_stays_bounded():
    sensors, lab = datasets.make_plant(75, random_state=0)
    sensor, sizes = fitted(), []
    for month in ("2025-02", "2025-03"):
        run_live(sensor, sensors.loc[month], lab.loc[month])
        sizes.append(len(pickle.dumps(sensor)))
    assert sizes[1] < 1.1 * sizes[0]
    assert len(sensor._live.current.results) < 3 * 40


def test_a_step_takes_any_kind_of_time_and_row():
    time, row = ROWS.index[0], ROWS.iloc[0]
    usual = fitted().step(time, row.to_dict())
    assert fitted().step(time.to_pydatetime(), row) == usual
    assert fitted().step(time.to_datetime64(), {name: str(value) for name, value in row[::-1].items()}) == usual
    assert fitted().step(time.isoformat(), row) == usual


def test_a_bad_step_is_refused_and_changes_nothing():
    sensor, time, row = fitted(), ROWS.index[0], ROWS.iloc[0].to_dict()
    for arguments, kind, words in [
        ((time, row | {"tray 99": 1.0}), ValueError, "Unknown sensor 'tray 99'"),
        ((time, row | {"feed": [1.0]}), TypeError, "'feed'"),
        ((time, list(row.values())), TypeError, "readings"),
        ((time.tz_localize("UTC"), row), ValueError, "time zone"),
        ((pd.NaT, row), TypeError, "time"),
        ((3.0, row), TypeError, "time"),
        ((SENSORS.index[5], row), ValueError, "earlier than the last row"),
        ((START, row), ValueError, "other readings"),
    ]:
        with pytest.raises(kind, match=words):
            sensor.step(*arguments)
    with pytest.raises(ValueError, match=r"2025-01-15 01:00:00 is '<0\.05'"):
        sensor.add_lab(START, "<0.05")
    assert sensor.step(START, SENSORS.loc[START]).in_domain  # the last row of the fit, again
    assert sensor.step(time, row) == fitted().step(time, row)


def test_a_sensor_that_is_left_out_is_a_gap():
    time, row = ROWS.index[0], ROWS.iloc[0]
    without = fitted().step(time, row.drop("reflux").to_dict())
    assert (without.in_domain, without.suspect) == (False, "reflux")
    for gap in (None, np.nan, -9999, "Bad Input"):
        assert fitted().step(time, row.to_dict() | {"reflux": gap}) == without
    assert_same(fitted().predict(ROWS.drop(columns="feed")), fitted().predict(ROWS.assign(feed=np.nan)), 0)


def test_a_failed_sensor_takes_its_mean_given_the_others():
    sensor, row = fitted(), ROWS.iloc[0]
    checks, failed = sensor.model_.checks, row.index.isin(["tray 12", "steam"])
    x = reference.reconstruct((row.to_numpy() - checks.center) * checks.factor, failed, np.linalg.inv(checks.precision))
    later = START + pd.Timedelta("30D")  # no last residual lingers
    found = sensor.step(later, row[~failed])
    assert found.estimate == pytest.approx(fitted().step(later, 0 * row + x / checks.factor + checks.center).estimate)


FAILURES = {
    "missing": lambda values: np.nan,
    "frozen": lambda values: values.iloc[0],
    "offset up": lambda values: values + 4,
    "offset down": lambda values: values - 2.5,
    "creeping": lambda values: values + np.minimum(np.arange(len(values)) / 20, 5),
    "-9999": lambda values: -9999,
    "zero": lambda values: 0,
}


@pytest.mark.parametrize("name", ["tray 12", "tray 14"])
@pytest.mark.parametrize("failure", FAILURES)
def test_a_failed_sensor_is_named_and_its_twin_takes_over(failure, name):
    sensors = SENSORS.copy()
    sensors.loc[BREAKS, name] = FAILURES[failure](SENSORS.loc[BREAKS, name])
    result, sound = (fitted().predict(rows, LAB)[BREAKS] for rows in (sensors, SENSORS))
    assert np.mean((result["suspect"] == name) & ~result["in_domain"]) > 0.95
    assert error(result) < 1.5 * error(sound)
    result, sound = (fitted().predict(rows)[BREAKS] for rows in (sensors, SENSORS))
    assert (result["upper"] - result["lower"]).mean() > 1.02 * (sound["upper"] - sound["lower"]).mean()


@pytest.mark.parametrize("name", ["tray 12", "tray 14"])
def test_an_offset_is_flagged_while_it_lasts(name):
    sensors = SENSORS.copy()
    sensors.loc[ROWS.index[300:700], name] += 4 * SENSORS[name].std()
    suspect = fitted().predict(sensors).loc[ROWS.index, "suspect"]
    assert np.mean(suspect[300:700] == name) > 0.9
    assert suspect.drop(ROWS.index[300:700]).notna().mean() < 0.01


def test_few_sound_rows_are_flagged():
    sensors, lab = datasets.make_plant(60, random_state=3)
    sensors = sensors.round({"level": 0, "pressure": 2})  # these stand still for a while
    assert fit(sensors, lab).predict(sensors, lab)["in_domain"].mean() > 0.97
