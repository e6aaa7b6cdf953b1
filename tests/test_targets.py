"""Several targets do not spoil each other, and the model that their groups make is one model."""

import pickle
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from elmfast import CascadedFuzzyCRegressor, ELMRegressor, FuzzyCRegressor, KernelELMRegressor, load, save, to_onnx
from elmfast._data.blocks import Block
from elmfast._data.rows import Rows
from elmfast._report.summary import FitSummary
from elmfast._targets.grouping import divided, group_targets
from elmfast._types import NO_INDICES

N_ROWS = 200
rng = np.random.default_rng(0)
X, NEW = rng.normal(size=(N_ROWS, 4)), rng.normal(size=(50, 4))


def truth(rows, a, b):
    return np.sin(2 * rows[:, a]) + rows[:, b]


def target(a, b, noise=0.05):
    return truth(X, a, b) + noise * rng.normal(size=N_ROWS)


GOOD = np.c_[target(0, 1), target(2, 3)]
NOISE = rng.normal(size=(N_ROWS, 10))
MOSTLY_ZERO = (rng.random((N_ROWS, 20)) < 0.06) * rng.gamma(4, 1, (N_ROWS, 20))
MIXED = np.c_[NOISE[:, :4], GOOD[:, 0], NOISE[:, 4:], GOOD[:, 1]]  # the good ones are 4 and 11


def make(kind):
    return ELMRegressor(40, random_state=0) if kind is ELMRegressor else kind(random_state=0)


@cache
def mixed(kind):
    return make(kind).fit(X, MIXED)


def groups_of(Y):
    return [group.tolist() for group in group_targets(Rows.of(Block.even(X, Y)), True)]


@pytest.mark.parametrize("kind", [ELMRegressor, KernelELMRegressor])
def test_a_good_target_is_fitted_as_if_alone(kind):
    alone, together = make(kind).fit(X, GOOD[:, 1]), mixed(kind)
    assert_allclose(together.predict(NEW)[:, 11], alone.predict(NEW), atol=1e-9)
    assert_allclose(np.array(together.predict_interval(NEW))[..., 11], alone.predict_interval(NEW), atol=1e-9)
    assert together.summary().held_out_rmse[11] == pytest.approx(alone.summary().held_out_rmse)
    assert together.alpha_[11] == pytest.approx(alone.alpha_)


def test_many_targets_are_grouped_with_their_like():
    alike = np.column_stack([target(0, 1) for _ in range(10)])
    assert groups_of(alike) == [list(range(10))]
    for others in (NOISE, MOSTLY_ZERO, alike + rng.normal(size=alike.shape)):
        groups = groups_of(np.c_[GOOD, others])
        assert groups[:2] == [[0], [1]]
        assert len(groups) <= 8


def test_bad_values_in_many_targets_cost_the_others_few_rows():
    bad = rng.random((N_ROWS, 12)) < 0.03
    bad[:, :3] = False
    for group in groups_of(np.where(bad, 999, np.column_stack([target(0, 1) for _ in range(12)]))):
        assert bad[:, group].any(axis=1).mean() <= bad[:, group].mean(axis=0).min() + 0.03


def test_a_bad_value_is_rejected_for_its_own_target_alone():
    Y = GOOD.copy()
    Y[7, 1] = 99999
    model = KernelELMRegressor().fit(X, Y)
    assert model.loss_ == {0: "squared", 1: "correntropy"}
    assert np.flatnonzero(model.robust_weights_ == 0).tolist() == model.summary().rejected_rows.tolist() == [7]
    assert "Target 1: Rejected rows: 7." in model.summary().decisions


def test_the_fitted_values_rebuild_the_model():
    model = mixed(ELMRegressor)
    names = ["alpha", "input_scale", "variable_weights", "input_transform", "target_transform", "direct_links"]
    rebuilt = clone(model).set_params(**{name: getattr(model, f"{name}_") for name in names})
    assert_allclose(clone(rebuilt).fit(X, MIXED).predict(NEW), model.predict(NEW), atol=1e-7)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"alpha": {0: 1.0}}, "alpha has values for 1 targets, but y has 2"),
        ({"alpha": {0: 1.0, 2: 1.0}}, "keys 0 to 1"),
        ({"alpha": {0: 1.0, 1: -1.0}}, "alpha must be"),
        ({"random_state": {0: 1, 1: 2}}, "same for all targets"),
    ],
)
def test_a_bad_dict_is_refused(parameters, message):
    with pytest.raises(ValueError, match=message):
        ELMRegressor(**parameters).fit(X, GOOD)


def test_given_parameters_make_one_fit():
    model = ELMRegressor(40, alpha=0.1, input_scale=1.0).fit(X, MIXED)
    assert model.hidden_layer(NEW).shape == (50, 40)
    assert not hasattr(model, "parts_")


def test_the_layers_and_their_weights_make_the_predictions():
    model = ELMRegressor(30, direct_links=False, target_transform=None, random_state=0).fit(X, MIXED)
    assert_allclose(model.hidden_layer(NEW) @ model.output_weights_ + model.intercept_, model.predict(NEW), atol=1e-8)


