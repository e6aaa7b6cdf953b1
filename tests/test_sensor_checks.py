"""A soft sensor replaces a reading only if something contradicts it, and flags a row only if the trouble matters."""

import numpy as np
import pandas as pd
import pytest
from linear_plant import LATER, N_FITTED, N_ROWS, ROWS, SAMPLES, TIMES, Plant, during

WEEK = during(400, 1000)


def on_change(values):
    return np.where(np.diff(values, prepend=np.nan) == 0, np.nan, values)


def ramped_setting(plant):
    knots = np.cumsum(np.column_stack([plant.rng.integers(50, 300, 40), np.full(40, 25)]))
    values = np.interp(ROWS, knots, np.repeat(plant.rng.uniform(10, 14, 41), 2)[1:-1])
    plant.add("setting", values, 0.8)
    plant.sensors["setting"] = on_change(values)


def held_setting(plant):
    values = plant.rng.uniform(10, 14, N_ROWS)[np.cumsum((plant.rng.random(N_ROWS) < 0.01) & ~WEEK)]
    plant.add("setting", values, 0.8)
    plant.sensors["setting"] = on_change(values)


def recalibrated(rows, offset):
    def change(plant):
        plant.add_twin()
        plant.sensors.loc[TIMES[N_FITTED - rows] :, "heat"] += offset

    return change


def flow(plant, level, size, is_off):
    return np.where(is_off, 0, level + size * plant.wandering(30))


