import signal
import threading
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

from elmfast import ELMRegressor, VariableWeightedELMRegressor, reference
from elmfast._data.blocks import Block
from elmfast._data.rows import Rows
from elmfast._ext.layers import Columns
from elmfast._solvers.features import FeatureSolver
from elmfast._solvers.statistics import measure
from elmfast._stages.core import Dense, Scale
from elmfast._threads import use_threads


def make_rows(n_rows, n_inputs=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_inputs))
    return X, np.sin(2 * X[:, 0]) + X[:, -1] ** 2 + 0.1 * rng.normal(size=n_rows)


def given(n_hidden=30, **parameters):
    settings = {"alpha": 0.01, "input_scale": 1.0, "standardize": False, "random_state": 0}
    return ELMRegressor(n_hidden, **settings | parameters)


def reference_of(model, X, y, sample_weight=None):
    names = ("alpha", "activation", "input_scale", "fit_intercept")
    settings = {name: getattr(model, name) for name in names}
    settings |= {"variable_weights": model.variable_weights_, "direct_links": model.direct_links_}
    return reference.elm(X, y, sample_weight, weights=model.hidden_weights_, bias=model.hidden_bias_, **settings)


@pytest.mark.parametrize("activation", ["sigmoid", "tanh", "relu", "sine", "rbf"])
@pytest.mark.parametrize("alpha", [0, 0.01])
@pytest.mark.parametrize("extras", [False, True])
def test_equals_the_reference(isa, activation, alpha, extras):
    (X, y), (new, _) = make_rows(500), make_rows(70, seed=1)
    model, weights = given(activation=activation, alpha=alpha, fit_intercept=extras, direct_links=extras), None
    if extras:
        y, weights = np.c_[y, 100 - 3 * y], np.arange(500) % 4
        model.set_params(input_scale=0.7, variable_weights=[1, 0.5, 2, 1])
    model.fit(X, y, weights)
    assert_allclose(model.predict(new), reference_of(model, X, y, weights)(new), atol=1e-8, strict=True)


def test_the_weights_can_be_read_and_supplied():
    X, y = make_rows(300)
    first = given(direct_links=True).fit(X, y)
    H = first.hidden_layer(X)
    assert_allclose(H, reference.hidden_layer(X, first.hidden_weights_, first.hidden_bias_), atol=1e-14)
    ridge = Ridge(0.01).fit(np.hstack([H, X]), y)
    assert_allclose(first.output_weights_[:, 0], ridge.coef_, atol=1e-7)
    assert_allclose(first.intercept_, ridge.intercept_, atol=1e-7)
    layer = {"hidden_weights": first.hidden_weights_, "hidden_bias": first.hidden_bias_}
    assert_allclose(given("auto", direct_links=True, random_state=5, **layer).fit(X, y).predict(X), first.predict(X))


@pytest.mark.parametrize("alpha", [0, 1e-14])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_a_tiny_ridge_keeps_the_digits_that_normal_equations_lose(alpha, fit_intercept):
    X, y = make_rows(3000, 2)
    model = given(40, alpha=alpha, input_scale=0.45, fit_intercept=fit_intercept).fit(X, y)
    assert np.linalg.cond(model.hidden_layer(X)) > 1e8
    assert_allclose(model.predict(X), reference_of(model, X, y)(X), atol=1e-5)


@pytest.mark.parametrize("n_rows", [1, 2, 25])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_more_nodes_than_distinct_rows_gives_the_smallest_norm(n_rows, fit_intercept):
    (X, y), (new, _) = make_rows(n_rows), make_rows(20, seed=1)
    model = given(150, alpha=0, fit_intercept=fit_intercept).fit(np.tile(X, (3, 1)), np.r_[y - 1, y, y + 1])
    assert_allclose(model.predict(new), reference_of(model, X, y)(new), atol=1e-7)


def test_the_variable_weighted_elm_is_the_papers():
    X, y = make_rows(400)
    model = VariableWeightedELMRegressor(20, alpha=1e-6, input_scale=1.0, standardize=False, random_state=0).fit(X, y)
    assert_allclose(model.variable_weights_, reference.correlation_weights(X, y))
    assert_allclose(model.predict(X), reference_of(model, X, y)(X), atol=1e-6)


def test_variable_weights_see_past_idle_inputs():
    X = np.random.default_rng(0).normal(size=(1000, 30))
    y = np.tanh(3 * X[:, 0]) + np.exp(X[:, 1] / 2)
    weighted, plain = (
        VariableWeightedELMRegressor(60, variable_weights=weights, random_state=0).fit(X[:600], y[:600])
        for weights in ("correlation", None)
    )
    assert 1 - weighted.score(X[600:], y[600:]) < (1 - plain.score(X[600:], y[600:])) / 2


def test_correntropy_equals_the_reference_loop():
    X, y = make_rows(300)
    y[::15] += 8
    model = given(loss="correntropy", bandwidth=1.5, max_iter=4, tol=0).fit(X, y)
    wanted, *_ = reference.correntropy_fit(lambda *rows: reference_of(model, *rows), X, y, bandwidth=1.5, max_iter=4)
    assert_allclose(model.predict(X), wanted(X), atol=1e-8)


