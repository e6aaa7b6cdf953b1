"""The compiled embedding and its optimiser, against the reference and finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from elmfast._ext.training import Members, Network, Trainer
from elmfast._threads import use_threads
from elmfast.reference import autoencoder as reference

TOLERANCES = {"float64": 1e-8, "float32": 3e-5}
each_precision = pytest.mark.parametrize("dtype", TOLERANCES)
each_size = pytest.mark.parametrize("size", [1, 2, 4])


def as_is(values):
    return values, np.zeros(values.shape[1]), np.ones(values.shape[1])


class Problem:
    """Two numbers and a category, with some positions outside their tables."""

    def __init__(self, size, n_rows=75, seed=0):
        rng, self.starts = np.random.default_rng(seed), np.array([0, 5, 8, 10])
        self.positions = np.c_[rng.uniform(-1, 5, n_rows), rng.integers(3, size=n_rows), rng.random(n_rows)]
        self.Y, self.weights, self.rows = rng.normal(size=(n_rows, 2)), rng.random(n_rows), np.arange(n_rows)
        self.base, steps = rng.normal(size=(2, 10, size)) / 2
        shapes = [(3 * size, 7), (7, 5), (5, 2)]
        self.layers = [(rng.normal(size=shape) / 2, rng.normal(size=shape[1]) / 2) for shape in shapes]
        self.embedding = self.starts, np.array([True, False, True]), self.base, steps, rng.uniform(0.5, 2, 3)

    def codes(self):
        return reference.embed(self.positions, self.starts, reference.embedding_table(*self.embedding))

    def loss_and_gradient(self):
        terms = [(self.Y, 0.5, False)]
        return reference.network_gradient(self.layers, self.codes(), terms, self.weights, activation="silu")

    def slopes_of(self, array):
        slopes = np.zeros(array.shape)
        for index in np.ndindex(array.shape):
            for sign in (1, -1):
                array[index] += sign * 1e-5
                slopes[index] += sign * self.loss_and_gradient()[0] / 2e-5
                array[index] -= sign * 1e-5
        return slopes

    def trainer(self, dtype):
        inputs, terms = as_is(self.positions), [(as_is(self.Y), 0.5, False)]
        return Trainer(self.layers, "silu", inputs, terms, self.weights, len(self.Y), True, self.embedding, dtype, 0.95)


@each_precision
@each_size
def test_members_add_up_the_references_outputs(isa, size, dtype):
    problems, expected = [Problem(size, 700, seed) for seed in range(3)], 0
    for problem in problems:
        problem.positions, (weights, bias) = problems[0].positions, problem.layers[-1]
        expected += reference.encode(problem.codes(), problem.layers[:-1], "silu") @ weights + bias
    members = Members([Network(problem.layers, "silu", problem.embedding, dtype) for problem in problems])
    with use_threads(2):
        outputs = members(problems[0].positions)
    assert_allclose(outputs, expected, rtol=0, atol=TOLERANCES[dtype])
    assert np.array_equal(members(problems[0].positions[5:6]), outputs[5:6])
    assert np.isfinite(members(np.array([[np.nan, 1e300, -np.inf]]))).all()


@each_precision
@each_size
def test_the_gradient_reaches_the_layers_the_steps_and_the_scales(isa, size, dtype):
    problem = Problem(size)
    trainer, (loss, of_layers) = problem.trainer(dtype), problem.loss_and_gradient()
    assert trainer.epoch(problem.rows, 0.0) == pytest.approx(loss, TOLERANCES[dtype])
    gradient = trainer.gradients[0] / len(problem.rows)
    expected = [np.vstack(layer).T for layer in of_layers] + list(map(problem.slopes_of, problem.embedding[3:]))
    for found, wanted in zip([*trainer.blocks(gradient), *trainer.embedding_in(gradient)], expected, strict=True):
        assert_allclose(found, wanted, rtol=0, atol=TOLERANCES[dtype])
        assert np.abs(wanted).max() > 1e-3


@each_precision
def test_adam_moves_along_the_given_axes(isa, dtype):
    """Its first step is the sign of each slope."""
    problem, rng = Problem(4), np.random.default_rng(1)
    trainer = problem.trainer(dtype)
    left, right = (np.linalg.qr(rng.normal(size=(size, size)))[0] for size in (7, 13))
    trainer.set_axes(0, left, right)
    trainer.epoch(problem.rows, 0.01, decay=0.1, shrink=0.5)
    before, weights = np.vstack(problem.layers[0]).T, np.arange(13) < 12
    slopes = np.vstack(problem.loss_and_gradient()[1][0]).T + 0.1 * before * weights
    turned = left.T @ slopes @ right
    direction = left @ (turned / (np.abs(turned) + 1e-8)) @ right.T
    # The shrinking shares the rate's correction for Adam's first steps.
    expected = before - 0.01 * (direction + 0.5 * before * weights * 0.05**0.5 / 0.1)
    assert_allclose(trainer.blocks(trainer.parameters)[0], expected, rtol=0, atol=1e-6)
    table = reference.embedding_table(*problem.embedding[:3], *trainer.embedding_in(trainer.parameters))
    assert_allclose(trainer.table, table, rtol=0, atol=1e-5)


def test_float32_dropout_keeps_its_rate(isa):
    layers = [(np.zeros((1, 100)), np.ones(100)), (np.ones((100, 1)), np.zeros(1))]
    term = (as_is(np.full((20_000, 1), 100.0)), 2.0, False)
    trainer = Trainer(layers, "relu", as_is(np.zeros((20_000, 1))), [term], None, 500, False, dtype="float32")
    assert trainer.epoch(np.arange(20_000), 0, 0, 0.2, 1) == pytest.approx(100 * 0.2 / 0.8, rel=0.04)


@pytest.mark.parametrize("starts", [[0, 5, 8, 11], [0, 5, 5, 10], [1, 5, 8, 10], [0, 5, 10]])
def test_an_embedding_must_fit_its_table(starts):
    problem = Problem(4)
    with pytest.raises(ValueError, match="table"):
        Network(problem.layers, "silu", (starts, *problem.embedding[1:]))