ORDINARY = {
    "a pump rests longer": lambda p: p.add("pump", flow(p, 20, 3, p.spells(70, 12) | WEEK), 0.15),
    "a steady pump rests": lambda p: p.add("pump", flow(p, 50, 0.5, p.spells(210, 20)), 0.04),
    "a rare dose, with noise": lambda p: p.add(
        "dose", flow(p, 20, 3, ~p.spells(410, 12)) + p.wandering(1) / 20, 0.1, 9
    ),
    "a switch": lambda p: p.add("switch", 1.0 * (p.spells(70, 12) | WEEK), 2),
    "a valve stays wide open": lambda p: p.add("valve", (75 + 20 * p.wandering(50) + 99 * WEEK).clip(0, 100), 0.04),
    "a valve in manual": lambda p: p.add(
        "valve", pd.Series(p.wandering(50)).mask(p.spells(500, 60) | WEEK).ffill().values, 1
    ),
    "a line closes before the fit": lambda p: p.add("line", flow(p, 50, 1, during(-400, N_ROWS)), 0.04),
    "a totaliser": lambda p: p.add("total", p.sensors["feed"].cumsum().to_numpy()),
    "a ramped setting, stored on change": ramped_setting,
    "a setting holds longer, stored on change": held_setting,
    "recalibrated for a third of the record": recalibrated(1600, 10),
    "recalibrated two days before the fit": recalibrated(288, -6),
    "recalibrated out of range": recalibrated(144, 100),
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", ORDINARY)
def test_what_plants_ordinarily_do_is_believed(kind, seed):
    ORDINARY[kind](plant := Plant(seed))
    result = plant.online()
    assert plant.error(result) < 0.07
    assert result["in_domain"][LATER].mean() > 0.98


DROPOUTS = {
    "zeros": ("heat", lambda p: p.spells(140, 3), 0),
    "zeros that are not far": ("feed", lambda p: p.spells(140, 6), 0),
    "single zeros": ("feed", lambda p: p.rng.random(N_ROWS) < 0.03, 0),
    "zeros after the fit only": ("heat", lambda p: p.spells(140, 3) & LATER, 0),
    "full scale": ("heat", lambda p: p.spells(140, 5), 85),
    "a code that overflows": ("heat", lambda p: p.spells(140, 3), 1e300),
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", DROPOUTS)
def test_a_value_that_the_lab_does_not_follow_is_a_gap(kind, seed):
    plant, (name, when, code) = Plant(seed), DROPOUTS[kind]
    plant.sensors.loc[is_bad := when(plant), name] = code
    result = plant.online()
    assert plant.error(result) < 0.08
    assert list(result["suspect"][LATER] == name) == list(is_bad[LATER])


def test_the_summary_names_a_failure_code_and_counts_it_as_gaps():
    plant = Plant(0)
    plant.sensors.loc[is_bad := plant.spells(140, 3), "heat"] = 0
    summary = plant.fit().summary()
    assert "Failure codes: 0 in heat." in str(summary)
    assert summary.gaps["heat"] == is_bad[~LATER].sum()


def test_spikes_set_no_scale():
    plant = Plant(0)
    is_bad = plant.rng.random(N_ROWS) < 0.01
    plant.sensors.loc[is_bad, "heat"] += plant.rng.uniform(40, 200, is_bad.sum())
    assert plant.error(plant.online()) < 0.07


def test_a_shutdown_sets_no_scale_and_is_flagged():
    plant, is_off = Plant(0), ROWS % 1100 > 900
    plant.sensors.loc[is_off, ["heat", "feed", "vacuum"]] = plant.rng.normal(
        [20, 0, 1], [0.1, 0, 0.01], (is_off.sum(), 3)
    )
    is_running = ~is_off & (ROWS % 1100 > 24)
    result = plant.online(lab := plant.lab(SAMPLES[is_running[SAMPLES]]))
    assert plant.error(result, LATER & is_running) < 0.08
    assert not result["in_domain"][is_off].any()
    assert result["in_domain"][LATER & is_running].all()
    assert plant.fit(lab).inputs_.loc["heat", "gain"] == pytest.approx(0.5, rel=0.1)


def frozen(values, when):
    return values.mask(when).ffill()


WITNESSED = {
    "often frozen, in training too": (lambda p: p.spells(300, 60), frozen),
    "frozen since just before the fit": (lambda _: during(-50, N_ROWS), frozen),
    "frozen, and rounded": (lambda _: during(300, 1000), lambda values, when: frozen(values.round(1), when)),
    "offset, in training too": (lambda _: ROWS % 1300 < 120, lambda values, when: values + 6 * when),
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", WITNESSED)
def test_a_sensor_that_its_twin_contradicts_is_named_and_rebuilt(kind, seed):
    plant, (when, spoil) = Plant(seed), WITNESSED[kind]
    plant.add_twin()
    plant.sensors["heat"] = spoil(plant.sensors["heat"], is_bad := when(plant))
    result = plant.online()
    assert plant.error(result) < 0.07
    assert np.mean(result["suspect"][LATER & is_bad] == "heat") > 0.85
    assert np.mean(LATER & ~is_bad & ~result["in_domain"]) < 0.003


@pytest.mark.parametrize("seed", range(6))
def test_the_blame_for_a_slow_creep_finds_the_right_twin_in_time(seed):
    plant = Plant(seed)
    plant.add_twin()
    plant.sensors["heat"] += np.maximum(ROWS - N_FITTED, 0) / 120
    assert np.mean(plant.online()["suspect"][during(1000, N_ROWS)] == "heat") > 0.95


def test_a_step_without_a_witness_is_the_plant():
    plant = Plant(0)
    plant.truth += 2 * (step := 0.5 * WEEK)
    plant.sensors["vacuum"] += step
    result = plant.online()
    assert plant.error(result) < 0.07
    assert result["in_domain"][LATER].all()


def test_a_noisy_sensor_that_stops_dead_needs_no_witness_and_a_refit_clears_its_flag():
    plant = Plant(0)
    plant.sensors["heat"] = frozen(plant.sensors["heat"], during(400, N_ROWS))
    lab = plant.lab()
    assert (plant.online(lab)["suspect"][during(404, N_ROWS)] == "heat").all()
    assert plant.fit(lab).fit(plant.sensors, lab).predict(plant.sensors[-100:])["in_domain"].all()


@pytest.mark.parametrize("spoil", [frozen, pd.Series.mask])
def test_a_failure_that_the_fit_has_long_done_without_is_not_flagged_but_the_next_one_is(spoil):
    plant = Plant(0)
    plant.add_twin()
    plant.sensors["heat"] = spoil(plant.sensors["heat"], during(-400, 1400)).mask(during(1500, 100))
    sensor = plant.fit(lab := plant.lab())
    result = sensor.predict(plant.sensors, lab)
    assert plant.error(result) < 0.07
    assert result["in_domain"][during(0, 1500)].all()
    assert (result["suspect"][during(1500, 100)] == "heat").all()
    assert "without a flag: heat." in str(sensor.summary())


def test_a_thermometer_that_ends_the_record_at_zero_is_no_closed_line():
    plant = Plant(0)
    plant.sensors.loc[during(-400, 800), "heat"] = 0
    assert plant.error(plant.online(), during(600, N_ROWS)) < 0.15


def test_pumps_that_all_rest_are_no_stalled_export():
    plant = Plant(0)
    plant.sensors, plant.truth = plant.sensors[[]], np.zeros(N_ROWS)
    for name, every in (("first", 70), ("second", 110)):
        plant.add(name, flow(plant, 20, 3, plant.spells(every, 30) | WEEK), 0.1)
    result = plant.online()
    assert plant.error(result) < 0.07
    assert result["in_domain"].all()


def test_the_whole_export_standing_still_is_flagged_also_if_it_often_has():
    plant, is_stalled = Plant(0), ROWS % 600 >= 588
    plant.sensors = plant.sensors.mask(pd.Series(is_stalled, TIMES), axis=0).ffill()
    in_domain = plant.online()["in_domain"]
    assert not in_domain[ROWS % 600 >= 591].any()
    assert in_domain[~is_stalled].all()


@pytest.mark.parametrize("reading", [np.nan, 9.0, -9999, 1e6])
def test_trouble_in_a_sensor_of_no_effect_flags_nothing(reading):
    plant = Plant(0)
    plant.sensors.loc[WEEK, "idle"] = reading
    result = plant.online()
    assert result["in_domain"][LATER].all()
    assert plant.error(result) < 0.06


def test_a_sensor_at_its_own_rate_is_flagged_when_it_falls_silent():
    plant = Plant(0)
    plant.sensors["heat"] = plant.sensors["heat"].where((ROWS % 4 == 0) & ~WEEK)
    result = plant.online()
    assert (result["suspect"][during(412, 988)] == "heat").all()
    assert result["in_domain"][LATER & ~during(400, 1004)].all()


@pytest.mark.parametrize("seed", range(12))
def test_any_odd_column_fits_and_steps_equal_predict(seed):
    """Few levels, long gaps, constants with rare events, and huge values."""
    plant, rng = Plant(0), np.random.default_rng(seed)
    for k in range(4):
        levels = rng.choice([0, 0, 1, 1e-9, 50, 50.1, -9999, 1e30, np.nan, np.inf], rng.integers(2, 5))
        column = rng.choice(levels, N_ROWS, p=rng.dirichlet(np.full(len(levels), 0.2)))[ROWS // rng.choice([1, 7, 900])]
        plant.sensors[f"odd {k}"] = column + rng.choice([0, 0.01]) * rng.normal(size=N_ROWS)
    sensor, rows = plant.fit(), plant.sensors[N_FITTED : N_FITTED + 300]
    result = sensor.predict(rows)
    assert np.isfinite(result[["estimate", "lower", "upper"]].to_numpy()).all()
    assert [sensor.step(*each).estimate for each in rows.to_dict("index").items()] == list(result["estimate"])
