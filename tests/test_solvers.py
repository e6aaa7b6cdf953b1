"""Every kernel solver against dense linear algebra."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.kernel_ridge import KernelRidge

from elmfast import KernelELMRegressor, reference
from elmfast._data.blocks import Block
from elmfast._data.rows import Rows
from elmfast._ext import layers
from elmfast._solvers import plan
from elmfast._solvers.base import out_of_fold
from elmfast._solvers.conjugate import conjugate_gradients
from elmfast._solvers.features import FeatureSolver
from elmfast._solvers.iterative import KernelIteration
from elmfast._solvers.kernel import KernelSolver
from elmfast._solvers.normal import NormalSolver
from elmfast._solvers.nystrom import SampledNystromSolver
from elmfast._solvers.pivots import PivotedCholesky
from elmfast._stages.basis import Basis
from elmfast._stages.core import Radial, Scale
from elmfast._stages.inputs import InputMap
from elmfast._stages.kernel import Kernel, Term
from elmfast._threads import use_threads


@pytest.fixture(autouse=True)
def _threads():
    with use_threads(None):
        yield


def make_rows(n, n_inputs=4, n_targets=1, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, n_inputs))
    return X, np.sin(X[:, :1] * X[:, 1:2] + np.arange(n_targets)) + X[:, -1:] + rng.normal(0, 0.1, (n, n_targets))


def problem(X, gammas, alpha, *, kernel="gaussian", linear=0.0, intercept=True, n_centers=None):
    gammas, d = np.array(gammas, float), X.shape[1]
    nodes_at = partial(Radial, kernel=Kernel((Term(kernel, gammas, np.full(len(gammas), 1 / len(gammas))),)))
    inputs = InputMap(Scale(np.zeros(d), np.ones(d)), linear_weight=linear)
    return plan.KernelProblem(inputs, nodes_at, alpha, intercept, n_centers, 0, False)


def solver_pair(X, Y, *settings, budget=1e12, tolerance=4e-7, **named):
    """An iterative solver that may spend `budget` before it falls back, and the direct one."""
    p = problem(X, *settings, **named)
    arguments = (
        Rows.of(Block.even(X, Y)),
        Basis(p.inputs.stage, p.nodes_at(X), p.inputs.links),
        p.alpha,
        p.fit_intercept,
    )
    direct = partial(KernelSolver, *arguments)
    return KernelIteration(*arguments, tolerance, direct, budget), direct()


def assert_same_model(solver, oracle, weights=None, start=None, tolerance=1e-6):
    weights = solver.rows.weights if weights is None else weights
    ours, exact = solver.solve(weights, start), oracle.solve(weights)
    new, _ = make_rows(500, solver.rows.n_inputs, seed=9)
    np.testing.assert_allclose(ours.model(new), exact.model(new), rtol=0, atol=tolerance)
    np.testing.assert_allclose(ours.residuals, exact.residuals, rtol=0, atol=tolerance)
    return ours


@pytest.mark.parametrize("n_vectors", [1, 3, 7])
@pytest.mark.parametrize("n", [1, 191, 431])
def test_fused_products(isa, n, n_vectors):
    rng = np.random.default_rng(n)
    X, Z, V = rng.normal(size=(n, 3)), rng.normal(size=(101, 3)), rng.normal(size=(n_vectors, n))
    K, H = (reference.gaussian_gram(A, X, gamma=[0.1, 0.8]) for A in (X, Z))
    for dtype, tolerance in (("float32", 1e-3), ("float64", 1e-11)):
        layer = layers.radial_layer(X, Kernel.gaussian([0.1, 0.8], [0.5, 0.5]), dtype=dtype)
        np.testing.assert_allclose(layer.apply_symmetric(X, V), V @ K, atol=tolerance)
        errors, weights = rng.normal(size=(101, n_vectors)), rng.random(101)
        expected = (H @ V.T + errors) * weights[:, None]
        projected = layer.back_project(Z, layer.pack_coefficients(V.T), errors, weights)
        np.testing.assert_allclose(projected, expected.T @ H, atol=10 * tolerance)
        np.testing.assert_allclose(errors, expected, atol=tolerance)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kernel", ["gaussian", "wavelet"])
def test_neighborhoods_and_their_whitener(isa, kernel, dtype):
    X, _ = make_rows(203)
    members = layers.neighborhoods(X)
    distances = cdist(X, X)
    for row in (0, 7, 31, 202):
        assert members[row, -1] == row
        assert set(members[row]) - {row} == set(np.argsort(distances[row, :row])[:31])
    nodes, root = Radial(X, Kernel((Term(kernel, np.array([0.4]), np.ones(1)),))), np.linspace(0.5, 2, 203)
    pivots = PivotedCholesky(nodes, X, np.ones(len(X)), 21, dtype, 0)
    pivots.grow()
    entries, whitened = layers.whiten_locally(nodes.layer, X, members, pivots.factor, 4, root, 0.1)
    G = np.zeros((203, 203))
    np.add.at(G, (np.arange(203)[:, None], members), entries)
    left = root * (nodes(X) - pivots.factor[:, 4:] @ pivots.factor[:, 4:].T) * root[:, None] + 0.1 * np.eye(203)
    np.testing.assert_allclose((G @ left @ G.T)[:32, :32], np.eye(32), atol=1e-4)
    np.testing.assert_allclose(np.diag(G @ left @ G.T), 1, atol=1e-4)
    np.testing.assert_allclose(whitened, G @ (root[:, None] * pivots.factor), atol=1e-4)


def test_conjugate_gradients_gives_up_early():
    diagonal, products = np.geomspace(1, 1e8, 500), []

    def apply(V):
        products.append(1)
        return V * diagonal

    assert conjugate_gradients(apply, np.copy, np.ones((1, 500)), lambda r, _: np.abs(r).max() / 1e-9, 50) is None
    assert len(products) < 10


@pytest.mark.parametrize(
    "settings",
    [
        {"gammas": [0.1], "alpha": 0.1},
        {"gammas": [0.05, 0.4, 3.2], "alpha": 0.01, "linear": 0.3},
        {"gammas": [0.2], "alpha": 0.05, "kernel": "wavelet", "intercept": False},
    ],
    ids=["one scale", "sum and linear", "wavelet"],
)
def test_iterative_equals_direct(isa, settings):
    assert assert_same_model(*solver_pair(*make_rows(901), **settings)).method == "conjugate gradients"


@pytest.mark.parametrize(("gamma", "alpha"), [(0.02, 1e-6), (0.5, 1e-5), (20, 1e-7)])
def test_tiny_ridge_and_duplicate_rows(gamma, alpha):
    X, Y = make_rows(800)
    solver, direct = solver_pair(np.vstack([X, X[:200]]), np.vstack([Y, Y[:200] + 0.1]), [gamma], alpha)
    assert_same_model(solver, direct)


@pytest.mark.parametrize("n_targets", [2, 9])
def test_targets_of_any_scale(n_targets):
    X, Y = make_rows(700, n_targets=n_targets)
    scales = np.geomspace(1e-30, 1e30, n_targets)
    solver, direct = solver_pair(X, np.column_stack([(Y + 1000) * scales, np.full(700, 0.1)]), [0.3], 0.1)
    ours, exact = solver.solve(solver.rows.weights), direct.solve(solver.rows.weights)
    assert ours.method == "conjugate gradients"
    np.testing.assert_allclose((ours.model(X) - exact.model(X)) / [*scales, 1], 0, atol=1e-6)


def test_reweighting_from_the_last_solution():
    X, Y = make_rows(900)
    Y[::30] = 99999
    rng, kept = np.random.default_rng(0), Y[:, 0] < 100
    solver, direct = solver_pair(X, Y, [0.1, 0.8], 0.05, linear=0.1)
    first = last = solver.solve(solver.rows.weights, rough=True)
    before = first.model(X), first.residuals.copy()
    for weights in (kept * 1.0, kept * rng.random(900), kept * 10 ** rng.uniform(-3, 3, 900)):
        last = assert_same_model(solver, direct, weights, last)
    assert last.n_centers == kept.sum()
    np.testing.assert_array_equal((first.model(X), first.residuals), before)


def test_a_narrow_scale_gets_a_factor_in_single_and_a_tiny_ridge_the_direct_solve():
    X, Y = make_rows(2000)
    solver, direct = solver_pair(X, Y, [2], 1e-3, budget=3e9, tolerance=1e-10)
    solution = assert_same_model(solver, direct, tolerance=1e-9)
    assert (solution.method, solution.pivots) == ("conjugate gradients", None)
    solver, direct = solver_pair(X[:900], Y[:900], [0.5], 1e-9, budget=3e8)
    assert assert_same_model(solver, direct, tolerance=0).method == "direct"


def test_solutions_keep_no_square_array():
    _, direct = solver_pair(*make_rows(1000), [0.3], 0.1)
    tracemalloc.start()
    first = direct.solve(direct.rows.weights, leave_one_out=True)
    direct.solve(np.linspace(1, 2, 1000), first, leave_one_out=True)
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 1e6 < peak < 1.3 * 8e6


@pytest.mark.parametrize("intercept", [True, False])
def test_leave_one_out_equals_folds_of_one_row(intercept):
    X, Y = make_rows(40, n_targets=2)
    weights, rows = np.arange(40) % 5 / 2, np.arange(40)
    _, direct = solver_pair(X, Y, [0.3], 0.1, linear=0.2, intercept=intercept)
    refits = out_of_fold(direct, weights, [(np.delete(rows, row), rows[[row]]) for row in rows])
    np.testing.assert_allclose(direct.solve(weights, leave_one_out=True).left_out.residuals, refits)


@pytest.mark.parametrize(("gammas", "alpha"), [([0.1], 0.1), ([0.1, 0.8, 6.4], 0.01)])
def test_leave_one_out_without_the_inverse(gammas, alpha):
    X, Y = make_rows(1500)
    weights = np.where(np.arange(1500) % 10, np.random.default_rng(0).uniform(0.5, 2, 1500), 0)
    solver, direct = solver_pair(X, Y, gammas, alpha, linear=0.1)
    ours, exact = (each.solve(weights, rough=True, leave_one_out=True).left_out for each in (solver, direct))
    assert np.std(ours.residuals - exact.residuals) < 0.1 * np.std(exact.residuals)
    assert np.quantile(np.abs(np.log(ours.deviation / exact.deviation)), 0.95) < 0.15


@pytest.mark.parametrize("n", [2000, 3001])
def test_a_few_thousand_rows_equal_kernel_ridge(n):
    X, Y = make_rows(n, 6)
    ours = KernelELMRegressor(gamma=0.1, alpha=0.1, standardize=False, fit_intercept=False).fit(X, Y)
    theirs = KernelRidge(kernel="rbf", gamma=0.1, alpha=0.1).fit(X, Y)
    np.testing.assert_allclose(ours.predict(X[:500] + 0.3), theirs.predict(X[:500] + 0.3), rtol=0, atol=1e-9)


def test_more_rows_than_a_32_bit_index_can_square():
    X, Y = make_rows(46_400, 2)
    model = KernelELMRegressor(gamma=0.01, alpha=100.0, standardize=False, fit_intercept=False).fit(X, Y)
    assert (model.n_centers_, model.solver_) == (46_400, "conjugate gradients")
    # The normal equations say that each coefficient is its row's residual over the ridge.
    coefficients = model.model_.stages[-1].coefficients[-200:]
    predicted = reference.gaussian_gram(X[-200:], X, gamma=0.01) @ model.model_.stages[-1].coefficients
    np.testing.assert_allclose(Y[-200:] - predicted, 100 * coefficients, atol=1e-6)


def nystrom_columns(solver, X):
    values, vectors = np.linalg.eigh(reference.gaussian_gram(solver.nodes.centers, gamma=0.7))
    return np.column_stack([reference.gaussian_gram(X, solver.nodes.centers, gamma=0.7) @ vectors / values**0.5, X])


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("sample_size", [3000, 900], ids=["all rows", "iterated"])
def test_nystrom_is_ridge_on_whitened_columns(sample_size, intercept):
    X, Y = make_rows(3000, n_targets=2)
    settings = problem(X, [0.7], 0.01, linear=1.0, intercept=intercept, n_centers=100)
    direct = plan.kernel_solver(Rows.of(Block.even(X, Y)), settings)
    solver, solution = direct if sample_size == 3000 else SampledNystromSolver(direct, 50, 12, sample_size), None
    H = np.column_stack([nystrom_columns(direct, X), np.ones((3000, int(intercept)))])
    for weights in (np.ones(3000), np.arange(3000) % 7 / 3):
        solution = solver.solve(weights, solution, leave_one_out=True)
        inverse = np.linalg.inv(H.T * weights @ H + 0.01 * np.diag(np.arange(H.shape[1]) < 104))
        fitted = H @ inverse @ (H.T * weights @ Y)
        assert np.std(solution.model(X) - fitted) < (3e-5 if sample_size < 3000 else 1e-8)
    assert (solution.n_centers, "conjugate" in solution.method) == (100, sample_size < 3000)
    held_out = (Y - fitted) / (1 - weights * np.sum(H @ inverse * H, axis=1))[:, None]
    assert np.std(solution.left_out.residuals - held_out) < (0.1 * held_out.std() if sample_size < 3000 else 1e-7)


@pytest.mark.parametrize("alpha", [0, 1e-3])
def test_centres_that_add_nothing_are_left_out(alpha):
    X, Y = make_rows(40)
    model = KernelELMRegressor(gamma=0.5, alpha=alpha, n_centers=100).fit(np.tile(X, (10, 1)), np.tile(Y, (10, 1)))
    exact = KernelELMRegressor(gamma=0.5, alpha=alpha / 10).fit(X, Y)
    assert model.n_centers_ == 40
    np.testing.assert_allclose(model.predict(X), exact.predict(X), atol=1e-7)


def test_auto_turns_to_centres(monkeypatch):
    X, Y = make_rows(1200)
    monkeypatch.setattr(plan, "EXACT_ROWS", 1000)
    monkeypatch.setattr(plan, "AUTO_CENTERS", 200)
    fits = [KernelELMRegressor(gamma=0.2, alpha=0.1, random_state=0).fit(X[:n], Y[:n]) for n in (1000, 1200)]
    assert [(fit.n_centers_, fit.solver_) for fit in fits] == [(1000, "direct"), (200, "nystrom")]
    assert fits[1].score(X, Y) > fits[0].score(X, Y) - 0.01


def test_a_wide_layer_reuses_its_factor():
    X, Y = make_rows(1100)
    rng = np.random.default_rng(0)
    inputs = problem(X, [1], 0.5, linear=0.2).inputs
    nodes = Radial(X, Kernel.gaussian(), center_gammas=rng.uniform(0, 0.05, 1100))
    direct = FeatureSolver(Rows.of(Block.even(X, Y)), Basis(inputs.stage, nodes, inputs.links), 0.5, True)
    solver = NormalSolver(direct, 40, 40)
    first = assert_same_model(solver, direct, tolerance=1e-9)
    second = assert_same_model(solver, direct, rng.uniform(0.5, 1, 1100), first, 1e-9)
    assert (second.method, second.equations is first.equations) == ("conjugate gradients", True)
    ours, exact = (each.solve(solver.rows.weights, second, leave_one_out=True).left_out for each in (solver, direct))
    np.testing.assert_allclose(ours.residuals, exact.residuals, atol=1e-9)


@pytest.mark.parametrize("n_centers", [None, 300])
def test_threads_do_not_change_the_answer(n_centers):
    X, Y = make_rows(5000)
    model = partial(KernelELMRegressor, gamma=0.2, alpha=0.1, n_centers=n_centers, random_state=0)
    one, two = (model(n_threads=count).fit(X, Y).predict(X[:300]) for count in (1, 2))
    np.testing.assert_allclose(one, two, rtol=0, atol=1e-9)


AWKWARD = {
    "stuck inputs": lambda X, Y: (0 * X + 0.1, Y, None),
    "one input": lambda X, Y: (X[:, :1].copy(), Y, None),
    "a far-out row": lambda X, Y: (np.vstack([X[:1] * 1e30, X[1:]]), Y, None),
    "far from the origin": lambda X, Y: (X + 1e7, Y, None),
    "zero target": lambda X, Y: (X, 0 * Y, None),
    "few rows with weight": lambda X, Y: (X, Y, 1.0 * (np.arange(len(X)) < 3)),
    "vanishing weights": lambda X, Y: (X, Y, np.geomspace(1e-300, 1, len(X))),
    "tiny weights": lambda X, Y: (X, Y, np.full(len(X), 1e-60)),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_rows(case):
    X, Y, weights = AWKWARD[case](*make_rows(600))
    solver, direct = solver_pair(X, Y, [0.1, 0.8], 0.1)
    centres = plan.kernel_solver(solver.rows, problem(X, [0.1, 0.8], 0.1, n_centers=60))
    solvers = solver, direct, SampledNystromSolver(centres, 50, 12, 400)
    iterated, exact, sampled = solutions = [
        each.solve(solver.rows.weights if weights is None else weights, leave_one_out=True) for each in solvers
    ]
    assert all(np.isfinite(each.left_out.residuals).all() for each in solutions)
    np.testing.assert_allclose(iterated.model(X), exact.model(X), rtol=0, atol=1e-6)
    assert np.std(sampled.model(X) - exact.model(X)) < 0.4
