"""The fuzzy regressors: whole fits against the reference, from one start and with the paper's gate on both sides."""

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor

from bench.harness import best_time, traced
from elmfast import CascadedFuzzyCRegressor, FuzzyCRegressor, reference
from elmfast.datasets import make_regimes

ALPHA = 0.01
SIZES = {"n_hidden": 200, "n_components": 50}


def problem(n_rows, n_steps):
    X, y = make_regimes(n_rows, 10, 3, random_state=0)
    start = np.random.default_rng(0).dirichlet(np.ones(3), n_rows)
    return X, y, {"n_models": 3, "alpha": ALPHA, "init": start, "max_iter": n_steps, "tol": 0, "gate": "centers"}


def standardized(X):
    return (X - X.mean(axis=0)) / X.std(axis=0)


def reference_memberships(H, y, settings):
    return reference.fuzzy_c_regression(H, y, settings["init"], alpha=ALPHA, max_iter=settings["max_iter"])[1]


def cascade(n_compressions, settings):
    return CascadedFuzzyCRegressor(n_compressions=n_compressions, input_scale=1, random_state=0, **SIZES, **settings)


@pytest.mark.parametrize(("n_rows", "n_steps"), [(200, 30), (200, 100), (100_000, 30)])
def test_fuzzy_fit_rows_by_steps(race, n_rows, n_steps):
    X, y, settings = problem(n_rows, n_steps)
    model = FuzzyCRegressor(random_state=0, **settings)
    peer = (lambda: reference_memberships(standardized(X), y, settings), 10 if n_rows == 200 else 5)
    results = race(lambda: model.fit(X, y).memberships_, {"reference": peer})
    np.testing.assert_allclose(results["elmfast"], results["reference"], atol=1e-7)


def test_cascade_fit_50000_rows_5_compressions_30_steps(race):
    X, y, settings = problem(50_000, 30)
    model = cascade(5, settings)

    def plain():
        H, _ = reference.cascaded_hidden_space(standardized(X), model.hidden_weights_, model.hidden_bias_, **SIZES)
        return reference_memberships(H, y, settings)

    results = race(lambda: model.fit(X, y).memberships_, {"reference": (plain, 3)})
    np.testing.assert_allclose(results["elmfast"], results["reference"], atol=1e-6)


def test_fuzzy_time_is_linear_in_rows(record):
    def seconds(n_rows):
        X, y, settings = problem(n_rows, 30)
        return best_time(lambda: FuzzyCRegressor(**settings).fit(X, y))[0]

    record("800,000 rows over 200,000", seconds(800_000) / seconds(200_000), at_most=4.8, unit="×")


def test_default_time_grows_no_faster_than_the_square_of_the_inputs(record):
    def seconds(n_inputs):
        X, y = make_regimes(3000, n_inputs, 2, random_state=0)
        return best_time(lambda: FuzzyCRegressor(random_state=0).fit(X, y))[0]

    record("300 inputs over 100", seconds(300) / seconds(100), at_most=9, unit="×")


def test_cascade_memory(record):
    X, y, settings = problem(100_000, 1)
    one, ten = (traced(lambda f=f: cascade(f, settings).fit(X, y))[0] for f in (1, 10))
    record("peak, 10 compressions over 1", ten / one, at_most=1.1, unit="×")
    record(
        "peak over the features and memberships",
        ten / (8 * len(X) * (SIZES["n_components"] + 3)),
        at_most=1.5,
        unit="×",
    )


@pytest.mark.parametrize("n_rows", [2000, 100_000])
def test_fuzzy_automatic_fit_of_three_regimes(race, record, n_rows):
    X, y = make_regimes(n_rows + 10_000, random_state=0)
    ours, peer = FuzzyCRegressor("auto", random_state=0), HistGradientBoostingRegressor(random_state=0)
    train = X[:n_rows], y[:n_rows]
    race(lambda: ours.fit(*train), {"HistGradientBoostingRegressor": lambda: peer.fit(*train)})
    errors = [np.sqrt(np.mean((model.predict(X[n_rows:]) - y[n_rows:]) ** 2)) for model in (ours, peer)]
    assert ours.n_models_ == 3
    record("test RMSE over boosting's", errors[0] / errors[1], at_most=0.5)


@pytest.mark.parametrize("n_rows", [1, 100_000])
def test_fuzzy_predict_rows(race, n_rows):
    X, y, settings = problem(2000, 30)
    model, new = FuzzyCRegressor(standardize=False, **settings).fit(X, y), make_regimes(n_rows, 10, random_state=1)[0]
    coefficients, _, centers = reference.fuzzy_c_regression(X, y, settings["init"], alpha=ALPHA, max_iter=30)
    results = race(
        lambda: model.predict(new), {"reference": lambda: reference.fuzzy_predict(new, coefficients, centers)}
    )
    np.testing.assert_allclose(results["elmfast"], results["reference"], atol=1e-7)
