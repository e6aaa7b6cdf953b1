"""The soft sensor's model: its oracle, its accuracy, its reports, and what it may know at each time."""

from io import BytesIO

import matplotlib
import numpy as np
import pandas as pd
import pytest
from batch_plant import make_batches
from plant import DELAY, FUTURE, LAB, NUMBERS, SENSORS, START, assert_same, error, expected, fit, fitted
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from elmfast import SoftSensor, datasets, plot, reference
from elmfast._ext.sensing import OTHER_BATCH, stack, whiten


def microseconds(index):
    return index.as_unit("us").asi8.astype(float)


def reference_features(model, sensors, at, began=None):
    checks, features, timing = model.checks, model.features, model.timing
    times, X = microseconds(sensors.index), (sensors.to_numpy() - checks.center) * checks.factor
    if began is None:
        averages = reference.lag_averages(times, X, at, timing.lags, timing.step, timing.stale)
    else:
        averages = reference.batch_averages(times, X, began, at, timing.lags, timing.step)
    angles = 2 * np.pi * (at[:, None] % features.periods) / features.periods
    columns = [np.ones((len(at), 1)), averages.reshape(len(at), -1)[:, features.taps]]
    columns.append(np.dstack([np.sin(angles), np.cos(angles)]).reshape(len(at), -1))
    for bank in features.banks:
        units = np.einsum("iks,sk->is", averages[:, : bank.filters.shape[1], bank.sensors], bank.filters) - bank.means
        columns.append(reference.sensor_nodes(units, bank.centers, bank.metric))
    return np.hstack(columns)


def reference_estimate(model, lab, past, at, future, age_factor=1, starts=()):
    members, blend, sampled_at = model.members, model.blend, microseconds(lab.index)
    y, blended, since = (lab.to_numpy() - model.center) / model.spread, 0, sampled_at[0] - members.longest
    for k, directions in enumerate(np.split(members.projection, np.cumsum(members.ranks)[:-1])):
        (bend, _, top, smear), prior = members.warps[k], (members.drifts[k], members.wander[k], since, starts)
        values = np.log1p(bend * y) / bend if bend else y
        own = reference.soft_sensor(sampled_at, past @ directions.T, values, at, future @ directions.T, 0, *prior)
        if bend:
            top = np.minimum(bend * own, top)
            own = (smear * np.exp(top) * (1 + bend * own - top) - 1) / bend
        ages = (at - sampled_at[-1]) * age_factor
        blended += own * np.interp(np.log(ages), np.log(blend.ages), blend.weights[:, k])
    return model.center + model.spread * blended


@pytest.mark.parametrize("rows_in_window", [0, 24])
def test_the_estimate_equals_the_reference(isa, rows_in_window):
    """On uneven rows with a shutdown, and with a last lab value so old that the weights are the fitted ones."""
    kept = (np.random.default_rng(0).random(len(SENSORS)) < 0.8) & (SENSORS.index.day != 5)
    sensors, lab = SENSORS[kept], LAB[~LAB.index.day.isin([5, 6]) & (LAB.index + DELAY <= START)].iloc[::2]
    sensor = fit(sensors, lab, sample_window=f"{5 * rows_in_window}min")
    result, model = sensor.predict(sensors, at=FUTURE.index[16::3] + pd.Timedelta("77s")), sensor.model_
    assert result["in_domain"].all()
    assert not len(sensor.summary().rejected_rows)
    at, earlier = microseconds(result.index), model.timing.step * np.arange(max(rows_in_window, 1))
    past = np.mean([reference_features(model, sensors, microseconds(lab.index) - each) for each in earlier], axis=0)
    expected = reference_estimate(model, lab, past, at, reference_features(model, sensors, at))
    np.testing.assert_allclose(result["estimate"], expected, atol=1e-6)


def test_a_batchs_estimate_equals_the_reference(isa):
    sensors, lab, _ = make_batches(0, n_batches=40, samples=3, bent=False)
    lab += np.random.default_rng(0).normal(0, 0.4, len(lab))  # so that even the first results are fully believed
    end = sensors.index[sensors["batch"] == "B30"][0] - pd.Timedelta("1s")
    sensor = SoftSensor(batch="batch").fit(sensors[:end], lab := lab[:end])
    result, model = sensor.predict(sensors, at=sensors.index[sensors.index > end][::7]), sensor.model_
    began = pd.Series(microseconds(sensors.index)).groupby(sensors.pop("batch").to_numpy()).transform("min").to_numpy()
    at = microseconds(result.index)
    past, future = (reference_features(model, sensors, each, began) for each in (microseconds(lab.index), at))
    expected = reference_estimate(model, lab, past, at, future, OTHER_BATCH, np.unique(began))
    np.testing.assert_allclose(result["estimate"], expected, atol=1e-6)


