"""What a soft sensor makes of awkward exports, and of times that are wrong."""

import re
from pathlib import Path
from zoneinfo import ZoneInfo

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from dateutil.tz import gettz, tzoffset
from plant import DELAY, FUTURE, LAB, SENSORS, START, assert_same, error, expected, fit, fitted, run_live

import elmfast
from elmfast import SoftSensor

matplotlib.use("agg")

RNG = np.random.default_rng
PAST, ROWS = SENSORS[:START], SENSORS[SENSORS.index > START]
KNOWN, UNSEEN = LAB[LAB.index + DELAY <= START], LAB[LAB.index + DELAY > START]
STEP = pd.Timedelta("5min")


@pytest.mark.parametrize("pattern", ["{:,.2f}", "{:.2f} t/h", "−{:.2f}"])
def test_numbers_in_another_notation_are_refused(pattern):
    wrong = SENSORS.assign(feed=(10 * SENSORS["feed"]).map(pattern.format))
    for call in (fit, fitted().predict, lambda rows: fitted().step(ROWS.index[0], rows.iloc[0])):
        with pytest.raises(ValueError, match=r"'feed'.*another notation"):
            call(wrong)


def test_levels_in_another_spelling_and_unknown_ones():
    grade = np.arange(len(SENSORS)) // 250 % 3
    sensors = SENSORS.assign(grade=pd.Categorical(np.array(["01", "02", "Rich"])[grade]), band=pd.cut(grade, 2))
    sensor = fit(sensors, LAB + pd.Series(grade, SENSORS.index)[LAB.index])
    rows = sensors[sensors.index > START][:600]
    typed = rows.assign(grade=rows.grade.astype(object).map({"01": 1, "02": 2.0, "Rich": " RICH"}))
    assert_same(sensor.predict(typed), wanted := sensor.predict(rows), 0)
    with pytest.warns(UserWarning, match="Most rows .* column 'grade'"):
        sensor.predict(rows.assign(grade="new"))
    assert_same(run_live(sensor, typed, LAB[:0]), wanted, 1e-12)


def test_a_duration_is_a_number_in_a_step_too_and_dates_as_text_are_left_out():
    age = pd.to_timedelta(np.arange(len(SENSORS)) % 100, "min")
    sensor = fit(sensors := SENSORS.assign(age=age, day="1/2/2025"))
    assert "dates: day" in str(sensor.summary())
    wanted = sensor.predict(rows := sensors.loc[ROWS.index[:50]])
    assert_same(run_live(sensor, rows, LAB[:0]), wanted, 1e-12)


def long_formats():
    long = SENSORS.melt(var_name="tag", ignore_index=False)
    yield long
    yield long.sort_index().reset_index().assign(unit="C", quality=192)
    yield long.assign(tag=long.tag.factorize()[0])
    yield long.set_axis(long.index + pd.to_timedelta(RNG(0).uniform(0, 299, len(long)), "s")).sample(
        frac=0.3, random_state=0
    )
    yield (worded := long.assign(value=long.value.astype(str).mask(long.value > 121, "Bad Input")))
    yield worded.set_axis(long.index + pd.to_timedelta(RNG(0).uniform(0, 299, len(long)), "s"))
    yield long[long.tag.isin(["tray 12", "tray 14"])]
    yield long.set_index("tag", append=True)
    yield pl.from_pandas(long.reset_index())


@pytest.mark.parametrize("long", list(long_formats()))
def test_a_long_export_gets_an_error_that_shows_the_pivot(long):
    for call in (SoftSensor().fit, SoftSensor().backtest, fitted().predict):
        with pytest.raises(
            (TypeError, ValueError), match=r"long format.*(pivot\(columns='tag', values='value'|unstack)"
        ):
            call(long, LAB)


