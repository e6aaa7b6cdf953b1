"""Stops, limits, composites and batches: each in `fit`, `predict`, `backtest` and `step`, and through a file."""

from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from batch_plant import make_batches
from linear_plant import LATER, N_FITTED, ROWS, SAMPLES, TIMES, Plant, during
from plant import assert_same

import elmfast
from elmfast import SoftSensor

HOUR = pd.Timedelta("1h")
END = TIMES[N_FITTED - 1]


def rmse(errors):
    return np.sqrt(np.mean(np.square(errors)))


def online(sensors, lab, end=END, **parameters):
    return SoftSensor("1h", **parameters).fit(sensors[:end], lab[:end]).predict(sensors, lab)


def with_stops(seed):
    plant = Plant(seed)
    is_down = plant.spells(700, 150) | plant.spells(900, 2)
    lab = plant.lab()
    plant.sensors.loc[is_down] = 0.0
    return plant, plant.sensors.assign(on=~is_down), lab, is_down


def composites(plant, rows, noise=0.03):
    means = pd.Series(plant.truth, TIMES).rolling(rows).mean()[200::rows]
    return means + plant.rng.normal(0, noise, len(means))


@cache
def case(name):
    """The rows, the lab, the end of the fit, and the parameters."""
    plant, sensors, lab, is_down = with_stops(0)
    if name == "running":
        return sensors, lab, END, {"running": "on"}
    if name == "limits":
        return sensors.drop(columns="on"), lab, END, {"limits": {"heat": (67, None), "feed": (1, 70)}}
    if name == "composite":
        return sensors, composites(plant, 48), END, {"sample_window": "8h", "running": "on"}
    sensors, lab, _ = make_batches(0, samples=3, offset=0.5)
    if name == "batch":
        return sensors, lab, sensors.index[3000], {"batch": "batch"}
    parameters = {"batch": "batch", "running": "on", "sample_window": "15min", "limits": {"speed": (89, 92)}}
    return sensors.assign(on=~is_down[: len(sensors)]), lab, sensors.index[3000], parameters


each_case = pytest.mark.parametrize("name", ["running", "limits", "composite", "batch", "all at once"])


@each_case
@pytest.mark.parametrize("as_series", [False, True])
def test_steps_through_a_file_give_what_predict_does(name, as_series, tmp_path):
    sensors, lab, end, parameters = case(name)
    sensor = SoftSensor("1h", **parameters).fit(sensors[:end], lab[:end])
    later = sensors[sensors.index > end][:900]
    expected, due, steps = sensor.predict(sensors, lab, later.index), list(lab[lab.index > end].items()), []
    marks = [parameters[key] for key in ("running", "batch") if key in parameters]
    for number, (time, readings) in enumerate(later.iterrows() if as_series else later.to_dict("index").items()):
        while due[0][0] + HOUR <= time:
            sensor.add_lab(*due.pop(0))
        if number % 130 == 1:
            health = str(sensor.health())
            elmfast.save(sensor, tmp_path / "sensor")
            sensor = elmfast.load(tmp_path / "sensor")
            assert str(sensor.health()) == health
        for mark in marks if number and not as_series else ():
            if readings[mark] == later[mark].iloc[number - 1]:
                del readings[mark]
        steps.append(sensor.step(time, readings))
    assert_same(steps := pd.DataFrame(steps), expected)
    assert list(steps["status"]) == list(expected["status"])
    assert list(steps["in_domain"]) == list(steps["status"] == "good")


@each_case
def test_polars_gives_what_pandas_does(name):
    sensors, lab, end, parameters = case(name)
    rows, results = (pl.from_pandas(each.rename_axis("time").reset_index()) for each in (sensors, lab.rename("y")))
    sensor = SoftSensor("1h", **parameters).fit(*(each.filter(pl.col("time") <= end) for each in (rows, results)))
    assert_same(found := sensor.predict(rows, results), expected := online(sensors, lab, end, **parameters))
    assert found["status"].to_list() == list(expected["status"])
    np.testing.assert_allclose(sensor.contributions(rows, results).drop("time").to_numpy().sum(1), found["estimate"])
    assert sensor.backtest(rows, results).trend.equals(
        pl.from_pandas(sensor.backtest(sensors, lab).trend.reset_index(), nan_to_null=False)
    )


