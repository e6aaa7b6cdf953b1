"""Plant records as users hold them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from plant import DELAY, FUTURE, LAB, SENSORS, START, assert_same, error, expected, fit, fitted

from elmfast import SoftSensor, datasets

RNG = np.random.default_rng


def replay(sensors=SENSORS, lab=LAB, at=FUTURE.index, **options):
    return fit(sensors, lab, **options).predict(sensors, lab, at)


def test_rows_in_any_order_and_repeated():
    assert_same(replay(SENSORS[::-1], LAB[::-1]))
    repeated = (pd.concat([table, table[::3], table[::6]]).sample(frac=1, random_state=0) for table in (SENSORS, LAB))
    assert_same(replay(*repeated))


def test_values_that_share_a_time_are_averaged():
    assert_same(replay(pd.concat([SENSORS + 1, SENSORS - 1, SENSORS * np.nan]), pd.concat([LAB - 0.1, LAB + 0.1])))


def test_zones_daylight_saving_and_units():
    shift = pd.Timedelta(weeks=11)  # the clocks change on 30 March
    sensors, lab = (table.shift(freq=shift).tz_localize("UTC") for table in (SENSORS, LAB))
    sensors.index, lab.index = sensors.index.as_unit("ns"), lab.index.tz_convert("Europe/Berlin").as_unit("s")
    sensor = fit(sensors, lab, start=(START + shift).tz_localize("UTC"))
    result = sensor.predict(sensors.tz_convert("America/New_York"), lab, at := lab.index[-len(FUTURE) :])
    assert_same(result, tolerance=1e-6)
    pd.testing.assert_index_equal(result.index, at)
    rows = sensors.loc[(START + shift).tz_localize("UTC") :].tz_convert("Asia/Kolkata")[1:4]
    steps = [sensor.step(time, row).estimate for time, row in rows.iterrows()]
    result = sensor.predict(rows)
    assert (list(result["estimate"]), result.index.tz) == (steps, rows.index.tz)


def test_polars_frames_and_a_column_of_times():
    sensors, lab = (pl.from_pandas(table.reset_index()) for table in (SENSORS, LAB))
    sensor = SoftSensor(DELAY, "3h").fit(sensors.filter(pl.col("time") <= START), lab[: -len(FUTURE) - 1])
    result = sensor.predict(sensors, lab, lab["time"][-len(FUTURE) :])
    assert_same(result)
    assert result["time"].to_list() == list(FUTURE.index)
    assert result["suspect"].dtype == pl.String
    assert sensor.inputs_["sensor"].to_list() == list(SENSORS)
    assert sensor.backtest(sensors, lab, START).errors["rmse"][0] == pytest.approx(error(expected()))
    assert_same(fitted().predict(SENSORS.reset_index(), LAB.reset_index(), list(FUTURE.index)))


def test_nullable_columns_and_names_that_are_numbers():
    sensors = SENSORS.set_axis(range(7), axis=1).astype("Float64")
    assert_same(fit(sensors).predict(sensors.iloc[:, ::-1], LAB.astype("Float64"), FUTURE.index))


@pytest.mark.parametrize(
    ("sensors", "lab", "words"),
    [
        (SENSORS.tz_localize("UTC"), LAB, "time zone on the sensors in fit, but none on lab"),
        (SENSORS, LAB.tz_localize("UTC"), "time zone on lab"),
        (SENSORS.set_axis(SENSORS.index.astype(str)), LAB, "times of sensors are text, such as '2025-01-01"),
        (SENSORS, LAB.set_axis(LAB.index.astype(str)), "times of lab are text"),
        (pl.from_pandas(SENSORS.reset_index().astype({"time": str})), LAB, "Parse times that are text"),
        (SENSORS.reset_index(drop=True), LAB, "sensors needs times"),
        (SENSORS.to_numpy(), LAB, "must be a pandas or polars frame"),
        (SENSORS.set_axis(SENSORS.index.where(SENSORS.index != START)), LAB, "time is missing in sensors"),
        (SENSORS, LAB.shift(freq="400D"), "overlap the sensors in time; got 0.* 2026-02-05"),
        (SENSORS, LAB.astype(object).mask(LAB.index == LAB.index[9], "<0.05"), r"2025-01-02 06:00:00 is '<0\.05'"),
        (SENSORS, LAB.mask(LAB.index == LAB.index[9], np.inf), "2025-01-02 06:00:00 is inf"),
        (SENSORS, LAB.to_frame().assign(other=1), "one column of values"),
        (SENSORS.assign(feed=SENSORS["feed"].astype(str).str.replace(".", ",")), LAB, "'feed'.*row 0.*notation"),
        (SENSORS * 0, LAB, "No column of sensors holds numbers that vary"),
        (SENSORS[:0], LAB, "sensors is empty"),
    ],
)
def test_an_unusable_record_gets_an_error_that_names_the_cause(sensors, lab, words):
    with pytest.raises((TypeError, ValueError), match=words):
        SoftSensor().fit(sensors, lab)


def test_lags_are_durations_however_the_sensors_are_sampled():
    sensors, lab = datasets.make_plant(40, random_state=1)
    sensors = sensors.drop(columns="tray 14")
    sensors["feed"] = sensors["feed"][::4]  # at its own rate
    sensors["reflux"] = (coarse := (2 * sensors["reflux"]).round() / 2).where(coarse.diff() != 0)  # stored on change
    sensors = sensors[RNG(0).random(len(sensors)) < np.where(sensors.index.day % 2, 1, 0.5)]
    sensor = SoftSensor("2h").fit(sensors, lab)
    lags = sensor.inputs_.loc[["tray 12", "reflux"], "lag"] / pd.Timedelta("1min")
    assert list(lags) == pytest.approx([45, 120], rel=0.2)
    assert sensor.summary().held_out_rmse < 0.08
    assert sensor.predict(sensors)["in_domain"].mean() > 0.95


@pytest.mark.parametrize("filler", [None, np.nan, 0.0])
def test_no_lag_reaches_across_a_shutdown_and_the_interval_widens(filler):
    stop, pause = pd.Timestamp("2025-01-17"), pd.Timedelta(weeks=3)
    before, after = SENSORS[:stop], SENSORS[SENSORS.index > stop].shift(freq=pause)
    idle = pd.DataFrame(filler, pd.date_range(stop, stop + pause, freq="1h")[1:], SENSORS.columns, float)
    changed = before.copy()
    changed[-20:] = changed[-20:].to_numpy()[::-1]
    results = [
        fitted().predict(pd.concat([rows, after] if filler is None else [rows, idle, after]), LAB[: stop - DELAY])
        for rows in (before, changed)
    ]
    assert_same(*(result.loc[after.index] for result in results), 1e-12)
    assert not results[0]["in_domain"].reindex(idle.index, fill_value=False).any()
    widths = results[0]["upper"] - results[0]["lower"]
    assert widths[after.index].min() > 1.2 * widths[START:stop].median()


def test_a_shutdown_among_the_training_rows():
    stopped = (SENSORS.index.day >= 5) & (SENSORS.index.day <= 8)
    lab = LAB[(LAB.index.day < 5) | (LAB.index.day > 8)]
    without = error(replay(SENSORS[~stopped], lab))
    assert without < 1.5 * error(expected())
    assert error(replay(SENSORS.mul(~stopped, axis=0), lab)) < 1.2 * without


def test_text_and_codes_among_numbers_are_gaps():
    bad = RNG(0).random(len(SENSORS)) < 0.03
    words = RNG(0).choice(np.array(["Bad Input", "I/O Timeout", "!", -9999], object), len(SENSORS))
    blank = SENSORS.assign(reflux=SENSORS["reflux"].mask(bad))
    wanted = replay(blank)
    for column in (np.where(bad, words, SENSORS["reflux"]), np.where(bad, words, SENSORS["reflux"]).astype(str)):
        sensor = fit(sensors := SENSORS.assign(reflux=column))
        assert_same(sensor.predict(sensors, LAB, FUTURE.index), wanted)
        assert sensor.summary().gaps == dict.fromkeys(SENSORS, 0) | {"reflux": bad[SENSORS.index <= START].sum()}
        assert "in reflux" in str(sensor.summary())


def test_a_grade_is_a_category_and_a_new_one_is_out_of_domain():
    grade = pd.Series(np.array(["A", "B", "C"])[np.arange(len(SENSORS)) // 250 % 3], SENSORS.index)
    lab = LAB + grade[LAB.index].map({"A": 0, "B": 1, "C": -0.5})
    sensor = fit(sensors := SENSORS.assign(grade=grade), lab)
    assert error(sensor.predict(sensors, lab, FUTURE.index), lab) < 0.15
    assert sensor.inputs_["importance"].idxmax() == "grade"
    rows = sensors[sensors.index > START][:2].assign(grade=["B", "D"])
    result = sensor.predict(rows)
    assert (list(result["in_domain"]), result["suspect"].iloc[1]) == ([True, False], "grade")
    assert [sensor.step(time, row).estimate for time, row in rows.iterrows()] == list(result["estimate"])


FILLINGS = {"forward": pd.Series.ffill, "backward": pd.Series.bfill, "by straight lines": pd.Series.interpolate}


@pytest.mark.parametrize("filling", FILLINGS)
def test_a_filled_lab_column_is_as_its_real_samples(filling):
    def filled(lab):
        return FILLINGS[filling](lab.reindex(SENSORS.index))

    sensor = SoftSensor(DELAY, "3h").fit(SENSORS[:START], filled(LAB[LAB.index + DELAY <= START])[:START])
    assert f"filled {filling}" in str(sensor.summary())
    assert len(sensor.summary().unused_rows) > 3000
    assert_same(sensor.predict(SENSORS, filled(LAB), FUTURE.index))
    assert_same(fitted().predict(SENSORS, filled(LAB), FUTURE.index))
    assert_same(sensor.backtest(SENSORS, filled(LAB), START).trend.loc[FUTURE.index])


def test_thirty_samples_and_a_delay_longer_than_the_record():
    assert error(replay(lab=LAB[-78:])) < 0.5 * LAB.std()
    assert np.isfinite(SoftSensor("100D").fit(SENSORS, LAB[:30]).predict(SENSORS[-5:])["upper"]).all()


def test_a_lab_value_on_every_row():
    lab = 0.1 * SENSORS["feed"].shift(3) + RNG(0).normal(0, 0.05, len(SENSORS))
    sensors, start = SENSORS[["feed", "level"]], SENSORS.index[-300]
    sensor = fit(sensors, lab, start, max_lag="30min")
    assert error(sensor.predict(sensors[start:], lab), lab) < 0.06
    assert sensor.inputs_.loc["feed", "lag"].total_seconds() == pytest.approx(900, rel=0.2)
