"""Very many columns: the soft sensor's shortlist, the autoencoder's line, and the limit of both."""

import numpy as np
import pandas as pd
import pytest
from batch_plant import make_batches
from linear_plant import GAINS, LATER, N_FITTED, ROWS, TIMES, Plant

import elmfast
from elmfast import AutoencoderELMRegressor, SoftSensor


def crowded(seed, n_idle=200, n_followers=100):
    """Most tags wander by themselves, and many follow the strongest cause. Some are blank, constant or failing."""
    plant = Plant(seed)
    tags = {f"idle {k}": plant.wandering(plant.rng.uniform(3, 400)) for k in range(n_idle)}
    tags |= {f"follower {k}": plant.sensors["heat"] + plant.wandering(5) for k in range(n_followers)}
    tags |= {"blank": np.nan, "stuck": 3.0, "grade": np.array(list("ABC"))[ROWS // 170 % 3]}
    plant.sensors = pd.concat([pd.DataFrame(tags, TIMES), plant.sensors], axis=1)
    plant.sensors["vacuum"] = plant.sensors["vacuum"].mask(ROWS % 97 == 0, -9999)
    plant.truth += 0.5 * (tags["grade"] == "B")
    return plant


@pytest.mark.parametrize("seed", range(3))
def test_the_causes_are_found_among_hundreds_of_tags(seed):
    plant = crowded(seed)
    sensor = plant.fit(lab := plant.lab())
    assert plant.error(result := sensor.predict(plant.sensors, lab)) < 0.08
    assert result["in_domain"][LATER].mean() > 0.95
    assert sensor.inputs_["gain"][["feed", "vacuum"]].tolist() == pytest.approx([GAINS["feed"], GAINS["vacuum"]], 0.2)
    assert sensor.inputs_["importance"]["grade"] > 0.01
    assert list(sensor.inputs_.index) == list(plant.sensors)
    assert "Of 307 sensors, only the 64 that" in str(sensor.summary())
    assert "idle" not in "".join(line for line in sensor.summary().decisions if line.startswith("Left out"))


def test_a_shortlisted_sensor_takes_whole_rows_after_loading(tmp_path):
    plant = crowded(0)
    elmfast.save(sensor := plant.fit(), tmp_path / "sensor")
    loaded, rows = elmfast.load(tmp_path / "sensor"), plant.sensors[N_FITTED:][:20]
    steps = [loaded.step(time, row).estimate for time, row in rows.iterrows()]
    np.testing.assert_allclose(steps, sensor.predict(rows)["estimate"])
    np.testing.assert_allclose(steps, sensor.contributions(rows).sum(axis=1))


def test_a_backtest_shortlists_without_the_later_results():
    plant = crowded(0)
    lab, start = plant.lab(), TIMES[N_FITTED]
    changed = lab + 3 * (lab.index > start) * plant.sensors["idle 0"][lab.index]
    first, second = (SoftSensor("1h").backtest(plant.sensors, each, start).trend["estimate"] for each in (lab, changed))
    assert first.iloc[0] == second.iloc[0]


def test_the_ensemble_follows_a_line_with_more_inputs_than_rows():
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(160, 3))
    X, y = causes @ rng.normal(size=(3, 150)) + rng.normal(0, 0.1, (160, 150)), causes[:, 0]
    model = AutoencoderELMRegressor(finetune_epochs=2, random_state=0).fit(X[:60], y[:60])
    assert model.score(X[60:], y[60:]) > 0.95


def test_too_many_columns_are_refused_and_nothing_changes():
    plant, X = Plant(0), np.zeros((20, 10_001))
    before = (sensor := plant.fit()).fitted_
    with pytest.raises(ValueError, match=r"at most 10,000 columns.*sensors has 10,001"):
        sensor.fit(pd.DataFrame(X, TIMES[:20]), pd.Series(X[:, 0], TIMES[:20]))
    assert sensor.fitted_ is before
    with pytest.raises(ValueError, match=r"at most 10,000 columns.*X has 10,001"):
        AutoencoderELMRegressor().fit(X, X[:, 0])


def test_a_batchs_totals_are_found_among_hundreds_of_tags():
    sensors, lab, truth = make_batches(0, bent=False)
    idle = pd.DataFrame(np.random.default_rng(0).normal(size=(len(sensors), 200)), sensors.index).add_prefix("idle ")
    errors = SoftSensor(batch="batch").backtest(idle.join(sensors), lab).errors
    assert errors["rmse"].iloc[0] < 0.15 * truth[lab.index].std()
