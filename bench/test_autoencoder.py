"""The autoencoder's training loop, at the same layers, batches, optimiser and epochs as its peers."""

import warnings
from functools import partial

import numpy as np
import pytest
from sklearn.neural_network import MLPRegressor

from bench.harness import best_time, make_rows, traced
from elmfast import AutoencoderELMRegressor, StackedAutoencoder
from elmfast.reference import autoencoder as reference

PAPER_LAYERS = (40, 30, 20, 10, 5)


def standardised(values):
    return (values - values.mean(axis=0)) / values.std(axis=0)


def fine_tuners(X, y, sizes, activation, batch_size, epochs):
    """Ours and scikit-learn's, as calls that return the last epoch's loss."""
    settings = {"pretrain_epochs": 0, "finetune_epochs": epochs, "finetune_batch_size": batch_size}
    ours = StackedAutoencoder(
        sizes, activation=activation, learning_rate=1e-3, weight_decay=0, random_state=0, **settings
    )
    peer = MLPRegressor(
        hidden_layer_sizes=sizes,
        activation=activation.replace("sigmoid", "logistic"),
        batch_size=batch_size,
        max_iter=epochs,
        n_iter_no_change=epochs,
        alpha=0,
        random_state=0,
    )

    def fit_peer():
        with warnings.catch_warnings(action="ignore"):
            return peer.fit(X, y).loss_

    return lambda: ours.fit(X, y).loss_curve_[-1], fit_peer


def test_paper_fine_tuning_on_concrete_200_of_1000_epochs(race, table):
    """Every epoch costs the same on each side, and fewer of them only make our set-up count for more."""
    X, y = (standardised(values[:824]) for values in table("concrete"))
    ours, peer = fine_tuners(X, y, PAPER_LAYERS, "sigmoid", 8, 200)

    def plain():
        settings = {"pretrain_epochs": 0, "pretrain_batch_size": 80, "finetune_epochs": 200, "finetune_batch_size": 8}
        rng = np.random.default_rng(0)
        return reference.stacked_autoencoder(
            X, y[:, None], hidden_layer_sizes=PAPER_LAYERS, supervision=0.5, learning_rate=1e-3, rng=rng, **settings
        )

    results = race(ours, {"MLPRegressor": (peer, 30), "reference": (plain, 15)})
    assert results["elmfast"] < 1.2 * results["MLPRegressor"]


@pytest.mark.parametrize("activation", ["sigmoid", "relu"])
def test_fine_tuning_50000_by_50_layers_128_64(race, activation):
    X, y = map(standardised, make_rows(50_000, 50))
    ours, peer = fine_tuners(X, y, (128, 64), activation, 256, 5)
    results = race(ours, {"MLPRegressor": (peer, 3)})
    assert results["elmfast"] < 1.2 * results["MLPRegressor"]


def test_autoencoder_memory_200000_by_50_layers_128_64(record):
    """Pre-training the second layer holds the first one's codes, 205 MB. Nothing else grows with rows times nodes."""
    X, y = make_rows(200_000, 50)
    for what, pretrain_epochs, codes in [("fine-tuning", 0, 0), ("both phases", 1, 8e-6 * len(X) * 128)]:
        model = StackedAutoencoder((128, 64), pretrain_epochs=pretrain_epochs, finetune_epochs=1)
        peak, _ = traced(lambda model=model: model.fit(X, y))
        record(what, peak / 1e6, at_most=codes + 16, unit=" MB")


def test_paper_setting_on_concrete(record, table):
    X, y = table("concrete")
    epochs = {"pretrain_epochs": 100, "pretrain_batch_size": 80, "finetune_epochs": 1000, "finetune_batch_size": 8}
    model, errors = (
        AutoencoderELMRegressor(PAPER_LAYERS, n_members=1, n_hidden=35, calibrate=False, random_state=0, **epochs),
        [],
    )
    for seed in range(5):
        train, test = np.split(np.random.default_rng(seed).permutation(len(y)), [824])
        errors.append(np.sqrt(np.mean((model.fit(X[train], y[train]).predict(X[test]) - y[test]) ** 2)))
    record("test RMSE", np.mean(errors), at_most=5.0)


@pytest.mark.parametrize("n_columns", [25, 250])
def test_default_fit_with_four_times_the_columns(record, n_columns):
    model = AutoencoderELMRegressor(random_state=0)
    few, many = (best_time(partial(model.fit, *make_rows(1000, k * n_columns)))[0] for k in (1, 4))
    record("time", many / few, at_most=6, unit="×")
