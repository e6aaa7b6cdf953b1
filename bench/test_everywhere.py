"""Every estimator and method, with one thing at a time moved away from an ordinary problem.

The target is twice the speed of the reference and of the nearest peer. Parameters are given, so that all sides do the
same work. Where a case passes frames, the NumPy reference and hpelm still get arrays.
"""

import contextlib
import io
import os
import signal
import threading
import time
from functools import partial
from typing import NamedTuple

import hpelm
import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.linalg
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neural_network import MLPRegressor

import elmfast
from bench.harness import make_rows
from elmfast import reference
from elmfast._ext import runtime

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning", "ignore:Got `batch_size`")
TARGET = 2
ALPHA = 0.2
LOOP = {"bandwidth": 0.7, "max_iter": 3, "tol": 0}


class Case(NamedTuple):
    size: float = 1.0  # times the family's ordinary number of rows
    n_rows: int | None = None
    n_inputs: int = 10
    n_targets: int | None = None
    frames: bool = False
    threads: int | None = None
    isa: str = runtime.instruction_set()


CASES = {
    "ordinary": Case(),
    "one row": Case(n_rows=1),
    "50 rows": Case(n_rows=50),
    "large": Case(size=3),
    "1 input": Case(n_inputs=1),
    "1,000 inputs": Case(size=0.5, n_inputs=1000),
    "50 targets": Case(n_targets=50),
    "frame": Case(frames=True),
    "one-row frame": Case(n_rows=1, frames=True),
    "one thread": Case(threads=1),
}
# The peers' BLAS keeps its own kernel, so the baseline set would be no fair race.
CASES |= {isa: Case(isa=isa) for isa in runtime.INSTRUCTION_SETS[1:-1]}


def predictor(model):
    return lambda X, y: model.fit(X, y).predict


def on_arrays(fit):
    def fit_arrays(X, y):
        predict = fit(np.asarray(X), y)
        return lambda rows: predict(np.asarray(rows))

    return fit_arrays


def robust(fit):
    return lambda X, y: reference.correntropy_fit(fit, X, y, **LOOP)[0]


def one_hot(labels):
    return np.where(labels[:, None] == np.unique(labels), 1.0, -1.0)


# Each family gives our estimator and its peers, as fit(X, y) -> predict. The reference is the same model exactly.


def kernel(X, y, scales=(0.4,), kernel="gaussian", loss="squared"):
    settings = {"alpha": ALPHA, "gamma": np.array(scales) / X.shape[1], "kernel": kernel}
    ours = elmfast.KernelELMRegressor(standardize=False, loss=loss, **settings, **LOOP)
    plain = partial(reference.kernel_elm, **settings)
    peers = {"reference": on_arrays(plain if loss == "squared" else robust(plain))}
    if (len(scales), kernel, loss) == (1, "gaussian", "squared"):
        peers["KernelRidge"] = predictor(KernelRidge(kernel="rbf", alpha=ALPHA, gamma=settings["gamma"][0]))
    return ours, peers


def kernel_classifier(X, y):
    settings = {"alpha": ALPHA, "gamma": 0.4 / X.shape[1]}

    def plain(X, labels):
        scores = reference.kernel_elm(X, one_hot(labels), **settings)
        return lambda rows: np.unique(labels)[scores(rows).argmax(axis=1)]

    return elmfast.KernelELMClassifier(standardize=False, **settings), {"reference": on_arrays(plain)}


def random_scale(X, y):
    ours = elmfast.RandomScaleELMRegressor(
        alpha=ALPHA, gamma_max=1 / X.shape[1], standardize=False, random_state=0, **LOOP
    )
    plain = partial(reference.random_scale_elm, alpha=ALPHA, gammas=ours.fit(X, y).gamma_)
    return ours, {"reference": on_arrays(robust(plain))}


def coarse_to_fine(X, y):
    settings = {"alpha": ALPHA, "gamma": np.array([0.1, 0.5, 1.7]) / X.shape[1]}
    plain = partial(reference.coarse_to_fine_elm, **settings)
    return elmfast.CoarseToFineELMRegressor(standardize=False, **settings), {"reference": on_arrays(plain)}


