"""A sensor's error code steers no tuned fit, and honest extremes are kept."""

import numpy as np
import onnxruntime
import pytest
from catalogue import X_TEST, X, assert_same, each, error, fit, fitted, make_quick, outputs, y
from numpy.testing import assert_allclose

import elmfast
from elmfast._data.inputs import read_raw
from elmfast._data.survey import Reading, encode_training


def n_wild(column, target=None):
    target = np.random.default_rng(1).normal(size=len(column)) if target is None else target
    raw, vocabulary = read_raw(column[:, None], target, None)
    counts = encode_training(raw, vocabulary, Reading(screens=True))[1].n_wild
    return 0 if counts is None else counts[0]


def spoilt(array, where, value):
    array = array.copy()
    array[where] = value
    return array


HONEST = {
    "normal": lambda rng, n: rng.normal(500, 50, n),
    "lognormal": lambda rng, n: np.exp(2 * rng.normal(size=n)),
    "Cauchy": lambda rng, n: rng.standard_cauchy(n),
    "counts": lambda rng, n: rng.zipf(2.0, n).astype(float),
    "rare flag": lambda rng, n: 1.0 * (np.arange(n) == 7),
    "mostly zero": lambda rng, n: (rng.random(n) < 0.05) * rng.normal(100, 1, n),
    "sometimes idle": lambda rng, n: (rng.random(n) < 0.9) * rng.normal(100, 1, n),
    "two regimes": lambda rng, n: rng.normal(size=n) + 300 * (rng.random(n) < 0.1),
    "doses": lambda rng, n: rng.choice([0, 0.1, 1, 10, 100], n),
}


@pytest.mark.parametrize("draw", HONEST.values(), ids=HONEST)
def test_honest_columns_are_kept(draw):
    assert sum(n_wild(draw(np.random.default_rng(seed), 300)) > 0 for seed in range(50)) <= 1


@pytest.mark.parametrize("count", [1, 10, 150, 200])
@pytest.mark.parametrize("value", [-9999, 1e30, 1e300])
def test_wild_cells_are_counted(count, value):
    rng = np.random.default_rng(0)
    for column in (rng.normal(size=300), rng.integers(2, size=300), spoilt(rng.random(300), -1, np.nan)):
        assert n_wild(spoilt(1.0 * column, slice(count), value)) == count


def test_several_error_codes_beside_a_regime():
    column = HONEST["two regimes"](np.random.default_rng(0), 5000)
    assert n_wild(spoilt(column, [11, 2345, 4001], [1e30, -1e9, 3e38])) == 3


@each(["KernelELMRegressor", "ELMRegressor", "FuzzyCRegressor"])
def test_a_far_level_that_is_real_is_learned_through_its_flag(name):
    rows, targets = spoilt(X, np.s_[::10, 1], 5000), spoilt(y, np.s_[::10], y[::10] + 30)
    assert_allclose(fit(name, rows, targets).predict(rows[::10]).mean(), targets[::10].mean(), atol=1)


@each(["KernelELMRegressor", "ELMRegressor", "FuzzyCRegressor", "AutoencoderELMRegressor"])
def test_a_far_cell_at_predict_is_held_at_two_ranges_beyond_and_a_code_counts_as_the_mean(name):
    def at(value):
        return fitted(name).predict(spoilt(X_TEST, np.s_[:, 0], value))

    top, span = X[:, 0].max(), np.ptp(X[:, 0])
    assert_allclose(at(top + 3.9 * span), at(top + 2 * span))
    for code in (top + 4.1 * span, -9999, 1e30):
        assert_allclose(at(code), at(X[:, 0].mean()))


@each(["KernelELMRegressor", "ELMRegressor", "FuzzyCRegressor", "ELMClassifier"])
def test_a_few_rows_with_wild_cells_are_as_if_absent(name):
    model, kept = fit(name, spoilt(X, np.s_[5:8, 1], 1e30)), ~np.isin(np.arange(len(X)), [5, 6, 7])
    assert error(model) < 1.05 * error(fit(name, X[kept], y[kept]))
    assert np.abs(outputs(model, spoilt(X_TEST, np.s_[:, 1], 1e30))).max() < 10


def test_the_model_knows_of_its_wild_cells(tmp_path):
    rows, new = spoilt(X, np.s_[::2, 1], -9999), spoilt(X_TEST, np.s_[:9, 1], -9999)
    model = fit("KernelELMRegressor", rows)
    assert "column 1: 60 of its cells" in str(model.summary())
    assert not model.in_domain(X_TEST + np.array([0, 12, 0, 0])).any()
    assert not model.in_domain(new)[:9].any()
    expected = model.predict(new)
    assert_allclose(model.predict(spoilt(new, np.s_[:9, 1], np.nan)), expected)
    elmfast.save(model, tmp_path / "model.npz")
    assert_allclose(elmfast.load(tmp_path / "model.npz").predict(new), expected)
    session = onnxruntime.InferenceSession(elmfast.to_onnx(model).SerializeToString())
    assert_same(session.run(None, {"X": new})[0], expected, 1e-4)


def test_with_parameters_given_every_cell_counts():
    assert make_quick("KernelELMRegressor").fit(spoilt(X, (5, 1), -9999), y).schema_.is_plain