@each_case
def test_nothing_later_changes_an_estimate(name):
    sensors, lab, end, parameters = case(name)
    sensor = SoftSensor("1h", **parameters).fit(sensors[:end], lab[:end])
    whole = sensor.predict(sensors, lab)
    for now in sensors.index[sensors.index > end][7::211]:
        assert_same(sensor.predict(sensors[:now], lab[: now - HOUR], [now]), whole.loc[[now]])


@each_case
def test_marks_may_be_stored_on_change_and_rows_shuffled(name):
    sensors, lab, end, parameters = case(name)
    marks = sensors[[parameters[key] for key in ("running", "batch") if key in parameters]]
    changed = sensors.assign(**marks.astype(object).where(marks != marks.shift())).sample(frac=1, random_state=0)
    sensor = SoftSensor("1h", **parameters).fit(changed[changed.index <= end], lab[:end])
    assert_same(sensor.predict(changed, lab), online(sensors, lab, end, **parameters))
    assert list(sensor.inputs_.index) == list(sensor.feature_names_in_) == list(sensors.drop(columns=marks.columns))


@pytest.mark.parametrize("seed", range(2))
def test_a_stop_is_no_failure_and_teaches_nothing(seed):
    plant, sensors, lab, is_down = with_stops(seed)
    result = online(sensors, lab, running="on")
    assert list(result["status"] == "down") == list(result["estimate"].isna()) == list(is_down)
    assert result["in_domain"][LATER & ~is_down].all()
    assert plant.error(result, LATER & ~pd.Series(is_down).rolling(20, 1).max().to_numpy(bool)) < 0.07
    sensors.loc[is_down, plant.sensors.columns] = plant.rng.normal(0, 500, (is_down.sum(), 4))
    assert_same(online(sensors, lab.mask(is_down[SAMPLES], 1e3), running="on"), result)
    assert_same(online(sensors, lab[~is_down[SAMPLES]], running="on"), result)


def test_a_sample_of_a_stopped_plant_is_unused_and_unscored():
    _, sensors, lab, is_down = with_stops(0)
    sensor, spoilt = SoftSensor("1h", running="on"), lab.mask(is_down[SAMPLES], 0)
    backtest = sensor.backtest(sensors, spoilt, END)
    pd.testing.assert_frame_equal(backtest.errors, sensor.backtest(sensors, lab, END).errors)
    assert backtest.n_scored == np.sum((LATER & ~is_down)[SAMPLES])
    assert list(sensor.fit(sensors, spoilt).summary().unused_rows) == list(np.flatnonzero(is_down[SAMPLES]))
    sensor.step(stop := TIMES[-1] + HOUR, {"on": False})
    assert sensor.step(stop + HOUR, {"heat": 20.0}).status == "down"
    np.testing.assert_equal(tuple(sensor.add_lab(stop, 3.0)), (np.nan, np.nan, 0))
    assert sensor.health().failed == []


