"""Why an estimate moved, how far a result was believed, and whether the sensor is still good."""

from datetime import timedelta

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from batch_plant import make_batches
from linear_plant import GAINS, LATER, N_FITTED, ROWS, SAMPLES, TIMES, Plant, smoothed

import elmfast
from elmfast import SoftSensor, plot

HOUR = pd.Timedelta("1h")


def serve(sensor, sensors, lab):
    """Yield each later result's time, the estimate that `step` gave for it, and what `add_lab` returns."""
    estimates = {}
    for time, readings in sensors[LATER].to_dict("index").items():
        estimates[time] = sensor.step(time, readings).estimate
        if (sampled_at := time - HOUR) in lab.index and sampled_at in estimates:
            yield sampled_at, estimates[sampled_at], sensor.add_lab(sampled_at, lab[sampled_at])


@pytest.mark.parametrize("seed", range(2))
def test_contributions_are_the_true_effects(isa, seed):
    plant = Plant(seed)
    plant.sensors["stuck"], lab = 1.0, plant.lab()
    sensor = plant.fit(lab)
    parts = sensor.contributions(plant.sensors, lab)
    assert list(parts) == [*plant.sensors, "lab"]
    np.testing.assert_allclose(parts.sum(axis=1), sensor.predict(plant.sensors, lab)["estimate"])
    for name, lag in (("heat", 4), ("feed", 8), ("vacuum", 0.1), ("idle", 1)):
        assert np.std((parts[name] - GAINS[name] * smoothed(plant.sensors[name].to_numpy(), lag))[LATER]) < 0.06
    assert not parts["stuck"].any()
    assert parts["lab"][LATER].std() < 0.05