def hpelm_fit(X, y, n_hidden, function):
    Y = y.reshape(len(y), -1)
    with contextlib.redirect_stdout(io.StringIO()):
        model = hpelm.ELM(X.shape[1], Y.shape[1], norm=ALPHA)
        model.add_neurons(n_hidden, function)
        model.train(X, Y, "r")
    return model.predict


def elm(X, y, estimator="ELMRegressor", activation="sigmoid", loss="squared", n_hidden=150):
    settings = {"alpha": ALPHA, "activation": activation, "input_scale": 1.0, "fit_intercept": True}
    classifies = estimator == "ELMClassifier"
    loop = {} if classifies else {"loss": loss, **LOOP}
    ours = getattr(elmfast, estimator)(n_hidden, standardize=False, random_state=0, **settings, **loop).fit(X, y)
    settings |= {"weights": ours.hidden_weights_, "bias": ours.hidden_bias_, "variable_weights": ours.variable_weights_}
    plain = partial(reference.elm_classifier if classifies else reference.elm, **settings)
    peers = {"reference": on_arrays(plain if loss == "squared" else robust(plain))}
    function = {"sigmoid": "sigm", "tanh": "tanh", "rbf": "rbf_l2"}.get(activation)
    if function and loss == "squared":
        peers["hpelm"] = on_arrays(lambda X, y: hpelm_fit(X, one_hot(y) if classifies else y, n_hidden, function))
    return ours, peers


def autoencoder(X, y, estimator="AutoencoderELMRegressor"):
    shared = {"hidden_layer_sizes": (48, 12), "random_state": 0, "early_stopping": False}
    epochs = {"pretrain_epochs": 0, "finetune_epochs": 4, "finetune_batch_size": 40}
    head = (
        {}
        if estimator == "StackedAutoencoder"
        else {"n_members": 1, "n_hidden": 30, "alpha": ALPHA, "input_scale": 1.0}
    )
    ours = getattr(elmfast, estimator)(activation="tanh", **shared, **epochs, **head)
    return ours, {"MLPRegressor": predictor(MLPRegressor(activation="tanh", max_iter=4, batch_size=40, **shared))}


def fuzzy(X, y, cascaded=False, loss="squared"):
    start = np.random.default_rng(0).dirichlet(np.ones(4), len(X))
    settings = {"alpha": ALPHA, "max_iter": 6}
    given = {"n_models": 4, "init": start, "tol": 0, "gate": "centers", "standardize": False, "loss": loss}
    given |= {"bandwidth": LOOP["bandwidth"], "random_state": 0}
    layer = {"n_hidden": 70, "n_components": 9}
    if cascaded:
        ours = elmfast.CascadedFuzzyCRegressor(n_compressions=3, input_scale=1.0, **layer, **given, **settings)
        ours.fit(X, y)
    else:
        ours = elmfast.FuzzyCRegressor(**given, **settings)

    def plain(X, y):
        H, transform = X, np.asarray
        if cascaded:
            H, transform = reference.cascaded_hidden_space(X, ours.hidden_weights_, ours.hidden_bias_, **layer)
        bandwidth = None if loss == "squared" else LOOP["bandwidth"]
        coefficients, _, centers = reference.fuzzy_c_regression(H, y, start, bandwidth=bandwidth, **settings)
        return lambda rows: reference.fuzzy_predict(transform(rows), coefficients, centers)

    return ours, {"reference": on_arrays(plain)}


# The builder, the ordinary number of training rows, and whether it meets every case.
FAMILIES = {
    "kernel": (kernel, 900, True),
    "random scale": (random_scale, 500, True),
    "ELM": (elm, 4000, True),
    "autoencoder ELM": (autoencoder, 2500, True),
    "fuzzy": (fuzzy, 3000, True),
    "cascaded fuzzy": (partial(fuzzy, cascaded=True), 3000, True),
    "sum kernel": (partial(kernel, scales=(0.1, 0.3, 0.9, 2.0)), 900, False),
    "wavelet kernel": (partial(kernel, scales=(0.1,), kernel="wavelet"), 400, False),
    "kernel, correntropy": (partial(kernel, loss="correntropy"), 900, False),
    "kernel classifier": (kernel_classifier, 900, False),
    "coarse to fine": (coarse_to_fine, 900, False),
    "variable-weighted ELM": (partial(elm, estimator="VariableWeightedELMRegressor"), 4000, False),
    "ELM classifier": (partial(elm, estimator="ELMClassifier"), 4000, False),
    "ELM, correntropy": (partial(elm, loss="correntropy"), 2000, False),
    **{f"ELM, {name}": (partial(elm, activation=name), 4000, False) for name in ("tanh", "relu", "sine", "rbf")},
    "stacked autoencoder": (partial(autoencoder, estimator="StackedAutoencoder"), 2500, False),
    "fuzzy, correntropy": (partial(fuzzy, loss="correntropy"), 3000, False),
}


