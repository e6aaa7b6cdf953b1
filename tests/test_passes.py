"""Small compiled passes and orderings against plain NumPy, and whole fits on any number of threads."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import elmfast
from elmfast._data.blocks import Block
from elmfast._diagnosis.repeats import find_distinct, order_by_values
from elmfast._ext.boosting import bins_of
from elmfast._ext.layers import join_columns, squash
from elmfast._ext.splitting import leading_direction
from elmfast._ext.updates import Innovation
from elmfast._solvers.statistics import measure_basis
from elmfast._stages.basis import Basis
from elmfast._stages.core import Radial, Scale
from elmfast._stages.kernel import Kernel
from elmfast._threads import use_threads


@pytest.mark.parametrize("n_rows", [0, 1, 193, 5000])
def test_joined_columns(isa, n_rows):
    X, chosen = np.random.default_rng(0).normal(0, 50, (n_rows, 7)), np.arange(7) % 3 == 0
    with use_threads(3):
        assert_array_equal(join_columns(X[:, :2], X[:, 2:]), X)
        assert_allclose(join_columns(X[:, :2], X[:, 2:], chosen), np.where(chosen, np.arcsinh(X), X), atol=1e-14)


def test_squashed_columns_and_their_slopes(isa):
    X, chosen = np.random.default_rng(0).lognormal(size=(4, 333)), np.array([3, 1])
    locations, knees = np.array([0.0, 1.0]), np.array([0.3, 2.0])

    def plain(knees):
        squashed = np.arcsinh((X[chosen].T - locations) / knees)
        return ((squashed - squashed.mean(axis=0)) / squashed.std(axis=0)).T, [squashed.mean(0), squashed.std(0)]

    squashed, slopes, moments = squash(X, chosen, locations, knees)
    assert_allclose(squashed, plain(knees)[0], atol=1e-12)
    assert_allclose(moments, plain(knees)[1])
    expected = (plain(knees * np.exp(1e-5))[0] - plain(knees / np.exp(1e-5))[0]) / 2e-5
    assert_allclose(np.diff(slopes), np.diff(expected), atol=1e-8)  # a kernel sees only differences


@pytest.mark.parametrize("n_columns", [1, 2, 3, 4, 5, 7, 8, 9, 18, 35])
def test_rows_learned_one_by_one_give_the_ridge_solution(isa, n_columns):
    rng, n_first = np.random.default_rng(0), 40
    H, Y = rng.normal(1, 1, (n_first + 5, n_columns)), rng.normal(size=(n_first + 5, 2))

    def ridge(n):
        design = np.column_stack([H[:n], np.ones(n)])
        return np.linalg.solve(design.T @ design + np.diag([0.1] * n_columns + [0]), design.T @ Y[:n]).T.copy()

    mean = H[:n_first].mean(axis=0)
    lower = np.linalg.cholesky((H[:n_first] - mean).T @ (H[:n_first] - mean) + 0.1 * np.eye(n_columns))
    gains, solution = (), ridge(n_first)
    for i in range(n_first, len(H)):
        gain, solution = Innovation(lower, mean, n_first**-0.5, gains, solution, H[i], Y[i]).accept(1)
        gains += (gain,)
        assert_allclose(solution, ridge(i + 1), atol=1e-11)


@pytest.mark.parametrize("n_cuts", [0, 1, 100, 255])
def test_bins(n_cuts):
    values, cuts = np.random.default_rng(0).integers(-5, 300, 999) * 1.0, np.arange(n_cuts) * 1.0
    assert_array_equal(bins_of(values, cuts), cuts.searchsorted(values))


def test_the_leading_direction_is_the_first_principal_axis():
    rows = np.random.default_rng(0).normal(size=(200, 5)) @ np.triu(np.ones((5, 5))) + 100
    assert abs(leading_direction(rows) @ np.linalg.eigh(np.cov(rows.T))[1][:, -1]) == pytest.approx(1)
    assert not leading_direction(np.ones((4, 3))).any()


@pytest.mark.parametrize("seed", range(5))
def test_distinct_rows(seed):
    table = 1.0 * np.random.default_rng(seed).integers(2 + seed, size=(300, 4))
    block, scale = Block.even(table[:, :2].copy(), table[:, 2:].copy()), Scale(np.zeros(2), np.ones(2))
    (order, key), distinct = order_by_values(block, scale), find_distinct(block, scale)
    assert_array_equal(order, np.lexsort([*block.Y.T[::-1], key]))
    assert_array_equal(distinct.first, np.sort(np.unique(table, axis=0, return_index=True)[1]))
    assert_array_equal(table[distinct.first][distinct.of_row], table)
    assert_array_equal(distinct.ordered, order[np.isin(order, distinct.first)])


@pytest.mark.parametrize("n_threads", [1, 3])
@pytest.mark.parametrize(("n_centers", "dtype"), [(7, "float64"), (290, "float64"), (101, "float32")])
def test_the_sums_of_whitened_columns(isa, n_centers, dtype, n_threads):
    rng, scale = np.random.default_rng(0), Scale(np.ones(3), np.full(3, 2.0))
    X, Y, weights = rng.normal(size=(1001, 3)), rng.normal(size=(1001, 2)), rng.random(1001)
    basis = Basis(scale, Radial(scale(X[:n_centers]), Kernel.gaussian(), dtype=dtype), scale)
    lower = np.eye(n_centers) + np.tril(rng.normal(0, 0.03, (n_centers, n_centers)))
    columns = np.hstack([np.linalg.solve(lower, basis.hidden(X).T).T, scale(X), Y])
    with use_threads(n_threads):
        found = measure_basis(basis, Block(X, Y, weights), lower=lower)
    expected = np.tril(np.cov(columns.T, aweights=weights, bias=True))
    assert_allclose(np.tril(found.scatter) / weights.sum(), expected, atol=1e-5 if dtype == "float32" else 1e-12)


@pytest.mark.parametrize("name", ["KernelELMRegressor", "KernelELMClassifier", "ELMRegressor"])
def test_a_default_fit_is_the_same_on_any_number_of_threads(name):
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (9000, 5))
    y = np.sin(4 * X[:, 0] * X[:, 1]) + np.sign(X[:, 2]) * X[:, 3] + rng.normal(0, 0.2, len(X))
    y, method = (y > 0, "predict_proba") if "Classifier" in name else (y, "predict")
    models = (getattr(elmfast, name)(random_state=0, n_threads=count).fit(X, y) for count in (1, 2, 16))
    first, *others = (getattr(model, method)(X[:500] + 0.01) for model in models)
    assert_allclose(others, [first, first], atol=1e-6)
