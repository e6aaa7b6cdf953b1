#include <limits.h>

#include "serial_blas.h"

static elm_blas libraries[ELM_MAX_LIBRARIES];
static int n_libraries;

/* A count of the process is lowered by the first thread in, and restored by the last one out. */
static int n_threads_inside, process_counts[ELM_MAX_LIBRARIES];
static _Thread_local int depth, allowed, thread_counts[ELM_MAX_LIBRARIES];

void elm_control_blas(const elm_blas *found, int count) {
    for (int i = 0; i < count; i++) libraries[i] = found[i];
    n_libraries = count;
}

int elm_in_serial_blas(void) { return depth > 0; }

void elm_dedicate_thread(void) {
    for (int i = 0; i < n_libraries; i++)
        if (libraries[i].scope != ELM_OF_PROCESS) libraries[i].set(1);
}

int elm_enter_serial_blas(void) {
    if (depth++) return allowed;
    int first = n_threads_inside++ == 0;
    /* All are read before any is set, because two libraries can share one OpenMP runtime. */
    allowed = INT_MAX;
    for (int i = 0; i < n_libraries; i++) {
        int shared = libraries[i].scope == ELM_OF_PROCESS, *count = shared ? &process_counts[i] : &thread_counts[i];
        if (first || !shared) *count = libraries[i].get();
        if (0 < *count && *count < allowed) allowed = *count;
    }
    for (int i = 0; i < n_libraries; i++) {
        if (libraries[i].scope == ELM_OF_MKL_THREAD) thread_counts[i] = libraries[i].set(1);
        else if (libraries[i].scope == ELM_OF_THREAD || (first && process_counts[i] > 1)) libraries[i].set(1);
    }
    return allowed;
}

static void restore_process(void) {
    for (int i = 0; i < n_libraries; i++)
        if (libraries[i].scope == ELM_OF_PROCESS && process_counts[i] > 1) libraries[i].set(process_counts[i]);
}

void elm_leave_serial_blas(void) {
    if (--depth) return;
    if (--n_threads_inside == 0) restore_process();
    for (int i = n_libraries - 1; i >= 0; i--)
        if (libraries[i].scope != ELM_OF_PROCESS) libraries[i].set(thread_counts[i]);
}

/* Only the thread that forked lives on. */
void elm_reset_blas_after_fork(void) {
    if (n_threads_inside && !depth) restore_process();
    n_threads_inside = depth > 0;
}
