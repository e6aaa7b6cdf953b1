"""BLAS's thread counts, whether they are the process's (OpenBLAS with pthreads) or each thread's (MKL, OpenMP)."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import files
from pathlib import Path

import numpy as np
import pytest
from catalogue import ESTIMATORS, X, each, make_quick, outputs, target
from threadpoolctl import threadpool_limits

from elmfast._ext import runtime
from elmfast._threads import blas_libraries, interruptibly, use_threads


def blas_threads():
    return {library.get_num_threads() for library in blas_libraries()}


@pytest.fixture
def two_blas_threads():
    with threadpool_limits(2, "blas"):
        if blas_threads() != {2}:
            pytest.skip("needs a BLAS that can be given two threads")
        yield


def run(code, **environment):
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=120)
    return done.stdout.strip() or done.stderr


def test_the_blas_of_numpy_and_of_scipy_are_found():
    """The other tests are skipped without them. Their wheels for Linux and Windows each bring an OpenBLAS."""
    bundled = {
        file.name for name in ("numpy", "scipy") for file in files(name) or () if "libscipy_openblas" in file.name
    }
    if not bundled:
        pytest.skip("needs wheels that bring their own BLAS")
    assert bundled <= {Path(library.filepath).name for library in blas_libraries()}


def test_every_thread_that_works_for_us_sees_a_serial_blas(two_blas_threads):
    both_inside = threading.Barrier(2, timeout=30)
    with use_threads(2):
        assert [seen for _, seen in runtime.parallel_map(lambda _: (both_inside.wait(), blas_threads()), "ab")] == [
            {1}
        ] * 2
        assert interruptibly(blas_threads, order=10_000) == {1}
    assert blas_threads() == {2}


def test_overlapping_calls_leave_each_thread_its_count(two_blas_threads):
    with ThreadPoolExecutor(1) as other:
        others_before, others_scope = other.submit(blas_threads).result(), use_threads(2)
        with use_threads(2):
            other.submit(others_scope.__enter__).result()
        assert other.submit(blas_threads).result() == {1}
        other.submit(others_scope.__exit__, None, None, None).result()
        assert other.submit(blas_threads).result() == others_before
    assert blas_threads() == {2}


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_a_child_forked_during_another_threads_call_has_its_blas_back(two_blas_threads):
    with ThreadPoolExecutor(1) as other:
        other.submit((scope := use_threads(2)).__enter__).result()
        try:
            with multiprocessing.get_context("fork").Pool(1) as pool:
                assert pool.apply_async(blas_threads).get(timeout=60) == {2}
        finally:
            other.submit(scope.__exit__, None, None, None).result()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no setitimer")
def test_ctrl_c_at_any_moment_of_predict_restores_blas(two_blas_threads):
    model = make_quick("ELMRegressor").fit(X, target("ELMRegressor"))
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for delay in np.random.default_rng(0).uniform(1e-6, 2e-4, 1000):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, delay)
                while True:
                    model.predict(X)
            assert (blas_threads(), runtime.thread_limit()) == ({2}, 1)
    finally:
        signal.signal(signal.SIGALRM, before)


def test_without_a_blas_to_ask_the_environment_gives_the_share():
    code = "from elmfast import _threads as t\nt.blas_libraries = list\nwith t.use_threads(None) as n: print(n)"
    assert run(code, OMP_NUM_THREADS="1") == "1"


def test_a_thread_that_outlives_the_main_one_can_fit():
    code = """
import threading
import elmfast

def fit():
    threading.main_thread().join()
    from elmfast import ELMRegressor, _threads, datasets
    _threads._QUICK_ORDER = 0
    X, y = datasets.make_sinc(random_state=0)
    print(ELMRegressor(50, alpha=0, n_threads=2).fit(X, y).predict(X).shape == y.shape)

threading.Thread(target=fit).start()
"""
    assert run(code) == "True"


@each(ESTIMATORS)
def test_numpys_global_seed_repeats_a_fit_without_a_seed(name):
    def seeded(seed):
        np.random.seed(seed)  # noqa: NPY002
        return outputs(make_quick(name, random_state=None).fit(X, target(name)))

    np.testing.assert_array_equal(seeded(1), seeded(1))
    if name == "ELMRegressor":
        assert not np.array_equal(seeded(1), seeded(2))
