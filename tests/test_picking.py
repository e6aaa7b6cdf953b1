"""The ELM's search: picked nodes, the walk to a ridge, and the scale."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from elmfast import ELMRegressor, RandomScaleELMRegressor, load, save
from elmfast._data.rows import Block
from elmfast._solvers.ridge_path import Moments, RidgePath
from elmfast._solvers.statistics import measure_basis
from elmfast._tuning.ridge_walk import by_gcv, walk_ridge

FITTED = "n_hidden alpha input_scale variable_weights input_transform target_transform direct_links picked_nodes"
FITTED += " partners bounds"


def stepped(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, 5))
    return X, np.floor(3 * X[:, 0]) + (X[:, 1] > 0.7) + np.sin(3 * X[:, 2]) + 0.1 * rng.normal(size=n_rows)


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


@pytest.mark.parametrize("activation", ["sigmoid", "tanh"])
def test_picked_nodes_follow_steps(activation):
    picked, plain = (
        ELMRegressor(activation=activation, picked_nodes=each, partners=None, random_state=0).fit(*stepped(1200))
        for each in ("auto", None)
    )
    assert plain.picked_nodes_ is None
    assert rmse(picked, *stepped(2000, 1)) < 0.8 * rmse(plain, *stepped(2000, 1))


def test_noise_earns_hardly_any_node():
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(400, 6))
        y = np.sin(X[:, 0]) + rng.standard_t(4, 400) * (1 + (X[:, 1] > 1))
        picks = ELMRegressor(direct_links=False, loss="squared", random_state=seed).fit(X, y).picked_nodes_
        assert picks is None or picks.shape[1] <= 3


def test_picked_nodes_are_part_of_the_layer(tmp_path):
    X, y = stepped(600)
    model = ELMRegressor(loss="squared", random_state=0).fit(X, y)
    assert model.picked_nodes_.shape[0] == 6
    assert model.hidden_weights_.shape == (5, model.n_hidden_)
    fitted = {name: getattr(model, f"{name}_") for name in FITTED.split()}
    layer = {"hidden_weights": model.hidden_weights_, "hidden_bias": model.hidden_bias_}
    save(model, tmp_path / "model.npz")
    for twin in (
        ELMRegressor(random_state=0, **fitted).fit(X, y),
        ELMRegressor(random_state=1, **fitted | layer).fit(X, y),
        load(tmp_path / "model.npz"),
    ):
        assert_allclose(twin.predict(X), model.predict(X), atol=1e-7)
    with pytest.raises(ValueError, match="counts the picked_nodes"):
        ELMRegressor(**fitted | {"n_hidden": 1}).fit(X, y)
    with pytest.raises(ValueError, match="picked_nodes must have shape"):
        ELMRegressor(20, picked_nodes=np.ones((3, 2))).fit(X, y)


@pytest.mark.parametrize("given", [{"n_hidden": 100}, {"input_scale": 2.0}, {"activation": "relu"}], ids=str)
def test_a_given_layer_gets_no_picked_nodes(given):
    assert ELMRegressor(random_state=0, **given).fit(*stepped(300)).picked_nodes_ is None


@pytest.mark.parametrize("fit_intercept", [False, True])
def test_cholesky_factors_score_a_ridge_as_the_spectrum_does(fit_intercept):
    X, y = stepped(200)
    basis = ELMRegressor(30, alpha=1.0, input_scale=2.0, random_state=0).fit(X, y).basis_
    statistics = measure_basis(basis, Block(X, np.c_[y, y**2], 1.0 + np.arange(200) % 3))
    moments = Moments(statistics, 2, fit_intercept)
    best, cost = RidgePath(moments).best_alpha(), by_gcv(moments)
    assert cost(best) - min(map(cost, moments.alphas[:30])) <= 0.01
    for guess in (best / 100, best * 100):
        assert abs(walk_ridge(moments, cost, guess).cost - cost(best)) < 0.02


def test_tuned_random_scales_take_few_centres_and_can_be_rebuilt():
    X, y = stepped(1100)
    model = RandomScaleELMRegressor(loss="squared", random_state=0).fit(X, y)
    names = ["alpha", "gamma_max", "variable_weights", "linear_weight", "input_transform", "target_transform"]
    fitted = {name: getattr(model, f"{name}_") for name in names}
    rebuilt = RandomScaleELMRegressor(n_centers="fast", random_state=0, **fitted).fit(X, y)
    assert model.n_centers_ == 1024
    assert_allclose(rebuilt.predict(X), model.predict(X), atol=1e-5)
