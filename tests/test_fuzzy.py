"""Fuzzy c-regression: equal to the reference from a given start, and finding the regimes without one."""

from itertools import permutations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.preprocessing import PolynomialFeatures

from elmfast import CascadedFuzzyCRegressor, FuzzyCRegressor, reference
from elmfast._ext.fuzzy import gate_derivatives, weighted_moments
from elmfast.datasets import make_crossing_curves, make_regimes, make_two_parabolas

BOTH = pytest.mark.parametrize("make", [FuzzyCRegressor, CascadedFuzzyCRegressor])
CURVED = pytest.mark.parametrize(
    ("make", "settings"),
    [(FuzzyCRegressor, {"degree": 2}), *((CascadedFuzzyCRegressor, {"n_compressions": f}) for f in (0, 1, 5))],
)


def random_start(n_rows, n_models):
    return np.random.default_rng(0).dirichlet(np.ones(n_models), n_rows)


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2, axis=0))


def worst_curve_error(model, X, curves):
    fitted = model.predict_models(X)
    return min(rmse(fitted[:, order], curves).max() for order in permutations(range(curves.shape[1])))


@pytest.mark.parametrize(
    ("n_rows", "n_inputs", "n_models", "degree", "n_targets", "fuzziness", "bandwidth", "alpha"),
    [
        (31, 1, 2, 1, None, 2.0, None, 0.0),
        (224, 3, 3, 2, None, 1.5, None, 0.5),
        (225, 4, 2, 1, 3, 3.0, 4.0, 0.1),
        (1901, 10, 5, 1, 1, 2.0, 3.0, 0.1),
        (20, 50, 2, 1, None, 2.0, None, 5.0),
        (900, 200, 2, 1, None, 2.0, None, 5.0),
    ],
)
def test_equals_the_reference(isa, n_rows, n_inputs, n_models, degree, n_targets, fuzziness, bandwidth, alpha):
    X, y = make_regimes(n_rows, n_inputs, random_state=1)
    y = y if n_targets is None else np.column_stack([y * (t + 1) + t * X[:, 0] for t in range(n_targets)])
    start, weights = random_start(n_rows, n_models), np.random.default_rng(1).uniform(0.2, 2, n_rows)
    shared = {"alpha": alpha, "max_iter": 8, "fuzziness": fuzziness}
    loss = {} if bandwidth is None else {"loss": "correntropy", "bandwidth": bandwidth}
    model = FuzzyCRegressor(
        n_models, degree=degree, init=start, tol=0, gate="centers", standardize=False, **shared, **loss
    )
    model.fit(X, y, weights)
    H = reference.polynomial_columns(X, degree)
    coefficients, memberships, centers = reference.fuzzy_c_regression(
        H, y, start, weights, bandwidth=bandwidth, **shared
    )
    assert model.n_iter_ == 8
    assert_allclose(model.memberships_, memberships, atol=1e-7)
    assert_allclose(model.memberships(X, y), memberships, atol=1e-7)
    assert_allclose(model.intercept_, coefficients[:, 0], atol=1e-7)
    assert_allclose(model.coef_, np.moveaxis(coefficients[:, 1:], 1, -1), atol=1e-7)
    assert_allclose(model.predict(X), reference.fuzzy_predict(H, coefficients, centers, fuzziness=fuzziness), atol=1e-7)
    distances = np.square(H[:, None] - centers).sum(axis=2)
    assert_allclose(model.memberships(X), reference.fuzzy_memberships(distances, fuzziness), atol=1e-7)


@pytest.mark.parametrize(("n_rows", "n_compressions"), [(700, 0), (700, 1), (700, 4), (25, 0), (25, 3), (64_000, 2)])
def test_cascade_equals_the_reference(isa, n_rows, n_compressions):
    X, y = make_regimes(n_rows, 4, random_state=2)
    sizes, shared = {"n_hidden": 30, "n_components": 9}, {"alpha": 0.05, "max_iter": 6}
    start, new = random_start(n_rows, 2), (X[:10] + X[10:20]) / 2
    model = CascadedFuzzyCRegressor(
        n_compressions=n_compressions,
        input_scale=1.5,
        init=start,
        tol=0,
        gate="centers",
        random_state=0,
        **sizes,
        **shared,
    ).fit(X, y)
    U, V = ((rows - X.mean(axis=0)) / X.std(axis=0) for rows in (X, new))
    weights, bias = 1.5 * model.hidden_weights_, 1.5 * model.hidden_bias_
    if n_compressions:
        H, transform = reference.cascaded_hidden_space(U, weights, bias, **sizes)
        G = transform(V)
    else:
        H, G = (1 / (1 + np.exp(-rows @ weights - bias)) for rows in (U, V))
    coefficients, memberships, centers = reference.fuzzy_c_regression(H, y, start, **shared)
    assert_allclose(np.abs(model.hidden_layer(new)), np.abs(G), atol=1e-9)
    assert_allclose(model.memberships_, memberships, atol=1e-7)
    assert_allclose(model.predict(new), reference.fuzzy_predict(G, coefficients, centers), atol=1e-7)


