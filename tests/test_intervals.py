"""`predict_interval` and `in_domain`."""

import numpy as np
import pytest

from elmfast import CoarseToFineELMRegressor, ELMRegressor, KernelELMRegressor, RandomScaleELMRegressor

MODELS = [KernelELMRegressor, RandomScaleELMRegressor, CoarseToFineELMRegressor, ELMRegressor]


def rows(n, seed=0):
    """The last sensor tracks the first."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    X = np.column_stack([X, X[:, 0] + 0.05 * rng.normal(size=n)])
    return 10 * X + 100, np.sin(2 * X[:, 0]) + X[:, 1] + 0.2 * rng.normal(size=n)


def widths(model, X, coverage=0.9):
    lower, upper = model.predict_interval(X, coverage)
    return upper - lower


@pytest.mark.parametrize("Model", MODELS)
def test_intervals_cover_as_promised_and_widen_far_away(Model):
    model, (X, y) = Model(random_state=0).fit(*rows(500)), rows(4000, 1)
    for coverage in (0.5, 0.9):
        lower, upper = model.predict_interval(X, coverage)
        assert np.mean((lower <= y) & (y <= upper)) == pytest.approx(coverage, abs=0.05)
    assert widths(model, X[:50] + 100).min() > 3 * np.median(widths(model, X))


def test_rejected_rows_do_not_widen_the_intervals():
    X, y = rows(500)
    dirty = y + 8 * (np.arange(500) % 5 == 0)
    clean_width, dirty_width = (np.median(widths(KernelELMRegressor().fit(X, target), X)) for target in (y, dirty))
    assert dirty_width == pytest.approx(clean_width, rel=0.15)


def test_each_target_gets_its_own_width():
    X, y = rows(200)
    both = widths(KernelELMRegressor().fit(X, np.column_stack([y, 100 * y])), X)
    np.testing.assert_allclose(both[:, 1], 100 * both[:, 0], rtol=1e-6)


def test_a_coverage_beyond_the_residuals_still_widens():
    X, y = rows(20)
    model = KernelELMRegressor().fit(X, y)
    assert np.all(np.diff([widths(model, X[:1], coverage)[0] for coverage in (0.8, 0.99, 0.9999)]) > 0)


def test_an_untuned_model_needs_calibrate():
    X, y = rows(100)
    model = KernelELMRegressor(gamma=0.1, alpha=0.1).fit(X, y)
    with pytest.raises(ValueError, match="calibrate=True"):
        model.predict_interval(X)
    assert widths(model.set_params(calibrate=True).fit(X, y), X).min() > 0
    with pytest.raises(ValueError, match="coverage"):
        model.predict_interval(X, 90)


@pytest.mark.parametrize("model", [KernelELMRegressor(), ELMRegressor(30, input_scale=1, alpha=0.1)], ids=str)
def test_failed_sensors_are_out_of_the_domain(model):
    X, _ = rows(2000, 1)
    model.fit(*rows(600))
    assert model.in_domain(X).mean() > 0.97
    assert not model.in_domain(X * [1, 1, 0, 1]).any()
    frozen = X[np.abs(X[:, 0] - 100) > 10] * [1, 1, 1, 0] + [0, 0, 0, 100]
    assert not model.in_domain(frozen).any()


def test_near_copies_do_not_shrink_the_domain():
    X, y = rows(120)
    flicker = np.random.default_rng(0).normal(0, 0.05, (480, 4))
    model = KernelELMRegressor().fit(np.repeat(X, 4, axis=0) + flicker, np.repeat(y, 4))
    assert model.in_domain(rows(1000, 1)[0]).mean() > 0.95


@pytest.mark.parametrize("Model", [KernelELMRegressor, ELMRegressor])
def test_intervals_follow_a_noise_that_the_mean_says_nothing_of(Model):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 3))
    noisy = X[:, 2] < -1
    y = X[:, 0] + np.where(noisy, 0.8, 0.1) * rng.normal(size=4000)
    lower, upper = Model(random_state=0).fit(X[:800], y[:800]).predict_interval(X)
    for region in (noisy, ~noisy):
        assert np.mean(((lower <= y) & (y <= upper))[region]) == pytest.approx(0.9, abs=0.06)


def test_skewed_errors_give_lopsided_intervals_that_stop_at_zero():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(800, 2))
    model = KernelELMRegressor().fit(X, np.exp(X[:, 0] + 0.7 * rng.normal(size=800)))
    (lower, upper), predicted = model.predict_interval(X), model.predict(X)
    assert np.median((upper - predicted) / (predicted - lower + 1e-9)) > 1.3
    assert (lower >= np.minimum(predicted, 0)).all()
