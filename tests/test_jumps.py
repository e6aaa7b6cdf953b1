"""The rough term's ranks jump where the target does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from elmfast import KernelELMRegressor
from elmfast._stages.ranks import Ranks


def stepped(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 4))
    return X, (X[:, 0] > 0.3) * (2 + np.tanh(X[:, 1])) - (X[:, 2] > -1) + 0.3 * X[:, 3] + rng.normal(0, 0.1, n)


def places(X, y):
    """For each column whose line rises by over a tenth between two neighbouring knots: where."""
    ranks = Ranks.of(X, y.reshape(len(y), -1), np.arange(X.shape[1]))
    return {column: ranks.knots[column, knot] for column, knot in np.argwhere(np.diff(ranks.heights) > 0.1).tolist()}


def test_a_threshold_is_found_whatever_the_units_and_some_bad_values():
    X, y = stepped(3000)
    found = places(X, y)
    assert found[0] == pytest.approx(0.3, abs=0.02)
    assert not found.keys() & {1, 3}
    assert places(X, np.exp(-y)) == found
    assert places(X * 1e-9, y)[0] == pytest.approx(found[0] * 1e-9)
    y[::50] = 99999
    assert places(X, y)[0] == pytest.approx(0.3, abs=0.02)


@pytest.mark.parametrize("noise", [0, 0.05, 0.5])
@pytest.mark.parametrize("curve", [np.abs, np.exp, lambda x: np.sin(9 * x), lambda x: np.tanh(3 * x), np.zeros_like])
def test_a_continuous_response_has_none(curve, noise):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(2000, 4))
    assert not places(X, curve(X[:, 0]) + rng.normal(0, noise, 2000))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n_rows", [1, 2, 5, 600])
def test_the_line_rises_from_0_to_1_also_on_few_rows_and_few_values(n_rows):
    rng = np.random.default_rng(n_rows)
    X = np.floor(rng.random((n_rows, 4)) ** np.array([1, 8, 1, 8]) * [1, 2, 5, 13])
    ranks = Ranks.of(X, rng.normal(size=(4, 14))[np.arange(4), X.astype(int)].sum(axis=1)[:, None], np.arange(4))
    assert ranks.output_width(4) == 4
    assert (np.diff(ranks.heights) >= 0).all()
    assert 0 <= ranks.heights.min() <= ranks.heights.max() <= 1


def test_a_default_fit_follows_steps_and_is_rebuilt():
    (X, y), (Z, t) = stepped(900), stepped(2000, 1)
    model = KernelELMRegressor().fit(X, y)
    assert np.quantile(np.abs(model.predict(Z) - t), 0.99) < 0.35
    names = ["alpha", "gamma", "scale_weights", "variable_weights", "linear_weight", "input_transform", "rough_term"]
    names += ["partners", "bounds"]
    rebuilt = KernelELMRegressor(**{name: getattr(model, name + "_") for name in names}).fit(X, y)
    assert_allclose(rebuilt.predict(Z), model.predict(Z), atol=1e-7)