def test_one_compression_is_pca_also_across_blocks():
    X, y = make_regimes(60_000, 3, random_state=0)
    settings = {
        "n_hidden": 40,
        "n_components": 5,
        "alpha": 1,
        "input_scale": 1,
        "standardize": False,
        "random_state": 0,
    }
    plain, compressed = (CascadedFuzzyCRegressor(1, n_compressions=f, **settings).fit(X, y) for f in (0, 1))
    expected = PCA(5).fit_transform(plain.hidden_layer(X))
    assert_allclose(np.abs(compressed.hidden_layer(X)), np.abs(expected), atol=1e-8)
    assert_allclose(compressed.predict(X), Ridge(1).fit(expected, y).predict(expected), atol=1e-8)


@pytest.mark.parametrize("shape", [(40, 3), (8, 20)])
def test_no_ridge_gives_the_minimum_norm(shape):
    X, y = make_regimes(*shape, random_state=0)
    X = np.column_stack([X, X[:, 0]])
    model = FuzzyCRegressor(1, alpha=0, standardize=False).fit(X, y)
    assert_allclose(model.coef_[0], np.linalg.lstsq(X - X.mean(axis=0), y - y.mean())[0], atol=1e-3)


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_coefficients_are_in_raw_units(degree):
    X, y = make_regimes(300, 3, random_state=3)
    X, Y = X * [1, 50, 0.01] + [5, -200, 0], np.column_stack([y, 100 * np.abs(y)])
    model = FuzzyCRegressor(3, degree=degree, random_state=0).fit(X, Y)
    terms = PolynomialFeatures(degree, include_bias=False).fit_transform(X)
    assert_allclose(np.einsum("kj,itj->kit", terms, model.coef_) + model.intercept_, model.predict_models(X), atol=1e-7)


@BOTH
@pytest.mark.parametrize("fuzziness", [1.0001, 1.3, 2, 6])
@pytest.mark.parametrize("loss", [{}, {"loss": "correntropy", "bandwidth": 2.0}])
def test_the_objective_never_rises(make, fuzziness, loss):
    X, y = make_regimes(300, 2, random_state=4)
    start = random_start(300, 4)
    model = make(4, fuzziness=fuzziness, alpha=0.01, init=start, max_iter=40, tol=0, random_state=0, **loss).fit(X, y)
    assert np.all(np.diff(model.objective_) <= 1e-9 * model.objective_[1:])
    assert model.objective_[-1] < 0.9 * model.objective_[0]
    assert_allclose(model.memberships_.sum(axis=1), 1)


def test_the_objective_is_the_stated_one():
    X, y = make_regimes(200, 2, random_state=4)
    model = FuzzyCRegressor(3, fuzziness=1.7, alpha=0.3, standardize=False, random_state=0).fit(X, y)
    misfit = np.sum(model.memberships_**1.7 * (model.predict_models(X) - y[:, None]) ** 2)
    assert_allclose(model.objective_[-1], misfit + 0.3 * np.sum(model.coef_**2))


def test_a_long_pass_is_cut_into_runs_without_losing_rows():
    rng = np.random.default_rng(0)
    table, shares = rng.normal(size=(8100, 500)), rng.random((8100, 9))
    moments = weighted_moments(table[:, :-1], table[:, -1:], None, shares)
    assert_allclose(moments[:, 0, 0], shares.sum(axis=0))
    assert_allclose(moments[:, -1, 1:], (shares.T * table[:, -1]) @ table, atol=1e-9)


