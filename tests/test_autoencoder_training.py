"""The compiled training loop, against finite differences, the reference and scikit-learn."""

import tracemalloc
import warnings

import numpy as np
import pytest
from sklearn.neural_network import MLPRegressor

from elmfast._ext.training import ACTIVATIONS, Trainer
from elmfast._threads import use_threads
from elmfast.reference import autoencoder as reference

JOINT = [(3, 0.3, True), (2, 0.7, True)]
MIXED = [(3, 0.6, False), (1, 0.4, True)]
SQUARED = [(1, 1.0, False)]


def as_is(values):
    return values, np.zeros(values.shape[1]), np.ones(values.shape[1])


class Problem:
    def __init__(self, n_rows, sizes, outputs, activation="sigmoid", seed=0):
        rng = np.random.default_rng(seed)
        self.X, self.weights, self.activation = (
            rng.normal(size=(n_rows, sizes[0])),
            rng.uniform(0, 2, n_rows),
            activation,
        )
        self.terms = [(rng.random((n_rows, columns)), share, kind) for columns, share, kind in outputs]
        nodes = [*sizes[1:], sum(columns for columns, _, _ in outputs)]
        self.layers = [
            (rng.normal(size=(a, b)) / a**0.5, rng.normal(size=b) / 4) for a, b in zip(sizes, nodes, strict=True)
        ]
        self.rows = np.arange(n_rows)
        self.orders = [rng.permutation(n_rows) for _ in range(4)]

    def trainer(self, batch_size, adam=True, layers=None):
        terms = [(as_is(targets), share, kind) for targets, share, kind in self.terms]
        return Trainer(layers or self.layers, self.activation, as_is(self.X), terms, self.weights, batch_size, adam)

    def assert_tracks_reference(self, batch_size, optimizer="adam"):
        trainer = self.trainer(batch_size, optimizer == "adam")
        losses = [trainer.epoch(order, 0.01, 0.003) for order in self.orders]
        settings = {"batch_size": batch_size, "learning_rate": 0.01, "weight_decay": 0.003, "optimizer": optimizer}
        layers, expected = reference.train_network(
            self.layers, self.X, self.terms, self.weights, orders=self.orders, activation=self.activation, **settings
        )
        np.testing.assert_allclose(losses, expected, rtol=1e-10)
        np.testing.assert_allclose(flat(trainer.layers()), flat(layers), rtol=0, atol=1e-9)
        assert np.abs(flat(layers) - flat(self.layers)).max() > 1e-3
        final = reference.network_gradient(layers, self.X, self.terms, self.weights, activation=self.activation)[0]
        assert trainer.loss(self.rows) == pytest.approx(final, rel=1e-9)


def flat(layers):
    return np.concatenate([array.ravel() for layer in layers for array in layer])


@pytest.mark.parametrize("dropout", [0, 0.3])
@pytest.mark.parametrize("outputs", [JOINT, MIXED, SQUARED])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_gradient_matches_finite_differences(isa, activation, outputs, dropout):
    problem = Problem(37, [3, 7, 5], outputs, activation)
    trainer = problem.trainer(37, adam=False)
    start = trainer.parameters.copy()
    trainer.epoch(problem.rows, 1.0, 0, dropout, seed=5)
    gradient = start - trainer.parameters

    def loss_at(change):
        trainer.parameters[:] = start + change
        return trainer.epoch(problem.rows, 0.0, 0, dropout, seed=5)

    slopes = [(loss_at(step) - loss_at(-step)) / 2e-6 for step in 1e-6 * np.eye(len(start))]
    np.testing.assert_allclose(gradient, slopes, atol=1e-8)
    assert np.abs(gradient).max() > 0.01


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_tracks_the_reference(isa, activation, optimizer):
    Problem(101, [8, 40, 30, 20, 10, 5], SQUARED, activation).assert_tracks_reference(8, optimizer)
    Problem(101, [3, 11], JOINT, activation).assert_tracks_reference(80, optimizer)


