"""Held-out rows must be as new as the user's next rows, however the table was put together."""

import numpy as np
import pytest
from catalogue import make
from scipy.signal import lfilter

from elmfast import ELMClassifier, ELMRegressor, KernelELMClassifier, KernelELMRegressor
from elmfast._diagnosis.copies import copy_groups
from elmfast._diagnosis.filling import corners, holds_values
from elmfast._diagnosis.order import is_time_ordered

MODELS = ["KernelELMRegressor", "ELMRegressor"]


def signal(X):
    return np.tanh(X[:, 0]) + X[:, 1] + 0.3 * X[:, 1] * X[:, 2]


def coverage(model, X, y):
    lower, upper = model.predict_interval(X)
    return np.mean((lower <= y) & (y <= upper))


def filled_record(how, gap=15, count=80, decimals=12):
    rng = np.random.default_rng(3)
    X = lfilter([0.4], [1, -0.92], rng.normal(size=(gap * (count - 1) + 1, 3)), axis=0)
    rows, samples = np.arange(len(X)), signal(X[::gap]) + 0.1 * rng.normal(size=count)
    columns = {
        "forward": samples[rows // gap],
        "backward": samples[-(-rows // gap)],
        "by straight lines": np.interp(rows, rows[::gap], samples),
    }
    return X, columns[how].round(decimals), rows[::gap]


@pytest.mark.parametrize("how", ["forward", "backward", "by straight lines"])
@pytest.mark.parametrize("name", MODELS)
def test_a_filled_lab_column_is_as_good_as_its_samples(name, how):
    X, y, samples = filled_record(how)
    filled, plain = make(name).fit(X, y), make(name).fit(X[samples], y[samples])
    assert filled.summary().unused_rows.tolist() == np.setdiff1d(np.arange(len(X)), samples).tolist()
    assert f"filled {how}" in str(filled.summary())
    assert np.std(filled.predict(X) - signal(X)) < 1.25 * np.std(plain.predict(X) - signal(X))


def test_straight_lines_show_through_rounding_but_not_in_curves_and_grids():
    _, y, samples = filled_record("by straight lines", decimals=4)
    assert np.flatnonzero(corners(y)).tolist() == samples.tolist()
    curve, grid = np.sin(np.linspace(0, 20, 3000)), np.outer(np.arange(1, 21), np.arange(12.0)).ravel()
    assert all(corners(y) is None for y in (curve, curve.round(3), grid, np.arange(100.0)))


def test_a_mostly_zero_target_is_not_taken_for_a_filled_one():
    rng = np.random.default_rng(0)
    y = (rng.random(600) < 0.2) * rng.lognormal(size=600)
    assert not holds_values(y[:, None])
    assert holds_values(np.repeat(y, 5)[:, None])


@pytest.mark.parametrize("lab_noise", [0, 0.02], ids=["one lab value", "a value each"])
@pytest.mark.parametrize("name", MODELS)
def test_shuffled_replicates_give_honest_intervals(name, lab_noise):
    coverages = []
    for rng in map(np.random.default_rng, range(4)):
        X = rng.normal(size=(1090, 4))
        y, rows = signal(X) + 0.4 * rng.normal(size=1090), rng.permutation(np.repeat(np.arange(90), 3))
        model = make(name).fit(X[rows] + rng.normal(0, 0.003, (270, 4)), y[rows] + rng.normal(0, lab_noise, 270))
        assert model.summary().rows == "groups"
        coverages.append(coverage(model, X[90:], y[90:]))
    assert 0.8 < np.mean(coverages) < 0.97


@pytest.mark.parametrize("named", [False, True])
def test_replicates_that_stand_together_are_no_record(named):
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(80), 4)
    X = rng.normal(size=(80, 3))[groups] + rng.normal(0, 0.01, (320, 3))
    model = KernelELMRegressor().fit(X, signal(X) + rng.normal(0, 0.1, 320), groups=groups if named else None)
    assert model.summary().rows == "groups"


@pytest.mark.parametrize("n_inputs", [1, 2, 30])
def test_rows_that_meet_by_chance_are_no_copies(n_inputs):
    rng = np.random.default_rng(0)
    scattered, settings = rng.normal(size=(500, n_inputs)), rng.normal(size=(100, n_inputs))
    assert copy_groups(scattered, rng.normal(size=500).round(1)) is None
    assert copy_groups(settings[rng.integers(100, size=500)], rng.normal(size=500)) is None


@pytest.mark.parametrize("name", MODELS)
def test_intervals_widen_between_the_settings_of_a_grid(name):
    def response(X):
        return np.sin(3 * X[:, 0]) * np.exp(X[:, 1]) + 1 / (1 + 6 * X[:, 2] ** 2)

    grid = np.stack(np.meshgrid(*(np.linspace(0, 1, count) for count in (6, 5, 4))), -1).reshape(-1, 3)
    model, new = make(name).fit(grid, response(grid)), np.random.default_rng(0).random((500, 3))
    on_grid, between = (np.median(np.diff(model.predict_interval(X), axis=0)) for X in (grid, new))
    assert between > on_grid
    assert coverage(model, new, response(new)) > 0.8


def test_a_sweep_is_no_record():
    rng = np.random.default_rng(0)
    t = np.sort(rng.uniform(0, 9, 300))
    followers = [(t - 4) ** 2, np.cos(t / 3) + 0.02 * rng.normal(size=300)]
    X, y = np.column_stack([t, *followers]), np.sin(3 * t) + 0.05 * rng.normal(size=300)
    assert not is_time_ordered(X, y[:, None])
    assert not is_time_ordered(X[:, 1:], y[:, None])
    assert np.std(KernelELMRegressor().fit(X, y).predict(X) - np.sin(3 * t)) < 0.04


@pytest.mark.parametrize("name", MODELS)
def test_an_input_that_moves_in_one_row_of_thousands(name):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(6000, 3)), np.zeros((6000, 6))])
    X[rng.choice(6000, 6), np.arange(3, 9)] = 1
    assert make(name).fit(X, signal(X) + 0.1 * rng.normal(size=6000)).score(X, signal(X)) > 0.99


@pytest.mark.parametrize("Model", [KernelELMClassifier, ELMClassifier])
def test_an_integer_cv_is_stratified(Model):
    labels = np.repeat([0, 1, 2], 30)
    X = np.random.default_rng(0).normal(size=(90, 2)) + 5 * labels[:, None]
    assert Model(cv=3, random_state=0).fit(X, labels).predict_proba(X).max(axis=1).mean() > 0.9


@pytest.mark.parametrize("how", [{"groups": np.arange(200) == 0}, {"cv": [([0], range(1, 200)), (range(99), [99])]}])
def test_a_fold_with_almost_no_training_rows(how):
    X = np.random.default_rng(0).normal(size=(200, 3))
    model = ELMRegressor(cv=how.get("cv"), random_state=0).fit(X, signal(X), groups=how.get("groups"))
    assert model.score(X, signal(X)) > 0.9
