"""Who gets the cores: our pool does, and BLAS runs on one thread inside each of its tiles."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

import scipy.linalg  # noqa: F401  (loads the BLAS that the controller must find)
from threadpoolctl import LibController, OpenBLASController, ThreadpoolController

from elmfast._ext import runtime

Result = TypeVar("Result")
_QUICK_ORDER = 800  # up to here LAPACK decomposes a matrix in about a tenth of a second


@cache
def blas_libraries() -> list[LibController]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


@cache
def _usable_cores() -> int:
    from joblib import cpu_count  # slow to import; knows affinity masks and container quotas

    return cpu_count()


def _set_blas_threads(counts: list[int]) -> None:
    # From version 3.8, threadpoolctl obeys only the thread that first set OpenBLAS's count, until that is cleared.
    hand_over = getattr(OpenBLASController, "clear_controlling_thread", lambda force: None)
    hand_over(force=True)
    for library, count in zip(blas_libraries(), counts, strict=True):
        library.set_num_threads(count)
    hand_over(force=True)


class _SerialBlas:
    """BLAS's thread count is process-wide: the first caller in lowers it, and the last one out restores it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0
        self.counts: list[int] = []

    def enter(self) -> list[int]:
        """Return the thread counts that the libraries had outside elmfast."""
        with self.lock:
            if self.users == 0:
                self.counts = [library.get_num_threads() for library in blas_libraries()]
                _set_blas_threads([1] * len(self.counts))
            self.users += 1
            return self.counts

    def leave(self) -> None:
        with self.lock:
            self.users -= 1
            if self.users == 0:
                _set_blas_threads(self.counts)

    def reset_after_fork(self) -> None:
        if self.users:
            _set_blas_threads(self.counts)
        self.lock = threading.Lock()
        self.users = 0


_serial_blas = _SerialBlas()
_nesting = threading.local()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_serial_blas.reset_after_fork)


class use_threads:
    """Let compiled passes use `n_threads` threads, and return that number.

    None keeps an enclosing limit. Otherwise it is every usable core, but no more than BLAS is allowed:
    that is how joblib, Dask and `threadpool_limits` tell a worker its share.
    """

    def __init__(self, n_threads: int | None) -> None:
        self.n_threads = n_threads

    def __enter__(self) -> int:
        self.outer_limit = runtime.thread_limit()
        self.nested = getattr(_nesting, "inside", False)
        allowed = _serial_blas.enter()
        _nesting.inside = True
        if self.n_threads is not None:
            runtime.set_thread_limit(self.n_threads)
        elif not self.nested:
            runtime.set_thread_limit(min([_usable_cores(), *allowed]))
        return runtime.thread_limit()

    def __exit__(self, *_: object) -> None:
        runtime.set_thread_limit(self.outer_limit)
        _nesting.inside = self.nested
        _serial_blas.leave()


def interruptibly(decompose: Callable[[], Result], order: int) -> Result:
    """Nothing stops LAPACK, so a long call runs on a thread that Ctrl-C can leave behind. It must release the GIL."""
    if order <= _QUICK_ORDER:
        return decompose()
    helper = ThreadPoolExecutor(1)
    outcome = helper.submit(decompose)
    helper.shutdown(wait=False)
    while not wait([outcome], timeout=0.1).done:  # on Windows, an endless wait ignores Ctrl-C
        pass
    return outcome.result()
