"""The compiled core: vector maths, tiles, linear algebra and the thread pool."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import reduce

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.special import expit
from threadpoolctl import threadpool_limits

from elmfast import reference
from elmfast._ext import linalg, runtime
from elmfast._ext.columns import all_finite, summarise
from elmfast._ext.layers import dense_layer, evaluate, radial_layer, rescale
from elmfast._stages.core import Clip, Dense, Expansion, Radial, Scale, Squash, chain
from elmfast._stages.kernel import Kernel, Term
from elmfast._threads import blas_libraries, use_threads

# (rows, inputs, nodes), on both sides of the edges of vectors, panels and tiles.
SHAPES = [(1, 1, 1), (2, 3, 7), (5, 1, 17), (47, 9, 33), (49, 2, 129), (101, 37, 263), (7, 301, 65)]
ACTIVATIONS = {
    "identity": lambda x: x,
    "sigmoid": expit,
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "sine": np.sin,
}
SMALLEST_NORMAL = np.finfo(np.float64).smallest_normal


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def positive_definite(rng, n):
    A = rng.standard_normal((n, n // 4 + 1))
    return A @ A.T / A.shape[1] + np.eye(n)


def exp_error(x):
    """As a share of what is allowed: two ulp, and what one rounding of the argument does."""
    exact = np.exp(x.astype(np.longdouble))
    return np.abs(evaluate("decay", x.copy()) / exact - 1) / (np.finfo(float).eps * (2 + np.abs(x)))


def test_exp_is_as_exact_as_its_argument(isa, rng):
    near_halves = -np.log(2) * (np.arange(1020) + 0.5)  # where the reduced argument is largest
    x = np.concatenate([-rng.uniform(0, 707, 100_000), -np.logspace(-20, 2.8, 20_001), near_halves])
    assert exp_error(x).max() <= 1


def test_exp_underflows_to_zero_and_only_there(isa):
    edge = np.log(SMALLEST_NORMAL)
    x = np.concatenate([np.linspace(-760, -700, 6001), edge + np.spacing(edge) * np.arange(-9, 10)])
    assert exp_error(x[np.exp(x) > 1.5 * SMALLEST_NORMAL]).max() <= 1
    assert not evaluate("decay", x[np.exp(x) < SMALLEST_NORMAL]).any()
    assert_array_equal(evaluate("decay", np.array([0.0, -0.0, 1e-9, -1e300, -np.inf])), [1, 1, 1, 0, 0])


@pytest.mark.parametrize("name", [*ACTIVATIONS, "asinh"])
def test_functions_match_numpy_at_every_length(isa, rng, name):
    for length in (1, 3, 31, 33, 20_001):
        x = rng.standard_normal(length) * 10.0 ** rng.integers(-3, 4, length)
        assert_allclose(evaluate(name, x.copy()), ACTIVATIONS.get(name, np.arcsinh)(x), rtol=1e-14, atol=1e-15)


def test_log_matches_numpy(isa):
    x = np.concatenate([np.logspace(-300, 300, 5001), np.linspace(0.5, 2, 5001)])
    assert_allclose(evaluate("log", x.copy()), np.log(x), rtol=1e-15, atol=1e-16)


@pytest.mark.parametrize("name", ["sigmoid", "tanh", "sine"])
def test_bounded_functions_stay_bounded(isa, name):
    assert (np.abs(evaluate(name, np.array([-1e300, -1e18, -800.0, 800.0, 1e18, 1e300]))) <= 1 + 1e-15).all()


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 1e-4)])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_dense_layers_match_numpy(isa, rng, activation, dtype, tolerance):
    for n_rows, n_inputs, n_nodes in SHAPES:
        X, W, b = rng.normal(size=(n_rows, n_inputs)), rng.normal(size=(n_inputs, n_nodes)), rng.normal(size=n_nodes)
        assert_allclose(
            dense_layer(W, b, activation, dtype).columns(X), ACTIVATIONS[activation](X @ W + b), atol=tolerance
        )


@pytest.mark.parametrize("gammas", [[1.0], [0.5, 4.0, 32.0], [1.3, 0.1, 0.7, 0.7], [2.0**-9, 1.0, 2.0**6]])
@pytest.mark.parametrize("kernel", ["gaussian", "wavelet"])
def test_radial_layers_match_the_reference(isa, rng, kernel, gammas):
    for n_rows, n_inputs, n_nodes in SHAPES:
        X, Z = rng.normal(size=(n_rows, n_inputs)), rng.normal(size=(n_nodes, n_inputs))
        gamma, weights = np.array(gammas) / n_inputs, rng.uniform(0.1, 1, len(gammas))
        expected = getattr(reference, f"{kernel}_gram")(X, Z, gamma=gamma, weights=weights)
        assert_allclose(Kernel((Term(kernel, gamma, weights),)).gram(X, Z), expected, atol=1e-12)


@pytest.mark.parametrize("n_targets", [1, 3, 5, 19])
def test_the_fused_product_equals_the_matrix_product(isa, rng, n_targets):
    for n_rows, n_inputs, n_nodes in SHAPES:
        X, Z = rng.normal(size=(n_rows, n_inputs)), rng.normal(size=(n_nodes, n_inputs))
        gammas, bias = rng.uniform(0, 1 / n_inputs, n_nodes), rng.normal(size=n_targets)
        layer, beta = radial_layer(Z, Kernel.gaussian(), center_gammas=gammas), rng.normal(size=(n_nodes, n_targets))
        H = np.exp(-gammas * cdist(X, Z, "sqeuclidean"))
        assert_allclose(layer.apply(X, layer.pack_coefficients(beta), -bias), H @ beta + bias, atol=1e-12)
        assert_allclose(layer.largest(X), H.max(axis=1), atol=1e-14)


def test_columns_are_scaled_and_stay_inside_their_output(isa, rng):
    X, (shift, rows, columns) = rng.normal(size=(139, 3)), rng.normal(size=(3, 139))
    expected = (reference.gaussian_gram(X, gamma=1) - shift) * rows[:, None] * columns
    for lower_only, counted in ((False, np.asarray), (True, np.tril)):
        frame = np.full((141, 150), 7.0)
        inside = frame[1:-1, 4:143]
        radial_layer(X, Kernel.gaussian()).columns(
            X, inside, shift=shift, row_scale=rows, column_scale=columns, lower_only=lower_only
        )
        assert_allclose(counted(inside), counted(expected), atol=1e-12)
        inside[:] = 7
        assert (frame == 7).all()


@pytest.mark.parametrize("n_rows", [1, 49, 1001])
def test_a_chain_equals_its_stages_one_by_one(isa, rng, n_rows):
    for _ in range(40):
        width = int(rng.integers(1, 20))
        X, stages = rng.normal(size=(n_rows, width + 2))[:, :width], []
        for kind in rng.integers(5, size=rng.integers(1, 7)):
            n_nodes = int(rng.choice([1, 7, 33, 150]))
            dense = Dense(rng.normal(size=(width, n_nodes)) / width, rng.normal(size=n_nodes), "tanh")
            radial = Radial(rng.normal(size=(n_nodes, width)), Kernel.gaussian(1 / width))
            expansion = Expansion(dense, rng.normal(size=(n_nodes, 2)), np.ones(2))
            choices = Scale(*rng.normal(size=(2, width))), Squash(np.ones(width, bool)), dense, radial, expansion
            stages.append(choices[kind])
            width = (width, width, n_nodes, n_nodes, 2)[kind]
        with use_threads(2):
            assert_allclose(chain(*stages)(X), reduce(lambda rows, stage: stage(rows), stages, X), atol=1e-12)


def test_column_passes_match_numpy(isa, rng):
    for n_rows, n_inputs, _ in SHAPES:
        X, (shift, factor) = rng.normal(size=(n_rows, n_inputs)), rng.normal(size=(2, n_inputs))
        weights = np.append(1.0, rng.integers(0, 3, n_rows - 1))
        assert_allclose(rescale(X, shift, factor), (X - shift) * factor, rtol=1e-15)
        counted = X[weights > 0]
        mean = np.average(X, axis=0, weights=weights)
        total, *found = summarise(X, weights)
        assert total == weights.sum()
        assert_allclose(found, (mean, weights @ (X - mean) ** 2, counted.min(axis=0), counted.max(axis=0)), atol=1e-11)
        assert_allclose(summarise(X[:, 1:], None)[1], X[:, 1:].mean(axis=0), atol=1e-13)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_is_found_anywhere(bad):
    assert all_finite(np.full(67, np.finfo(np.float64).max))
    assert not any(all_finite(np.where(np.arange(67) == place, bad, 1.0)) for place in range(67))


@pytest.mark.parametrize("shape", [(1, 1), (1, 19), (300, 3), (70, 301), (40_000, 7)])
def test_a_far_cell_is_clipped_anywhere_and_other_rows_are_not_copied(isa, rng, shape):
    low, high = -1 - rng.random(shape[1]), 1 + rng.random(shape[1])
    X, stage = rng.uniform(-1, 1, shape), Clip(low, high)
    assert stage(X) is X
    for place in (0, X.size - 1, *rng.integers(X.size, size=20)):
        far = X.copy()
        far.flat[place] = value = rng.choice([-1e300, -2.5, 2.5, 1e300])
        assert np.array_equal(stage(far), far.clip(low, high))
        assert far.flat[place] == value


def test_the_core_refuses_arrays_that_it_would_overrun(rng):
    layer, X = radial_layer(rng.normal(size=(70, 3)), Kernel.gaussian()), rng.normal(size=(5, 3))
    for call in (
        lambda: layer.columns(np.ones((5, 2))),
        lambda: layer.columns(np.asfortranarray(X)),
        lambda: layer.columns(X[::-1]),
        lambda: layer.columns(X.astype(np.float32)),
        lambda: layer.columns(X, np.empty((5, 69))),
        lambda: layer.columns(X, row_scale=np.ones(4)),
        lambda: layer.apply(X, np.ones((1, 64))),
        lambda: linalg.cholesky(np.ones((3, 4))),
        lambda: linalg.solve_rows(np.eye(3), np.ones((2, 4))),
        lambda: linalg.matmul(X, X),
    ):
        with pytest.raises((ValueError, TypeError), match=r"expected|match|packed"):
            call()


@pytest.mark.parametrize("n", [1, 2, 47, 49, 97, 331, 701, 2111])
def test_cholesky_and_what_follows_from_it(rng, n):
    A = positive_definite(rng, n)
    L = np.where(np.tri(n), A, np.nan)
    with use_threads(2):
        assert linalg.cholesky(L)
        assert_allclose(np.tril(L), np.linalg.cholesky(A), atol=1e-12)
        inverse = np.linalg.inv(A)
        for n_sides in (1, 3, 4, 113):
            B = rng.normal(size=(n_sides, n))
            assert_allclose(linalg.solve_rows(L, linalg.solve_rows(L, B.copy()), True), B @ inverse, atol=1e-11)
        assert_allclose(linalg.inverse_diagonal(L), inverse.diagonal(), rtol=1e-12)
        assert_allclose(linalg.mirror(linalg.invert_from_cholesky(L)), inverse, atol=1e-12)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_factors_solves_and_inverses_are_right_at_every_edge(isa, dtype):
    rng, tolerance = np.random.default_rng(0), 100 * np.finfo(dtype).eps
    for order in [*range(1, 52), 97, 150]:
        Z = rng.normal(size=(order, 3 * order))
        wanted, above = Z @ Z.T / order + np.eye(order), np.triu(np.ones((order, order), bool), 1)
        A = np.full((order, order + 3), np.nan, dtype)[:, :order]
        A[~above] = wanted[~above]
        assert linalg.cholesky(A)
        assert_allclose(np.tril(A), np.linalg.cholesky(wanted), atol=tolerance)
        B = rng.normal(size=(rng.integers(4, 110), order))
        assert_allclose(linalg.solve_rows(A, B.astype(dtype)) @ np.tril(A).T, B, atol=tolerance)
        if dtype == np.float64:
            assert_allclose(linalg.inverse_diagonal(A), np.linalg.inv(wanted).diagonal(), atol=tolerance)
        assert_allclose(np.tril(linalg.invert_from_cholesky(A)), np.tril(np.linalg.inv(wanted)), atol=tolerance)
        assert np.isnan(A[above]).all()
        A[-1, -1] = 0
        assert not linalg.cholesky(A)


@pytest.mark.parametrize("n", [301, 2903])
def test_cholesky_in_single_precision(rng, n):
    A = positive_definite(rng, n)
    L = A.astype(np.float32)
    assert linalg.cholesky(L)
    assert_allclose(np.tril(L), scipy.linalg.cholesky(A, lower=True), atol=1e-4)


@pytest.mark.parametrize(("n", "place"), [(400, 0), (400, 200), (400, 399), (2111, 1000)])
def test_cholesky_reports_an_indefinite_matrix(rng, n, place):
    A = positive_definite(rng, n)
    A[place, place] = -1
    with use_threads(2):
        assert not linalg.cholesky(A)


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 9, 5), (5, 9, 1), (7, 1, 3), (211, 53, 307), (811, 17, 101)])
@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
def test_products_match_numpy(rng, shape, orders):
    A = np.asarray(rng.normal(size=shape[:2]), order=orders[0])
    B = np.asarray(rng.normal(size=shape[1:]), order=orders[1])
    with use_threads(2):
        assert_allclose(linalg.matmul(A, B), A @ B, atol=1e-12)
        assert_allclose(linalg.matmul(A, B, np.ones(shape[::2]), -2), 1 - 2 * A @ B, atol=1e-12)
        assert_allclose(np.tril(linalg.syrk(A, np.eye(len(A)), 3)), np.tril(3 * A @ A.T) + np.eye(len(A)), atol=1e-11)


def factored_gram(n_threads, seed=0):
    X = np.random.default_rng(seed).normal(size=(403, 5))
    with use_threads(n_threads):
        gram = radial_layer(X, Kernel.gaussian()).columns(X) + np.eye(len(X))
        assert linalg.cholesky(gram)
    return np.tril(gram)


@pytest.mark.parametrize("n_threads", [2, 3, 7])
def test_the_thread_count_changes_no_bit(n_threads):
    assert_array_equal(factored_gram(n_threads), factored_gram(1))


def blas_threads():
    return [library.get_num_threads() for library in blas_libraries()]


def test_python_threads_share_the_pool():
    before, expected = blas_threads(), [factored_gram(1, seed) for seed in range(12)]
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(factored_gram, [2] * 12, range(12))), expected)
    assert blas_threads() == before


def test_parallel_map_keeps_the_order_and_runs_side_by_side():
    both_inside = threading.Barrier(2, timeout=30)
    with use_threads(2):
        assert runtime.parallel_map(lambda item: item**2, range(100)) == [item**2 for item in range(100)]
        assert sorted(runtime.parallel_map(lambda _: both_inside.wait(), range(2))) == [0, 1]
        assert runtime.parallel_map(lambda _: runtime.thread_limit(), range(4)) == [1] * 4
        assert runtime.parallel_map(abs, []) == []


def test_parallel_map_passes_an_error_on():
    with use_threads(2):
        with pytest.raises(ZeroDivisionError):
            runtime.parallel_map(lambda item: 1 / item, range(-5, 5))
        assert runtime.thread_limit() == 2
        assert runtime.parallel_map(abs, [-1, -2]) == [1, 2]


def test_blas_is_serial_inside_and_restored_outside():
    before = blas_threads()
    with pytest.raises(ZeroDivisionError), use_threads(3):
        with use_threads(None) as inherited:
            assert inherited == 3
        assert set(blas_threads()) <= {1}
        raise ZeroDivisionError
    assert blas_threads() == before


@pytest.mark.skipif(not blas_libraries(), reason="this BLAS has no thread control")
def test_a_limit_on_blas_limits_the_pool():
    with threadpool_limits(1), use_threads(None) as n_threads:
        assert n_threads == 1


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_a_forked_child_gets_a_pool_of_its_own():
    expected = factored_gram(2)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(factored_gram, (2,)).get(timeout=60), expected)


@pytest.mark.parametrize("n_threads", [1, 2])
def test_ctrl_c_stops_a_compiled_pass_midway(n_threads):
    layer, X = radial_layer(np.zeros((60_000, 1)), Kernel.gaussian()), np.zeros((5_000_000, 1))
    with pytest.raises(KeyboardInterrupt), use_threads(n_threads):
        threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
        layer.largest(X)  # minutes of work, if it were to run to its end
    assert_array_equal(factored_gram(2), factored_gram(1))


def test_the_instruction_sets_are_those_that_numpy_finds():
    has = np._core._multiarray_umath.__cpu_features__
    needs = {"baseline": [], "avx2": ["AVX2", "FMA3"], "avx512": ["AVX512F", "AVX512DQ", "AVX512VL"]}
    found = {name for name, features in needs.items() if all(has.get(feature) for feature in features)}
    # A build that emulates AVX-512 offers it wherever there is AVX2.
    assert set(runtime.INSTRUCTION_SETS) in (found, found | {"avx512"} if "avx2" in found else found)


def test_the_environment_chooses_the_instruction_set():
    def run(name):
        code = "from elmfast._ext import runtime; print(runtime.instruction_set())"
        environment = os.environ | {"ELMFAST_ISA": name}
        return subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)

    assert run("baseline").stdout.strip() == "baseline"
    assert "ELMFAST_ISA='sse9' is not among" in run("sse9").stderr
