"""The stacked autoencoder and the regressor on it."""

import _thread
import threading

import numpy as np
import pytest
from cross.run_onnx import run_graph
from sklearn.linear_model import LinearRegression

from elmfast import AutoencoderELMRegressor, ELMRegressor, StackedAutoencoder, to_onnx
from elmfast.reference import autoencoder as reference

QUICK = {"hidden_layer_sizes": (16, 8), "pretrain_epochs": 5, "finetune_epochs": 100, "random_state": 0}
PAPER = {"pretrain_epochs": 100, "pretrain_batch_size": 80, "finetune_epochs": 1000, "finetune_batch_size": 8}


def make_rows(n_rows, n_inputs=4, noise=0.1, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_inputs))
    return X, np.sin(2 * X[:, 0]) + 0.5 * X[:, 1] ** 2 + noise * rng.normal(size=n_rows)


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def layers_of(encoder):
    return [(stage.weights, stage.bias) for stage in encoder.stages[1:]]


@pytest.mark.parametrize(
    ("supervision", "activation", "choice", "cross_entropy"),
    [
        (0.3, "sigmoid", "auto", True),
        (0.0, "sigmoid", "auto", False),
        (0.3, "tanh", "auto", False),
        (0.0, "sigmoid", "cross_entropy", True),
        (0.3, "sigmoid", "squared", False),
    ],
)
def test_pretraining_is_the_joint_loss_on_the_unit_range(supervision, activation, choice, cross_entropy):
    X, y = make_rows(50)
    X, y = 30 * X + 5, 100 * y
    settings = {"supervision": supervision, "activation": activation, "reconstruction_loss": choice}
    epochs = {"pretrain_epochs": 3, "pretrain_batch_size": 16, "finetune_epochs": 0}
    model = StackedAutoencoder(6, learning_rate=0.02, random_state=0, **settings, **epochs).fit(X, y)

    rng, sigmoid = np.random.default_rng(0), activation == "sigmoid"
    terms = [(X, 1 - supervision, cross_entropy), (y[:, None], supervision, True)][: 1 + (supervision > 0)]
    terms = [((A - A.min(axis=0)) / np.ptp(A, axis=0), *rest) for A, *rest in terms]
    encoder = rng.standard_normal((4, 6)) * (1 + sigmoid) / 2, np.zeros(6)
    outputs = rng.standard_normal((6, 3 + len(terms))) / np.sqrt(6)
    start, scaled = [encoder, (outputs, -0.5 * sigmoid * outputs.sum(axis=0))], (X - X.mean(axis=0)) / X.std(axis=0)
    orders = [rng.permutation(50) for _ in range(3)]
    layers, losses = reference.train_network(
        start, scaled, terms, orders=orders, batch_size=16, learning_rate=0.02, activation=activation
    )
    np.testing.assert_allclose(model.pretrain_loss_curves_[0], losses, rtol=1e-10)
    np.testing.assert_allclose(model.transform(X), reference.encode(scaled, layers[:1], activation), atol=1e-10)


