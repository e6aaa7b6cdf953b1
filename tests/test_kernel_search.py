"""The default kernel: what it learns of steps, categories and spectra, what it drops, and where its search starts."""

import numpy as np
import pytest
from catalogue import assert_same
from numpy.testing import assert_allclose
from sklearn.linear_model import RidgeCV

from elmfast import (
    CoarseToFineELMRegressor,
    ELMRegressor,
    KernelELMRegressor,
    RandomScaleELMRegressor,
    load,
    reference,
    save,
    to_onnx,
)
from elmfast._tuning.patches import scouting_patches, split_into_patches

FITTED = "alpha gamma scale_weights variable_weights linear_weight input_transform rough_term"


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def errors(X, truth, n, noise, *models):
    y = truth[:n] + noise * np.random.default_rng(1).normal(size=n)
    return [rmse(model.fit(X[:n], y), X[n:], truth[n:]) for model in models]


def steps(n):
    X = np.random.default_rng(0).random((n, 5))
    return X, (X[:, 0] > 0.3) + np.floor(3 * X[:, 1]) + np.sin(3 * X[:, 2])


def spectra(n):
    """A faint band under a strong baseline, and a target that bends."""
    rng, axis = np.random.default_rng(0), np.linspace(0, 1, 60)
    bands = np.exp(-(((axis - np.linspace(0.2, 0.8, 4)[:, None]) / 0.15) ** 2))
    amounts = rng.normal(size=(n, 4))
    X = 0.01 * amounts @ bands + rng.normal(size=(n, 2)) @ [axis**0, axis] + 1e-4 * rng.normal(size=(n, 60))
    return X, amounts[:, 1] + 0.5 * amounts[:, 2] ** 2


def test_the_rough_term_follows_steps_and_is_dropped_from_a_smooth_table():
    models = KernelELMRegressor(loss="squared"), KernelELMRegressor(loss="squared", rough_term=False)
    rough, smooth = errors(*steps(1400), 400, 0.05, *models)
    assert rough < 0.85 * smooth
    X = steps(300)[0]
    model = KernelELMRegressor().fit(X, np.sin(4 * X[:, 0]) * np.exp(X[:, 1]) + 0.001 * np.cos(1e4 * X[:, 4]))
    assert model.rough_term_ is None
    assert model.variable_weights_[2:].max() < 0.01 * model.variable_weights_[:2].min()


@pytest.mark.parametrize("given", [{"gamma": 0.1}, {"variable_weights": None}, {"scale_weights": [1, 0.1]}], ids=str)
def test_beside_a_given_shape_the_rough_term_must_be_asked_for(given):
    plain, asked = KernelELMRegressor(**given), KernelELMRegressor(rough_term=True, **given)
    smooth, rough = errors(*steps(600), 200, 0.05, plain, asked)
    assert plain.rough_term_ is None
    assert rough < 0.9 * smooth


def test_the_tuned_model_is_the_documented_formula():
    X, n = steps(250)[0], 200
    y = np.abs(X[:, 0] - 0.3) + np.abs(X[:, 1] - X[:, 2]) + np.sin(3 * X[:, 3])  # the ranks have no jump then
    model = KernelELMRegressor(input_transform=False, loss="squared").fit(X[:n], y[:n])
    U, Q, rough = (X - X[:n].mean(axis=0)) / X[:n].std(axis=0), reference.ranks(X, X[:n]), model.rough_term_
    V, linear = U * model.variable_weights_, U * (model.variable_weights_ != 0)
    K = reference.gaussian_gram(V, V[:n], gamma=model.gamma_, weights=model.scale_weights_)
    K += reference.term_gram(Q, Q[:n], power=1, metric=rough[:5], categories=False, gamma=[1, 8], weights=rough[5:])
    K += model.linear_weight_ * linear @ linear[:n].T
    system = np.block([[K[:n] + model.alpha_ * np.eye(n), np.ones((n, 1))], [np.ones(n), 0]])
    solved = np.linalg.solve(system, np.append(y[:n], 0))
    assert_allclose(model.predict(X[n:]), K[n:] @ solved[:-1] + solved[-1], atol=1e-6)


@pytest.mark.parametrize("Model", [KernelELMRegressor, ELMRegressor, RandomScaleELMRegressor])
def test_spectra_are_whitened(Model):
    ours, linear = errors(*spectra(500), 150, 0.05, model := Model(random_state=0), RidgeCV(np.logspace(-9, 0, 10)))
    assert len(model.input_transform_) > 4
    assert ours < 0.6 * linear


