"""Who gets the cores: our pool does, and BLAS runs on one thread inside each of its tiles."""

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401  (loads the BLAS that the controller must find)
from threadpoolctl import LibController, ThreadpoolController

from elmfast._ext import runtime

Result = TypeVar("Result")
_QUICK_ORDER = 800  # up to here LAPACK decomposes a matrix in about a tenth of a second


@cache
def blas_libraries() -> list[LibController]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _controls(library: Any) -> tuple[int, int, str] | None:
    """The addresses of the functions that get and set a library's thread count, and whose count that is.

    threadpoolctl only finds the libraries: which count its own setters change differs between its versions.
    """
    layer = getattr(library, "threading_layer", None)
    if layer in ("disabled", "sequential"):
        return None
    if library.internal_api == "mkl":
        choices = [("MKL_Get_Max_Threads", "MKL_Set_Num_Threads_Local", "mkl")]
    else:
        getters = [name for name in getattr(library, "check_symbols", ()) if "_get_num_threads" in name]
        choices = [(name, name.replace("_get_", "_set_"), "process") for name in getters]
        if library.internal_api == "openblas" and layer == "openmp" and sys.platform != "win32":
            choices.insert(0, ("omp_get_max_threads", "omp_set_num_threads", "thread"))
    for *names, scope in choices:
        if all(hasattr(library.dynlib, name) for name in names):
            getter, setter = (ctypes.cast(library.dynlib[name], ctypes.c_void_p).value or 0 for name in names)
            return getter, setter, scope
    return None


@cache
def _take_control() -> int:
    """Hand BLAS's controls to the runtime. Returns the number of cores that this process may use."""
    from joblib import cpu_count  # slow to import; knows affinity masks and container quotas

    runtime.control_blas(controls := list(filter(None, map(_controls, blas_libraries()))))
    # Without a BLAS to ask, as with Accelerate, a worker's share is only in its environment.
    share = "" if controls else os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cpu_count(), int(share)) if share.isdecimal() and int(share) else cpu_count()


def use_threads(n_threads: int | None) -> runtime.ThreadScope:
    """A context in which compiled passes use `n_threads` threads. It gives that number.

    None keeps an enclosing limit. Otherwise it is every usable core, but no more than BLAS is allowed:
    that is how joblib, Dask and `threadpool_limits` tell a worker its share.
    """
    return runtime.ThreadScope(n_threads, _take_control())


def interruptibly(decompose: Callable[[], Result], order: int) -> Result:
    """Nothing stops LAPACK, so a long call runs on a thread that Ctrl-C can leave behind. It must release the GIL."""
    if order <= _QUICK_ORDER or threading.current_thread() is not threading.main_thread():  # no other sees Ctrl-C
        return decompose()
    helper = ThreadPoolExecutor(1, initializer=runtime.dedicate_thread)
    outcome = helper.submit(decompose)
    helper.shutdown(wait=False)
    while not wait([outcome], timeout=0.1).done:  # on Windows, an endless wait ignores Ctrl-C
        pass
    return outcome.result()