def sweep(everywhere, elsewhere):
    pairs = [(family, case) for family, (*_, full) in FAMILIES.items() for case in (everywhere if full else elsewhere)]
    return pytest.mark.parametrize(("family", "case"), pairs, ids=[f"{family}: {case}" for family, case in pairs])


def rows_for(case, n_rows, seed=0):
    X, y = make_rows(n_rows, case.n_inputs, case.n_targets, seed)
    return pd.DataFrame(X).add_prefix("sensor ") if case.frames else X, y


def training_rows(family, case, n_rows):
    X, y = rows_for(case, n_rows)
    return X, np.digitize(y, [-0.3, 0.2, 0.7]) if "classifier" in family else y


def outputs_of(model):
    return model.predict if hasattr(model, "predict") else model.transform


@pytest.fixture
def duel(race):
    """A short race against the target, on a case's instruction set and threads."""
    before = runtime.instruction_set()

    def run(ours, peers, case=CASES["ordinary"]):
        runtime.use_instruction_set(case.isa)
        return race(ours, {name: (call, TARGET) for name, call in peers.items()}, threads=case.threads, budget=0.03)

    yield run
    runtime.use_instruction_set(before)


@sweep([case for case in CASES if CASES[case].n_rows != 1], ["ordinary"])
def test_fit(duel, family, case):
    (build, n_rows, _), case = FAMILIES[family], CASES[case]
    X, y = training_rows(family, case, case.n_rows or int(case.size * n_rows))
    ours, peers = build(X, y)
    results = duel(lambda: ours.fit(X, y), {name: partial(fit, X, y) for name, fit in peers.items()}, case)
    if "reference" in results:
        np.testing.assert_allclose(ours.predict(X[:50]), results["reference"](X[:50]), atol=1e-5)


@sweep(CASES, ["ordinary", "one row"])
def test_predict(duel, family, case):
    (build, n_rows, _), case = FAMILIES[family], CASES[case]
    X, y = training_rows(family, case, min(n_rows, 700))
    rows, _ = rows_for(case, case.n_rows or int(case.size * 3000), seed=1)
    ours, peers = build(X, y)
    runtime.use_instruction_set(case.isa)  # a model is packed for the set that it is fitted on
    predict = outputs_of(ours.fit(X, y))
    duel(lambda: predict(rows), {name: partial(fit(X, y), rows) for name, fit in peers.items()}, case)


@pytest.mark.parametrize(("family", "n_nodes"), [("kernel", 700), ("ELM", 150), ("autoencoder ELM", 48)])
def test_predict_beside_its_matrix_product_at_1000_inputs(race, family, n_nodes):
    """With this many inputs every side waits for the same product, so a ratio near 1 is the limit."""
    (X, y), (rows, _) = make_rows(700, 1000), make_rows(1500, 1000, seed=1)
    model = FAMILIES[family][0](X, y)[0].fit(X, y)
    race(lambda: model.predict(rows), {"bare dgemm": lambda: rows @ X[:n_nodes].T}, budget=0.03)


@pytest.mark.parametrize("n_rows", [1, 50, 3000])
def test_predict_interval_by_rows(duel, n_rows):
    (X, y), (rows, _) = make_rows(700, 10), make_rows(n_rows, 10, seed=1)
    ours = elmfast.KernelELMRegressor(alpha=ALPHA, gamma=0.04, calibrate=True).fit(X, y)
    peer = GaussianProcessRegressor(RBF(0.08**-0.5), alpha=ALPHA, optimizer=None).fit(X, y)
    duel(lambda: ours.predict_interval(rows), {"GaussianProcessRegressor": lambda: peer.predict(rows, return_std=True)})


