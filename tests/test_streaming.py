import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from elmfast import ELMRegressor


def truth(X):
    return np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] / 2


def make_rows(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1.5, 1.5, (n_rows, 3))
    return X, truth(X) + 0.1 * rng.normal(size=n_rows)


NEW = make_rows(400, seed=9)[0]


def given(n_hidden=42, **parameters):
    settings = {"alpha": 0.01, "input_scale": 2.0, "standardize": False, "random_state": 0}
    return ELMRegressor(n_hidden, **settings | parameters)


def feed(model, X, y, sizes=(1,), weights=None):
    start = calls = 0
    while start < len(X):
        which = slice(start, start + sizes[calls % len(sizes)])
        model.partial_fit(X[which], y[which], None if weights is None else weights[which])
        start, calls = which.stop, calls + 1
    return model


def error(model, shift=0):
    return np.sqrt(np.mean((model.predict(NEW) - truth(NEW) - shift) ** 2))


@pytest.mark.parametrize("sizes", [(1,), (1, 1, 3, 60, 1, 7)])
@pytest.mark.parametrize("settings", [{}, {"alpha": 0}, {"fit_intercept": False, "direct_links": True}])
@pytest.mark.parametrize("n_fitted", [0, 5, 200])
def test_a_stream_equals_one_batch(isa, sizes, settings, n_fitted):
    X, y = make_rows(500)
    y, weights = np.c_[y, 50 - y], None if len(sizes) == 1 else (1.0 + np.arange(500)) % 3 + (np.arange(500) % 7 > 0)
    if weights is not None:
        weights[weights == 0] = 0.5
        weights[n_fitted + 3 :: 73] = 0
    model = given(**settings)
    if n_fitted:
        model.fit(X[:n_fitted], y[:n_fitted], None if weights is None else weights[:n_fitted])
    feed(model, X[n_fitted:], y[n_fitted:], sizes, None if weights is None else weights[n_fitted:])
    assert_allclose(model.predict(NEW), given(**settings).fit(X, y, weights).predict(NEW), atol=1e-8)


def test_a_long_stream_does_not_drift():
    X, y = make_rows(40_000)
    model = given(alpha=1e-3).fit(X[:10], y[:10])
    assert_allclose(feed(model, X[10:], y[10:]).predict(NEW), clone(model).fit(X, y).predict(NEW), atol=1e-8)


def test_a_singular_layer_streams_without_a_ridge():
    X, y = make_rows(400)
    first = given(10).fit(X, y)
    twice = {"hidden_weights": np.tile(first.hidden_weights_, 2), "hidden_bias": np.tile(first.hidden_bias_, 2)}
    model = feed(given(20, alpha=0, **twice).fit(X[:3], y[:3]), X[3:], y[3:])
    assert_allclose(model.predict(NEW), given(10, alpha=0).fit(X, y).predict(NEW), atol=1e-7)


@pytest.mark.parametrize(("sizes", "alpha"), [((50,), 0.01), ((600, 100), 0.01), ((1,), 0)])
def test_forgetting_is_a_decaying_weight(sizes, alpha):
    X, y = make_rows(700)
    wanted = given(alpha=alpha).fit(X, y, 0.99 ** np.arange(700)[::-1])
    assert_allclose(feed(given(alpha=alpha, forgetting=0.99), X, y, sizes).predict(NEW), wanted.predict(NEW), atol=1e-8)


def test_features_stay_those_of_fit():
    X, y = make_rows(400)
    model = given(standardize=True).fit(X[:100], y[:100])
    H = model.hidden_layer(NEW)
    assert_array_equal(model.partial_fit(X[100:] + 1, y[100:]).hidden_layer(NEW), H)