@pytest.mark.parametrize("batches", [np.full(40, -np.inf), np.arange(40.0) // 3])
def test_whitening_is_the_inverse_cholesky_factor_of_the_drift(batches):
    rng = np.random.default_rng(0)
    times, columns, noise = np.cumsum(rng.exponential(size=40)), rng.normal(size=(40, 3)), rng.uniform(1, 3, 40)
    gaps = np.abs(times - times[:, None])
    within = (batches == batches[:, None]) * (2 * (1 + gaps / 3) * np.exp(-gaps / 3) + 0.5 * np.exp(-gaps))
    covariance = within + 4 * np.exp(-gaps / 20) + np.diag(noise)
    errors, deviations = whiten(np.column_stack([times, batches]), np.array([2, 3, 0.5, 1, 4, 20]), columns, noise)
    np.testing.assert_allclose(errors, np.linalg.solve(factor := np.linalg.cholesky(covariance), columns), atol=1e-12)
    np.testing.assert_allclose(deviations, factor.diagonal())


def test_independent_members_are_weighed_by_their_precision():
    np.testing.assert_allclose(stack(np.diag([1.0, 2, 4])), np.array([4, 2, 1]) / 7)


@pytest.mark.parametrize("seed", range(8))
def test_no_output_moves_when_all_that_was_unknown_is_scrambled(seed):
    """The time lies among the training rows for some seeds, and between two rows for all."""
    rng = np.random.default_rng(seed)
    now = SENSORS.index[rng.integers(2000, len(SENSORS) - 100)] + pd.Timedelta(seconds=rng.integers(1, 300))
    sensors = SENSORS.mask(rng.random(SENSORS.shape) < 0.02)
    other_sensors, other_lab = sensors.copy(), LAB.copy()
    other_sensors[sensors.index > now] = rng.choice([np.nan, -9999, 0, 95], (np.sum(sensors.index > now), 7))
    other_lab[LAB.index + DELAY > now] = rng.normal(0, 50, np.sum(LAB.index + DELAY > now))
    at = SENSORS.index[::50].union([now])
    first, second = (fitted().predict(*record, at) for record in ((sensors, LAB), (other_sensors, other_lab)))
    pd.testing.assert_frame_equal(first[:now], second[:now], check_exact=True, check_dtype=False)
    assert not np.allclose(first[NUMBERS][now:], second[NUMBERS][now:])


def test_a_backtest_does_not_look_ahead_and_equals_fit_and_predict():
    backtest = fitted().backtest(SENSORS, LAB, START)
    assert_same(backtest.trend.loc[FUTURE.index])
    assert backtest.errors.loc["online", "rmse"] == pytest.approx(error(expected()))
    assert backtest.errors.loc["frozen", "rmse"] == pytest.approx(error(fitted().predict(SENSORS, at=FUTURE.index)))
    last = LAB.shift(2)[FUTURE.index]
    assert backtest.errors.loc["last lab value", "mae"] == pytest.approx((last - FUTURE).abs().mean())
    assert "coverage" in str(backtest)
    assert "<table" in backtest._repr_html_()


def test_no_value_helps_to_estimate_its_own_sample():
    sensor, changed = fit(lab_delay="0s"), LAB.copy()
    changed[time := FUTURE.index[5]] += 0.1
    first, second = (
        sensor.predict(SENSORS, lab, [time, time + pd.Timedelta("1s")])["estimate"] for lab in (LAB, changed)
    )
    assert first.iloc[0] == second.iloc[0]
    assert first.iloc[1] < second.iloc[1]


def test_predict_changes_nothing_and_takes_any_stretch_of_rows():
    sensor = fitted()
    everywhere = sensor.predict(SENSORS, LAB)
    pd.testing.assert_index_equal(everywhere.index, SENSORS.index)
    assert list(everywhere) == [*NUMBERS, "in_domain", "suspect", "status"]
    assert error(everywhere[:START]) < 0.1
    assert_same(everywhere.loc[FUTURE.index])
    assert_same(sensor.predict(SENSORS[SENSORS.index > START], LAB, FUTURE.index[::-1])[::-1])
    assert sensor.predict(SENSORS, at=[]).empty
    assert not sensor.predict(SENSORS, at=SENSORS.index[[0]] - pd.Timedelta("1D"))["in_domain"].any()


def test_dead_times_and_gains_are_found():
    sensors, lab = datasets.make_plant(40, random_state=1)
    sensor = SoftSensor("2h").fit(sensors.drop(columns="tray 14"), lab)
    inputs = sensor.inputs_
    assert inputs["importance"].sum() == pytest.approx(1)
    assert inputs["importance"].idxmax() == "tray 12"
    assert inputs.loc[["pressure", "level"], "importance"].max() < 0.01
    assert list(inputs.loc[["tray 12", "reflux"], "lag"] / pd.Timedelta("1min")) == pytest.approx([45, 120], rel=0.2)
    assert list(inputs.loc[["tray 12", "reflux"], "gain"]) == pytest.approx([0.15, -0.05], rel=0.2)
    summary = sensor.summary()
    assert summary.held_out_rmse < min(summary.linear_rmse, summary.last_value_rmse / 3, summary.mean_rmse / 3)
    assert "the last lab value's" in str(summary)


def test_a_sharp_dead_time_of_a_fast_sensor_is_found_to_the_row():
    rng = np.random.default_rng(0)
    sensors = pd.DataFrame(rng.normal(size=(len(SENSORS), 3)), SENSORS.index).ewm(span=8).mean()
    lab = (3 * sensors[1].shift(25) + rng.normal(0, 0.05, len(sensors)))[30::12]
    sensor = fit(sensors, lab)
    assert sensor.inputs_.loc[1, "lag"] == pd.Timedelta("125min")
    assert error(sensor.predict(sensors, lab, lab[START:].index[1:]), lab) < 0.07


def test_the_few_sensors_that_matter_are_found_among_many():
    idle = pd.DataFrame(np.random.default_rng(0).normal(size=(len(SENSORS), 60)), SENSORS.index).ewm(span=20).mean()
    sensors = SENSORS.join(idle.add_prefix("idle "))
    assert error(fit(sensors).predict(sensors, LAB, FUTURE.index)) < 2 * error(expected())


def test_a_lasting_shift_is_learned_and_a_typing_error_is_not():
    shifted = LAB + 1.5 * (LAB.index > FUTURE.index[5])
    assert error(fitted().predict(SENSORS, shifted, FUTURE.index[-20:]), shifted) < 0.2
    typed = LAB.copy()
    typed[FUTURE.index[[5, 6, 20]]] = [99999, 99999, 10 * FUTURE.iloc[20]]
    assert error(fitted().predict(SENSORS, typed, FUTURE.index)) < 1.2 * error(expected())


def test_bad_lab_values_in_the_past_are_rejected():
    lab, rows = LAB.copy(), [7, 30, 31, 64, 90, 108]
    lab.iloc[rows] += [1e30, 2, 2, -1.5, 3, -30]
    sensor = fit(lab=lab)
    assert sensor.summary().rejected_rows.tolist() == rows
    assert error(sensor.predict(SENSORS, lab, FUTURE.index)) < 1.2 * error(expected())


def test_the_interval_recovers_when_the_lab_gets_noisier():
    sensors, lab = datasets.make_plant(100, random_state=2)
    lab += np.random.default_rng(0).normal(0, 0.15, len(lab)) * (lab.index > START)
    result = fit(sensors, lab).predict(sensors, lab, lab.index[-500:])
    assert 0.86 < lab[-500:].between(result["lower"], result["upper"]).mean() < 0.94


def test_bounds_hold_the_estimate_and_its_interval():
    result = fit(bounds=(1.9, 2.2)).predict(SENSORS, LAB, FUTURE.index)
    np.testing.assert_allclose(result[NUMBERS], expected()[NUMBERS].clip(1.9, 2.2))


def test_units_threads_and_a_stuck_sensor_change_nothing():
    sensors = SENSORS.assign(feed=SENSORS["feed"] * 1000 + 1e7, stuck=np.where(SENSORS.index > START, 5, 0.1))
    sensor = fit(sensors, LAB * 1e6 + 1000, n_threads=2)
    result = sensor.predict(sensors, LAB * 1e6 + 1000, FUTURE.index)
    result[NUMBERS] = (result[NUMBERS] - 1000) / 1e6
    assert_same(result, tolerance=1e-6)
    assert "stuck" in str(sensor.summary())


def test_a_constant_lab_value_and_no_lags():
    np.testing.assert_allclose(fit(lab=0 * LAB + 0.1).predict(SENSORS, at=FUTURE.index)["estimate"], 0.1)
    assert (fit(max_lag="0s").inputs_["lag"] == pd.Timedelta(0)).all()


@pytest.mark.parametrize(
    "parameters", [{"lab_delay": 2}, {"lab_delay": "soon"}, {"lab_delay": "-1h"}, {"max_lag": "1M"}, {"bounds": (2, 1)}]
)
def test_a_bad_parameter_is_named(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        fit(**parameters)


@pytest.mark.parametrize("delay", ["4h", "3h 60min", "4 hours", np.timedelta64(240, "m"), DELAY.to_pytimedelta()])
def test_a_duration_has_many_forms(delay):
    assert SoftSensor(delay)._settings().delay == 4 * 3600e6


def test_a_failed_fit_keeps_the_earlier_model():
    sensor = fitted()
    with pytest.raises(ValueError, match="8 lab values"):
        sensor.fit(SENSORS, LAB[:3])
    assert_same(sensor.predict(SENSORS, LAB, FUTURE.index))
    with pytest.raises(NotFittedError):
        clone(sensor).step(START, {})


def test_the_figures():
    matplotlib.use("agg")
    ax = fitted().backtest(*datasets.make_plant(12, failure=True, random_state=0)).plot()
    assert ax.get_ylabel() == "impurity"
    assert "flagged, mostly tray 12" in [text.get_text() for text in ax.get_legend().get_texts()]
    assert len(ax.figure.axes) == 4
    ax.figure.savefig(BytesIO())
    bars = plot.sensor_inputs(fitted(), top=3)
    top = fitted().inputs_.sort_values("importance")[-3:]
    assert [label.get_text() for label in bars.get_yticklabels()] == list(top.index)
    assert [bar.get_width() for bar in bars.patches] == list(np.sign(top["gain"]) * top["importance"])
    matplotlib.pyplot.close("all")
