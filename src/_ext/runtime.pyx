"""The process-wide state: the thread pool and the instruction set in use."""

from cpython.pycapsule cimport PyCapsule_New
from libc.stddef cimport ptrdiff_t

from common cimport elm_runtime, elm_task

import os


cdef extern from "pool.h" nogil:
    int ELM_MAX_THREADS
    int elm_run(elm_task task, void *context, ptrdiff_t count, int threads) except -1
    int elm_thread_limit() noexcept
    void elm_set_thread_limit(int threads)
    void elm_await(const int *counter, int value) noexcept
    void elm_reset_after_fork()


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


def set_thread_limit(threads):
    elm_set_thread_limit(max(1, min(threads, ELM_MAX_THREADS)))


def reset_after_fork():
    elm_reset_after_fork()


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


use_instruction_set(os.environ.get("ELMFAST_ISA") or instruction_set())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=reset_after_fork)