def test_supervision_keeps_what_matters_to_the_target():
    """The target follows a faint direction, which reconstruction alone throws away."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 2)) @ rng.normal(size=(2, 8)) + 0.2 * rng.normal(size=(500, 8))
    y = X @ np.linalg.svd(X, full_matrices=False)[2][-1]
    X, y = ((A - A.min(axis=0)) / np.ptp(A, axis=0) for A in (X, y))
    epochs = {"pretrain_epochs": 100, "pretrain_batch_size": 32, "finetune_epochs": 0, "finetune_batch_size": 32}
    for supervision, low, high in [(0, 0, 0.3), (0.9, 0.7, 1)]:
        settings = {"hidden_layer_sizes": (2,), "supervision": supervision, "learning_rate": 0.03, **epochs}
        plain = reference.stacked_autoencoder(X, y[:, None], rng=np.random.default_rng(0), **settings)
        for codes in (StackedAutoencoder(random_state=0, **settings).fit_transform(X, y), reference.encode(X, plain)):
            assert low <= LinearRegression().fit(codes, y).score(codes, y) <= high


def test_plain_autoencoder_needs_no_target():
    X, y = make_rows(100)
    model = StackedAutoencoder((5, 3), supervision=0, finetune_epochs=0, random_state=0)
    codes = model.fit_transform(X)
    assert codes.shape == (100, 3)
    assert all(curve[-1] < curve[0] / 2 for curve in model.pretrain_loss_curves_)
    np.testing.assert_array_equal(model.fit_transform(X, y), codes)
    np.testing.assert_array_equal(model.set_params(finetune_epochs="auto").fit_transform(X), codes)
    for settings in ({}, {"supervision": 0, "finetune_epochs": 5}):
        with pytest.raises(ValueError, match="supervision=0 and finetune_epochs=0"):
            StackedAutoencoder(**settings).fit(X)


def test_set_output_names_the_codes():
    pd = pytest.importorskip("pandas")
    X, y = make_rows(40)
    frame = pd.DataFrame(X, columns=list("abcd"), index=range(100, 140))
    codes = StackedAutoencoder(**QUICK).set_output(transform="pandas").fit_transform(frame, y)
    assert list(codes.columns) == [f"stackedautoencoder{i}" for i in range(8)]
    assert codes.index.equals(frame.index)


def test_early_stopping_ends_at_the_best_epoch():
    X, y = make_rows(120, 10, noise=0.5)
    settings = {"learning_rate": 0.02, "weight_decay": 0, "early_stopping": True, "random_state": 0}
    model = StackedAutoencoder(finetune_epochs=2000, n_iter_no_change=15, **settings).fit(X, y)
    best = np.argmin(model.validation_loss_curve_) + 1
    assert len(model.loss_curve_) == len(model.validation_loss_curve_) == best + 15
    shorter = StackedAutoencoder(finetune_epochs=best, n_iter_no_change=15, **settings).fit(X, y)
    np.testing.assert_array_equal(shorter.transform(X), model.transform(X))


def test_early_stopping_holds_repeated_rows_out_together():
    rng = np.random.default_rng(0)
    X, noise = np.tile(rng.normal(size=(100, 10)), (3, 1)), np.tile(rng.normal(size=100), 3)
    settings = {"early_stopping": True, "validation_fraction": 0.3, "n_iter_no_change": 200, "weight_decay": 0}
    model = StackedAutoencoder(finetune_epochs=200, random_state=0, **settings).fit(X, noise)
    assert model.loss_curve_[-1] < 0.02 < 0.3 < model.validation_loss_curve_[-1]


def test_weight_decay_and_dropout_restrain_the_fit():
    X, y = make_rows(100, noise=0.5)
    free, decayed, dropped = (
        StackedAutoencoder(**QUICK | {"weight_decay": 0} | change).fit(X, y)
        for change in ({}, {"weight_decay": 0.01}, {"dropout": 0.5})
    )
    assert np.abs(layers_of(decayed.model_)[0][0]).sum() < np.abs(layers_of(free.model_)[0][0]).sum() / 2
    assert dropped.loss_curve_[-5:].mean() > 1.2 * free.loss_curve_[-5:].mean()


def test_weights_remove_and_emphasise_rows():
    X, y = make_rows(200)
    weights, wild = np.repeat([3.0, 0], 100), np.where(np.arange(200) < 100, 1, 1e6)
    weighted = StackedAutoencoder(**QUICK).fit(X * wild[:, None], y * wild, weights)
    np.testing.assert_allclose(
        weighted.transform(X), StackedAutoencoder(**QUICK).fit(X[:100], y[:100]).transform(X), 1e-6
    )
    stack = StackedAutoencoder(**QUICK | {"hidden_layer_sizes": (16, 1)})
    for favoured, shares in enumerate([[50, 1], [1, 50]]):
        codes = stack.fit(np.vstack([X, X]), np.r_[X[:, 0], X[:, 1]], np.repeat(shares, 200)).transform(X)
        assert abs(np.corrcoef(codes[:, 0], X[:, favoured])[0, 1]) > 0.95


@pytest.mark.parametrize("estimator", [StackedAutoencoder, AutoencoderELMRegressor])
@pytest.mark.parametrize(("activation", "optimizer", "rate"), [("relu", "sgd", 50), ("sigmoid", "adam", 1e200)])
def test_divergence_is_an_error_and_keeps_the_earlier_model(estimator, activation, optimizer, rate):
    X, y = make_rows(100)
    model = estimator(**QUICK).fit(X, y)
    before = model.model_
    with pytest.raises(ValueError, match=r"diverged .* lower learning_rate"):
        model.set_params(activation=activation, optimizer=optimizer, learning_rate=rate).fit(X, y)
    assert model.model_ is before


def test_ctrl_c_stops_the_training():
    X, y = make_rows(20_000)
    model = StackedAutoencoder((600, 600), pretrain_epochs=0, finetune_epochs=10**6, finetune_batch_size=1)
    timer = threading.Timer(0.3, _thread.interrupt_main)
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    timer.join()
    assert not hasattr(model, "model_")


@pytest.mark.parametrize(
    "settings",
    [
        {"hidden_layer_sizes": ()},
        {"hidden_layer_sizes": (4, 0)},
        {"hidden_layer_sizes": "big"},
        {"supervision": 1.5},
        {"dropout": 1},
        {"activation": "rbf"},
        {"reconstruction_loss": "cross_entropy", "activation": "tanh"},
    ],
)
def test_bad_parameters_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        StackedAutoencoder(**settings).fit(*make_rows(20))


def test_layers_too_large_for_memory_are_refused():
    with pytest.raises(MemoryError, match="hidden_layer_sizes"):
        StackedAutoencoder((10**6, 10**6)).fit(*make_rows(20))


@pytest.mark.parametrize("variable_weights", [None, "correlation"])
@pytest.mark.parametrize("supervision", [0, 0.5])
def test_regressor_is_the_elm_on_the_stack(supervision, variable_weights):
    X, y = make_rows(150)
    head = {"n_hidden": 12, "alpha": 1e-3, "input_scale": 2.0, "variable_weights": variable_weights}
    model = AutoencoderELMRegressor(n_members=1, supervision=supervision, head_activation="tanh", **QUICK, **head).fit(
        X, y
    )
    codes = StackedAutoencoder(supervision=supervision, **QUICK).fit_transform(X, y)
    elm = ELMRegressor(activation="tanh", random_state=0, **head).fit(codes, y)
    np.testing.assert_allclose(model.predict(X), elm.predict(codes), atol=1e-8)
    np.testing.assert_allclose(model.hidden_layer(X), elm.hidden_layer(codes), atol=1e-12)
    if variable_weights:
        strength = np.abs(np.corrcoef(codes.T, y)[-1, :-1])
        np.testing.assert_allclose(model.variable_weights_, strength / strength.sum())


@pytest.mark.parametrize("change", [{}, {"activation": "relu"}, {"activation": "tanh", "optimizer": "sgd"}])
def test_several_targets_in_their_own_units(change):
    (X, y), (Z, t) = make_rows(500), make_rows(500, seed=1)
    model = AutoencoderELMRegressor(calibrate=False, random_state=0, n_members=1 if change else "auto", **change).fit(
        X, np.c_[1e4 * y, X[:, 2] - 50]
    )
    errors = model.predict(Z) - np.c_[1e4 * t, Z[:, 2] - 50]
    assert (errors.std(axis=0) < [3000, 0.15]).all()


def test_predictions_are_not_clipped_to_the_training_range():
    X = np.random.default_rng(0).random((300, 2))
    model = AutoencoderELMRegressor(calibrate=False, random_state=0).fit(X, X.sum(axis=1))
    np.testing.assert_allclose(model.predict([[1.2, 1.2], [-0.2, -0.2]]), [2.4, -0.4], atol=0.1)
    assert model.in_domain([[0.5, 0.5], [9, 0.5]]).tolist() == [True, False]


def test_a_wild_lab_value_steers_neither_the_scaling_nor_the_stack():
    X, y = make_rows(300)
    model = AutoencoderELMRegressor(n_members=1, loss="correntropy", calibrate=False, **QUICK)
    without, codes = model.fit(X[1:], y[1:]).predict(X), model.encoder_(X)
    model.fit(X, np.r_[99999, y[1:]])
    assert model.robust_weights_[0] == 0
    np.testing.assert_allclose(model.encoder_(X), codes, atol=1e-8)
    assert rmse(model, X, without) < 0.02


@pytest.mark.parametrize(("n_rows", "n_inputs", "epochs"), [(200, 20, 200), (6000, 100, 20)])
def test_intervals_are_honest_when_the_stack_overfits(n_rows, n_inputs, epochs):
    (X, y), (Z, t) = make_rows(n_rows, n_inputs, 1.0), make_rows(2000, n_inputs, 1.0, seed=1)
    model = AutoencoderELMRegressor(
        n_members=1, weight_decay=0, finetune_epochs=epochs, pretrain_epochs=0, random_state=0
    ).fit(X, y)
    assert rmse(model, X, y) < 0.6 * rmse(model, Z, t)
    lower, upper = model.predict_interval(Z, 0.9)
    assert 0.85 < np.mean((lower <= t) & (t <= upper)) < 0.96


def test_the_papers_setting_on_concrete(table):
    X, y = table("concrete")
    train, test = np.split(np.random.default_rng(0).permutation(len(y)), [824])
    model = AutoencoderELMRegressor(
        (40, 30, 20, 10, 5), n_members=1, n_hidden=35, calibrate=False, random_state=0, **PAPER
    )
    assert rmse(model.fit(X[train], y[train]), X[test], y[test]) < 5.0


@pytest.mark.parametrize("seed", [0, 3, 6, 8])
def test_a_dead_code_unit_is_not_magnified(seed):
    """Mostly-zero inputs, a stepped target and a high rate leave units that vary only in their last bits."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(60, 4))
    X *= np.abs(X) > 1.5
    settings = {"activation": "tanh", "learning_rate": 1.0, "finetune_epochs": 30, "calibrate": False, "n_members": 1}
    model = AutoencoderELMRegressor((8, 4), random_state=0, **settings).fit(
        X, np.round(X[:, 0] + 0.3 * rng.normal(size=60))
    )
    assert model.encoder_(X).std(axis=0).min() < 1e-8
    exported = run_graph(to_onnx(model).SerializeToString(), {"X": X})[-1]
    np.testing.assert_allclose(exported, model.predict(X), rtol=0, atol=1e-7)
