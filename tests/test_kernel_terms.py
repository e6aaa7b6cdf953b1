"""Kernels made of several terms, and their likelihood, against plain formulas on every instruction set."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import rankdata
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel

from elmfast import reference
from elmfast._data.blocks import Block
from elmfast._data.rows import Rows
from elmfast._diagnosis.diagnosis import Diagnosis
from elmfast._stages.core import Expansion, Radial, Scale, chain
from elmfast._stages.kernel import PROFILES, Kernel, Term
from elmfast._stages.ranks import Ranks
from elmfast._tuning.kernel_choice import KernelRequest
from elmfast._tuning.kernel_space import KernelSpace, SampledInputs
from elmfast._tuning.likelihood import Likelihood


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def mixed_rows(rng, n, is_code):
    return np.where(is_code, rng.integers(-1, 3, (n, len(is_code))), rng.normal(size=(n, len(is_code))))


def random_kernel(rng, n_columns):
    terms = []
    for profile in rng.choice(["gaussian", "laplacian"], rng.integers(1, 4)):
        gammas = np.array([0.5, 4, 0.3, 32])[: rng.integers(1, 5)] / n_columns
        metric = rng.random(n_columns) * (rng.random(n_columns) < 0.7)
        terms.append(Term(profile, gammas, rng.uniform(0.1, 0.3, len(gammas)), metric))
    return Kernel(tuple(terms), rng.random(n_columns) < 0.3)


def plain_gram(kernel, X, Z):
    return sum(
        reference.term_gram(
            X,
            Z,
            power=PROFILES[term.profile].power,
            metric=term.metric,
            categories=kernel.categories,
            gamma=term.gammas,
            weights=term.weights,
        )
        for term in kernel.terms
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("float32", 3e-5)])
def test_every_pass_takes_every_term(isa, rng, dtype, tolerance):
    for n_rows, n_columns, n_centers in [(1, 1, 1), (7, 2, 33), (50, 5, 300), (97, 19, 65)] * 3:
        kernel = random_kernel(rng, n_columns)
        X, Z = (mixed_rows(rng, n, kernel.categories) for n in (n_rows, n_centers))
        nodes, K, v = Radial(Z, kernel, dtype=dtype), plain_gram(kernel, X, Z), rng.normal(size=(n_centers, 2))
        assert_allclose(nodes(X), K, atol=tolerance)
        assert_allclose(nodes(Z).diagonal(), kernel.diagonal, atol=tolerance)
        assert_allclose(nodes.layer.apply_symmetric(Z, v.T.copy()).T, plain_gram(kernel, Z, Z) @ v, atol=30 * tolerance)
        model = chain(Scale(np.ones(n_columns), np.full(n_columns, 0.5)), Expansion(nodes, v, np.zeros(2)))
        assert_allclose(model(2 * X + 1), K @ v, atol=30 * tolerance)


def test_terms_equal_scikit_learns_kernels_on_one_hot_rows(rng):
    X = mixed_rows(rng, 40, [False, False, True])
    encoded = np.column_stack([X[:, :2], X[:, [2]] == np.arange(-1, 3)])
    for profile, oracle in (("gaussian", rbf_kernel), ("laplacian", laplacian_kernel)):
        kernel = Kernel((Term(profile, np.array([0.3]), np.ones(1), np.array([1, 1, 2.0])),), np.arange(3) == 2)
        assert_allclose(kernel.gram(X), oracle(encoded, gamma=0.3), atol=1e-13)


def test_a_wavelet_adds_to_other_terms_and_a_centre_has_its_own_gamma(isa, rng):
    X, Z, gammas, one = rng.normal(size=(9, 3)), rng.normal(size=(70, 3)), rng.random(70), np.ones(1)
    rough, waves = Term("laplacian", one, one), Term("wavelet", 0.2 * one, one, np.array([4, 0, 1.0]))
    wavelets = reference.wavelet_gram(X * [2, 0, 1], Z * [2, 0, 1], gamma=0.2)
    assert_allclose(
        Kernel((rough, waves, rough)).gram(X, Z), 2 * laplacian_kernel(X, Z, gamma=1) + wavelets, atol=1e-12
    )
    kernel = Kernel((rough,), np.arange(3) == 1)
    assert_allclose(Radial(Z, kernel, gammas)(X), kernel.gram(X, Z) ** gammas, atol=1e-12)


def test_ranks_follow_the_reference_and_scipy(rng):
    X = np.column_stack([rng.lognormal(size=257), rng.integers(0, 3, 257), np.ones(257)])
    ranks, new = Ranks.of(X, np.zeros((257, 1)), np.arange(3)), 3 * rng.normal(size=(101, 3))
    assert_allclose(ranks(new), reference.ranks(new, X), atol=1e-14)
    assert_allclose(ranks(X), (rankdata(X, axis=0) - 0.5) / 257, atol=1 / 32)


def small_space(rng, n, tied=False):
    """Two of its numbers are squashed, and one input holds codes."""
    X = np.column_stack([rng.normal(size=n), rng.lognormal(size=n), rng.integers(0, 3, n), rng.lognormal(size=n)])
    Y = np.column_stack([np.sin(2 * X[:, 0]), np.log(X[:, 1]) + X[:, 2]]) + 0.1 * rng.normal(size=(n, 2))
    diagnosis = Diagnosis.of(Rows.of(Block.even(X, Y), np.array([0, 0, 3, 0])))
    request = KernelRequest(variable_weights="none" if tied else "learned", rough="learned")
    return KernelSpace(SampledInputs(diagnosis, request, X), np.arange(4)), X, Y


@pytest.mark.parametrize(("tied", "fit_intercept", "n"), [(False, True, 75), (True, False, 34), (False, True, 5)])
def test_the_gradient_matches_finite_differences(isa, rng, tied, fit_intercept, n):
    space, _, Y = small_space(rng, n, tied)
    likelihood, size = Likelihood(Y, np.arange(n) % 11 > 0, [np.arange(n)], fit_intercept), len(space.start)
    at = rng.normal(0, 0.3, size)
    costs = [[likelihood.cost(space.covariance(at + sign * step)) for sign in (1, -1)] for step in 1e-5 * np.eye(size)]
    assert_allclose(likelihood.score(space.covariance(at)).gradient, -np.diff(costs)[:, 0] / 2e-5, rtol=1e-5, atol=1e-6)


def test_the_patches_in_float32_match_the_kernel_that_the_user_is_given(isa, rng):
    (space, X, Y), patches = small_space(rng, 330), [np.arange(0, 330, 2), np.arange(1, 330, 2)]
    assert len(space.knees) == 2
    at, accepted = rng.normal(0, 0.3, len(space.start)), np.arange(330) != 6
    kernel, choice = space.covariance(at), space.choice(at, 1.0)
    U, links = choice.inputs.stage(X), choice.inputs.links(X)
    K = (plain_gram(choice.kernel, U, U) + links @ links.T) / choice.alpha + 1e7  # a free intercept
    likelihood = Likelihood(Y, accepted, patches, True)
    exact, rounded = likelihood.held_out(kernel), likelihood.score(kernel).held_out
    for row in (6, 20, 33):
        others = np.setdiff1d(patches[row % 2], [6, row])
        weights = np.linalg.solve(K[np.ix_(others, others)] + np.eye(len(others)), K[others, row])
        for held_out in (exact, rounded) if accepted[row] else (exact,):
            assert_allclose(held_out.residuals[row], Y[row] - weights @ Y[others], atol=1e-4)
            assert_allclose(held_out.deviation[row] ** 2, 1 + K[row, row] - weights @ K[others, row], rtol=1e-3)
    in_float64, in_float32 = (
        Likelihood(Y, np.arange(330) % 2 == 0, some, True).score(kernel) for some in (patches[:1], patches)
    )
    for name in ("cost", "gradient", "information"):
        assert_allclose(getattr(in_float32, name), getattr(in_float64, name), atol=1e-2)
