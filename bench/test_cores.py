"""How the default kernel fit uses its threads. Page faults show, on any machine, whether workers keep their memory."""

import resource
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import pytest

from bench.defaults import generated
from bench.harness import best_time
from elmfast import KernelELMRegressor


@pytest.mark.parametrize(("n_rows", "target"), [(10_000, 1.7), (100_000, 1.7), (1_000_000, 1.9)])
@pytest.mark.parametrize("kind", ["smooth", "stepped"])
def test_two_threads(record, kind, n_rows, target):
    X, y = generated(kind, n_rows, 0)
    one, two = (
        best_time(partial(KernelELMRegressor(n_threads=count, random_state=0).fit, X, y))[0] for count in (1, 2)
    )
    record("one thread's time over two threads'", one / two, at_least=target, unit="×")


def page_faults(n_rows, n_threads):
    (X, y), model = generated("stepped", n_rows, 0), KernelELMRegressor(n_threads=n_threads, random_state=0)
    model.fit(X[:300], y[:300])
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    model.fit(X, y)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before


@pytest.mark.parametrize("n_rows", [10_000, 100_000, 1_000_000])
def test_page_faults(record, n_rows):
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as processes:
        few, many = processes.map(partial(page_faults, n_rows), (2, 16))
    record("16 threads over 2", many / few, at_most=2, unit="×")
