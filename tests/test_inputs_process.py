"""Seeds, threads, forks, Ctrl-C, failed fits and memory."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pytest
from catalogue import (
    ESTIMATORS,
    PREDICTORS,
    STREAMING,
    X_TEST,
    X,
    assert_same,
    draw,
    each,
    fit,
    fitted,
    make,
    make_quick,
    outputs,
    target,
    y,
)
from numpy.testing import assert_array_equal
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_info

import elmfast
from elmfast import _memory

# Enough rows for the passes to be shared among threads.
X_LARGE, Y_LARGE = draw(700, seed=3)
TOO_LARGE = {
    **dict.fromkeys(["KernelELMRegressor", "CoarseToFineELMRegressor", "KernelELMClassifier"], ("n_centers", 5000)),
    **dict.fromkeys([*STREAMING, "CascadedFuzzyCRegressor"], ("n_hidden", 5000)),
    **dict.fromkeys(["StackedAutoencoder", "AutoencoderELMRegressor"], ("hidden_layer_sizes", (4000, 4000))),
    "RandomScaleELMRegressor": ("n_centers", None),
    "FuzzyCRegressor": ("degree", 16),
}


def quick_outputs(name, n_threads=2):
    return outputs(make_quick(name, n_threads=n_threads).fit(X_LARGE, target(name, Y_LARGE)))


@each(ESTIMATORS)
def test_one_seed_twice_is_identical(name):
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    assert_array_equal(outputs(fit(name)), outputs(fitted(name)))
    assert_array_equal(np.random.get_state()[1], before)  # noqa: NPY002


@each(ESTIMATORS)
def test_another_thread_count_gives_the_same_model(name):
    assert_same(outputs(fit(name, n_threads=1)), outputs(fitted(name)))
    assert_same(quick_outputs(name, 3), quick_outputs(name, 1), 1e-9)


def test_fits_and_predictions_in_several_threads():
    def blas_threads():
        return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]

    before, expected, models = blas_threads(), list(map(quick_outputs, ESTIMATORS)), list(map(fitted, ESTIMATORS))
    with ThreadPoolExecutor(4) as pool:
        for actual, wanted in zip(pool.map(quick_outputs, ESTIMATORS * 2), expected * 2, strict=True):
            assert_same(actual, wanted, 1e-9)
        for model in models:
            assert_array_equal(list(pool.map(outputs, [model] * 8)), [outputs(model)] * 8)
    assert blas_threads() == before


@each(PREDICTORS)
def test_a_grid_search_on_two_processes(name):
    serial, parallel = (
        GridSearchCV(make_quick(name), {"alpha": [0.01, 1.0]}, cv=2, n_jobs=n_jobs, error_score="raise")
        .fit(X, target(name))
        .cv_results_["mean_test_score"]
        for n_jobs in (1, 2)
    )
    np.testing.assert_allclose(parallel, serial, atol=1e-9)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_fits_in_a_forked_child_after_fits_in_the_parent():
    expected = list(map(quick_outputs, ESTIMATORS))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        for actual, wanted in zip(pool.map_async(quick_outputs, ESTIMATORS).get(timeout=120), expected, strict=True):
            assert_array_equal(actual, wanted)


@each(ESTIMATORS)
def test_a_failed_fit_leaves_the_earlier_model(name):
    model = deepcopy(fitted(name))
    with pytest.raises(ValueError, match="sample_weight"):
        model.fit(X[:, :2], target(name), sample_weight=-np.ones(len(X)))
    assert_array_equal(outputs(model), outputs(fitted(name)))


@each(ESTIMATORS)
def test_ctrl_c_leaves_the_earlier_model(name):
    model, (rows, values) = deepcopy(fitted(name)), draw(1_000_000)
    wider, values = np.tile(rows, 2), target(name, values)
    ctrl_c = threading.Timer(0.02, signal.raise_signal, [signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        ctrl_c.start()
        try:
            model.fit(wider, values)
        finally:
            ctrl_c.cancel()
    assert_array_equal(outputs(model), outputs(fitted(name)))


@each(ESTIMATORS)
def test_a_fit_beyond_the_containers_memory_is_refused_with_a_remedy(name, monkeypatch):
    monkeypatch.setattr(_memory, "_container_limits", lambda: [100_000_000])
    (parameter, value), (rows, values) = TOO_LARGE[name], draw(6000)
    with pytest.raises(MemoryError, match=rf"(?s)\d GB.*{parameter}"):
        make_quick(name, **{parameter: value}).fit(rows, target(name, values))


def test_the_memory_limit_is_the_machines(monkeypatch):
    monkeypatch.setattr(_memory, "_container_limits", list)
    assert _memory.memory_limit() == pytest.approx(pytest.importorskip("psutil").virtual_memory().total, rel=0.01)


def resident_bytes():
    with open("/proc/self/statm") as status:
        return int(status.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.skipif(sys.platform != "linux" or "ASAN_OPTIONS" in os.environ, reason="reads the allocator's footprint")
def test_memory_stays_flat_over_100000_small_calls():
    row, value = X_TEST[:1], y[:1]
    models = [make_quick(name).fit(X, target(name)) for name in ESTIMATORS]
    stream, refitted = make("ELMRegressor", n_hidden=23).fit(X, y), make_quick("KernelELMRegressor")
    calls = [lambda model=model: outputs(model, row) for model in models] * 2
    calls += [lambda: stream.partial_fit(row, value), lambda: refitted.fit(X[:5], y[:5])]
    calls += [lambda: elmfast.gaussian_gram(row, gamma=1)]

    def footprint_after(n_calls):
        for index in range(n_calls):
            calls[index % len(calls)]()
        gc.collect()
        return np.array([sys.getallocatedblocks(), resident_bytes()])

    # A leak grows in every stretch. The process may grow once for other reasons, such as a huge page of the kernel's.
    footprints = [footprint_after(n_calls) for n_calls in (10_000, 100_000, 100_000)]
    more_blocks, more_bytes = np.diff(footprints, axis=0).min(axis=0)
    assert more_blocks < 1000  # one object lost in any one of the calls would be 4,000
    assert more_bytes < 2e6
