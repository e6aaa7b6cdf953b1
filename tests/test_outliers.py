"""The automatic correntropy fit drops what is wrong, and only that."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_diabetes

from elmfast import ELMRegressor, KernelELMRegressor, RandomScaleELMRegressor, VariableWeightedELMRegressor
from elmfast._robust.deviation import core_of, robust_deviation
from elmfast._robust.tails import CONVINCING, find_cuts

X_TEST = np.random.default_rng(99).normal(size=(1000, 4))


def signal(X):
    return np.sin(2 * X[:, 0]) + 0.7 * X[:, 1]


def error(model):
    return np.sqrt(np.mean((model.predict(X_TEST) - signal(X_TEST)) ** 2))


def rows(n, noise=0.2):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 4))
    return X, signal(X) + noise * rng.normal(size=n)


def raised(y, share):
    """The first rows moved up by 3 to 10 deviations."""
    bad = np.arange(len(y)) < share * len(y)
    return y + bad * np.random.default_rng(1).uniform(3, 10, len(y)) * y.std(), bad


def cut_of(residuals):
    center, deviation = core_of(residuals)
    cut, _ = find_cuts((residuals - center) / deviation, CONVINCING, is_wild=True)
    return cut if cut.evidence else None


@pytest.mark.parametrize("draw", ["standard_normal", "standard_exponential", "lognormal", "laplace", "gumbel"])
def test_natural_tails_rarely_pass_for_outliers(draw):
    noises = [getattr(np.random.default_rng(seed), draw)(size=n) for seed in range(20) for n in (100, 1000)]
    assert sum(cut_of(noise) is not None for noise in noises) <= 2


@pytest.mark.parametrize("share", [0.02, 0.1, 0.4])
def test_gross_errors_stand_out(share):
    noises = [np.random.default_rng(seed).normal(size=1000) for seed in range(10)]
    assert all(cut_of(raised(noise, share)[0] * 1.5 - noise / 2) is not None for noise in noises)


def test_the_core_is_found_beside_nearly_as_many_outliers():
    assert_allclose(core_of(raised(np.random.default_rng(0).normal(size=5000), 0.3)[0] * 2 + 5), [5, 2], rtol=0.15)


@pytest.mark.parametrize("zero", [0, 1e-16])
@pytest.mark.parametrize("n_outliers", [1, 3])
def test_the_deviation_of_mostly_exact_residuals_is_small_but_positive(zero, n_outliers):
    assert 0 < robust_deviation(np.r_[np.full(99, zero), np.full(n_outliers, 5.0)]) < 0.2
    noise = np.random.default_rng(0).normal(size=40)
    assert 0.4 < robust_deviation(np.r_[np.full(60, zero), noise, 1000]) < 1


@pytest.mark.parametrize("share", [0.02, 0.2, 0.35])
@pytest.mark.parametrize("Model", [KernelELMRegressor, RandomScaleELMRegressor, ELMRegressor])
def test_one_sided_outliers_cost_little_more_than_their_absence(Model, share):
    X, y = rows(300)
    dirty, bad = raised(y, share)
    model = Model(random_state=0).fit(X, dirty)
    assert model.loss_ == "correntropy"
    assert model.robust_weights_[bad].max() < 0.1
    assert np.mean(model.robust_weights_[~bad] > 0.5) > 0.97
    assert error(model) < (2 if Model is RandomScaleELMRegressor else 1.4) * error(
        Model(random_state=0, loss="squared").fit(X[~bad], y[~bad])
    )


def test_given_parameters_start_robustly_too():
    X, y = rows(300)
    dirty, bad = raised(y, 0.25)
    model = KernelELMRegressor(gamma=0.3, alpha=0.01, loss="correntropy").fit(X, dirty)
    assert error(model) < 1.5 * error(KernelELMRegressor(gamma=0.3, alpha=0.01).fit(X[~bad], y[~bad]))


def test_lab_values_too_large_to_square_are_rejected_in_a_large_table():
    X, y = rows(6000)
    y[::500] = 1e200
    model = ELMRegressor(random_state=0).fit(X, y)
    assert set(model.summary().rejected_rows) >= set(range(0, 6000, 500))
    assert error(model) < 0.6


@pytest.mark.parametrize("typed", [-200, 99999, 1e30])
def test_a_mistyped_value_leaves_no_trace(typed):
    X, y = rows(150)
    model = KernelELMRegressor().fit(X, np.r_[y[:-1], typed])
    assert_allclose(model.predict(X), KernelELMRegressor().fit(X[:-1], y[:-1]).predict(X), atol=0.05)


@pytest.mark.parametrize("typed", [99999, 1e200])
def test_a_mistyped_value_is_found_outside_the_tuning_sample(typed):
    X, y = rows(30_000)
    y[12_345] = typed
    model = ELMRegressor(60, input_scale=2.0, random_state=0).fit(X, y)
    assert np.flatnonzero(model.robust_weights_ < 0.5).tolist() == [12_345]
    assert error(model) < 0.6


@pytest.mark.parametrize("code", [1e20, -3.4e38, 1e200, -1.7e308])
@pytest.mark.parametrize("kind", [KernelELMRegressor, ELMRegressor, VariableWeightedELMRegressor])
def test_an_error_code_cannot_bend_its_own_witness(kind, code):
    X, y = load_diabetes(return_X_y=True)
    model = kind(random_state=0).fit(X, np.where(np.arange(len(y)) == 7, code, y))
    assert model.summary().rejected_rows.tolist() == [7]
    assert model.score(X, y) > 0.45


@pytest.mark.parametrize("n_rows", [1000, 6000])
def test_a_far_level_that_the_inputs_foretell_is_learned(n_rows):
    X, y = rows(n_rows)
    y[is_event := X[:, 2] > 2.2] = 1000
    model = KernelELMRegressor(random_state=0).fit(X, y)
    assert model.predict(X[is_event]).mean() > 700


def test_far_levels_that_most_rows_share_are_not_rejected():
    X, y = rows(500)
    y[:300] = np.random.default_rng(1).choice([500, 1000], 300)
    assert len(KernelELMRegressor(random_state=0).fit(X, y).summary().rejected_rows) < 250


def test_few_rows_with_many_correlated_inputs():
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(560, 3))
    X, y = hidden @ rng.normal(size=(3, 40)) + 0.1 * rng.normal(size=(560, 40)), hidden @ [1, 1, -1]
    dirty, _ = raised(y[:60] + 0.1 * rng.normal(size=60), 0.15)
    assert KernelELMRegressor().fit(X[:60], dirty).score(X[60:], y[60:]) > 0.98


def test_whole_number_targets_keep_their_rare_levels():
    X, y = rows(400)
    grades = np.round(y / 3)
    assert np.mean(grades == 0) > 0.7
    assert KernelELMRegressor(loss="correntropy").fit(X, grades).robust_weights_.min() > 0.8
    assert KernelELMRegressor().fit(X, np.r_[grades[:-1], 50]).robust_weights_[-1] == 0


def test_a_skewed_target_keeps_its_mean():
    X, _ = rows(800)
    y = np.exp(0.5 * signal(X) + np.random.default_rng(1).normal(size=800))
    model = KernelELMRegressor().fit(X, y)
    assert model.loss_ == "squared"
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.01)


def test_a_target_that_is_mostly_zero_keeps_its_mean():
    X, _ = rows(500)
    rng = np.random.default_rng(1)
    y = rng.lognormal(size=500) * (rng.random(500) < 0.3)
    assert KernelELMRegressor().fit(X, y).predict(X).mean() == pytest.approx(y.mean(), rel=0.01)


def test_outliers_show_on_top_of_skewed_noise():
    X, _ = rows(600)
    dirty, bad = raised(0.4 * X[:, 0] + np.random.default_rng(2).exponential(size=600), 0.2)
    assert np.median(KernelELMRegressor().fit(X, dirty).robust_weights_[bad]) < 0.01


def test_cauchy_noise_is_not_averaged():
    X, y = rows(400, noise=0)
    assert error(KernelELMRegressor().fit(X, y + 0.1 * np.random.default_rng(1).standard_cauchy(400))) < 0.15


def test_a_rare_regime_is_learned_not_dropped():
    X, y = rows(500)
    rare = X[:, 3] > 1.6
    assert np.median(KernelELMRegressor().fit(X, y + 8 * rare).predict(X[rare]) - y[rare]) > 7


def test_one_bad_target_among_several_drops_its_row():
    X, y = rows(200)
    Y = np.column_stack([y, 1000 * X[:, 2] + 100 * np.random.default_rng(1).normal(size=200)])
    Y[5, 0] = 60
    assert np.flatnonzero(KernelELMRegressor().fit(X, Y).robust_weights_ < 0.3).tolist() == [5]


@pytest.mark.parametrize("kind", [KernelELMRegressor, ELMRegressor])
def test_a_typo_is_rejected_also_with_a_given_ridge(kind):
    X, y = rows(300)
    y[7] = 99999
    assert kind(alpha=0.01, random_state=0).fit(X, y).summary().rejected_rows.tolist() == [7]


@pytest.mark.parametrize("kind", [KernelELMRegressor, ELMRegressor])
def test_common_large_values_within_the_sound_range_are_real(kind):
    rng = np.random.default_rng(0)
    X = np.c_[rng.random((900, 2)), rng.random(900) < 0.2]
    y = 10 * X[:, 0] + 25 * X[:, 2] * (1 + X[:, 1]) + 0.5 * rng.normal(size=900)
    y += (rng.random(900) < 0.1) * rng.uniform(8, 20, 900)
    model = kind(random_state=0).fit(X, y)
    assert len(model.summary().rejected_rows) == 0
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.01)
    y[0] = 1e30
    assert model.fit(X, y).summary().rejected_rows.tolist() == [0]


@pytest.mark.parametrize("kind", [KernelELMRegressor, ELMRegressor])
@pytest.mark.parametrize("n_rows", [18, 30])
def test_a_run_in_other_units_is_rejected_from_a_short_table_unless_an_input_marks_it(kind, n_rows):
    rng = np.random.default_rng(n_rows)
    year = rng.permutation(n_rows)
    y, run = 10 + year + 0.5 * rng.normal(size=n_rows), np.abs(year - n_rows / 2) < n_rows / 8
    rejected = kind(random_state=0).fit(year[:, None], np.where(run, 60 * y, y)).summary().rejected_rows
    assert rejected.tolist() == np.flatnonzero(run).tolist()
    assert kind(random_state=0).fit(np.c_[year, run], y + 200 * run).predict(np.c_[year, run])[run].min() > 200
