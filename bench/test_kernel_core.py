"""The kernel models with their parameters given."""

from functools import partial

import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel

import elmfast
from bench.harness import make_rows
from elmfast import reference


def kernel_pair(n_inputs):
    """Ours and scikit-learn's, set to the same model."""
    settings = {"alpha": 0.1, "gamma": 0.5 / n_inputs}
    ours = elmfast.KernelELMRegressor(standardize=False, fit_intercept=False, **settings)
    return ours, KernelRidge(kernel="rbf", **settings)


def fitted_pair(n_centers, n_inputs):
    X, y = make_rows(n_centers, n_inputs)
    return [model.fit(X, y) for model in kernel_pair(n_inputs)]


@pytest.mark.parametrize(("gammas", "target"), [((0.1,), 6), ((0.03, 0.1, 0.7), 12)], ids=["one scale", "three scales"])
def test_gaussian_gram(race, gammas, target):
    X, _ = make_rows(4000, 8)
    peers = {
        "rbf_kernel, once per scale": (lambda: [rbf_kernel(X, gamma=gamma) for gamma in gammas], target),
        "reference": lambda: reference.gaussian_gram(X, gamma=gammas),
    }
    results = race(lambda: elmfast.gaussian_gram(X, gamma=gammas), peers)
    np.testing.assert_allclose(results["elmfast"][:50], results["reference"][:50], atol=1e-12)


@pytest.mark.parametrize("n_inputs", [8, 32, 100, 1000])
def test_kernel_predict_20000_rows_by_inputs(race, n_inputs):
    target = {8: 10, 32: 6, 100: 3, 1000: 1}[n_inputs]
    ours, peer = fitted_pair(4000, n_inputs)
    X, _ = make_rows(20_000, n_inputs, seed=1)
    results = race(lambda: ours.predict(X), {"KernelRidge": (lambda: peer.predict(X), target)}, max_megabytes=64)
    np.testing.assert_allclose(results["elmfast"], results["KernelRidge"], atol=1e-4)


def test_kernel_predict_one_row(race):
    ours, peer = fitted_pair(500, 8)
    row, _ = make_rows(1, 8, seed=1)
    results = race(lambda: ours.predict(row), {"KernelRidge": (lambda: peer.predict(row), 25)})
    np.testing.assert_allclose(results["elmfast"], results["KernelRidge"], atol=1e-9)


@pytest.mark.parametrize("n_rows", [200, 500, 2000, 8000])
def test_kernel_fit_by_rows(race, n_rows):
    target = 2 if n_rows == 8000 else 3
    X, y = make_rows(n_rows, 8)
    ours, peer = kernel_pair(8)
    one_square = 8 * n_rows**2 / 1e6 + 2  # and the tiles' scratch space
    race(lambda: ours.fit(X, y), {"KernelRidge": (lambda: peer.fit(X, y), target)}, max_megabytes=one_square)
    np.testing.assert_allclose(ours.predict(X[:100]), peer.predict(X[:100]), atol=1e-4)


@pytest.mark.parametrize("max_iter", [1, 5])
def test_mcc_mkelm_fit_2000_rows_by_steps(race, max_iter):
    X, y = make_rows(2000, 8)
    y, _ = elmfast.datasets.add_outliers(y, random_state=0)
    loop = {"bandwidth": 0.5, "max_iter": max_iter, "tol": 0}
    ours = elmfast.RandomScaleELMRegressor(alpha=0.5, gamma_max=0.1, standardize=False, random_state=0, **loop)
    fit = partial(reference.random_scale_elm, alpha=0.5, gammas=ours.fit(X, y).gamma_)
    results = race(lambda: ours.fit(X, y), {"reference": (lambda: reference.correntropy_fit(fit, X, y, **loop), 3)})
    np.testing.assert_allclose(ours.predict(X[:100]), results["reference"][0](X[:100]), atol=1e-7)