@pytest.mark.parametrize("shape", ["product", "skewed", "category"])
def test_the_sensors_explain_all_of_a_move_that_no_result_caused(isa, shape):
    """Long after the last result the drift has gone. Only a little of a daily cycle may be left for the lab."""
    plant = Plant(0)
    vacuum, idle = 5 * (plant.sensors["vacuum"] - 3).to_numpy(), (plant.sensors["idle"] - 9).to_numpy()
    if shape == "category":
        plant.sensors["grade"] = np.array(list("ABC"))[ROWS // 170 % 3]
    extra = {"product": vacuum * idle, "skewed": np.exp(plant.truth - 20) - plant.truth, "category": ROWS // 170 % 3}
    plant.truth = plant.truth + extra[shape]
    parts = plant.fit().contributions(plant.sensors, at=TIMES[N_FITTED::144])
    assert parts["lab"].std() < 0.03 * parts.sum(axis=1).std()


def test_a_batchs_age_counts_for_the_lab():
    sensors, lab, truth = make_batches(0, samples=3, bent=False)
    parts = SoftSensor(batch="batch").fit(sensors, lab).contributions(sensors, at=lab.index)
    assert list(parts) == ["heat", "feed", "speed", "lab"]
    feed, age = (
        (sensors["feed"] - sensors["feed"].mean()).groupby(sensors["batch"]).cumsum(),
        sensors.groupby("batch").cumcount(),
    )
    assert np.std(parts["feed"] - 0.03 * feed[lab.index]) < 0.03 * truth.std()
    assert np.corrcoef(parts["lab"], age[lab.index])[0, 1] > 0.99


def test_a_sensor_may_be_called_lab():
    plant = Plant(0)
    plant.sensors = plant.sensors.rename(columns={"idle": "lab"})
    assert list(plant.fit().contributions(plant.sensors, at=TIMES[:0]))[-2:] == ["lab", "lab_"]


def test_the_waterfall_leads_from_one_estimate_to_the_other():
    plant = Plant(0)
    parts = plant.fit().contributions(plant.sensors, at=TIMES[[5000, 5100]])
    bars, largest = (ax := plot.contributions(parts, top=2)).patches, parts.diff().iloc[1].abs().nlargest(2)
    assert [label.get_text() for label in ax.get_yticklabels()] == [*largest.index, "all others"]
    assert [bars[0].get_x(), bars[-1].get_x() + bars[-1].get_width()] == pytest.approx(list(parts.sum(axis=1)))
    plt.close("all")
    with pytest.raises(ValueError, match="two rows"):
        plot.contributions(parts[:1])


def test_a_result_is_scored_against_its_estimate_and_a_typo_is_not_believed():
    plant = Plant(0)
    lab = plant.lab()
    lab.iloc[-12] *= 10
    sensor, errors = plant.fit(lab), []
    for sampled_at, estimate, verdict in serve(sensor, plant.sensors, lab):
        assert verdict[:2] == pytest.approx((estimate, lab[sampled_at] - estimate))
        assert verdict.weight < 0.01 if sampled_at == lab.index[-12] else verdict.weight == 1
        assert sensor.add_lab(sampled_at, lab[sampled_at]) == verdict
        errors.append(verdict.error)
    health, errors = sensor.health(), np.array([error for error in errors[-30:] if error < 10])
    assert (health.n_results, health.failed, health.needs_refit) == (29, [], False)
    assert (health.rmse, health.bias) == pytest.approx((np.sqrt(np.mean(errors**2)), errors.mean()))
    assert 0.75 < health.coverage <= 1
    assert health.lab_age == TIMES[-1] - sampled_at
    assert "Needs a refit      no" in str(health)


def test_a_result_for_the_last_row_counts_at_once():
    plant = Plant(0)
    sensor, now = plant.fit(), TIMES[N_FITTED]
    estimate = sensor.step(now, plant.sensors.loc[now]).estimate
    assert tuple(verdict := sensor.add_lab(now, estimate + 0.1)) == pytest.approx((estimate, 0.1, 1))
    assert sensor.health().lab_age == timedelta(0)
    assert sensor.step(now, plant.sensors.loc[now]).estimate == estimate
    sensor.step(TIMES[N_FITTED + 1], plant.sensors.iloc[N_FITTED + 1])
    assert sensor.add_lab(now, estimate + 0.1) == verdict
    assert sensor.add_lab(now, np.nan).weight == 0


def test_health_names_a_failed_sensor_that_does_not_matter():
    plant = Plant(0)
    sensor = plant.fit()
    assert sensor.step(TIMES[N_FITTED], plant.sensors.iloc[N_FITTED].drop("idle")).status == "good"
    assert sensor.health().failed == ["idle"]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("change", ["gain", "cause", "nothing"])
def test_a_change_needs_a_refit_within_20_results(seed, change, tmp_path):
    plant, is_changed = Plant(seed), SAMPLES[LATER[SAMPLES]][40] <= ROWS
    effects = {"gain": 0.35 * (plant.sensors["heat"] - 70).to_numpy(), "cause": 0.6 * plant.wandering(20), "nothing": 0}
    plant.truth += is_changed * effects[change]
    sensor = plant.fit(lab := plant.lab())
    alarms = [sensor.health().needs_refit for _ in serve(sensor, plant.sensors, lab)]
    assert not any(alarms[:40])
    assert any(alarms) == all(alarms[59:100]) == (change != "nothing")
    elmfast.save(sensor, tmp_path / "sensor")
    assert elmfast.load(tmp_path / "sensor").health().needs_refit == alarms[-1]
    assert not sensor.fit(plant.sensors, lab).health().needs_refit


def test_corrected_results_take_their_alarm_back():
    plant = Plant(0)
    sensor = plant.fit(lab := plant.lab())
    times = [time for time, *_ in serve(sensor, plant.sensors, lab)][-6:]
    for sign, time in zip([1, -1] * 3, times, strict=True):
        sensor.add_lab(time, lab[time] + 5 * sign)
    assert sensor.health().needs_refit
    assert sensor.health().rmse > 2
    for time in times:
        sensor.add_lab(time, lab[time])
    assert not sensor.health().needs_refit