@pytest.mark.parametrize("table", [steps, spectra])
def test_each_term_survives_rebuilding_saving_and_export(table, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    X, y = table(200)
    y, new = y[:150] + 0.05 * np.sin(np.arange(150) ** 2), 1.2 * X[150:]
    model = KernelELMRegressor(loss="squared").fit(X[:150], y)
    rebuilt = KernelELMRegressor(**{name: getattr(model, f"{name}_") for name in FITTED.split()}).fit(X[:150], y)
    save(rebuilt, tmp_path / "model.npz")
    assert_same(load(tmp_path / "model.npz").predict(new), model.predict(new))
    session = runtime.InferenceSession(to_onnx(model).SerializeToString())
    assert_same(session.run(None, {session.get_inputs()[0].name: new})[0].ravel(), model.predict(new))


@pytest.mark.parametrize(
    ("n_inputs", "function"),
    [
        (1, lambda X: np.sin(150 * X[:, 0])),
        (4, lambda X: np.sin(100 * X[:, 2]) + 3 * X[:, 0]),
        (2, lambda X: np.sin(25 * X[:, 0]) * np.sin(25 * X[:, 1])),
    ],
    ids=["alone", "among others", "in two inputs"],
)
def test_a_fast_oscillation_is_not_taken_for_noise(n_inputs, function):
    X = np.random.default_rng(0).random((800, n_inputs))
    assert errors(X, function(X), 450, 0.02, KernelELMRegressor())[0] < 0.15


def test_a_few_inputs_are_found_among_more_than_there_are_rows():
    X = np.random.default_rng(0).normal(size=(500, 400))
    assert errors(X, np.sin(X[:, 7]) + 0.3 * X[:, 20] + X[:, 300] ** 2, 200, 0.1, KernelELMRegressor())[0] < 0.2


def test_an_input_that_moves_only_outside_the_searchs_rows_is_learned(monkeypatch):
    monkeypatch.setattr(
        "elmfast._tuning.kernel_search.split_into_patches", lambda U: [np.flatnonzero(U[:, 5] == U[:, 5].min())]
    )
    X = np.column_stack([steps(300)[0], np.arange(300) % 30 == 0])
    y = np.sin(3 * X[:, 0]) + X[:, 5] + 0.05 * np.sin(np.arange(300) ** 2)
    model, flagged = KernelELMRegressor(loss="squared").fit(X, y), np.column_stack([X[:, :5], np.ones(300)])
    assert rmse(model, flagged, np.sin(3 * X[:, 0]) + 1) < 0.15


def test_a_flag_that_halves_the_rows_is_not_hidden_by_the_patches():
    X = np.random.default_rng(0).random((1500, 8))
    X[:, 7] = np.arange(1500) % 2
    X[:, 4:7] += 3 * X[:, [7]]
    assert errors(X, np.sin(12 * X[:, 0]) + 10 * X[:, 7], 1024, 0.1, KernelELMRegressor())[0] < 0.05


def test_noise_that_a_group_shares_is_not_taken_for_signal():
    rng = np.random.default_rng(0)
    X, groups = rng.normal(size=(580, 4)), rng.permutation(np.repeat(np.arange(80), 4))
    truth = np.sin(2 * X[:, 0]) + 0.7 * X[:, 1]
    y = truth[:80] + rng.normal(0, 0.4, 80)
    scans = X[groups] + rng.normal(0, 0.02, (320, 4)), y[groups] + rng.normal(0, 0.02, 320)
    copied, single = KernelELMRegressor().fit(*scans, groups=groups), KernelELMRegressor().fit(X[:80], y)
    assert rmse(copied, X[80:], truth[80:]) < 1.2 * rmse(single, X[80:], truth[80:])


def test_exact_zeros_beside_a_step_do_not_make_the_fit_swing():
    for seed in range(4):
        X = np.random.default_rng(seed).normal(size=(620, 2))
        truth = 10.0 * (X[:, 0] + 0.5 * X[:, 1] > 1.7)
        assert errors(X, truth, 120, 0, KernelELMRegressor(target_transform=None))[0] < truth.std()


def test_a_search_in_float32_does_not_depend_on_units_or_order():
    (X, y), rng = steps(1050), np.random.default_rng(2)
    X[:, 2], y = np.exp(4 * X[:, 2]), y + 0.2 * rng.normal(size=1050)
    moved, order = (X + rng.uniform(-100, 100, 5)) * 10 ** rng.uniform(-30, 30, 5), rng.permutation(1050)
    plain, other = KernelELMRegressor().fit(X, y), KernelELMRegressor().fit(moved[order], 7 * y[order])
    for name in FITTED.split():
        assert_allclose(getattr(other, f"{name}_"), getattr(plain, f"{name}_"), rtol=1e-9)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (KernelELMRegressor(rough_term=[1, 1]), "rough_term must have shape"),
        (KernelELMRegressor(rough_term=[1, 1, 1, 1, 1, 0, 0]), "cannot both be 0"),
        (CoarseToFineELMRegressor(rough_term=True), "rough_term is for KernelELMRegressor"),
    ],
)
def test_a_bad_rough_term_is_named(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*steps(30))


@pytest.mark.parametrize("n_rows", [3, 512, 513, 1025, 2100, 4096, 4097, 30_000])
def test_patches_are_disjoint_bounded_and_compact(n_rows):
    U = np.random.default_rng(0).random((n_rows, 2))
    patches = split_into_patches(U)
    covered, small = np.concatenate(patches), np.concatenate(scouting_patches(U, patches))
    assert len(set(covered)) == len(covered) >= min(n_rows, 3400)
    assert len(set(small) & set(covered)) == len(small) <= 2300
    assert max(map(len, patches)) <= 512
    assert len(patches) == 1 or U[patches[-1]].var(axis=0).sum() < 0.8 * U.var(axis=0).sum()