def test_a_setting_that_changed_during_a_stop_is_known_after_it():
    plant = Plant(0)
    plant.add("setting", np.repeat(plant.rng.normal(size=len(ROWS) // 100), 100), gain=1, lag=0.1)
    sensors, is_down = plant.sensors.copy(), during(90, 20)
    sensors["setting"] = sensors["setting"].where(ROWS % 100 == 0)
    assert plant.error(online(sensors.assign(on=~is_down), plant.lab(), running="on"), during(140, 50)) < 0.1


@pytest.mark.parametrize("kind", [int, float, str, "boolean", "category"])
def test_running_in_any_type(kind):
    sensors, lab, _, _ = case("running")
    other = sensors.astype({"on": kind})
    assert_same(online(other, lab, running="on"), online(sensors, lab, running="on"))


def test_limits_are_gaps_also_among_words():
    plant = Plant(0)
    plant.sensors.loc[plant.spells(70, 20), "heat"] = 76.0
    lab, blanked = plant.lab(), plant.sensors.assign(heat=plant.sensors["heat"].where(lambda x: x.between(60, 75)))
    worded = plant.sensors.astype({"heat": object})
    worded.iloc[np.flatnonzero(blanked["heat"].isna())[::9], 0] = "Bad Input"
    for sensors in (plant.sensors, worded):
        assert_same(online(sensors, lab, limits={"heat": (60, 75)}), online(blanked, lab), 0)
    assert plant.sensors["heat"].notna().all()


@pytest.mark.parametrize(("seed", "rows"), [(0, 36), (1, 72), (2, 144)])
def test_composites_give_the_live_value(seed, rows):
    plant = Plant(seed)
    lab, window = composites(plant, rows), f"{10 * rows}min"
    result = online(plant.sensors, lab, sample_window=window)
    assert plant.error(result) < min(0.2, plant.error(plant.online(lab)) / 3)
    assert np.mean(((result["lower"] <= plant.truth) & (plant.truth <= result["upper"]))[LATER]) > 0.75
    errors = SoftSensor("1h", sample_window=window).backtest(plant.sensors, lab).errors
    assert errors["rmse"]["online"] < 0.08


def test_composites_teach_a_product_as_well_as_spot_samples_do():
    plant = Plant(0)
    plant.truth += (plant.sensors["vacuum"] - 3).to_numpy() * (plant.sensors["heat"] - 70).to_numpy() * 2
    from_spot_samples = plant.error(plant.online(plant.lab(ROWS[200::36], 0.03)))
    assert plant.error(online(plant.sensors, composites(plant, 36), sample_window="6h")) < 1.1 * from_spot_samples


@pytest.mark.parametrize("seed", range(3))
def test_a_batch_ends_where_its_history_led(seed):
    sensors, lab, truth = make_batches(seed)
    result = online(sensors, lab, lab.index[79], batch="batch")
    assert (result["estimate"] - truth)[lab.index[80:]].abs().quantile(0.9) < 0.1 * lab.std()
    assert result["in_domain"][lab.index[80] :].all()


def test_totals_are_found_among_hundreds_of_sensors():
    sensors, lab, truth = make_batches(0, samples=3, bent=False)
    sensors = sensors.join(pd.DataFrame(np.random.default_rng(0).normal(size=(len(sensors), 250)), sensors.index))
    result = online(sensors, lab, lab.index[239], batch="batch")
    assert rmse((result["estimate"] - truth)[lab.index[240:]]) < 0.1 * lab.std()


def test_a_sample_stamped_after_the_last_row_belongs_to_its_batch():
    sensors, lab, truth = make_batches(0)
    sensors.index += pd.to_timedelta(pd.factorize(sensors["batch"])[0], "h")
    ends = sensors.index[~sensors["batch"].duplicated(keep="last")]
    late = lab.set_axis(ends + pd.to_timedelta(np.random.default_rng(0).integers(10, 55, len(lab)), "min"))
    sensor = SoftSensor("1h", batch="batch").fit(sensors[: ends[80]], late[:80])
    assert (
        rmse(sensor.predict(sensors, at=late.index[81:])["estimate"] - truth[lab.index[81:]].to_numpy())
        < 0.15 * lab.std()
    )


@pytest.mark.parametrize("seed", range(3))
def test_intervals_hold_at_a_batchs_first_sample_and_narrow_after_it(seed):
    sensors, lab, _ = make_batches(seed, n_batches=200, samples=3, offset=1)
    sensor = SoftSensor(batch="batch").fit(sensors[:4000], lab[: sensors.index[3999]])
    result = sensor.predict(sensors, lab, (lab := lab[sensors.index[4050] :]).index)
    is_first, holds = ~sensors["batch"][lab.index].duplicated(), lab.between(result["lower"], result["upper"])
    assert min(holds[is_first].mean(), holds[~is_first].mean()) > 0.8
    widths = result["upper"] - result["lower"]
    assert widths[~is_first].median() < widths[is_first].median() / 5


def test_an_earlier_batchs_rows_do_not_matter():
    sensors, lab, end, parameters = case("batch")
    sensor, is_earlier = SoftSensor("1h", **parameters).fit(sensors[:end], lab[:end]), sensors["batch"] == "B100"
    at = sensors.index[sensors["batch"] == "B101"]
    assert_same(
        sensor.predict(sensors.assign(heat=sensors["heat"] + 2 * is_earlier), at=at), sensor.predict(sensors, at=at)
    )


def test_a_counter_that_returns_to_zero_has_not_failed():
    sensors, lab, _ = make_batches(0, samples=2)
    sensors["minutes"] = 5.0 * sensors.groupby("batch").cumcount()
    assert online(sensors, lab, sensors.index[3000], batch="batch")["in_domain"].all()


def test_a_batch_that_never_ends_is_flagged():
    sensors, lab, end, parameters = case("batch")
    stuck = sensors.assign(batch=sensors["batch"].where(sensors.index <= end))
    result = SoftSensor("1h", **parameters).fit(sensors[:end], lab[:end]).predict(stuck)
    assert result["in_domain"][end]
    assert set(result["suspect"][3100:]) == {"batch"}


@pytest.mark.parametrize("first", [10**18, np.datetime64("2026-01-01T00:00:00")], ids=["too long for a float", "time"])
def test_labels_of_any_kind_stay_apart(first):
    sensors, lab, end, parameters = case("batch")
    step = 1 if isinstance(first, int) else np.timedelta64(1, "s")
    numbered = sensors.assign(batch=pd.factorize(sensors["batch"])[0] * step + first)
    assert_same(online(numbered, lab, end, **parameters), online(sensors, lab, end, **parameters))


def test_a_backtest_splits_between_batches():
    sensors, lab, _, parameters = case("batch")
    rows = sensors.index[sensors["batch"] == "B70"]
    for start, first in (
        (rows[0], rows[0]),
        (rows[-2], rows[0]),
        (rows[-1], sensors.index[sensors.index > rows[-1]][0]),
    ):
        assert SoftSensor(**parameters).backtest(sensors, lab, start).n_scored == len(lab[first:])


def test_the_trend_shades_a_stop_and_is_not_scaled_to_one():
    sensors, lab, _, _ = case("running")
    for running, frame in (("on", sensors), (None, sensors.drop(columns="on"))):
        ax = plt.figure().add_subplot()
        assert SoftSensor("1h", running=running).backtest(frame, lab[sensors["on"][lab.index]]).plot(ax) is ax
        assert len(ax.figure.axes) == 1
        assert np.ptp(ax.get_ylim()) < 1.5 * np.ptp(lab)
        assert ("down or no rows" in ax.get_legend_handles_labels()[1]) == bool(running)
    plt.close("all")


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"running": "online"}, "running names the column 'online', which is not"),
        ({"batch": "lot"}, "batch names the column 'lot', which is not"),
        ({"limits": {"cold": (0, 1)}}, "limits names the column 'cold', which is not"),
        ({"limits": {"heat": (300, 400)}}, "No reading of 'heat' lies within its limits"),
        ({"limits": {"heat": (2, 1)}}, "limits must be"),
        ({"sample_window": "60d"}, "sample_window is 60 d, which is longer than the sensors' record of"),
        ({"sample_window": 5}, "sample_window must be"),
        ({"running": "feed"}, "must be true or false"),
        ({"running": "state"}, "'state', which holds no true or false"),
        ({"running": "never"}, "no readings while 'never' is true"),
        ({"running": "on", "batch": "on"}, "both name the column 'on'"),
        ({"running": ["on"]}, "running must be the name of a column"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(parameters, message):
    sensors, lab, _, _ = case("running")
    sensors = sensors.assign(state=np.where(sensors["on"], "Running", "Stopped"), never=False)
    fitted = (sensor := SoftSensor().fit(sensors, lab)).fitted_
    for call in (sensor.set_params(**parameters).fit, sensor.backtest):
        with pytest.raises(ValueError, match=message):
            call(sensors, lab)
    assert sensor.fitted_ is fitted


def test_mistakes_in_service_are_named_and_change_nothing():
    sensors, lab, end, parameters = case("all at once")
    sensor = SoftSensor(**parameters).fit(sensors[:end], lab[:end])
    for name in ("on", "batch"):
        with pytest.raises(ValueError, match=f"names the column '{name}'"):
            sensor.predict(sensors.drop(columns=name))
    with pytest.raises(ValueError, match="must be true or false"):
        sensor.step(sensors.index[3001], {"batch": "another", "on": 7})
    with pytest.raises(ValueError, match="already a row"):
        sensor.step(end, {**sensors.loc[end], "batch": "another"})
    assert_same(
        pd.DataFrame([sensor.step(sensors.index[3001], sensors.iloc[3001])]), sensor.predict(sensors[:3002])[-1:]
    )
    with pytest.raises(ValueError, match="Two batches of 'batch' have a row at"):
        sensor.fit(pd.concat([sensors, sensors[:1].assign(batch="another")]), lab)
