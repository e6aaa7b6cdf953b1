"""Kinds of ordinary table that invite a wrong guess."""

import numpy as np
import pandas as pd
import pytest
from catalogue import CLASSIFIERS, each, make
from cross.run_onnx import run_graph

from elmfast import load, save, to_onnx

REGRESSORS = ["KernelELMRegressor", "ELMRegressor"]


def rmse(predictions, truth):
    return np.sqrt(np.mean((predictions - truth) ** 2))


@each(CLASSIFIERS)
def test_repeats_among_a_few_categories_are_the_data(name):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"deck": rng.choice(list("abcd"), 900), "adult": rng.choice(["yes", "no"], 900)})
    chance = np.where((X.deck == "a") | (X.adult == "no") & (X.deck == "b"), 0.85, 0.15)
    model = make(name).fit(X, rng.random(900) < chance)
    assert rmse(model.predict_proba(X)[:, 1], chance) < 0.05
    assert "repeat" not in str(model.summary())


@each(REGRESSORS)
def test_a_rule_on_flags_is_no_bad_value(name):
    X = 1.0 * (np.random.default_rng(0).random((2000, 7)) < 0.12)
    assert make(name).fit(X[:1000], X[:1000].max(axis=1)).score(X[1000:], X[1000:].max(axis=1)) > 0.95


@pytest.mark.parametrize("seed", range(4))
def test_noise_is_not_learned_by_heart(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(800, 4))
    assert rmse(make("KernelELMRegressor").fit(X, X[:, 0] + 2 * rng.normal(size=800)).predict(X), X[:, 0]) < 0.4


@pytest.mark.parametrize("seed", range(4))
def test_rare_claims_keep_their_mean_on_new_rows(seed):
    rng = np.random.default_rng(seed)
    X, new = rng.normal(size=(2, 800, 4))
    y = (rng.random(800) < 0.1 * np.exp(X[:, 0] / 2)) * rng.lognormal(7, 1, 800)
    assert make("KernelELMRegressor").fit(X, y).predict(new).mean() == pytest.approx(y.mean(), rel=0.2)


@each(REGRESSORS)
def test_narrow_peaks_are_not_drowned_by_empty_channels(name):
    rng = np.random.default_rng(0)
    amounts, peaks = rng.uniform(0.2, 1, (550, 3)), np.exp(-(((np.arange(400) - [[90], [97], [300]]) / 5) ** 2))
    X, y = amounts @ peaks + 0.02 * rng.normal(size=(550, 400)), 10 * amounts[:, 1]
    model = make(name).fit(X[:50], y[:50] + 0.1 * rng.normal(size=50))
    assert max(rmse(model.predict(X[50:]), y[50:]), model.summary().held_out_rmse) < 0.25


@each(REGRESSORS)
def test_a_sweep_with_an_oscillating_input_is_followed_between_its_rows(name):
    def sweep(t):
        return np.c_[t, np.sin(3 * t)], np.sin(t) + np.cos(2.2 * t) + np.sin(3 * t) / 2

    rng = np.random.default_rng(0)
    (X, y), (new, truth) = sweep(np.linspace(0, 20, 400)), sweep(rng.uniform(0, 20, 400))
    assert rmse(make(name).fit(X, y + 0.05 * rng.normal(size=400)).predict(new), truth) < 0.05


def test_the_cascade_follows_a_sweep_and_keeps_its_regimes(tmp_path):
    t, new = np.linspace(0, 20, 300), np.random.default_rng(0).uniform(0, 20, 500)
    X, Z = (np.c_[each, np.sin(each)] for each in (t, new))
    y = np.sin(t) + np.cos(2.2 * t) + 0.05 * np.random.default_rng(1).normal(size=300)
    model, alone = (make("CascadedFuzzyCRegressor", partners=partners).fit(X, y) for partners in ("auto", None))
    assert rmse(model.predict(Z), np.sin(new) + np.cos(2.2 * new)) < 0.1
    assert np.array_equal(model.predict_models(Z), alone.predict_models(Z))
    assert "a second model" in str(model.summary())
    save(model, tmp_path / "model.npz")
    assert np.array_equal(load(tmp_path / "model.npz").predict(Z), model.predict(Z))
    assert rmse(run_graph(to_onnx(model).SerializeToString(), {"X": Z})[0], model.predict(Z)) < 1e-5


@each(REGRESSORS)
def test_a_step_of_ten_rows_is_followed(name):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 4))
    step = X[:, 0] >= np.sort(X[:, 0])[-10]
    model = make(name).fit(X, X[:, 1] + 10 * step + 0.1 * rng.normal(size=500))
    assert np.mean(model.predict(X[step]) - X[step, 1]) > 9
