"""The process-wide state: the thread pool, BLAS's thread counts and the instruction set in use."""

from cpython.pycapsule cimport PyCapsule_New
from cpython.pythread cimport PyThread_get_thread_ident
from libc.stddef cimport ptrdiff_t

from common cimport elm_runtime, elm_task

import os


cdef extern from "pool.h" nogil:
    int ELM_MAX_THREADS
    int elm_run(elm_task task, void *context, ptrdiff_t count, int threads) except -1
    int elm_thread_limit() noexcept
    void elm_set_thread_limit(int threads)
    void elm_await(const int *counter, int value) noexcept
    void elm_keep_freed_memory()
    void elm_reset_after_fork()


cdef extern from "serial_blas.h":
    enum:
        ELM_MAX_LIBRARIES, ELM_OF_PROCESS, ELM_OF_THREAD, ELM_OF_MKL_THREAD
    ctypedef struct elm_blas:
        int (*get)() noexcept
        int (*set)(ptrdiff_t) noexcept
        int scope
    void elm_control_blas(const elm_blas *libraries, int count)
    int elm_enter_serial_blas()
    void elm_leave_serial_blas()
    void elm_reset_blas_after_fork()
    bint elm_in_serial_blas()
    void elm_dedicate_thread()


cdef extern from "isa.h":
    int elm_best_isa()


cdef elm_runtime state = elm_runtime(elm_run, elm_thread_limit, elm_await, elm_best_isa())
shared = PyCapsule_New(&state, "elm_runtime", NULL)
INSTRUCTION_SETS = ("baseline", "avx2", "avx512")[:elm_best_isa() + 1]


def instruction_set():
    return INSTRUCTION_SETS[state.isa]


def use_instruction_set(name):
    if name not in INSTRUCTION_SETS:
        raise ValueError(f"ELMFAST_ISA={name!r} is not among this processor's: {', '.join(INSTRUCTION_SETS)}")
    state.isa = INSTRUCTION_SETS.index(name)


def thread_limit():
    return elm_thread_limit()


def control_blas(controls):
    cdef elm_blas libraries[ELM_MAX_LIBRARIES]
    cdef int index
    scopes = {"process": ELM_OF_PROCESS, "thread": ELM_OF_THREAD, "mkl": ELM_OF_MKL_THREAD}
    controls = controls[:ELM_MAX_LIBRARIES]
    for index, (getter, setter, scope) in enumerate(controls):
        libraries[index].get = <int (*)() noexcept><size_t>getter
        libraries[index].set = <int (*)(ptrdiff_t) noexcept><size_t>setter
        libraries[index].scope = scopes[scope]
    elm_control_blas(libraries, len(controls))


def dedicate_thread():
    elm_dedicate_thread()


cdef class ThreadScope:
    cdef int wanted, n_cores, outer_limit
    cdef long owner  # the thread that is inside, or 0

    def __cinit__(self, n_threads, n_cores):
        self.wanted = 0 if n_threads is None else max(1, min(n_threads, ELM_MAX_THREADS))
        self.n_cores = min(n_cores, ELM_MAX_THREADS)

    def __enter__(self):
        cdef bint nested = elm_in_serial_blas()
        cdef int allowed = elm_enter_serial_blas()
        self.owner, self.outer_limit = PyThread_get_thread_ident(), elm_thread_limit()
        if self.wanted or not nested:
            elm_set_thread_limit(self.wanted or min(self.n_cores, allowed))
        return elm_thread_limit()

    def __exit__(self, _kind, _error, _traceback):
        leave(self)

    def __dealloc__(self):
        leave(self)  # Ctrl-C can land after `__enter__` and before Python has arranged for `__exit__`


cdef void leave(ThreadScope scope) noexcept:
    if scope.owner == PyThread_get_thread_ident():
        scope.owner = 0
        elm_set_thread_limit(scope.outer_limit)
        elm_leave_serial_blas()


def reset_after_fork():
    elm_reset_after_fork()
    elm_reset_blas_after_fork()


cdef class Mapping:
    cdef object function
    cdef list slots
    cdef object error


cdef void map_item(void *context, ptrdiff_t index, int _worker) noexcept with gil:
    cdef Mapping mapping = <Mapping>context
    if mapping.error is None:
        try:
            mapping.slots[index] = mapping.function(mapping.slots[index])
        except BaseException as error:
            mapping.error = mapping.error or error


def parallel_map(function, items):
    cdef Mapping mapping = Mapping()
    mapping.function = function
    mapping.slots = list(items)
    cdef ptrdiff_t count = len(mapping.slots)
    cdef int threads = elm_thread_limit()
    if count == 1 or threads == 1:
        return [function(item) for item in mapping.slots]
    # Every item sees one thread, so its rounding does not depend on who runs it.
    elm_set_thread_limit(1)
    try:
        with nogil:
            elm_run(map_item, <void *>mapping, count, threads)
    finally:
        elm_set_thread_limit(threads)
    if mapping.error is not None:
        raise mapping.error
    return mapping.slots


elm_keep_freed_memory()
use_instruction_set(os.environ.get("ELMFAST_ISA") or instruction_set())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=reset_after_fork)
