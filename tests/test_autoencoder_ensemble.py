"""The autoencoder's default: the ensemble."""

import numpy as np
import pandas as pd
import pytest
from catalogue import assert_same
from cross.run_onnx import run_graph
from sklearn.base import clone
from sklearn.model_selection import LeaveOneOut

from elmfast import AutoencoderELMRegressor, load, save, to_onnx
from elmfast._autoencoder import ensemble
from elmfast._diagnosis.folds import few_folds


def make_frame(n_rows, seed=0):
    """A step, a category that sets a gain, and an idle input."""
    rng = np.random.default_rng(seed)
    heat, flow, idle = rng.normal(size=(3, n_rows))
    grade = rng.integers(5, size=n_rows)
    y = 2 * (heat > 0.3) + np.array([1, -1, 0, 2, -2])[grade] * flow + 0.2 * rng.normal(size=n_rows)
    return pd.DataFrame({"heat": heat, "flow": flow, "idle": idle, "grade": np.array(list("abcde"))[grade]}), y


@pytest.fixture(scope="module")
def model():
    return AutoencoderELMRegressor(random_state=0).fit(*make_frame(350))


@pytest.fixture
def trainings(monkeypatch):
    """A table of 1,000 rows counts as large, and the list counts the rows of each training."""
    counts, lesson = [], ensemble._lesson
    monkeypatch.setattr(ensemble, "_LARGE", 1000)
    monkeypatch.setattr(ensemble, "_lesson", lambda block, *rest: counts.append(len(block.X)) or lesson(block, *rest))
    return counts


def test_it_learns_steps_and_categories_and_knows_its_error(model):
    X, y = make_frame(3000, seed=1)
    error, (lower, upper) = np.std(model.predict(X) - y), model.predict_interval(X, 0.9)
    assert error < 0.33
    assert 0.8 < model.summary().held_out_rmse / error < 1.35
    assert 0.86 < np.mean((lower <= y) & (y <= upper)) < 0.96
    assert model.variable_weights_.argmin() == 2
    assert sum(dict(model.recipe_shares_).values()) == pytest.approx(1)
    assert model.loss_curve_[-1] < model.validation_loss_curve_[-1] < model.validation_loss_curve_[0] / 5


def test_the_members_are_linear_in_the_hidden_layer(model):
    X, _ = make_frame(50, seed=2)
    last = model.basis_.layers[-1]
    expected = model.hidden_layer(X) @ np.vstack(last[:, :-1]) + last[:, -1].sum(axis=0)
    assert_same(model._apply(model.basis_, X), expected, 1e-12)


def test_a_new_level_is_a_guess_among_the_others(model):
    rows = pd.DataFrame({"heat": 1.0, "flow": 1.0, "idle": 0.0, "grade": ["d", "new", "e"]})
    assert (np.diff(model.predict(rows)) < 0).all()
    assert model.in_domain(rows).tolist() == [True, False, True]


def test_a_large_table_is_judged_whole_and_predicts_in_float32(trainings, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 3))
    truth = np.sin(2 * X[:, 0]) * X[:, 1]
    y = 1e30 * (truth + 0.1 * rng.normal(size=5000))
    y[1234] = 1e35
    model = AutoencoderELMRegressor((15, 15), n_members=2, random_state=0).fit(X, y)
    assert model.summary().rejected_rows.tolist() == [1234]
    assert len(trainings) <= 2
    assert 4990 <= trainings[-1] < 5000  # a verdict on a spoilt model may also take a few good rows
    assert np.std(model.predict(X) / 1e30 - truth) < 0.06
    assert model.basis_.dtype == "float32"
    save(model, tmp_path / "model.npz")
    assert np.array_equal(load(tmp_path / "model.npz").predict(X), model.predict(X))
    assert_same(run_graph(to_onnx(model).SerializeToString(), {"X": 3 * X})[-1], model.predict(3 * X), 2e-5)


def test_groups_are_held_out_together():
    """The inputs name the batch, and the target is the batch's own luck."""
    rng = np.random.default_rng(0)
    batches = np.tile(np.arange(40), 5)
    X, y = rng.normal(size=(40, 4))[batches] + 0.2 * rng.normal(size=(200, 4)), rng.normal(size=40)[batches]
    summary = AutoencoderELMRegressor(random_state=0).fit(X, y, groups=batches).summary()
    assert 0.85 < summary.held_out_rmse / y.std() < 1.15


def test_many_folds_are_merged_without_a_leak():
    merged = few_folds(list(LeaveOneOut().split(range(23))))
    assert len(merged) == 5
    assert np.array_equal(np.concatenate([test for _, test in merged]), range(23))
    assert all(np.array_equal(np.sort(np.append(*fold)), range(23)) for fold in merged)


@pytest.mark.parametrize("setting", [{"supervision": 0}, {"variable_weights": None}, {"pretrain_epochs": 5}])
def test_a_setting_of_the_paper_asks_for_the_papers_model(setting):
    X, y = make_frame(30)
    single = AutoencoderELMRegressor(n_members=1, calibrate=False, random_state=0, **setting).fit(X, y)
    with pytest.warns(UserWarning, match=f"{next(iter(setting))} .* n_members=1"):
        chosen = clone(single).set_params(n_members="auto").fit(X, y)
    assert np.array_equal(chosen.encoder_.stages[-1].weights, single.encoder_.stages[-1].weights)
    with pytest.raises(ValueError, match=f"{next(iter(setting))} .* n_members=1"):
        AutoencoderELMRegressor(n_members=4, **setting).fit(X, y)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "setting",
    [
        {"dropout": 0.01},
        {"learning_rate": 0.02},
        {"weight_decay": 1e-5},
        {"hidden_layer_sizes": (31, 15)},
        {"finetune_epochs": 40},
        {"finetune_batch_size": 64},
        {"tol": 1e-4},
    ],
    ids=str,
)
def test_a_setting_that_both_models_have_keeps_the_ensemble(model, setting):
    changed, (new, truth) = clone(model).set_params(**setting).fit(*make_frame(350)), make_frame(500, 1)
    assert sum(share for _, share in changed.recipe_shares_) == pytest.approx(1)
    assert np.array_equal(changed.predict(new), model.predict(new)) == ("tol" in setting)
    assert np.std(changed.predict(new) - truth) < 1.15 * np.std(model.predict(new) - truth)


def test_a_diverging_member_is_reported():
    with pytest.raises(ValueError, match=r"diverged .* lower learning_rate"):
        AutoencoderELMRegressor(learning_rate=1e4, random_state=0).fit(*make_frame(100))


def test_it_gives_way_to_a_line_that_a_warp_would_hide():
    rng = np.random.default_rng(0)
    X = rng.lognormal(sigma=1.5, size=(600, 3))
    y = X[:, 0] * (1 + 0.01 * rng.normal(size=600))
    model = AutoencoderELMRegressor(random_state=0).fit(X[:300], y[:300])
    assert model.summary().held_out_rmse < 1.5 * model.summary().linear_rmse
    assert model.score(X[300:], y[300:]) > 0.999