def test_wide_exports_are_not_taken_for_long_ones():
    grade = np.array(["A", "B"])[np.arange(len(SENSORS)) // 250 % 2]
    narrow = SENSORS[["feed"]].assign(grade=grade, side=np.resize(["left", "right"], len(grade)))
    coarse = SENSORS.round().assign(grade=grade).set_axis(SENSORS.index.floor("30min"))
    by_grade = narrow.assign(feed=narrow.feed + 1000 * (grade == "A"))
    for sensors in (
        narrow,
        coarse,
        by_grade,
        pd.concat([narrow, narrow]),
        pd.concat([narrow, narrow.mask(narrow.notna())]),
    ):
        assert fit(sensors).n_features_in_ == sensors.shape[1]


@pytest.mark.parametrize("share", [1, 0.6], ids=["even", "uneven"])
def test_blank_rows_between_readings_change_nothing(share):
    is_kept = (RNG(0).random(len(SENSORS)) < share) | (np.arange(len(SENSORS)) % 5 == 0)
    sensors, lab = SENSORS[is_kept].assign(grade="A"), LAB.shift(freq="2min")
    merged = pd.concat([sensors, lab], axis=1, sort=True).drop(columns=lab.name)
    clean, sensor = fit(sensors, lab), fit(merged, lab)
    assert str(sensor.summary()) == str(clean.summary())
    rows, later = merged[merged.index > START], lab[lab.index + DELAY > START]
    wanted = clean.predict(sensors, lab, rows.index)
    assert_same(sensor.predict(merged, lab, rows.index), wanted, 1e-12)
    assert_same(run_live(sensor, rows, later), wanted, 1e-12)


def test_a_blank_row_in_the_place_of_a_reading_is_flagged():
    assert not fitted().step(ROWS.index[0], {}).in_domain
    assert not fitted().predict(ROWS[:5] * np.nan)["in_domain"].any()


def reloaded(sensor, folder):
    elmfast.save(sensor, folder / "sensor.npz")
    return elmfast.load(folder / "sensor.npz")


@pytest.mark.parametrize("leaps", [["9862D"], ["31D"], ["1D"], ["365D", "3650D"], ["365D", "31D"], ["-365D"]], ids=str)
@pytest.mark.parametrize("shutdown", ["0D", "90D"])
def test_wrong_times_in_service_harm_nothing_later(leaps, shutdown, tmp_path):
    """Also if the process restarts in between, and if the plant has just restarted."""
    rows, lab = (each.shift(freq=shutdown) for each in (ROWS, UNSEEN[UNSEEN.index > START]))
    sensor, twin = fitted(), fitted()
    for each in (sensor, twin):
        run_live(each, rows[:100], lab[:1])
    for leap in leaps:
        for time, row in rows[100:103].shift(freq=leap).iterrows():
            if leap.startswith("-"):
                with pytest.raises(ValueError, match=f"{time} is earlier"):
                    sensor.step(time, row)
            else:
                sensor.step(time, row)
    for each in (sensor, twin):
        each.add_lab(lab.index[1], lab.iloc[1])
    sensor = reloaded(sensor, tmp_path)
    assert_same(sensor.predict(rows[100:200]), twin.predict(rows[100:200]), 0)
    assert_same(run_live(sensor, rows[100:], lab[2:]), run_live(twin, rows[100:], lab[2:]), 0)


def test_a_restart_after_months_works_and_a_time_within_the_shutdown_harms_nothing():
    rows, lab = (each.shift(freq="120D") for each in (ROWS, FUTURE))
    sensor, wanted = fitted(), fitted().predict(rows, lab)
    first = run_live(sensor, rows[:500], lab)
    sensor.step(rows.index[500] - pd.Timedelta("100D"), rows.iloc[500])
    with pytest.raises(ValueError, match="earlier"):
        sensor.step(START - STEP, rows.iloc[0])
    rest = run_live(sensor, rows[500:], lab[lab.index + DELAY > rows.index[499]])
    assert_same(pd.concat([first, rest]), wanted, 1e-12)
    assert error(wanted[100:], lab) < 2 * error(expected())
    with pytest.raises(ValueError, match="earlier"):
        sensor.step(rows.index[10], rows.iloc[10])


def test_a_leap_with_bad_readings_changes_nothing():
    sensor = fitted()
    with pytest.raises(ValueError, match="Unknown sensor"):
        sensor.step(START + pd.Timedelta("400D"), {"tray 99": 1.0})
    assert len(sensor._live.states()) == 1


def test_many_leaps_take_no_more_memory():
    sensor = fitted()
    for day in range(1, 30):
        sensor.step(START + pd.Timedelta(days=day), ROWS.iloc[day])
    assert len(sensor._live.states()) == 4


def test_a_result_with_a_wrong_year_is_refused_or_harmless():
    sensor = fitted()
    sensor.add_lab(pd.Timestamp("2052-01-15"), 9.0)
    with pytest.raises(ValueError, match="2015-01-15"):
        sensor.add_lab(pd.Timestamp("2015-01-15"), 9.0)
    assert_same(run_live(sensor, ROWS, UNSEEN), run_live(fitted(), ROWS, UNSEEN), 0)


@pytest.mark.parametrize("year", [2052, 2026, 1970])
@pytest.mark.parametrize("n_rows", [1, 100])
def test_a_wrong_year_in_the_record_harms_nothing(year, n_rows, tmp_path):
    wrong = PAST.index[1000 : 1000 + n_rows].union(KNOWN.index[[50]])
    sensors, lab = (
        each.rename(lambda time: time.replace(year=year) if time in wrong else time) for each in (PAST, KNOWN)
    )
    sensor = reloaded(SoftSensor(DELAY, "3h").fit(sensors, lab), tmp_path)
    assert f"from {year}-01" in str(sensor.summary())
    twin = SoftSensor(DELAY, "3h").fit(PAST.drop(wrong), KNOWN.drop(wrong, errors="ignore"))
    assert_same(sensor.predict(ROWS, UNSEEN), twin.predict(ROWS, UNSEEN), 0)
    assert_same(run_live(sensor, ROWS, UNSEEN), run_live(twin, ROWS, UNSEEN), 0)


def test_a_record_that_ends_just_after_a_restart_carries_on_from_there():
    rows, lab = (each.shift(freq="120D") for each in (ROWS, FUTURE))
    sensor = SoftSensor(DELAY, "3h").fit(pd.concat([PAST, rows[:150]]), pd.concat([KNOWN, lab[:3]]))
    wanted = fitted().predict(rows, lab)[150:]
    assert_same(run_live(sensor, rows[150:], lab[3:]), wanted, 1e-12)


@pytest.mark.parametrize("zone", [ZoneInfo("Europe/Berlin"), gettz("Europe/Berlin"), tzoffset(None, -18000)], ids=repr)
def test_every_zone_and_the_repeated_autumn_hour(zone):
    shift = pd.Timedelta(weeks=40, days=2)  # the clocks go back two days after the start
    sensors, lab = (each.shift(freq=shift).tz_localize("UTC").tz_convert(zone) for each in (SENSORS, LAB))
    start = (START + shift).tz_localize("UTC")
    sensor, rows = fit(sensors, lab, start), sensors[sensors.index > start]
    assert len(rows.index.tz_convert("Europe/Berlin").tz_localize(None).unique()) == len(rows) - 12
    wanted = sensor.predict(rows.tz_convert("UTC"))
    as_objects = list(rows.index.to_pydatetime())
    frames = rows[::-1], rows.reset_index(), rows.set_axis(pd.Index(as_objects, dtype=object))[::-1]
    for result in (*map(sensor.predict, frames), sensor.predict(rows, at=as_objects)):
        assert_same(result, wanted, 0)
        assert (result.index == rows.index).all()
        assert result.index.tz == rows.index.tz
    assert sensor.backtest(sensors, lab).trend.index.tz == rows.index.tz
    steps = [sensor.step(time, row).estimate for time, row in zip(as_objects, rows.to_dict("records"), strict=True)]
    np.testing.assert_allclose(steps, wanted["estimate"], atol=1e-12)


@pytest.mark.parametrize("convert", [pa.table, pa.record_batch])
@pytest.mark.parametrize("zone", [None, "UTC"])
def test_pyarrow_tables_and_batches(convert, zone, tmp_path):
    sensors, lab, past, known = (convert(each.tz_localize(zone).reset_index()) for each in (SENSORS, LAB, PAST, KNOWN))
    sensor = reloaded(SoftSensor(DELAY, "3h").fit(past, known), tmp_path)
    result = sensor.predict(sensors, lab, lab["time"][-len(FUTURE) :])
    assert_same(result.to_pandas())
    assert result["time"].to_pylist() == list(FUTURE.index.tz_localize(zone))
    assert sensor.predict(sensors).num_rows == len(SENSORS)
    assert sensor.inputs_["sensor"].to_pylist() == list(SENSORS)
    backtest = sensor.backtest(sensors, lab, START.tz_localize(zone))
    assert backtest.errors["rmse"][0].as_py() == pytest.approx(error(expected()))
    assert "online" in str(backtest)
    assert "online" in backtest._repr_html_()
    assert backtest.plot().lines
    row = {name: sensors[name][len(PAST)] for name in sensors.column_names}
    assert sensor.step(row.pop("time"), row) == fitted().step(ROWS.index[0], ROWS.iloc[0])


@pytest.mark.parametrize("convert", [pa.table, pl.from_pandas])
def test_answers_keep_the_instants_and_the_zone_of_the_sensors(convert):
    sensors, lab = (each.tz_localize("UTC").tz_convert("Asia/Kolkata").reset_index() for each in (PAST, KNOWN))
    sensor = SoftSensor(DELAY, "3h").fit(convert(sensors), convert(lab))
    times = sensor.predict(convert(sensors), at=list(lab["time"][-5:])).to_pandas()["time"]
    assert (list(times), str(times.dt.tz)) == (list(lab["time"][-5:]), "Asia/Kolkata")


def test_a_header_of_tags_and_units(tmp_path):
    sensors = SENSORS.set_axis(pd.MultiIndex.from_product([SENSORS.columns, ["C"]]), axis=1)
    sensor = reloaded(fit(sensors), tmp_path)
    assert_same(sensor.predict(sensors, LAB, FUTURE.index))
    assert list(sensor.inputs_.index) == list(sensors)
    assert sensor.step(ROWS.index[0], sensors.loc[ROWS.index[0]][1:]).suspect == sensors.columns[0]
    assert list(sensor.step_response()) == list(sensors)


def test_the_manuals_serving_loop_learns_results_off_the_grid(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[1] / "docs/soft-sensor.md").read_text(encoding="utf-8")
    code = re.search(r"## Serve.*?```python\n(.*?)```", page, re.DOTALL)[1]
    sensors, lab = elmfast.datasets.make_plant(33, random_state=0)
    lab.index += pd.to_timedelta(RNG(0).uniform(1, 299, len(lab)), "s")
    sensor = SoftSensor("2h").fit(sensors[:"2025-01-29"], lab[:"2025-01-29"])
    online, frozen = (sensor.predict(sensors, each)["estimate"].iloc[-1] for each in (lab, None))
    exec(code, names := {"sensor": sensor, "sensors": sensors, "lab": lab, "pd": pd, "elmfast": elmfast})
    assert names["now"].estimate == pytest.approx(online, abs=1e-12)
    assert abs(online - frozen) > 1e-3
