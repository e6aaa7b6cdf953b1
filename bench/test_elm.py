"""The ELMs with their parameters given, `pinv_solve`, and streaming."""

import numpy as np
import pytest
import scipy.linalg

import elmfast
from bench.harness import best_time, let_blas_rest, make_rows, traced
from elmfast import reference

ALPHA = 1e-3
SHAPES = [(1000, 8, 35), (8000, 20, 200), (200_000, 10, 100), (100_000, 20, 500), (50_000, 50, 2000)]
# (rows, inputs, nodes, targets)
ODD_SHAPES = [(50_000, 1, 100, 1), (10_000, 1000, 500, 1), (20_000, 20, 300, 50)]


def named(shape):
    return "x".join(map(str, shape))


def ours(n_hidden, **parameters):
    settings = {"alpha": ALPHA, "input_scale": 1.0, "activation": "tanh", "random_state": 0}
    return elmfast.ELMRegressor(n_hidden, **settings | parameters)


def fit_hpelm(X, y, like):
    """On the same hidden layer as ours."""
    model = pytest.importorskip("hpelm").ELM(X.shape[1], y.size // len(y), norm=ALPHA, tprint=1e9)
    model.add_neurons(like.n_hidden_, "tanh", like.hidden_weights_, like.hidden_bias_)
    model.train(X, y)
    return model


def error(model, X, y):
    return np.sqrt(np.mean((model.predict(X[:2000]).reshape(y[:2000].shape) - y[:2000]) ** 2))


def race_fits(race, n_rows, n_inputs, n_hidden, n_targets=None):
    """The ratio to the faster peer."""
    skelm = pytest.importorskip("skelm")
    X, y = make_rows(n_rows, n_inputs, n_targets)
    model = ours(n_hidden).fit(X[:100], y[:100])
    peers = {
        "hpelm": (lambda: fit_hpelm(X, y, model), 1.5),
        "scikit-elm": (lambda: skelm.ELMRegressor(ALPHA, n_neurons=n_hidden, random_state=0).fit(X, y), 1.5),
    }
    if n_rows * n_hidden**2 < 5e10:  # beyond this the pseudo-inverse takes a minute
        layer = {"weights": model.hidden_weights_, "bias": model.hidden_bias_, "activation": "tanh"}
        peers["reference"] = (lambda: reference.elm(X, y, **layer), 10)
    results = race(lambda: model.fit(X, y), peers)
    assert error(model, X, y) < 1.1 * error(results["hpelm"], X, y)
    return min(race.seconds["hpelm"], race.seconds["scikit-elm"]) / race.seconds["elmfast"]


@pytest.fixture(scope="module")
def ratios():
    return {"fit": [], "predict": []}


def record_mean(record, ratios, target):
    if len(ratios) == len(SHAPES):
        record("geometric mean of all shapes", np.exp(np.log(ratios).mean()), at_least=target, unit="×")


@pytest.mark.parametrize("shape", SHAPES, ids=named)
def test_elm_fit(race, record, ratios, shape):
    ratios["fit"].append(race_fits(race, *shape))
    n_rows, _, n_hidden = shape
    if n_hidden >= 500:
        H = np.ones((n_hidden, n_rows // 10), order="F")
        let_blas_rest()
        bare = 10 * best_time(lambda: scipy.linalg.blas.dsyrk(1, H))[0]
        record("time over bare syrk", race.seconds["elmfast"] / bare, unit="×")
    record_mean(record, ratios["fit"], 2)


@pytest.mark.parametrize("shape", ODD_SHAPES, ids=named)
def test_elm_fit_odd_shapes(race, shape):
    race_fits(race, *shape[:3], shape[3] if shape[3] > 1 else None)


@pytest.mark.parametrize("shape", SHAPES + ODD_SHAPES, ids=named)
def test_elm_predict(race, record, ratios, shape):
    X, y = make_rows(*shape[:2], *shape[3:])
    model = ours(shape[2], standardize=False, fit_intercept=False).fit(X[:1000], y[:1000])
    peer = fit_hpelm(X[:1000], y[:1000], model)
    results = race(lambda: model.predict(X), {"hpelm": lambda: peer.predict(X)})
    np.testing.assert_allclose(results["elmfast"].ravel(), results["hpelm"].ravel(), atol=1e-4)
    if shape in SHAPES:
        ratios["predict"].append(race.seconds["hpelm"] / race.seconds["elmfast"])
        record_mean(record, ratios["predict"], 5)


@pytest.mark.parametrize("shape", SHAPES[2:], ids=named)
def test_elm_fit_in_float32(race, shape):
    X, y = make_rows(*shape[:2])
    single, double = ours(shape[2], dtype=np.float32), ours(shape[2])
    race(lambda: single.fit(X, y), {"float64": (lambda: double.fit(X, y), 1.7)})
    np.testing.assert_allclose(single.predict(X[:2000]), double.predict(X[:2000]), atol=1e-3 * y.std())


def test_elm_fit_memory_1000000x20x500(record):
    X, y = make_rows(1_000_000, 20)
    record("peak above the data", traced(lambda: ours(500).fit(X, y))[0] / 1e6, at_most=100, unit=" MB")


def test_pinv_solve_100000x500(race):
    A, b = make_rows(100_000, 500)
    peers = {
        "numpy.linalg.pinv": (lambda: np.linalg.pinv(A) @ b, 8),
        "scipy.linalg.lstsq": (lambda: scipy.linalg.lstsq(A, b)[0], 2.5),
    }
    results = race(lambda: elmfast.pinv_solve(A, b), peers)
    np.testing.assert_allclose(results["elmfast"], results["scipy.linalg.lstsq"], atol=1e-12)


def follow(model, X, y):
    """A call that learns the next `len(X)` rows one by one, and predicts after each."""

    def run():
        for i in range(len(X)):
            model.partial_fit(X[i : i + 1], y[i : i + 1])
            model.predict(X[i : i + 1])

    return run


@pytest.mark.parametrize(
    "settings",
    [{}, {"forgetting": 0.99}, {"forgetting": "auto"}, {"alpha": "auto", "loss": "correntropy", "forgetting": 0.999}],
    ids=["given", "forgetting", "automatic forgetting", "retuned and robust"],
)
def test_partial_fit_and_predict_2048_single_rows(race, record, settings):
    pyoselm = pytest.importorskip("pyoselm")
    X, y = make_rows(3048, 10)
    race(follow(ours(200, **settings).fit(X[:1000], y[:1000]), X[1000:], y[1000:]))
    per_row = race.seconds["elmfast"] / 2048
    record("one row", per_row * 1e6, unit=" µs")
    for woodbury in (False, True):
        peer = pyoselm.OSELMRegressor(200, "tanh", use_woodbury=woodbury).fit(X[:1000], y[:1000])
        ratio = best_time(follow(peer, X[1000:1008], y[1000:1008]))[0] / 8 / per_row
        record(f"over pyoselm, use_woodbury={woodbury}", ratio, at_least=100, unit="×")
