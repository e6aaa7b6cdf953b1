"""What must not change a model, on random shapes and settings. The examples are the same in every run."""

import numpy as np
from catalogue import (
    DRAWS_PER_ROW,
    ELM_REGRESSORS,
    ESTIMATORS,
    KERNEL_REGRESSORS,
    REGRESSORS,
    assert_same,
    each,
    make_quick,
    outputs,
    target,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from elmfast import gaussian_gram

seeded = settings(max_examples=12, derandomize=True, deadline=None, database=None)
ORDERLESS = [name for name in ESTIMATORS if name not in DRAWS_PER_ROW]


@st.composite
def problems(draw):
    """Training rows, their target, test rows, and a generator for whatever else the test draws."""
    n_rows, n_inputs = draw(st.integers(20, 150)), draw(st.integers(1, 11))
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    X = rng.normal(size=(n_rows, n_inputs))
    y = np.sin(X @ rng.normal(size=n_inputs)) + rng.normal(0, 0.1, n_rows)
    return X, y - np.median(y) + 1, rng.normal(size=(61, n_inputs)), rng


def quick_fit(name, X, y, sample_weight=None, **parameters):
    return make_quick(name, **parameters).fit(X, target(name, y), sample_weight=sample_weight)


@each(ESTIMATORS)
@seeded
@given(problems())
def test_units_and_offsets_do_not_matter(name, problem):
    X, y, X_test, rng = problem
    factor, shift = 10 ** rng.uniform(-30, 30, X.shape[1]), rng.uniform(-100, 100, X.shape[1])
    y_factor, y_shift = (10 ** rng.uniform(-30, 30), rng.uniform(-100, 100)) if name in REGRESSORS else (1, 0)
    moved = quick_fit(name, (X + shift) * factor, (y + y_shift) * y_factor)
    assert_same(outputs(moved, (X_test + shift) * factor) / y_factor - y_shift, outputs(quick_fit(name, X, y), X_test))


@each(ESTIMATORS)
@seeded
@given(problems(), st.integers(1, 60))
def test_a_rows_output_does_not_depend_on_its_company(name, problem, cut):
    X, y, X_test, _ = problem
    model = quick_fit(name, X, y)
    in_parts = np.concatenate([outputs(model, X_test[:cut]), outputs(model, X_test[cut:][::-1])[::-1]])
    assert_same(in_parts, outputs(model, X_test), 1e-9)


@each(ORDERLESS)
@seeded
@given(problems())
def test_weights_equal_repeated_rows_in_any_order(name, problem):
    X, y, X_test, rng = problem
    counts = rng.integers(0, 4, len(X))
    rows = rng.permutation(np.repeat(np.arange(len(X)), counts))
    assert_same(
        outputs(quick_fit(name, X[rows], y[rows]), X_test), outputs(quick_fit(name, X, y, counts), X_test), 1e-9
    )


@each([*KERNEL_REGRESSORS, *ELM_REGRESSORS])
@seeded
@given(problems(), st.floats(1e-6, 1e6))
def test_weights_and_ridge_scale_together(name, problem, factor):
    X, y, X_test, rng = problem
    weights = 10 ** rng.uniform(-3, 1, len(X))
    plain, scaled = (quick_fit(name, X, y, by * weights, alpha=by * 0.1, loss="squared") for by in (1, factor))
    assert_same(scaled.predict(X_test), plain.predict(X_test), 1e-9)


@each([*KERNEL_REGRESSORS, "ELMRegressor"])
@seeded
@given(problems(), st.integers(1, 9))
def test_the_squared_fit_is_linear_in_its_targets(name, problem, n_targets):
    X, _, X_test, rng = problem
    Y, mix = rng.normal(size=(len(X), n_targets)), rng.normal(size=n_targets)
    together, mixed = (quick_fit(name, X, values, loss="squared").predict(X_test) for values in (Y, Y @ mix))
    assert_same(together @ mix, mixed, 1e-9)


@each(KERNEL_REGRESSORS)
@seeded
@given(problems())
def test_gaussian_models_do_not_notice_a_rotation(name, problem):
    X, y, X_test, rng = problem
    rotation = np.linalg.qr(rng.normal(size=(X.shape[1],) * 2))[0]
    plain, turned = (quick_fit(name, rows, y, standardize=False, loss="squared") for rows in (X, X @ rotation))
    assert_same(turned.predict(X_test @ rotation), plain.predict(X_test), 1e-9)


@settings(seeded, max_examples=60)
@given(problems(), st.lists(st.floats(1e-6, 1e6), min_size=1, max_size=5), st.floats(-1e6, 1e6))
def test_the_gram_matrix_is_accurate_at_any_scales_and_offset(problem, gammas, offset):
    X = problem[0] + offset
    expected = np.mean([np.exp(-gamma * cdist(X, X, "sqeuclidean")) for gamma in gammas], axis=0)
    np.testing.assert_allclose(gaussian_gram(X, X.copy(), gamma=gammas), expected, rtol=0, atol=1e-9)
