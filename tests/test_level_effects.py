"""Categories of many levels: their effects are learned, and leak no row's own target."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from elmfast import ELMRegressor
from elmfast._data.inputs import read_raw
from elmfast._data.survey import Reading, encode_training


def batches(n_rows, n_levels, strength=1.0):
    rng = np.random.default_rng(0)
    batch, flow = rng.integers(n_levels, size=n_rows), rng.normal(size=n_rows)
    y = 3 * flow + strength * rng.normal(size=n_levels)[batch] + rng.normal(0, 0.3, n_rows)
    return pd.DataFrame({"flow": flow, "batch": [f"b{number}" for number in batch]}), y


def effects(X, y, sample_weight=None, groups=None):
    """As the training rows are told them."""
    raw, vocabulary = read_raw(X, y, sample_weight)
    return encode_training(raw, vocabulary, Reading(), groups)[0].load().X[:, -1]


@pytest.mark.parametrize(("strength", "most_error"), [(1, 0.5), (0, 0.33)])
def test_hundreds_of_levels_are_learned_with_honest_errors(strength, most_error):
    X, y = batches(3000, 300, strength)
    model = ELMRegressor(random_state=0).fit(X[:1500], y[:1500])
    error = np.sqrt(np.mean((model.predict(X[1500:]) - y[1500:]) ** 2))
    assert error < most_error
    assert 0.92 < model.summary().held_out_rmse / error < 1.25
    assert model.schema_.n_encoded == 10


def test_a_row_is_not_told_its_own_target():
    X, y = batches(1000, 200)
    assert abs(effects(X, y + 3 * (np.arange(1000) == 7))[7] - effects(X, y)[7]) < 0.01


def test_nor_that_of_its_copy_or_its_group():
    X, y = batches(1000, 200)
    twice, bump = pd.concat([X, X]), 3 * (np.arange(2000) % 1000 == 7)
    for rows, groups in [
        (twice, None),
        (twice.assign(flow=twice.flow + np.arange(2000) * 1e-6), np.arange(2000) % 1000),
    ]:
        before, after = (effects(rows, np.tile(y, 2) + change, groups=groups)[7] for change in (0, bump))
        assert abs(after - before) < 0.02


def test_the_effects_depend_on_neither_order_nor_units():
    X, y = batches(1000, 200)
    assert_allclose(effects(X.assign(flow=1000 * X.flow + 7)[::-1], 1e6 * y[::-1] + 5)[::-1], effects(X, y), atol=1e-9)


def test_a_bad_lab_value_does_not_carry_its_level():
    X, y = batches(1000, 200)
    assert np.corrcoef(effects(X, y), effects(X, np.where(np.arange(1000) == 7, 99999, y)))[0, 1] > 0.9


def test_a_category_alone_on_rows_sorted_by_class():
    X, y = batches(2000, 100, strength=9)
    X, y = X[["batch"]].iloc[np.argsort(y)], np.sort(y) > 0
    assert np.corrcoef(effects(X, y), y)[0, 1] > 0.7


def test_chunks_give_the_same_effects():
    X, y = batches(1000, 200)
    Y = np.column_stack([y * k + np.sin(k * y) for k in range(6)])
    assert_allclose(effects(pytest.importorskip("dask.dataframe").from_pandas(X, 3), Y), effects(X, Y), atol=1e-9)
