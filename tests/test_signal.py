"""Real signal keeps its rows, also in a table with bad lab values."""

import sys
from pathlib import Path

import numpy as np
import pytest
from catalogue import make
from scipy.signal import lfilter

import elmfast

sys.path.insert(0, str(Path(__file__).parents[1]))
from bench import mixtures, problems

MODELS = ["KernelELMRegressor", "RandomScaleELMRegressor", "ELMRegressor"]
KINDS = [problems.regime, problems.rare_event, problems.mostly_zero, problems.censored, problems.skewed]


@pytest.mark.parametrize("n_typos", [0, 2])
@pytest.mark.parametrize("kind", KINDS)
def test_awkward_targets_keep_their_rows_and_their_mean(kind, n_typos):
    rng = np.random.default_rng(5)
    X = rng.normal(size=(300, 3))
    y = kind(X, rng)
    model = make(MODELS[(KINDS.index(kind) + n_typos) % 3]).fit(X, np.r_[[99999, -9999][:n_typos], y[n_typos:]])
    assert model.summary().rejected_rows.tolist() == list(range(n_typos))
    assert model.predict(X[n_typos:]).mean() == pytest.approx(y[n_typos:].mean(), abs=0.03 * y.std())


def test_a_typo_inside_a_regime_is_still_found():
    rng = np.random.default_rng(0)
    X = rng.random((300, 2))
    inside = (X > 0.7).all(axis=1)
    y, typo = X[:, 0] - 20.0 * inside + 0.1 * rng.normal(size=300), inside.argmax()
    y[typo] = 9999
    summary = elmfast.KernelELMRegressor().fit(X, y).summary()
    assert summary.rejected_rows.tolist() == [typo]
    assert "cannot be told apart" in str(summary)


def test_the_summary_gives_the_error_with_the_rejected_rows_too():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 3))
    y = np.sin(X[:, 0]) + 0.1 * rng.normal(size=400)
    moved = y + 30.0 * (np.arange(len(y)) % 20 == 7)
    summary = elmfast.KernelELMRegressor().fit(X, moved).summary()
    (line,) = (text for text in summary.decisions if "RMSE to expect" in text)
    assert summary.held_out_rmse < 1
    assert float(line.split()[-1].rstrip(".")) == pytest.approx(np.sqrt(np.mean((moved - y) ** 2)), rel=0.05)


@pytest.mark.parametrize("seed", [3, 6, 10])
def test_a_target_that_is_exactly_flat_beside_a_rare_step_is_not_interpolated(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(3000, 4))
    y = np.where(X[:, 0] + X[:, 1] / 2 > 2.1, rng.normal(10, 0.5, 3000), 0)
    assert elmfast.KernelELMRegressor().fit(X[:800], y[:800]).score(X[800:], y[800:]) > 0.65


def test_a_default_elm_does_not_swing_at_unusual_rows():
    rng = np.random.default_rng(0)
    twins = rng.normal(size=(1500, 1)) + 0.01 * rng.normal(size=(1500, 3))
    y = np.sin(3 * twins[:, 0]) + 30 * (twins[:, 1] - twins[:, 2])
    model = make("ELMRegressor").fit(twins, y)
    assert model.score(twins, y) > 0.95
    assert np.abs(model.predict(rng.normal(size=(200, 3)))).max() < 5.1 * np.abs(y).max()


@pytest.mark.parametrize("code", [1e18, 9.9e37, -1e100])
def test_a_code_that_leaves_no_digit_for_the_prediction_is_rejected(code):
    rng = np.random.default_rng(2)
    X = np.sin(np.cumsum(rng.normal(size=(111, 4)), axis=0) / 5)
    y, bad = np.sin(X[:, 0]) + X[:, 1] + 0.1 * rng.normal(size=111), [78, 86, 105]
    y[bad] = code
    assert elmfast.KernelELMRegressor().fit(X, y).summary().rejected_rows.tolist() == bad


@pytest.mark.parametrize("memory", [0, 0.95], ids=["independent rows", "a record"])
def test_a_run_of_bad_values_that_agree_is_no_signal(memory):
    rng = np.random.default_rng(1)
    X = lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=(1000, 4)), axis=0)
    y = np.tanh(X[:, 0]) + X[:, 1] + 0.1 * rng.normal(size=1000)
    y[200:240] += 99999
    assert elmfast.KernelELMRegressor().fit(X, y).summary().rejected_rows.tolist() == list(range(200, 240))


@pytest.mark.parametrize("seed", range(12))
def test_a_slice_of_the_mixed_problems(seed):
    task = problems.problem(1000 + seed, sizes=(120, 250))
    ratio, coverage = mixtures.measure([elmfast.KernelELMRegressor, elmfast.ELMRegressor][seed % 2], task)
    assert ratio <= mixtures.WORST_RATIO, task.name
    assert coverage >= mixtures.LEAST_COVERAGE or task.n_values < mixtures.ENOUGH_ROWS, task.name
