"""A skewed target is fitted on a logarithmic scale where that wins, and no fit loses to a linear one."""

import numpy as np
import onnxruntime
import pytest
from catalogue import make
from numpy.testing import assert_allclose

import elmfast
from elmfast._stages.warp import Warp

MODELS = ["KernelELMRegressor", "RandomScaleELMRegressor", "ELMRegressor"]


def prices(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 5))
    mean = np.exp(0.5 * X[:, 0] + 0.4 * X[:, 1] - 0.3 * X[:, 2] + 0.3 * np.sin(2 * X[:, 3]))
    return X, mean * rng.lognormal(-0.02, 0.2, n), mean


(X, y, _), (X_TEST, Y_TEST, MEAN) = prices(400), prices(2000, 1)


def error(model, sign=1):
    return np.sqrt(np.mean((sign * model.predict(X_TEST) - MEAN) ** 2))


def test_the_way_back_undoes_the_warp_also_outside_its_range():
    values = np.linspace(-50, 50, 101)[:, None]
    for warp in (Warp(-1.0, 2.0, 1.5), Warp(3.0, -0.5, 2.0)):
        assert_allclose(warp.inverse(warp(values)), values, atol=1e-12)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("name", MODELS)
def test_a_multiplicative_target_gains_and_keeps_its_mean(name, sign):
    model = make(name).fit(X, sign * y)
    assert error(model, sign) < 0.9 * error(make(name, target_transform=None).fit(X, sign * y), sign)
    assert model.predict(X).mean() == pytest.approx(sign * y.mean(), rel=0.01)
    assert "logarithmic" in str(model.summary())
    lower, upper = model.predict_interval(X_TEST)
    assert np.mean((lower <= sign * Y_TEST) & (sign * Y_TEST <= upper)) == pytest.approx(0.9, abs=0.05)
    assert np.abs(model.predict(1e6 * X[:5])).max() < 1e9


@pytest.mark.parametrize("name", MODELS)
def test_a_warped_model_is_rebuilt_saved_and_exported(name, tmp_path):
    model = make(name).fit(X, y)
    names = set(model.get_params()) - {"n_centers", "hidden_weights", "hidden_bias"}
    rebuilt = make(name, **{key: getattr(model, f"{key}_") for key in names if hasattr(model, f"{key}_")}).fit(X, y)
    assert_allclose(rebuilt.predict(X_TEST), model.predict(X_TEST), atol=1e-3)
    elmfast.save(model, tmp_path / "model.npz")
    assert_allclose(elmfast.load(tmp_path / "model.npz").predict_interval(X), model.predict_interval(X))
    session = onnxruntime.InferenceSession(elmfast.to_onnx(model).SerializeToString())
    assert_allclose(session.run(None, {"X": X})[0], model.predict(X), atol=1e-4)


def test_a_stream_carries_the_warp_on():
    model = make("ELMRegressor").fit(X, y)
    before, (more_X, more_y, _) = error(model), prices(1500, 2)
    for start in range(0, 1500, 5):
        model.partial_fit(more_X[start : start + 5], more_y[start : start + 5])
    assert model.target_transform_ is not None
    assert error(model) < before
    lower, upper = model.predict_interval(X_TEST)
    assert np.mean((lower <= Y_TEST) & (upper >= Y_TEST)) == pytest.approx(0.9, abs=0.05)
    assert model.summary().held_out_rmse == pytest.approx(np.std(model.predict(X_TEST) - Y_TEST), rel=0.3)


@pytest.mark.parametrize("name", MODELS)
def test_no_fit_loses_to_the_linear_model_on_its_held_out_rows(name):
    rng = np.random.default_rng(0)
    wide = rng.normal(size=(400, 150))
    summary = make(name).fit(wide, wide @ rng.normal(size=150) + 0.1 * rng.normal(size=400)).summary()
    assert summary.held_out_rmse < 1.05 * summary.linear_rmse < 0.2 * summary.mean_rmse
