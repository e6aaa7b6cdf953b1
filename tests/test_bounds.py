"""A tuned regressor's predictions end where its target does."""

import numpy as np
import pytest
from catalogue import each, make
from cross.run_onnx import run_graph
from numpy.testing import assert_allclose

from elmfast import load, save, to_onnx

rng = np.random.default_rng(0)
X, NEW = rng.normal(size=(400, 3)), 2 * rng.normal(size=(500, 3))
FREE = 50 + 40 * X[:, 0] + 10 * X[:, 1] * X[:, 2] + 3 * rng.normal(size=400)
PERCENT = FREE.clip(0, 100)


@each(["KernelELMRegressor", "ELMRegressor", "RandomScaleELMRegressor", "AutoencoderELMRegressor"])
def test_a_target_ends_where_it_piles_up(name, tmp_path):
    model = make(name).fit(X, PERCENT)
    assert model.bounds_.tolist() == [[0], [100]]
    save(model, tmp_path / "model.npz")
    for predictions in (
        load(tmp_path / "model.npz").predict(NEW),
        run_graph(to_onnx(model).SerializeToString(), {"X": NEW})[0],
    ):
        assert_allclose(predictions, model.predict(NEW), atol=1e-4)
        assert (predictions.min(), predictions.max()) == (0, 100)
    assert make(name, bounds=None).fit(X, PERCENT).predict(NEW).min() < 0


@each(["KernelELMRegressor", "ELMRegressor"])
def test_a_trend_carries_on_through_zero(name):
    rows = np.c_[np.linspace(0, 10, 400), X]
    y = np.abs(2 * rows[:, 0] + 0.1 * np.random.default_rng(1).normal(size=400))
    assert_allclose(make(name).fit(rows, y).predict([[-5, 0, 0, 0], [20, 0, 0, 0]]), [-10, 40], atol=0.5)


def test_given_bounds_hold_for_each_target():
    predictions = make("ELMRegressor", bounds={0: (None, 60), 1: (20, 30)}).fit(X, np.c_[FREE, FREE]).predict(NEW)
    assert predictions.max(axis=0).tolist() == [60, 30]
    assert predictions[:, 0].min() < 0 < 20 == predictions[:, 1].min()


@pytest.mark.parametrize("bounds", [(1, 0), 5, (1, 2, 3), "none", ([0, 0], [1, 1])], ids=str)
def test_bad_bounds_are_refused(bounds):
    with pytest.raises(ValueError, match="bounds must be"):
        make("ELMRegressor", bounds=bounds).fit(X, FREE)


@pytest.mark.parametrize(("bounds", "passes"), [("auto", True), ((0, 100), False)])
def test_a_streamed_value_lifts_the_limit_that_it_crosses_unless_the_user_gave_it(bounds, passes):
    model, row = make("ELMRegressor", bounds=bounds).fit(X, PERCENT), np.argmax(PERCENT)
    assert model.partial_fit(X[[row]], [100]).predict(NEW).max() == 100
    predictions = model.partial_fit(X[[row]], [101]).predict(NEW)
    assert (predictions.max() > 100, predictions.min()) == (passes, 0)
