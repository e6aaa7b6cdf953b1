"""Thresholds at which the target jumps, and the ranks that jump with it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from elmfast import KernelELMRegressor
from elmfast._diagnosis.jumps import find_jumps
from elmfast._stages.ranks import Jump, Ranks

NUMBERS = np.zeros(4, bool)


def stepped(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 4))
    return X, (X[:, 0] > 0.3) * (2 + np.tanh(X[:, 1])) - (X[:, 2] > -1) + 0.3 * X[:, 3] + rng.normal(0, 0.1, n)


def places(X, y, is_code=NUMBERS):
    return [(jump.column, jump.below, jump.above) for jump in find_jumps(X, y.reshape(len(y), -1), is_code)]


def test_thresholds_are_found_whatever_the_units_and_some_bad_values():
    X, y = stepped(3000)
    found = places(X, y)
    assert_allclose(found, [(0, 0.3, 0.3), (2, -1, -1)], atol=0.02)
    assert places(X, np.exp(-y)) == found
    assert_allclose(places(X * 1e-9, y), np.multiply(found, [1, 1e-9, 1e-9]))
    y[::50] = 99999
    assert_allclose(places(X, np.column_stack([y, X[:, 1]])), found, atol=0.02)


@pytest.mark.parametrize("noise", [0, 0.05, 0.5])
@pytest.mark.parametrize("curve", [np.abs, np.exp, lambda x: np.sin(9 * x), lambda x: np.tanh(3 * x), np.zeros_like])
def test_a_continuous_response_has_none(curve, noise):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(2000, 4))
    assert not places(X, curve(X[:, 0]) + rng.normal(0, noise, 2000))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(20))
def test_columns_of_few_values_and_codes(seed):
    rng = np.random.default_rng(seed)
    X = np.floor(rng.random((600, 4)) ** rng.choice([1, 8], 4) * rng.integers(1, 14, 4))
    y = rng.normal(size=(4, 14))[np.arange(4), X.astype(int)].sum(axis=1)
    jumps = find_jumps(X, y[:, None], np.arange(4) == 3)
    assert all(jump.column < 3 and jump.above >= jump.below + 1 and 1 < jump.length <= 30 for jump in jumps)


def test_ranks_rise_at_a_jump():
    X = np.linspace([0, 0], [1, 1], 1001)
    ranks = Ranks.of(X, np.arange(2)).with_jumps([Jump(1, 0.4, 0.401, 3.0)])
    assert ranks.output_width(2) == 2
    assert_allclose(ranks(X), np.column_stack([X[:, 0], (X[:, 1] + 3 * (X[:, 1] > 0.4005)) / 4]), atol=1e-3)


def test_a_default_fit_follows_steps_and_is_rebuilt():
    (X, y), (Z, t) = stepped(900), stepped(2000, 1)
    model = KernelELMRegressor().fit(X, y)
    assert np.quantile(np.abs(model.predict(Z) - t), 0.99) < 0.35
    names = ["alpha", "gamma", "scale_weights", "variable_weights", "linear_weight", "input_transform", "rough_term"]
    rebuilt = KernelELMRegressor(**{name: getattr(model, name + "_") for name in names}).fit(X, y)
    assert_allclose(rebuilt.predict(Z), model.predict(Z), atol=1e-7)