def test_a_first_batch_of_one_row_ends_as_good_as_a_batch_fit():
    X, y = make_rows(2100)
    units = np.array([1e3, 1e-2, 1])
    model = ELMRegressor(100, variable_weights=None, input_transform=None, cv=5, random_state=0)
    streamed, batch = feed(clone(model), X * units + 500, y), model.fit(X * units + 500, y)
    errors = [np.std(each.predict(NEW * units + 500) - truth(NEW)) for each in (streamed, batch)]
    assert errors[0] < 1.2 * errors[1] < 0.05
    assert streamed.fitted_.held_rows is None
    assert streamed.get_params() == batch.get_params()


def test_a_long_sparse_batch_is_read_in_blocks():
    X = scipy.sparse.random(4000, 600, 0.01, "csr", random_state=0)
    y = X @ np.linspace(0, 1, 600)
    model = given().partial_fit(X[:10], y[:10]).partial_fit(X[10:], y[10:])
    assert model.robust_weights_.shape == (3990,)
    assert_allclose(model.predict(X[:50]), given().fit(X, y).predict(X[:50]), atol=1e-8)


def test_the_ridge_is_tuned_again():
    X, y = make_rows(3000)
    noisy = y[:100] + np.random.default_rng(1).normal(size=100)
    model = given(100, alpha="auto", loss="squared").fit(X[:100], noisy)
    first = model.alpha_
    assert feed(model, X, y, (1, 30)).alpha_ < first / 3


def test_parameters_may_change_between_calls():
    X, y = make_rows(300)
    model = feed(given().fit(X[:100], y[:100]), X[100:150], y[100:150])
    feed(model.set_params(alpha=3.0), X[150:], y[150:])
    assert_allclose(model.predict(NEW), given(alpha=3.0).fit(X, y).predict(NEW), atol=1e-9)
    with pytest.raises(ValueError, match="forgetting"):
        model.set_params(forgetting=0).partial_fit(X[:1], y[:1])


@pytest.mark.parametrize("settings", [{}, {"alpha": 0}, {"alpha": "auto"}, {"loss": "correntropy"}])
def test_recovers_from_a_long_run_of_one_row(settings):
    X, y = make_rows(1200)
    model = given(forgetting=0.99, **settings).fit(X[:300], y[:300])
    before = error(model)
    feed(model, np.tile(X[0], (50_000, 1)), np.full(50_000, y[0]), (1,) * 200 + (5000,))
    assert np.isfinite(model.predict(NEW)).all()
    assert error(feed(model, X[300:], y[300:])) < 2 * before


@pytest.mark.parametrize("forgetting", [1.0, 0.999])
def test_a_stream_that_starts_stuck_waits_for_its_inputs_to_move(forgetting):
    X, y = make_rows(9300)
    X[3:9000], y[3:9000] = X[3], truth(X[3:4]) + y[3:9000] - truth(X[3:9000])
    model = feed(given(forgetting=forgetting), X, y, (600, 100))
    wanted = given().fit(X, y, forgetting ** np.arange(len(X))[::-1])
    assert model.held_rows_.n_stored < 5000
    assert_allclose(model.predict(NEW), wanted.predict(NEW), atol=1e-8)


ROBUST = [{"loss": "correntropy"}, {"loss": "correntropy", "bandwidth": 0.5}, {"alpha": "auto"}]


@pytest.mark.parametrize("settings", ROBUST)
@pytest.mark.parametrize("sizes", [(1,), (100,)])
def test_bad_lab_values_do_no_damage(settings, sizes):
    X, y = make_rows(1300)
    bad, model = y.copy(), given(forgetting=0.998, **settings).fit(X[:300], y[:300])
    bad[304::5], bad[700:760], bad[-1] = 99999, -200, 1e300
    clean = error(feed(copy.copy(model), X[300:], y[300:], sizes))
    assert error(feed(model, X[300:], bad[300:], sizes)) < 1.3 * clean
    assert model.robust_weights_[-1] == 0