def test_the_gate_has_the_right_derivatives(isa):
    rng = np.random.default_rng(0)
    Z, likelihoods, weights, at = rng.normal(size=(500, 4)), rng.random((500, 3)), rng.random(500), rng.normal(size=15)

    def loss(point):
        scores = np.exp(np.column_stack([np.ones(500), Z]) @ point.reshape(3, 5).T)
        return -weights @ np.log((scores * likelihoods).sum(axis=1) / scores.sum(axis=1))

    value, gradient, bound = gate_derivatives(Z, likelihoods, weights, at)
    assert_allclose(value, loss(at))
    assert_allclose(gradient, approx_fprime(at, loss), atol=1e-4)
    hessian = approx_fprime(at, lambda point: gate_derivatives(Z, likelihoods, weights, point)[1])
    assert np.linalg.eigvalsh(bound - hessian).min() > -1e-4


@CURVED
@pytest.mark.parametrize(
    ("outliers", "loss", "limit"), [(0, "squared", 0.1), (0.1, "correntropy", 0.15), (0.1, "auto", 0.15)]
)
def test_set_c(make, settings, outliers, loss, limit):
    errors = []
    for seed in range(3):
        X, y, labels, curves = make_two_parabolas(outliers=outliers, random_state=seed, return_truth=True)
        model = make(loss=loss, random_state=seed, **settings).fit(X, y)
        errors.append(rmse(model.predict_models(X), curves).max())  # the lower curve must come first
        assert np.mean(model.memberships_.argmax(axis=1)[labels >= 0] == labels[labels >= 0]) == 1
        assert model.robust_weights_[labels >= 0].min() > 0.5
        far = np.abs(y[:, None] - curves).min(axis=1) > 5  # some outliers land on the other curve
        assert np.all(model.robust_weights_[far] < 0.02)
    assert max(errors) < limit


@pytest.mark.parametrize("seed", range(5))
def test_curves_are_followed_through_their_crossings(seed):
    X, y, _, curves = make_crossing_curves(random_state=seed, return_truth=True)
    for model in FuzzyCRegressor(degree=4, random_state=seed), CascadedFuzzyCRegressor(random_state=seed):
        assert worst_curve_error(model.fit(X, y), X, curves) < 0.08
    braid = np.sin(2 * X) * [1, -1]
    y = braid[np.arange(300), np.arange(300) % 2] + np.random.default_rng(seed).normal(0, 0.08, 300)
    assert worst_curve_error(CascadedFuzzyCRegressor(random_state=seed).fit(X, y), X, braid) < 0.08


@pytest.mark.parametrize("loss", ["auto", "squared", "correntropy"])
@pytest.mark.parametrize(
    ("name", "lines", "tolerance"),
    [
        ("tonedata", [[1.905, 0.0477], [0.023, 0.991]], [0.08, 0.03]),
        ("nodata", [[0.565, 0.085], [1.247, -0.083]], 0.005),
    ],
)
def test_known_lines_of_real_tables(table, name, lines, tolerance, loss):
    for seed in range(3):
        model = FuzzyCRegressor(loss=loss, random_state=seed).fit(*table(name))
        assert np.all(np.abs(np.column_stack([model.intercept_, model.coef_]) - lines) < tolerance)


@pytest.mark.parametrize(("seed", "n_rows"), [(0, 800), (1, 800), (2, 5000)])
def test_three_regimes_are_counted_and_predicted(seed, n_rows):
    X, y = make_regimes(n_rows + 3000, random_state=seed)
    models = FuzzyCRegressor("auto", random_state=seed), HistGradientBoostingRegressor(random_state=0)
    ours, boosted = (rmse(model.fit(X[:n_rows], y[:n_rows]).predict(X[n_rows:]), y[n_rows:]) for model in models)
    assert models[0].n_models_ == 3
    assert ours < boosted / 2
    assert_allclose(models[0].predict(X), np.sum(models[0].memberships(X) * models[0].predict_models(X), axis=1))


@BOTH
@pytest.mark.parametrize("tails", [3, 1000])
def test_noise_is_not_a_regime(make, tails):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 2))
    assert make("auto", random_state=0).fit(X, 3 * X[:, 0] + rng.standard_t(tails, 600)).n_models_ == 1


def test_the_gate_bends_for_a_regime_inside_another():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 2))
    inside = np.square(X).sum(axis=1) < 1.4
    y = np.where(inside, 5 + X[:, 0], -X[:, 1]) + rng.normal(0, 0.1, 2000)
    model = FuzzyCRegressor(random_state=0).fit(X[:1000], y[:1000])
    assert np.mean(model.memberships(X[1000:]).argmax(axis=1) == inside[1000:]) > 0.98


