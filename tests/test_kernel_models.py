"""The three kernel regressors against the reference and scikit-learn, and on a real table."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import train_test_split

import elmfast
from elmfast import reference
from elmfast.datasets import add_outliers

NAMES = ["KernelELMRegressor", "RandomScaleELMRegressor", "CoarseToFineELMRegressor"]
SCALES = {
    "one scale": ("KernelELMRegressor", {"gamma": 0.2}),
    "sum": ("KernelELMRegressor", {"gamma": [0.05, 0.4, 1.1]}),
    "weighted sum": ("KernelELMRegressor", {"gamma": [0.4, 0.05], "scale_weights": [0.3, 2.0]}),
    "wavelet": ("KernelELMRegressor", {"gamma": [0.02, 0.1], "kernel": "wavelet"}),
    "random scales": ("RandomScaleELMRegressor", {"gamma_max": 0.4}),
    "coarse to fine": ("CoarseToFineELMRegressor", {"gamma": [0.9, 0.02, 0.2]}),
    "weighted steps": ("CoarseToFineELMRegressor", {"gamma": [0.9, 0.02], "scale_weights": [0.1, 3.0]}),
    "wavelet steps": ("CoarseToFineELMRegressor", {"gamma": [0.02, 0.1], "kernel": "wavelet"}),
}


def make_problem(n_rows, n_inputs, n_targets=None):
    """Training rows with a few outliers, their weights, and test rows."""
    rng = np.random.default_rng(n_rows)
    X, X_test = rng.normal(size=(n_rows, n_inputs)), rng.normal(size=(59, n_inputs))
    Y = 3 + np.sin(X @ rng.normal(size=(n_inputs, n_targets or 1))) + rng.normal(0, 0.1, (n_rows, 1))
    y = add_outliers(Y if n_targets else Y[:, 0], 0.05, random_state=0)[0]
    return X, y, rng.uniform(0.2, 3, n_rows), X_test


def plain_fit(model):
    """The reference's fit(X, y, weights) for a fitted model's settings."""
    shared = {"alpha": model.alpha, "fit_intercept": model.fit_intercept}
    if isinstance(model, elmfast.RandomScaleELMRegressor):
        return partial(reference.random_scale_elm, gammas=model.gamma_, **shared)
    fit = reference.coarse_to_fine_elm if type(model).__name__.startswith("Coarse") else reference.kernel_elm
    scale_weights = None if isinstance(model.scale_weights, str) else model.scale_weights
    return partial(fit, gamma=model.gamma, scale_weights=scale_weights, kernel=model.kernel, **shared)


def make_model(case, **settings):
    name, scales = SCALES[case]
    given = {"alpha": 0.3, "loss": "squared", "standardize": False, "random_state": 0}
    return getattr(elmfast, name)(**scales, **given | settings)


@pytest.mark.parametrize("shape", [(3, 1), (51, 3, 2), (137, 7), (211, 2, 6)], ids=str)
@pytest.mark.parametrize("case", SCALES)
def test_squared_loss_equals_the_reference(isa, case, shape):
    X, y, weights, X_test = make_problem(*shape)
    for fit_intercept, sample_weight in ((True, None), (True, weights), (False, weights)):
        model = make_model(case, fit_intercept=fit_intercept).fit(X, y, sample_weight)
        assert_allclose(model.predict(X_test), plain_fit(model)(X, y, sample_weight)(X_test), rtol=0, atol=1e-9)
        assert (model.robust_weights_ == 1).all()


@pytest.mark.parametrize(("max_iter", "n_targets"), [(1, None), (6, None), (3, 2)])
@pytest.mark.parametrize("case", SCALES)
def test_correntropy_with_a_given_bandwidth_is_the_literal_loop(isa, case, max_iter, n_targets):
    X, y, weights, X_test = make_problem(109, 3, n_targets)
    loop = {"bandwidth": 0.8, "max_iter": max_iter, "tol": 0}
    model = make_model(case, loss="correntropy", **loop).fit(X, y, weights)
    predict, robust_weights = reference.correntropy_fit(plain_fit(model), X, y, weights, **loop)
    assert_allclose(model.predict(X_test), predict(X_test), rtol=0, atol=1e-9)
    assert_allclose(model.robust_weights_, robust_weights, rtol=0, atol=1e-9)
    assert model.n_iter_ == max_iter


@pytest.mark.parametrize("case", ["sum", "random scales", "wavelet steps"])
def test_built_in_scaling_is_weighted_standardisation(case):
    X, y, weights, X_test = make_problem(83, 4)
    mean = np.average(X, axis=0, weights=weights)
    deviation = np.sqrt(np.average((X - mean) ** 2, axis=0, weights=weights))
    units = np.array([1e-3, 1, 50, 1e4])
    model = make_model(case, standardize=True).fit(X * units, y, weights)
    expected = plain_fit(model)((X - mean) / deviation, y, weights)((X_test - mean) / deviation)
    assert_allclose(model.predict(X_test * units), expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("shape", [(1, 2), (97, 5), (389, 13, 3), (1013, 2)], ids=str)
def test_it_equals_kernel_ridge(isa, shape):
    X, y, weights, X_test = make_problem(*shape)
    ours = elmfast.KernelELMRegressor(alpha=0.1, gamma=0.2, standardize=False, fit_intercept=False)
    for sample_weight in (None, weights):
        expected = KernelRidge(kernel="rbf", alpha=0.1, gamma=0.2).fit(X, y, sample_weight).predict(X_test)
        assert_allclose(ours.fit(X, y, sample_weight).predict(X_test), expected, rtol=0, atol=1e-9)


def test_the_references_equal_scikit_learns_ridge():
    X, y, weights, X_test = make_problem(71, 3, 2)
    gammas = np.linspace(0, 1, len(X))
    H, H_test = (np.exp(-gammas * cdist(rows, X, "sqeuclidean")) for rows in (X, X_test))
    expected = Ridge(0.3).fit(H, y, weights).predict(H_test)
    assert_allclose(reference.random_scale_elm(X, y, weights, alpha=0.3, gammas=gammas)(X_test), expected, atol=1e-10)

    # Ridge on a square root of the kernel matrix is the kernel model, intercept included.
    root = np.linalg.cholesky(reference.gaussian_gram(np.vstack([X, X_test]), gamma=1))
    expected = Ridge(0.3).fit(root[: len(X)], y, weights).predict(root[len(X) :])
    assert_allclose(reference.kernel_elm(X, y, weights, alpha=0.3, gamma=1)(X_test), expected, atol=1e-10)


def test_each_correntropy_step_raises_the_objective():
    X, y, _, _ = make_problem(120, 2)
    gram = reference.gaussian_gram(X, gamma=0.2)
    objectives = []
    for max_iter in range(1, 6):
        settings = {"loss": "correntropy", "bandwidth": 0.5, "max_iter": max_iter, "tol": 0, "fit_intercept": False}
        model = make_model("one scale", **settings).fit(X, y)
        residuals = y - model.predict(X)
        a = model.robust_weights_ * residuals / model.alpha
        objectives.append(np.exp(-(residuals**2) / 0.5).sum() - model.alpha / 0.5 * a @ gram @ a)
    assert (np.diff(objectives) > 0).all()


def test_random_scales_fill_their_range():
    X, y, _, _ = make_problem(300, 2)
    gammas = make_model("random scales").fit(X, y).gamma_
    assert_allclose(np.quantile(gammas, [0, 0.25, 0.5, 0.75, 1]), np.linspace(0, 0.4, 5), atol=0.04)


def test_fit_holds_one_square_array_and_predict_none():
    X, y, _, _ = make_problem(1200, 4)
    model, square = make_model("sum", loss="correntropy", bandwidth=1.0, max_iter=2), 8 * len(X) ** 2
    model.fit(X[:9], y[:9])
    for call, limit in ((lambda: model.fit(X, y), 1.2 * square), (lambda: model.predict(X), 0.1 * square)):
        tracemalloc.start()
        call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < limit


@pytest.fixture
def concrete_error(table):
    X, X_test, y, y_test = train_test_split(*table("concrete"), random_state=0)

    def error(model, outliers=0.0):
        model.fit(X, add_outliers(y, outliers, upward=0.75, random_state=0)[0])
        return root_mean_squared_error(y_test, model.predict(X_test))

    return error


@pytest.mark.parametrize("name", NAMES)
def test_the_defaults_beat_ridge_on_concrete_in_raw_units(concrete_error, name):
    assert concrete_error(getattr(elmfast, name)(random_state=0)) < 0.65 * concrete_error(RidgeCV())


@pytest.mark.parametrize("name", NAMES)
def test_correntropy_halves_the_error_under_outliers_on_concrete(concrete_error, name):
    robust, squared = (getattr(elmfast, name)(loss=loss, random_state=0) for loss in ("correntropy", "squared"))
    assert concrete_error(robust, 0.2) < 0.5 * concrete_error(squared, 0.2)
