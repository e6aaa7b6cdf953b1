"""The automatic choices: the ridge path, folds, and what is reported back."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, TimeSeriesSplit

from elmfast import (
    CoarseToFineELMRegressor,
    ELMRegressor,
    KernelELMRegressor,
    RandomScaleELMRegressor,
    VariableWeightedELMRegressor,
)
from elmfast._data.rows import Block
from elmfast._diagnosis.order import is_time_ordered
from elmfast._solvers.ridge_path import held_out_ridges

TUNED = [
    KernelELMRegressor,
    RandomScaleELMRegressor,
    CoarseToFineELMRegressor,
    ELMRegressor,
    VariableWeightedELMRegressor,
]


def signal(X):
    return np.sin(2 * X[:, 0]) + 0.7 * X[:, 1]


def rows(n, seed=0, n_inputs=4, noise=0.1):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, n_inputs))
    return X, signal(X) + noise * rng.normal(size=n)


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def drifting(rng, n, n_series, memory):
    steps = rng.normal(size=(n, n_series)) * np.sqrt(1 - memory**2)
    for row in range(1, n):
        steps[row] += memory * steps[row - 1]
    return steps


def plant_record(seed, n=1500):
    """A linear plant whose inputs and disturbance both move slowly, so that neighbours are near copies."""
    rng = np.random.default_rng(seed)
    X = drifting(rng, n, 5, 0.97)
    return X, X @ [1, -0.5, 0.3, 0, 0] + 0.5 * drifting(rng, n, 1, 0.97)[:, 0]


@pytest.mark.parametrize("n_columns", [21, 90])
def test_the_ridge_path_equals_scikit_learns_leave_one_out_and_folds(n_columns):
    X, y = rows(60)
    H, alphas = np.tanh(X @ np.random.default_rng(2).normal(size=(4, n_columns))), np.array([1e-3, 0.1, 10])
    block = Block.even(H, y[:, None])
    oracle = RidgeCV(alphas, store_cv_results=True).fit(H, y)
    assert_allclose(held_out_ridges(block, alphas / 60)[:, :, 0] ** 2, oracle.cv_results_, rtol=1e-6, atol=1e-12)
    train, test = np.arange(40), np.arange(40, 60)
    residuals = held_out_ridges(block, alphas / 40, [(train, test)])[test, 1, 0]
    assert_allclose(residuals, y[test] - Ridge(alphas[1]).fit(H[train], y[train]).predict(H[test]), atol=1e-8)


@pytest.mark.parametrize("Model", TUNED)
def test_the_defaults_beat_a_grid_search(Model):
    (X, y), (X_test, y_test) = rows(200, n_inputs=6), rows(1000, 1, n_inputs=6)
    grid = GridSearchCV(KernelRidge(kernel="rbf"), {"alpha": [1e-3, 0.1], "gamma": [0.03, 0.1, 0.3]}, cv=3).fit(X, y)
    assert rmse(Model(random_state=0).fit(X, y), X_test, y_test) < 0.7 * rmse(grid, X_test, y_test)


def test_irrelevant_inputs_get_small_weights():
    weights = KernelELMRegressor().fit(*rows(300, n_inputs=8)).variable_weights_
    assert weights[2:].max() < 0.1 * weights[0]


def test_a_heavy_tailed_input_needs_no_transform():
    (X, y), (X_test, y_test) = rows(200), rows(1000, 1)
    squashed, raw = (
        KernelELMRegressor(input_transform=how, rough_term=False).fit(np.exp(2 * X), y) for how in ("auto", False)
    )
    assert raw.input_transform_ is None
    assert rmse(squashed, np.exp(2 * X_test), y_test) < min(0.25, 0.7 * rmse(raw, np.exp(2 * X_test), y_test))


def fitted_values(model):
    names = set(model.get_params()) - {"n_centers", "hidden_weights", "hidden_bias"}
    return {name: getattr(model, f"{name}_") for name in names if hasattr(model, f"{name}_")}


@pytest.mark.parametrize("outliers", [0, 20])
@pytest.mark.parametrize("Model", TUNED)
def test_the_fitted_values_rebuild_the_model(Model, outliers):
    X, y = rows(200)
    X[:, 1] = np.exp(X[:, 1])
    y[:outliers] += 8
    model = Model(random_state=0).fit(X, y)
    rebuilt = Model(random_state=0, **fitted_values(model)).fit(X, y)
    # The robust loop reaches its fixed point from another start, so only within its tolerance.
    assert_allclose(rebuilt.predict(X), model.predict(X), atol=1e-7 if model.loss_ == "squared" else 0.02)


@pytest.mark.parametrize(
    "given",
    [
        {"alpha": 0.03},
        {"gamma": 0.2},
        {"gamma": [0.4, 0.1], "scale_weights": [2, 1]},
        {"scale_weights": [0.9, 0.1]},
        {"variable_weights": [1, 2, 0, 1]},
        {"linear_weight": 0.5},
    ],
    ids=str,
)
def test_a_given_value_is_kept_and_the_rest_is_tuned(given):
    model = KernelELMRegressor(**given).fit(*rows(200))
    for name, value in given.items():
        assert_allclose(getattr(model, f"{name}_"), value)
    assert rmse(model, *rows(500, 1)) < 0.45


def test_a_given_scale_switches_off_what_is_learned_with_it():
    model = KernelELMRegressor(gamma=0.2).fit(*rows(100))
    assert (model.linear_weight_, model.input_transform_, list(model.variable_weights_)) == (0, None, [1] * 4)
    learned = KernelELMRegressor(gamma=0.2, variable_weights="learned").fit(*rows(100))
    assert learned.gamma_ == 0.2
    assert learned.variable_weights_.argmax() == 0


def test_the_wavelet_kernel_tunes_too():
    assert rmse(KernelELMRegressor(kernel="wavelet").fit(*rows(200)), *rows(500, 1)) < 0.2


def test_many_targets_are_tuned_together():
    mix = np.random.default_rng(0).normal(size=(2, 9))
    (X, y), (X_test, y_test) = rows(200), rows(500, 1)
    model = KernelELMRegressor().fit(X, np.column_stack([y, X[:, 2] ** 2]) @ mix)
    assert model.score(X_test, np.column_stack([y_test, X_test[:, 2] ** 2]) @ mix) > 0.95


def test_only_records_count_as_time_ordered():
    X, y = rows(600)
    grid = np.mgrid[:25, :24].reshape(2, -1).T / 10
    record, target = plant_record(0)
    assert is_time_ordered(record, target[:, None])
    assert is_time_ordered(np.column_stack([np.arange(len(record)), record]), target[:, None])
    assert not is_time_ordered(grid, signal(grid)[:, None])
    for order in (np.arange(600), np.argsort(X[:, 1]), np.argsort(y)):
        assert not is_time_ordered(X[order], y[order, None])


@pytest.mark.parametrize("cv", [None, TimeSeriesSplit()], ids=["default", "forward"])
def test_a_record_is_not_learned_by_heart(cv):
    ours, alone, naive, linear, covered = [], [], [], [], []
    for seed in range(3):
        X, y = plant_record(seed)
        model, order = KernelELMRegressor(cv=cv).fit(X[:800], y[:800]), np.random.default_rng(0).permutation(800)
        ours.append(rmse(model, X[800:], y[800:]))
        alone.append(rmse(KernelELMRegressor(cv=cv, partners=None).fit(X[:800], y[:800]), X[800:], y[800:]))
        naive.append(rmse(KernelELMRegressor().fit(X[order], y[order]), X[800:], y[800:]))
        linear.append(rmse(RidgeCV().fit(X[:800], y[:800]), X[800:], y[800:]))
        lower, upper = model.predict_interval(X[800:])
        covered.append(np.mean((lower <= y[800:]) & (y[800:] <= upper)))
    assert np.mean(alone) < 1.1 * np.mean(linear)
    assert np.mean(ours) < min(1.03 * np.mean(alone), np.mean(naive))
    assert np.mean(covered) > 0.8


@pytest.mark.parametrize("cv", [None, 4, GroupKFold(3)], ids=str)
@pytest.mark.parametrize("Model", [KernelELMRegressor, ELMRegressor])
def test_groups_give_intervals_that_hold_for_new_groups(Model, cv):
    rng = np.random.default_rng(0)
    (X, y), (X_test, y_test) = rows(80, noise=0.4), rows(1000, 1, noise=0.4)
    groups = rng.permutation(np.repeat(np.arange(80), 4))
    X, y = X[groups] + rng.normal(0, 0.02, (320, 4)), y[groups] + rng.normal(0, 0.02, 320)
    lower, upper = (
        Model(cv=cv, random_state=0).fit(X, y, groups=[f"batch {g}" for g in groups]).predict_interval(X_test)
    )
    assert 0.8 < np.mean((lower <= y_test) & (y_test <= upper)) < 0.99


def test_shuffled_folds_leave_independent_rows_as_accurate():
    X, y = rows(300)
    folded = KernelELMRegressor(cv=KFold(5, shuffle=True, random_state=0)).fit(X, y)
    assert rmse(folded, *rows(500, 1)) < 1.05 * rmse(KernelELMRegressor().fit(X, y), *rows(500, 1))


@pytest.mark.parametrize("Model", [KernelELMRegressor, ELMRegressor])
def test_a_value_carried_over_rows_that_move_counts_once(Model):
    X, y = rows(750)
    carried = Model(random_state=0).fit(X, np.repeat(y[::5], 5))
    assert rmse(carried, *rows(500, 1)) < 1.1 * rmse(Model(random_state=0).fit(X[::5], y[::5]), *rows(500, 1))


@pytest.mark.parametrize("Model", [KernelELMRegressor, ELMRegressor])
def test_an_idle_plants_repeated_row_does_not_drown_the_others(Model):
    X, y = rows(200)
    idle = np.r_[np.zeros(20_000, int), np.arange(200)]
    assert rmse(Model(random_state=0).fit(X[idle], y[idle]), *rows(500, 1)) < 0.25


@pytest.mark.parametrize(
    ("parameters", "fit_arguments", "message"),
    [
        ({"variable_weights": [1, 2]}, {}, "variable_weights must have shape"),
        ({"gamma": [1, 2], "scale_weights": [1]}, {}, "scale_weights must have one weight"),
        ({"cv": [([0, 1], [999])]}, {}, "cv must give indices"),
        ({}, {"groups": [1, 2]}, "groups must have one label"),
        ({}, {"groups": [1] * 30}, "at least two labels"),
    ],
)
def test_bad_requests_are_named(parameters, fit_arguments, message):
    with pytest.raises(ValueError, match=message):
        KernelELMRegressor(**parameters).fit(*rows(30), **fit_arguments)