@pytest.mark.parametrize("n_first", [1, 120])
def test_each_group_streams_as_if_alone(n_first, tmp_path):
    Y = np.c_[NOISE[:, 0], GOOD[:, 0]]
    Y[190, 0] = 99999
    together, alone = (ELMRegressor(20, forgetting=0.999, random_state=0) for _ in range(2))
    for model, targets in ((together, Y), (alone, Y[:, 1])):
        (model.fit if n_first > 1 else model.partial_fit)(X[:n_first], targets[:n_first])
        model.partial_fit(X[n_first:180], targets[n_first:180])
    save(together, tmp_path / "model.npz")
    together = load(tmp_path / "model.npz").partial_fit(X[180:], Y[180:])
    assert_allclose(together.predict(NEW)[:, 1], alone.partial_fit(X[180:], Y[180:, 1]).predict(NEW), atol=1e-8)
    assert together.summary().rejected_rows.tolist() == [10]


@pytest.mark.parametrize("kind", [ELMRegressor, KernelELMRegressor])
def test_it_is_saved_pickled_and_exported(kind, tmp_path):
    model = mixed(kind)
    save(model, tmp_path / "model.npz")
    for twin in (load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(twin.predict_interval(NEW), model.predict_interval(NEW))
        assert twin.alpha_ == model.alpha_
    runtime = pytest.importorskip("onnxruntime")
    session = runtime.InferenceSession(to_onnx(model).SerializeToString())
    assert_allclose(session.run(None, {session.get_inputs()[0].name: NEW})[0], model.predict(NEW), atol=1e-7)


def test_many_unlike_targets_do_not_share_a_fit():
    pairs = [(a, b) for a in range(4) for b in range(4) if a != b]
    Y, truths = (np.column_stack([truth(rows, *pair) for pair in pairs]) for rows in (X, NEW))
    Y = Y + np.resize([0.02, 0.5], 12) * np.random.default_rng(1).normal(size=Y.shape)
    errors = np.std(KernelELMRegressor().fit(X, Y).predict(NEW) - truths, axis=0)
    alone = np.std([KernelELMRegressor().fit(X, y).predict(NEW) for y in Y.T] - truths.T, axis=1)
    assert (errors < 1.3 * alone).all()


def test_a_group_divides_if_its_fit_finds_some_targets_much_clearer():
    def parts(errors):
        summary = FitSummary(NO_INDICES, NO_INDICES, held_out_rmse=np.array(errors), mean_rmse=np.array([1, 10, 1.0]))
        return [part.tolist() for part in divided(np.array([2, 5, 7]), summary)]

    assert parts([0.1, 1.2, 0.11]) == []
    assert parts([0.1, 3.0, 0.11]) == [[2, 7], [5]]


@pytest.mark.parametrize("kind", [CascadedFuzzyCRegressor, FuzzyCRegressor])
def test_noisy_targets_do_not_blur_the_regimes_of_a_clear_one(kind):
    rng = np.random.default_rng(0)
    rows = rng.uniform(-2, 2, (1600, 4))
    clear = np.where(rows[:, 0] > 0, 2 * rows[:, 1] + 3, rows[:, 2] - rows[:, 1]) + 0.05 * rng.normal(size=1600)
    Y = np.c_[clear, rng.normal(size=(1600, 3))]
    errors = np.std(make(kind).fit(rows[:600], Y[:600]).predict(rows[600:]) - Y[600:], axis=0)
    assert errors[0] < 1.1 * np.std(make(kind).fit(rows[:600], clear[:600]).predict(rows[600:]) - clear[600:])
    assert errors[1:].max() < 1.1


@pytest.mark.parametrize("kind", [ELMRegressor, KernelELMRegressor])
def test_replicates_of_one_target_share_a_fit_as_good_as_their_own(kind):
    Y = truth(X, 0, 1)[:, None] + 0.2 * np.random.default_rng(2).normal(size=(N_ROWS, 40))
    model = kind(random_state=0).fit(X, Y)
    alone = [kind(random_state=0).fit(X, y).predict(NEW) for y in Y.T[:5]]
    assert not isinstance(model.alpha_, dict)
    assert np.std(model.predict(NEW).T[:5] - truth(NEW, 0, 1)) < 1.15 * np.std(alone - truth(NEW, 0, 1))


def test_mixtures_of_a_few_signals_are_grouped_by_their_noise_alone():
    rng = np.random.default_rng(3)
    mixing = rng.normal(size=(4, 48))
    Y = X @ (mixing / np.linalg.norm(mixing, axis=0)) + np.resize([0.05, 1.0], 48) * rng.normal(size=(N_ROWS, 48))
    groups = groups_of(Y)
    assert len(groups) <= 6
    assert all(len({target % 2 for target in group}) == 1 for group in groups)


@pytest.mark.parametrize("kind", [ELMRegressor, KernelELMRegressor])
def test_targets_that_are_fitted_side_by_side_get_the_same_models(kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 4))
    Y = np.sin(X @ rng.normal(size=(4, 6))) + rng.normal(0, 0.1, (200, 6))
    in_turn, side_by_side = (kind(random_state=0, n_threads=count).fit(X, Y).predict(X) for count in (1, 3))
    assert_allclose(side_by_side, in_turn, atol=1e-8)
