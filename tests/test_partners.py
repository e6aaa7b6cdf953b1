"""Trees, and a second model for rows among the training rows, take a share only where it helps."""

import pickle
from functools import cache

import numpy as np
import pytest
from catalogue import each, make, outputs
from cross.run_onnx import run_graph
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from sklearn.metrics import log_loss
from sklearn.model_selection import TimeSeriesSplit

from elmfast import load, save, to_onnx

MODELS = ["KernelELMRegressor", "ELMRegressor", "KernelELMClassifier", "ELMClassifier"]


def rules(n_rows, name, seed=0):
    """A rare failure when three limits are passed together."""
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, 6))
    fails = (X[:, 0] > 0.6) & (X[:, 1] < 0.4) & (X[:, 2] > 0.5)
    return X, 1 * fails if "Classifier" in name else 3 * fails + X[:, 3] + 0.1 * rng.normal(size=n_rows)


def record(name):
    """The target drifts for a reason that no input holds, though the inputs tell the time."""
    rng = np.random.default_rng(0)
    *inputs, drift = lfilter([0.2], [1, -0.98], rng.normal(size=(7, 1200)))
    y = inputs[0] + drift + 0.05 * rng.normal(size=1200)
    return np.transpose(inputs), np.digitize(y, np.quantile(y, [0.3, 0.7])) if "Classifier" in name else y


BETWEEN, FUTURE = np.arange(2, 900, 4), np.arange(950, 1200)
TRAINED = np.setdiff1d(np.arange(900), BETWEEN)


def table(kind, name):
    """Training rows, then new ones."""
    if kind == "rules":
        return *rules(700, name), *rules(2000, name, 1)
    X, y = record(name)
    return X[TRAINED], y[TRAINED], X[BETWEEN], y[BETWEEN]


@cache
def fitted(kind, name, partners="auto"):
    return make(name, partners=partners).fit(*table(kind, name)[:2])


def error(model, X, y):
    if hasattr(model, "classes_"):
        return log_loss(y, model.predict_proba(X), labels=model.classes_)
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


kinds = pytest.mark.parametrize("kind", ["rules", "record"])


@each(MODELS)
@kinds
def test_a_partner_gains_and_the_summary_tells_of_it(kind, name):
    new, model, alone = table(kind, name)[2:], fitted(kind, name), fitted(kind, name, None)
    assert alone.partners_ == ()
    assert error(model, *new) < 0.9 * error(alone, *new)
    assert ("Boosted trees take" if kind == "rules" else "a second model") in str(model.summary())


@each(MODELS)
def test_the_future_of_a_record_loses_little_to_it(name):
    X, y = record(name)
    ours, alone = (error(fitted("record", name, partners), X[FUTURE], y[FUTURE]) for partners in ("auto", None))
    assert ours < 1.05 * alone


def test_folds_that_the_user_gives_are_the_only_question():
    model = make("KernelELMRegressor", cv=TimeSeriesSplit()).fit(*table("record", "")[:2])
    assert "a second model" not in str(model.summary())


@each(MODELS[:2])
def test_a_smooth_target_gets_no_trees(name):
    X = np.random.default_rng(0).normal(size=(500, 3))
    y = np.sin(X[:, 0]) + X[:, 1] + 0.02 * np.random.default_rng(1).normal(size=500)
    assert make(name).fit(X, y).partners_ == ()


@each(MODELS[:2])
def test_the_order_of_the_rows_and_the_units_do_not_change_the_trees(name):
    X, y, new, _ = table("rules", name)
    order = np.random.default_rng(0).permutation(len(y))
    moved = make(name, n_threads=1).fit(1e3 * X[order] + 5, y[order] / 8)
    assert_allclose(8 * moved.predict(1e3 * new + 5), fitted("rules", name).predict(new), atol=0.01)


@each(MODELS)
@kinds
def test_it_is_saved_exported_and_rebuilt(kind, name, tmp_path):
    model, (X, y, new, _) = fitted(kind, name), table(kind, name)
    names = set(model.get_params()) - {"n_centers", "hidden_weights", "hidden_bias", "class_weight"}
    rebuilt = make(name, **{key: getattr(model, f"{key}_") for key in names if hasattr(model, f"{key}_")}).fit(X, y)
    assert_allclose(outputs(rebuilt, new), outputs(model, new), atol=0.1 if hasattr(model, "classes_") else 1e-3)
    for original in (model, rebuilt):
        save(original, tmp_path / "model.npz")
        for copy in (load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(original))):
            assert_array_equal(outputs(copy, new), outputs(original, new))
    new = np.vstack([new, 1.2 * new, 9 * new])
    assert_allclose(run_graph(to_onnx(model).SerializeToString(), {"X": new})[-1], outputs(model, new), atol=1e-5)


def test_partners_of_another_table_are_refused():
    X, y = rules(100, "")
    with pytest.raises(ValueError, match="columns"):
        make("ELMRegressor", partners=fitted("rules", "ELMRegressor").partners_).fit(X[:, :2], y)


@each(["ELMRegressor", "ELMClassifier"])
def test_a_stream_keeps_its_partners_until_its_own_rows_outweigh_them(name):
    model, (X, y) = pickle.loads(pickle.dumps(fitted("rules", name))), rules(3000, name, 2)
    before = outputs(model, X)
    assert np.abs(outputs(model.partial_fit(X[:1], y[:1]), X) - before).mean() < 0.01 * before.std()
    for rows in np.split(np.arange(3000), 30):
        model.partial_fit(X[rows], 1 - y[rows])
    assert np.corrcoef(outputs(model, X), y)[0, 1] < -0.5


@each(MODELS[:2])
def test_a_run_of_values_that_was_rejected_does_not_reach_the_second_model(name):
    X, y = record(name)
    y[500:512] += 30
    model = make(name).fit(X, y)
    assert set(model.summary().rejected_rows) >= set(range(500, 512))
    assert "a second model" in str(model.summary())
    assert model.predict(X[500:512]).max() < 3


def test_trees_do_not_hold_a_trend_back():
    X, y, new, _ = table("rules", "")
    y, new = y + 10 * X[:, 4], new[:200] + np.eye(6)[4] * 1.3
    model, alone = (make("KernelELMRegressor", partners=partners).fit(X, y) for partners in ("auto", None))
    assert model.partners_[0].share > 0.2
    assert_allclose(model.predict(new), alone.predict(new))