@pytest.mark.parametrize("seed", range(12))
def test_tracks_the_reference_on_any_shape(isa, seed):
    rng = np.random.default_rng(seed)
    problem = Problem(rng.integers(1, 90), rng.integers(1, 70, rng.integers(2, 5)).tolist(), MIXED, "tanh", seed)
    problem.assert_tracks_reference(rng.integers(1, 100))


def test_shards_track_the_reference_and_do_not_depend_on_the_threads(isa):
    problem, results = Problem(1100, [20, 70, 50], MIXED), []
    for threads in (1, 2, 3):
        with use_threads(threads):
            trainer = problem.trainer(520)
            results.append([trainer.epoch(problem.orders[0], 0.01, 0, 0.1, seed=1), *trainer.parameters])
    assert results[0] == results[1] == results[2]
    with use_threads(2):
        problem.assert_tracks_reference(520)


def test_gradient_descent_equals_scikit_learn():
    problem = Problem(60, [4, 9, 6], SQUARED, "tanh")
    problem.weights, y = None, problem.terms[0][0][:, 0]
    settings = {"solver": "sgd", "momentum": 0, "alpha": 0, "learning_rate_init": 0.05, "shuffle": False}
    peer = MLPRegressor(hidden_layer_sizes=(9, 6), activation="tanh", batch_size=16, random_state=0, **settings)
    with warnings.catch_warnings(action="ignore"):
        peer.partial_fit(problem.X, y)
        trainer = problem.trainer(16, adam=False, layers=list(zip(peer.coefs_, peer.intercepts_, strict=True)))
        peer.partial_fit(problem.X, y)
    assert trainer.epoch(problem.rows, 0.05) == pytest.approx(peer.loss_)
    np.testing.assert_allclose(
        flat(trainer.layers()), flat(zip(peer.coefs_, peer.intercepts_, strict=True)), atol=1e-12
    )


def test_columns_are_scaled_as_they_are_read(isa):
    problem = Problem(20, [3, 5], SQUARED)
    shift, factor, targets = np.array([1e3, -2, 0]), np.array([0.5, 4, 2]), problem.terms[0][0]
    inputs, term = (problem.X / factor + shift, shift, factor), ((targets + 7, np.array([7.0]), np.ones(1)), 1, False)
    raw = Trainer(problem.layers, "sigmoid", inputs, [term], problem.weights, 8, True)
    assert raw.loss(problem.rows) == pytest.approx(problem.trainer(8).loss(problem.rows))


def test_dropout_silences_nodes_independently_at_its_rate(isa):
    """100 nodes that are always 1 and are added up: the sum has a binomial's mean and variance."""
    layers = [(np.zeros((1, 100)), np.ones(100)), (np.ones((100, 1)), np.zeros(1))]
    term = (as_is(np.full((20_000, 1), 100.0)), 2.0, False)
    trainer, rows = Trainer(layers, "relu", as_is(np.zeros((20_000, 1))), [term], None, 500, False), np.arange(20_000)
    first, second = (trainer.epoch(rows, 0, 0, 0.2, seed) for seed in (1, 2))
    assert first != second
    assert first == pytest.approx(100 * 0.2 / 0.8, rel=0.04)
    assert trainer.loss(rows) == 0


def test_an_epoch_allocates_nothing():
    problem = Problem(4000, [8, 40, 30], SQUARED)
    trainer = problem.trainer(8)
    tracemalloc.start()
    trainer.epoch(problem.rows, 0.01)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000


def test_shapes_and_indices_are_checked():
    problem = Problem(10, [3, 4], SQUARED)
    for rows in ([10], [-1], []):
        with pytest.raises(ValueError, match="index"):
            problem.trainer(4).epoch(np.array(rows, np.intp), 0.1)
    with pytest.raises(ValueError, match="shape"):
        problem.trainer(4, layers=[problem.layers[0], (np.zeros((3, 1)), np.zeros(1))])
    with pytest.raises(ValueError, match="one output for each target"):
        problem.trainer(4, layers=problem.layers[:1])