@pytest.mark.parametrize("alpha", [0, 0.1])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_leave_one_out_equals_real_refits(alpha, fit_intercept):
    (X, y), weights = make_rows(40), np.arange(40.0) % 3
    model = given(8, alpha=alpha, fit_intercept=fit_intercept).fit(X, y)
    solver = FeatureSolver(Rows.of(Block(X, y[:, None], weights)), model.basis_, alpha, fit_intercept)
    refits = [reference_of(model, X, y, weights * (np.arange(40) != i))(X)[i] for i in range(40)]
    assert_allclose(solver.solve(weights, leave_one_out=True).left_out.residuals[:, 0], y - refits, atol=1e-8)


@pytest.mark.parametrize("precision", ["float64", "root"])
@pytest.mark.parametrize(("n_rows", "width"), [(9, 3), (30_000, 40), (1700, 780)])
def test_merged_statistics_are_those_of_all_the_rows(precision, n_rows, width):
    rng = np.random.default_rng(0)
    Z, weights, cut = 1e6 + rng.normal(size=(n_rows, width)), rng.random(n_rows), n_rows // 20 + 1
    with use_threads(3):
        first, second = (measure(Columns(Z[part]), weights[part], precision) for part in np.s_[:cut, cut:])
        merged = first.merge(second)
    wanted = np.cov(Z.T, aweights=weights, ddof=0) * weights.sum()
    assert merged.count == n_rows
    assert_allclose(merged.mean, np.average(Z, 0, weights), rtol=1e-13)
    assert_allclose(merged.scatter, np.tril(wanted), atol=1e-9 * n_rows)
    if precision == "root":
        assert_allclose(merged.root.T @ merged.root, wanted, atol=1e-9 * n_rows)


@pytest.mark.parametrize(("n_inputs", "alpha"), [(1, 1), (2, 1e-3), (5, 1e-3), (20, 1e-6), (20, 0)])
def test_float32_is_within_a_thousandth_of_the_targets_deviation(isa, n_inputs, alpha):
    X, y = make_rows(6000, n_inputs)
    single, double = (given(100, alpha=alpha, dtype=dtype).fit(X, y).predict(X) for dtype in (np.float32, np.float64))
    assert single.dtype == np.float64
    assert 0 < np.sqrt(np.mean((single - double) ** 2)) < 1e-3 * y.std()


def test_float32_is_only_used_on_request():
    X, y = (part.astype(np.float32) for part in make_rows(200))
    assert_allclose(given().fit(X, y).predict(X), given().fit(X.astype(float), y.astype(float)).predict(X), atol=1e-13)


def test_sparse_rows_are_the_same_rows():
    X = scipy.sparse.random(1500, 800, 0.01, "csc", random_state=0)
    y = X @ np.arange(800)
    assert_allclose(given().fit(X, y).predict(X), given().fit(X.toarray(), y).predict(X.toarray()), atol=1e-8)


@pytest.mark.parametrize("alpha", [0, 1])
def test_fit_never_holds_the_hidden_layer(alpha):
    X, y = make_rows(100_000)
    model = given(100, alpha=alpha, n_threads=2)
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000 * 100 * 8 / 5
    assert model.score(X, y) > 0.5


def test_ctrl_c_ends_a_long_fit_and_keeps_the_earlier_model():
    X, y = make_rows(2_000_000, 1)
    model = given(700).fit(X[:50], y[:50])
    before, timer = model.predict(X[:5]), threading.Timer(0.05, signal.raise_signal, [signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        model.fit(X, y)
    assert_allclose(model.predict(X[:5]), before, rtol=0)


@pytest.mark.parametrize("precision", ["float32", "float64", "root"])
@pytest.mark.parametrize("n_threads", [1, 2, 5])
def test_a_layers_sums_match_numpy_in_lanes_and_in_shared_bands(isa, n_threads, precision):
    rng = np.random.default_rng(n_threads)
    for n_rows, n_nodes in [(1, 1), (3001, 22), (2003, 131), (1601, 797)]:
        X, Y, weights = rng.normal(size=(n_rows, 3)), rng.normal(size=(n_rows, 2)), rng.uniform(0, 2, n_rows)
        nodes = Dense(rng.normal(size=(3, n_nodes)), rng.normal(size=n_nodes), "tanh")
        scale = Scale(*rng.normal(size=(2, 3)))
        with use_threads(n_threads):
            found = measure(Columns(X, Y, layer=nodes.layer, inputs=X, before=(scale,)), weights, precision)
        Z = np.hstack([np.tanh((X - scale.shift) * scale.factor @ nodes.weights + nodes.bias), X, Y])
        mean, tolerance = np.average(Z, axis=0, weights=weights), 1e-5 if precision == "float32" else 1e-13
        assert_allclose(found.mean, mean, atol=tolerance)
        assert_allclose(found.scatter, np.tril((Z - mean).T * weights @ (Z - mean)), atol=tolerance * n_rows)
