"""What a soft sensor says about a plant is true: its gains, lags, intervals and backtests."""

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from linear_plant import GAINS, LATER, N_FITTED, N_ROWS, ROWS, SAMPLES, TIMES, Plant, during, smoothed

from elmfast import SoftSensor, load, plot, save

ROW = pd.Timedelta("10min")
SCORED = SAMPLES[SAMPLES >= N_FITTED]


def holds(result, values):
    return ((result["lower"] <= values) & (values <= result["upper"])).to_numpy()


@pytest.mark.parametrize("seed", range(3))
def test_the_step_response_is_the_plants_and_ends_at_the_gain(seed):
    sensor = Plant(seed).fit()
    response, inputs = sensor.step_response(), sensor.inputs_
    assert (list(response), response.index[0]) == (list(GAINS), pd.Timedelta(0))
    for name, lag in (("heat", 4), ("feed", 8), ("vacuum", 0.1)):
        np.testing.assert_allclose(
            response[name] / GAINS[name], 1 - np.exp(-(response.index / ROW + 1) / lag), atol=0.2
        )
    np.testing.assert_allclose(response.iloc[-1], inputs["gain"])
    assert ((inputs["gain"] - pd.Series(GAINS)).abs() < 3 * inputs["gain_error"]).all()
    assert inputs.loc["heat", "gain_error"] < 0.03
    assert list(inputs["lag"].isna()) == [False, False, False, True]


@pytest.mark.parametrize("skewed", [False, True])
def test_the_step_response_is_the_estimates_own(skewed):
    plant = Plant(0)
    heat, vacuum = plant.sensors["heat"].to_numpy() - 70, plant.sensors["vacuum"].to_numpy() - 3
    plant.truth = np.exp((plant.truth - 20) / 2) if skewed else plant.truth + heat * vacuum
    sensor, starts = plant.fit(plant.lab(noise=0.03)), ROWS[200:N_FITTED:97]
    response, before = sensor.step_response()["heat"], sensor.predict(plant.sensors)["estimate"].to_numpy()
    moves = []
    for start in starts:
        rows = plant.sensors[start - 150 : start + 30].assign(heat=plant.sensors["heat"] + 0.1 * (start <= ROWS))
        moves.append((sensor.predict(rows)["estimate"][-30:].to_numpy() - before[start : start + 30]) / 0.1)
    np.testing.assert_allclose(np.mean(moves, axis=0), response[:30], atol=0.2 * response.iloc[-1])


@pytest.mark.parametrize(("correction", "play"), [(0.5, 0.1), (0.5, 0.0), (0.2, 0.1), (1.0, 0.4)])
def test_an_input_that_operators_move_after_each_result_has_no_sure_gain_or_lag(correction, play):
    plant = Plant(0)
    upset, dose, values = 1.5 * plant.wandering(500), np.zeros(N_ROWS), []
    for row in SAMPLES:
        values.append(plant.truth[row] + (miss := upset[row] + dose[row] + plant.rng.normal(0, 0.1)))
        dose[row + 7 :] += plant.rng.normal(-correction * miss, play)
    plant.add("dose", dose)
    inputs = plant.fit(pd.Series(values, TIMES[SAMPLES])).inputs_
    assert abs(inputs.loc["dose", "gain"] - 1) < 2.5 * inputs.loc["dose", "gain_error"]
    assert pd.isna(inputs.loc["dose", "lag"])
    assert inputs.loc["heat", "gain_error"] < 0.15