def test_the_gate_is_flat_when_x_says_nothing():
    X, y = make_two_parabolas(random_state=0)
    assert_allclose(FuzzyCRegressor(degree=2, random_state=0).fit(X, y).memberships(X), 0.5, atol=0.1)


def test_a_quiet_regime_does_not_make_outliers_of_a_noisy_one():
    rng = np.random.default_rng(0)
    X, running = rng.uniform(1, 2, (400, 1)), np.arange(400) < 140
    y = running * (5 * X[:, 0] + rng.normal(0, 0.3, 400))
    model = FuzzyCRegressor(2, loss="correntropy", random_state=0).fit(X, y)
    assert_allclose(model.coef_[:, 0], [0, 5], atol=0.25)
    assert model.robust_weights_.min() > 0.3


@BOTH
@pytest.mark.parametrize("slope", [0, 2])
@pytest.mark.parametrize("loss", ["auto", "correntropy"])
def test_a_spare_model_does_not_adopt_an_outlier(make, slope, loss):
    X = np.random.default_rng(0).normal(size=(100, 2))
    y = 1 + slope * X[:, 0]
    model = make(2, loss=loss, random_state=0).fit(X, np.where(np.arange(100) == 7, 99999, y))
    assert model.robust_weights_[7] == 0
    assert_allclose(model.predict(X), y, atol=0.02)


@pytest.mark.parametrize("gate", ["learned", "centers"])
@pytest.mark.parametrize("alpha", [0, "auto"])
def test_a_model_without_rows_and_rows_exactly_on_a_model(gate, alpha):
    X = np.arange(20.0)[:, None]
    model = FuzzyCRegressor(fuzziness=1.0001, alpha=alpha, gate=gate, init=np.tile([1.0, 0], (20, 1))).fit(
        X, 2 * X[:, 0]
    )
    assert_allclose(model.memberships_.sum(axis=1), 1)
    assert_allclose(model.predict_models(X)[:, 0], 2 * X[:, 0], atol=1e-6)
    assert np.isfinite(model.predict(X)).all()


@BOTH
def test_weights_are_repeated_rows_in_any_order(make):
    X, y = make_regimes(150, 3, random_state=5)
    counts = np.random.default_rng(0).integers(0, 4, 150)
    repeated = make(random_state=0).fit(X.repeat(counts, axis=0)[::-1], y.repeat(counts)[::-1])
    assert_allclose(make(random_state=0).fit(X, y, counts).predict(X), repeated.predict(X), atol=1e-7)


def test_a_few_heavy_rows_reach_the_sample():
    X, y, _, curves = make_two_parabolas(20_000, random_state=0, return_truth=True)
    heavy = np.arange(20_000) < 100
    model = FuzzyCRegressor(degree=2, random_state=0).fit(
        X, np.where(heavy, y, 30 * np.sin(99 * y)), np.where(heavy, 1e8, 1)
    )
    assert worst_curve_error(model, X, curves) < 0.2


@BOTH
def test_threads_do_not_change_the_result(make):
    X, y = make_regimes(6000, 3, random_state=6)
    one, two = (make(3, loss="squared", n_init=2, n_threads=n, random_state=0).fit(X, y).predict(X) for n in (1, 2))
    assert_allclose(one, two, atol=1e-6)


@CURVED
def test_curved_models_level_off_far_outside(make, settings):
    model = make(random_state=0, **settings).fit(*make_two_parabolas(random_state=0))
    far = model.predict_models([[-1e300], [-50], [100], [1e300]])
    assert_array_equal(far[[0, 3]], far[[1, 2]])
    assert np.abs(far).max() < 20


@pytest.mark.parametrize(
    ("model", "error", "words"),
    [
        (FuzzyCRegressor(fuzziness=1), ValueError, "fuzziness"),
        (FuzzyCRegressor(3, init=np.ones((200, 2))), ValueError, r"init .*\(200, 3\)"),
        (FuzzyCRegressor(degree=60), MemoryError, "degree"),
        (CascadedFuzzyCRegressor(n_hidden=10, n_components=10), ValueError, "n_components"),
        (CascadedFuzzyCRegressor(n_hidden=10**10), MemoryError, "n_hidden"),
    ],
)
def test_bad_settings_are_named(model, error, words):
    with pytest.raises(error, match=words):
        model.fit(*make_regimes(200, 10, random_state=0))


def test_memberships_check_the_targets():
    X, y = make_two_parabolas(random_state=0)
    with pytest.raises(ValueError, match="one row per row of X"):
        FuzzyCRegressor().fit(X, y).memberships(X, y[1:])