@pytest.mark.parametrize("settings", ROBUST)
@pytest.mark.parametrize("sizes", [(1,), (100,)])
@pytest.mark.parametrize("shift", [1, 30])
def test_a_lasting_shift_is_learned(settings, sizes, shift):
    X, y = make_rows(1500)
    model = given(forgetting=0.99, **settings).fit(X[:300], y[:300])
    assert error(feed(model, X[300:], y[300:] + shift, sizes), shift) < 0.25


def test_intervals_follow_the_stream():
    X, y = make_rows(3500)
    model = given(alpha="auto", forgetting=0.998).fit(X[:500], y[:500])
    X = X + np.array([0, 0, 3])
    y = truth(X) + 0.4 * np.random.default_rng(1).normal(size=len(X))
    assert model.in_domain(X[2500:]).mean() < 0.5
    lower, upper = feed(model, X[500:2500], y[500:2500]).predict_interval(X[2500:])
    assert 0.86 < np.mean((lower <= y[2500:]) & (y[2500:] <= upper)) < 0.96
    assert model.in_domain(X[2500:]).mean() > 0.95


@pytest.mark.parametrize("n_first", [1, 600])
def test_a_copy_goes_on_bit_for_bit(n_first):
    X, y = make_rows(1300)
    model = given(alpha="auto", loss="correntropy", forgetting=0.995, random_state=None)
    feed(model.partial_fit(X[:n_first], y[:n_first]), X[600:650], y[600:650])
    twin = pickle.loads(pickle.dumps(model))
    assert_array_equal(*(feed(each, X[650:], y[650:]).predict(NEW) for each in (model, twin)))


@pytest.mark.parametrize("n_first", [3, 600])
def test_a_failed_call_changes_nothing(n_first):
    X, y = make_rows(700)
    model = feed(given().partial_fit(X[:n_first], y[:n_first]), X[600:610], y[600:610])
    state = pickle.dumps(model)
    failures = {
        "NaN.*y": (X[:1], np.array([np.nan])),
        "infinity.*X": (X[:1] * np.inf, y[:1]),
        "2 features": (X[:1, :2], y[:1]),
        "2 targets": (X[:1], X[:1, :2]),
        "Inconsistent": (X[:2], y[:1]),
        "too large": (X[:1], np.array([1e300])),
    }
    for message, rows in failures.items():
        with pytest.raises(ValueError, match=message):
            model.partial_fit(*rows)
    assert pickle.dumps(model) == state


def test_the_callers_buffers_may_be_reused():
    X, y = make_rows(200)
    model, x_buffer, y_buffer = given(), np.empty((1, 3)), np.empty(1)
    for x_buffer[0], y_buffer[0] in zip(X, y, strict=True):
        model.partial_fit(x_buffer, y_buffer)
    assert_allclose(model.predict(NEW), given().fit(X, y).predict(NEW), atol=1e-8)


def test_frames_keep_their_names():
    X, y = make_rows(60)
    frame = pd.DataFrame(X, columns=list("abc"))
    model = feed(given(), frame, y)
    assert_allclose(model.predict(frame), given().fit(X, y).predict(X), atol=1e-8)
    with pytest.raises(ValueError, match="same order"):
        model.partial_fit(frame[["b", "a", "c"]], y)


@pytest.mark.parametrize("name", ["debutanizer", "gas_turbine_co"])
@pytest.mark.parametrize("forgetting", [1.0, 0.995])
def test_updating_beats_the_frozen_model_when_lab_values_are_late(table, name, forgetting):
    X, y = (part[:6000] for part in table(name))
    start, late = len(X) // 3, 10
    model = ELMRegressor(forgetting=forgetting, random_state=0).fit(X[:start], y[:start])
    frozen, updated = model.predict(X[start + late :]), []
    for i in range(start, len(X) - late):
        updated.append(model.partial_fit(X[i : i + 1], y[i : i + 1]).predict(X[i + late : i + late + 1])[0])
    assert np.mean((updated - y[start + late :]) ** 2) < np.mean((frozen - y[start + late :]) ** 2)
