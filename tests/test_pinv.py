import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from elmfast import pinv_solve
from elmfast._ext.updates import absorb, add_gram
from elmfast._threads import use_threads

EPSILON = np.finfo(float).eps


def with_singular_values(m, n, values, seed=0):
    rng = np.random.default_rng(seed)
    left, right = (np.linalg.qr(rng.normal(size=(size, len(values))))[0] for size in (m, n))
    return (left * values) @ right.T


def test_the_compiled_updates_are_right_at_every_edge(isa):
    rng = np.random.default_rng(0)
    for width in [*range(1, 52), 97]:
        Z = rng.normal(size=(rng.integers(1, 450), width))
        gram, order = Z.T @ Z, rng.integers(1, width + 1)
        assert_allclose(add_gram(Z, np.eye(width)), np.tril(gram) + np.eye(width), atol=1e-10)
        assert_allclose(add_gram(Z.astype(np.float32), np.zeros_like(gram)), np.tril(gram), atol=1e-3)
        R = absorb(Z, np.zeros((order, width)))
        assert not np.tril(R, -1).any()
        assert_allclose((R.T @ R)[:order], gram[:order], atol=1e-10)


@pytest.mark.parametrize("shape", [(1, 1), (1, 7), (7, 1), (30, 30), (2500, 61), (61, 2500)])
@pytest.mark.parametrize("targets", [(), (1,), (17,)])
def test_equals_numpy(isa, shape, targets):
    rng = np.random.default_rng(1)
    A, B = rng.normal(size=shape), rng.normal(size=(shape[0], *targets))
    assert_allclose(pinv_solve(A, B), np.linalg.pinv(A) @ B, atol=1e-11, strict=True)


@pytest.mark.parametrize("shape", [(3000, 40), (40, 3000)])
@pytest.mark.parametrize("condition", [1e4, 1e8, 1e12])
def test_is_as_accurate_as_an_svd(shape, condition):
    A = with_singular_values(*shape, np.geomspace(1, 1 / condition, 40))
    rng = np.random.default_rng(2)
    for b in (A @ rng.normal(size=shape[1]), A @ np.linalg.pinv(A) @ rng.normal(size=shape[0])):
        x, wanted = pinv_solve(A, b), np.linalg.lstsq(A, b, rcond=1e-14)[0]
        assert np.linalg.norm(x - wanted) < 100 * EPSILON * condition * np.linalg.norm(wanted)
        assert np.linalg.norm(A @ (x - wanted)) < 100 * EPSILON * np.linalg.norm(wanted)


@pytest.mark.parametrize("shape", [(20_000, 50), (50, 2000), (50, 50)])
def test_a_deficient_rank_gives_the_smallest_norm(isa, shape):
    A = with_singular_values(*shape, np.linspace(1, 2, 20))
    A[:, 3], A[:, 5], A[7] = 0, A[:, 4], A[8]
    b = np.random.default_rng(3).normal(size=shape[0])
    assert_allclose(pinv_solve(A, b), np.linalg.pinv(A, rcond=1e-10) @ b, atol=1e-10)


@pytest.mark.parametrize("shape", [(5, 3), (3, 5)])
def test_a_matrix_of_zeros_gives_zeros(shape):
    assert_allclose(pinv_solve(np.zeros(shape), np.ones(shape[0])), np.zeros(shape[1]), strict=True)


@pytest.mark.parametrize("shape", [(100, 4), (4, 100)])
def test_rcond_cuts_singular_values(shape):
    A, b = with_singular_values(*shape, [1, 0.1, 0.01, 0.001]), np.arange(shape[0])
    assert_allclose(pinv_solve(A, b, rcond=0.05), np.linalg.pinv(A, rcond=0.05) @ b, atol=1e-10)


@pytest.mark.parametrize("shape", [(300, 20), (20, 300)])
@pytest.mark.parametrize(("a", "b"), [(1e200, 1), (1e-200, 1), (1e-150, 1e-290), (1e50, 1e300), (1e-50, 1e-300)])
def test_units_do_not_matter(shape, a, b):
    rng = np.random.default_rng(4)
    A, B = rng.normal(size=shape), rng.normal(size=shape[0])
    assert_allclose(pinv_solve(A * a, B * b) / (b / a), pinv_solve(A, B), atol=1e-12)


@pytest.mark.parametrize("shape", [(200, 9), (9, 200)])
@pytest.mark.parametrize("form", [scipy.sparse.csr_array, np.asfortranarray, np.ndarray.tolist, np.float32])
def test_takes_any_table(shape, form):
    A, b = np.random.default_rng(5).integers(-2, 3, shape), np.arange(shape[0])
    assert_allclose(pinv_solve(form(A), b), np.linalg.pinv(A) @ b, atol=1e-11)


@pytest.mark.parametrize("transposed", [False, True])
def test_does_not_copy_the_matrix(transposed):
    A = np.random.default_rng(6).random((60, 150_000) if transposed else (150_000, 60))
    b = A @ A[0]
    tracemalloc.start()
    with use_threads(2):
        x = pinv_solve(A, b)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < A.nbytes / 3
    assert_allclose(x, A[0], atol=1e-9)


def test_bad_input_is_named():
    A = np.ones((3, 400_000))
    A[2, 5] = np.nan
    with pytest.raises(ValueError, match=r"NaN.*A.*row 2"):
        pinv_solve(A, np.ones(3))
    with pytest.raises(ValueError, match="A has 3 and B has 2"):
        pinv_solve(np.eye(3), np.ones(2))
    with pytest.raises(ValueError, match="rcond"):
        pinv_solve(np.eye(3), np.ones(3), rcond=-1)