@pytest.mark.parametrize("n_rows", [1, 50, 3000])
def test_partial_fit_then_predict_by_rows(duel, n_rows):
    (X, y), (rows, values) = make_rows(700, 10), make_rows(n_rows, 10, seed=1)
    ours = elmfast.ELMRegressor(150, alpha=ALPHA, input_scale=1.0).fit(X, y)
    with contextlib.redirect_stdout(io.StringIO()):
        peer = hpelm.ELM(10, 1, norm=ALPHA)
    peer.add_neurons(150, "sigm")
    peer.add_data(X, y[:, None])

    def update_peer():
        peer.add_data(rows, values[:, None])
        peer.nnet.solve()
        return peer.predict(rows[:1])

    duel(lambda: ours.partial_fit(rows, values).predict(rows[:1]), {"hpelm": update_peer})


@pytest.mark.parametrize("shape", [(50, 1), (1500, 10), (1500, 1000)], ids=str)
@pytest.mark.parametrize("method", ["save", "load"])
def test_model_file(race, tmp_path, method, shape):
    """Against the same model in joblib's file, which is neither checked nor written atomically: so no target."""
    model = kernel(*make_rows(*shape))[0].fit(*make_rows(*shape))
    path, other = tmp_path / "model.npz", tmp_path / "model.joblib"
    calls = {
        "save": (partial(elmfast.save, model, path), partial(joblib.dump, model, other)),
        "load": (partial(elmfast.load, path), partial(joblib.load, other)),
    }
    for call in calls["save"]:
        call()
    race(calls[method][0], {"joblib": calls[method][1]}, budget=0.03)


@pytest.mark.parametrize(
    "shape", [(1, 3000, 10), (3000, 1, 10), (50, 50, 10), (1500, 900, 1), (1500, 900, 1000)], ids=str
)
def test_gaussian_gram_by_rows_centres_inputs(duel, shape):
    X, Z, gamma = make_rows(shape[0], shape[2])[0], make_rows(*shape[1:], seed=1)[0], 0.4 / shape[2]
    peers = {
        "rbf_kernel": partial(rbf_kernel, X, Z, gamma),
        "reference": partial(reference.gaussian_gram, X, Z, gamma=gamma),
    }
    results = duel(lambda: elmfast.gaussian_gram(X, Z, gamma=gamma), peers)
    np.testing.assert_allclose(results["elmfast"], results["reference"], atol=1e-12)


@pytest.mark.parametrize("n_rows", [50, 300_000])
def test_correntropy_weights_by_rows(duel, n_rows):
    _, residuals = make_rows(n_rows, 1)
    plain = partial(reference.correntropy_weights, residuals, 0.7)
    duel(lambda: elmfast.correntropy_weights(residuals, 0.7), {"reference": plain})


@pytest.mark.parametrize(
    "shape", [(50, 10, 1), (30_000, 10, 1), (3000, 150, 50), (400, 400, 1), (150, 3000, 1)], ids=str
)
def test_pinv_solve_by_rows_columns_targets(duel, shape):
    A, B = make_rows(*shape)
    results = duel(lambda: elmfast.pinv_solve(A, B), {"lstsq": lambda: scipy.linalg.lstsq(A, B)[0]})
    np.testing.assert_allclose(results["elmfast"], results["lstsq"], atol=1e-8)


LONG_FITS = {
    "kernel": lambda: elmfast.KernelELMRegressor(),
    "random scale": lambda: elmfast.RandomScaleELMRegressor(),
    "ELM": lambda: elmfast.ELMRegressor(3000),
    "ELM without a ridge": lambda: elmfast.ELMRegressor(3000, alpha=0, input_scale=1.0),
    "autoencoder ELM": lambda: elmfast.AutoencoderELMRegressor((500, 500), n_members=1),
    "cascaded fuzzy": lambda: elmfast.CascadedFuzzyCRegressor(n_hidden=600),
}


@pytest.mark.skipif(os.name == "nt", reason="sends a signal")
@pytest.mark.parametrize("family", LONG_FITS)
def test_ctrl_c(record, family):
    X, y = make_rows(200_000, 10)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    ctrl_c = threading.Timer(1.0, os.kill, (os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        start = time.perf_counter()
        ctrl_c.start()
        try:
            LONG_FITS[family]().fit(X, y)
        finally:
            ctrl_c.cancel()
    record("time to stop", time.perf_counter() - start - ctrl_c.interval, at_most=1, unit=" s")
