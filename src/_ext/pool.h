/* A small thread pool. OpenMP is not used: libgomp can hang after fork, and Apple's Clang has none. */
#ifndef ELM_POOL_H
#define ELM_POOL_H

#include <stddef.h>

enum { ELM_MAX_THREADS = 256 };

/* `worker` is below the run's thread count, and no two tasks of a run hold the same one at once. */
typedef void (*elm_task)(void *context, ptrdiff_t index, int worker);

/* Runs tasks 0..count-1, which are started in that order, and returns 0. Call it without the GIL.
 * While the pool is busy the caller runs them all itself, so nested and concurrent runs never oversubscribe.
 * Returns -1, with the Python exception set, when a signal handler raised. */
int elm_run(elm_task task, void *context, ptrdiff_t count, int threads);

/* How many threads the calling thread may use. It starts at 1. */
int elm_thread_limit(void);
void elm_set_thread_limit(int threads);

/* Progress counters, for tasks that need the results of earlier tasks. */
static inline void elm_publish(int *counter, int value) { __atomic_store_n(counter, value, __ATOMIC_RELEASE); }
void elm_await(const int *counter, int value);

/* Until it has freed one large block, glibc returns temporary arrays to the system, which must clear them again.
 * That takes a tenth of a fit, on one thread. */
void elm_keep_freed_memory(void);

void elm_reset_after_fork(void);

#endif