def test_exact_twins_a_stuck_sensor_and_a_category_have_no_sure_gain():
    plant = Plant(0)
    plant.sensors = plant.sensors.assign(
        twin=plant.sensors["heat"], stuck=1.0, grade=np.array(["A", "B"])[ROWS // 200 % 2]
    )
    sensor = plant.fit()
    inputs = sensor.inputs_
    assert inputs.loc[["heat", "twin"], "gain"].sum() == pytest.approx(0.5, rel=0.1)
    assert inputs.loc["heat", "gain_error"] > 0.2
    assert "The record cannot tell the gain of: heat, twin." in str(sensor.summary())
    assert tuple(inputs.loc["stuck", ["gain", "gain_error"]]) == (0, np.inf)
    assert sensor.step_response()["grade"].isna().all()


def test_the_gain_of_a_switch_is_from_off_to_on():
    plant = Plant(0)
    plant.add("switch", 1.0 * plant.spells(150, 40), 2)
    assert plant.fit().inputs_.loc["switch", "gain"] == pytest.approx(2, rel=0.1)


def test_a_polars_sensor_may_be_called_elapsed():
    plant = Plant(0)
    tables = plant.sensors.rename(columns={"heat": "elapsed"}), plant.lab().rename("lab")
    sensor = SoftSensor().fit(*(pl.from_pandas(table.rename_axis("time").reset_index()) for table in tables))
    assert sensor.step_response().columns[:2] == ["elapsed_", "elapsed"]


def test_the_response_in_polars_in_a_file_and_in_a_figure(tmp_path):
    plant = Plant(0)
    sensor = plant.fit(lab := plant.lab())
    save(sensor, tmp_path / "sensor.npz")
    pd.testing.assert_frame_equal(load(tmp_path / "sensor.npz").step_response(), response := sensor.step_response())
    tables = plant.sensors[~LATER], lab[: TIMES[N_FITTED - 1]].rename("lab")
    other = SoftSensor("1h").fit(*(pl.from_pandas(table.rename_axis("time").reset_index()) for table in tables))
    assert other.step_response()["elapsed"].to_list() == list(response.index)
    np.testing.assert_allclose(other.step_response()["heat"], response["heat"])
    assert other.inputs_["lag"].null_count() == 1
    matplotlib.use("agg")
    ax = plot.step_responses(sensor, top=2)
    assert [text.get_text().split(":")[0] for text in ax.get_legend().get_texts()] == ["heat", "feed"]
    np.testing.assert_allclose(ax.lines[0].get_ydata(), response["heat"] * tables[0]["heat"].std(), rtol=0.05)
    matplotlib.pyplot.close("all")


BENDS = {
    "an angle": (
        lambda p: np.degrees(np.cumsum(p.rng.normal(0, 0.3, N_ROWS))) % 360,
        lambda x: np.sin(np.radians(x + 40)),
    ),
    "the square of a fast sensor": (lambda p: p.wandering(3), np.square),
}


@pytest.mark.parametrize("kind", BENDS)
def test_a_sensor_that_acts_through_a_bend_and_then_a_lag(kind, isa, tmp_path):
    plant, (draw, bend) = Plant(0), BENDS[kind]
    plant.add("bent", readings := draw(plant))
    plant.truth += 1.5 * smoothed(bend(readings), 8)
    sensor = plant.fit(lab := plant.lab())
    assert "Bent before their lags: bent." in str(sensor.summary())
    assert plant.error(sensor.predict(plant.sensors, lab)) < 0.12
    save(sensor, tmp_path / "sensor.npz")
    rows, served = plant.sensors[LATER][:50], load(tmp_path / "sensor.npz")
    assert [served.step(*each).estimate for each in rows.iterrows()] == list(sensor.predict(rows)["estimate"])


def skewed(seed, noise):
    """Over two decades, with noise in proportion."""
    plant = Plant(seed)
    plant.truth = np.exp(0.7 * (plant.truth - 20))
    lab = plant.lab(noise=0) * plant.rng.lognormal(-(noise**2) / 2, noise, len(SAMPLES))
    return plant, lab, plant.online(lab)


def test_the_interval_follows_the_level_and_stops_at_zero():
    hits = []
    for seed in range(4):
        plant, lab, result = skewed(seed, 0.15)
        order = np.argsort(plant.truth[SCORED])
        hits.append(holds(result.iloc[SCORED], lab[TIMES[SCORED]])[order])
        widths = (result["upper"] - result["lower"]).to_numpy()[SCORED][order]
        assert widths[-30:].mean() > 3 * widths[:30].mean()
        assert (result["lower"] >= 0).all()
    assert np.mean(hits, axis=0)[-30:].mean() > 0.75


def test_a_skewed_lab_value_keeps_its_mean():
    ratios = [
        result["estimate"][LATER].mean() / plant.truth[LATER].mean()
        for plant, _, result in (skewed(seed, 0.6) for seed in range(8))
    ]
    assert np.mean(ratios) == pytest.approx(1, abs=0.04)


def test_a_typo_counts_for_little_also_where_a_skewed_value_is_at_its_lowest():
    plant = Plant(0)
    plant.truth = np.maximum(plant.truth - 20, 0) ** 2
    lab = plant.lab(noise=0) * plant.rng.lognormal(0, 0.1, len(SAMPLES))
    typed = lab.mask(lab.index.isin(TIMES[SCORED[plant.truth[SCORED] == 0][::10]]), 9999)
    assert plant.error(plant.online(typed)) < 1.1 * plant.error(plant.online(lab))


def test_a_value_that_has_never_been_negative_can_become_so():
    plant = Plant(0)
    plant.truth -= plant.truth[~LATER].min() - 0.3
    change = np.clip((ROWS - N_FITTED) / 600, 0, 1)
    plant.sensors += np.outer(change, [-3, 9, -0.3, 0])
    plant.truth -= 1.5 * smoothed(change, 4) + 0.9 * smoothed(change, 8) + 0.6 * change
    result = plant.online()
    assert (result["lower"][~LATER] >= 0).all()
    assert plant.truth[LATER].min() < -1
    assert plant.error(result, during(1000, N_ROWS)) < 0.1


@pytest.mark.parametrize("deviations", [-12, 25])
def test_far_beyond_the_range_the_interval_widens_until_results_come(deviations):
    plant, far = Plant(0), during(400, N_ROWS)
    surge = 6 * deviations * np.clip((ROWS - N_FITTED) / 200, 0, 1)
    plant.sensors["feed"] += surge
    plant.truth += GAINS["feed"] * smoothed(surge, 8)
    sensor = plant.fit(lab := plant.lab())
    blind, taught = (sensor.predict(plant.sensors, results)[far] for results in (None, lab))
    assert holds(blind, plant.truth[far]).mean() > 0.9
    assert (blind["suspect"] == "feed").mean() > 0.99
    assert holds(taught, plant.truth[far]).mean() > 0.85
    assert (taught["upper"] - taught["lower"]).mean() < 0.6 * (blind["upper"] - blind["lower"]).mean()


def test_a_backtest_gives_its_errors_with_and_without_the_typos():
    plant = Plant(0)
    lab, slipped = plant.lab(), TIMES[SCORED[[10, 40, 41, 90]]]
    typed = lab.copy()
    typed[slipped] *= [10, 0.1, 10, 1.3]
    clean, spoilt = (SoftSensor("1h").backtest(plant.sensors, each, TIMES[N_FITTED]) for each in (lab, typed))
    assert (list(clean.typos), list(spoilt.typos)) == ([], list(slipped))
    assert spoilt.errors.loc["online", "rmse"] == pytest.approx(clean.errors.loc["online", "rmse"], rel=0.05)
    misses = (spoilt.trend["estimate"] - spoilt.trend["lab"]).dropna()
    assert spoilt.errors.loc["online", "rmse_with_typos"] == pytest.approx(np.sqrt(np.mean(misses**2)))
    assert "4 look like typos" in str(spoilt)
    assert "rmse_with_typos" in str(spoilt)
    assert "typos" not in str(clean)
    matplotlib.use("agg")
    assert spoilt.plot().get_ylim()[1] < 30
    matplotlib.pyplot.close("all")


def test_a_lasting_shift_is_no_typo():
    plant = Plant(0)
    plant.truth += 5 * during(1000, N_ROWS)
    assert not len(SoftSensor("1h").backtest(plant.sensors, plant.lab(), TIMES[N_FITTED]).typos)


@pytest.mark.parametrize("resolution", [0.1, 0.25])
def test_results_that_repeat_because_they_are_coarse_are_all_used(resolution):
    plant = Plant(0)
    plant.truth = 7 + 3 * resolution * (slow := smoothed(plant.wandering(900), 60)) / slow.std()
    plant.add("density", slow)
    lab = (plant.lab(noise=resolution / 10) / resolution).round() * resolution
    assert not len(SoftSensor("1h").fit(plant.sensors, lab).summary().unused_rows)
    assert "filled forward" in str(SoftSensor("1h").fit(plant.sensors, lab.reindex(TIMES).ffill()).summary())


@pytest.mark.parametrize("fill", [pd.Series.copy, pd.Series.ffill, pd.Series.interpolate])
@pytest.mark.parametrize("seconds", [0, 77])
def test_the_labs_own_column_among_the_sensors_is_left_out(fill, seconds):
    plant = Plant(0)
    lab = plant.lab().shift(seconds, "s")
    merged = pd.concat([plant.sensors, lab.rename("purity")], axis=1, sort=True)
    merged["purity"] = fill(merged["purity"])
    with pytest.warns(UserWarning, match="'purity' holds the lab's own results"):
        sensor, backtest = SoftSensor("1h").fit(merged, lab), SoftSensor("1h").backtest(merged, lab)
    assert "own results: purity" in str(sensor.summary())
    pd.testing.assert_frame_equal(backtest.errors, SoftSensor("1h").backtest(plant.sensors, lab).errors)
    with pytest.raises(ValueError, match="nothing but the lab's own"), pytest.warns(UserWarning, match="purity"):
        sensor.fit(merged[["purity"]], lab)


@pytest.mark.parametrize("fill", [pd.Series.copy, pd.Series.ffill])
def test_the_labs_column_in_other_units_is_left_out(fill):
    plant = Plant(0)
    lab = plant.lab()
    merged = plant.sensors.assign(ppm=fill((1e4 * lab).round().reindex(TIMES)))
    with pytest.warns(UserWarning, match="'ppm' holds the lab's own results"):
        backtest = SoftSensor("1h").backtest(merged, lab)
    pd.testing.assert_frame_equal(backtest.errors, SoftSensor("1h").backtest(plant.sensors, lab).errors)


def test_an_analyser_that_mirrors_the_lab_is_named_and_kept():
    plant = Plant(0)
    with pytest.warns(UserWarning, match="'analyser' mirrors the lab"):
        sensor = SoftSensor("1h").fit(plant.sensors.assign(analyser=1e4 * plant.truth), plant.lab(noise=1e-3))
    assert sensor.feature_names_in_[sensor.feature_importances_.argmax()] == "analyser"


@pytest.mark.parametrize(("bounds", "status"), [((None, None), "degraded"), ((0, None), "good")])
def test_a_floor_that_was_only_assumed_and_hides_the_whole_interval_is_flagged(bounds, status):
    rng, step = np.random.default_rng(0), np.arange(3000)
    cause = pd.Series(np.where(step < 2500, np.sin(step / 50), -1.4), pd.date_range("2025", periods=3000, freq="10min"))
    sensors, lab = (cause + 0.02 * rng.normal(size=3000)).to_frame("cause"), 1.1 + cause + 0.03 * rng.normal(size=3000)
    answers = SoftSensor(bounds=bounds).fit(sensors[:2000], lab[:2000:10]).predict(sensors)
    assert (answers["status"][100:2000] == "good").all()
    assert (answers["upper"].iloc[2800], answers["status"].iloc[2800]) == (0, status)
