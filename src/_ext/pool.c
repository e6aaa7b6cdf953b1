#include <Python.h>

#include <time.h>

#include "pool.h"
#include "serial_blas.h"

#ifdef _WIN32
#include <windows.h>
#else
#include <sched.h>
#endif
#ifdef __SSE2__
#include <xmmintrin.h>
#endif

#define READ(x) __atomic_load_n(&(x), __ATOMIC_ACQUIRE)
#define WRITE(x, value) __atomic_store_n(&(x), value, __ATOMIC_RELEASE)
#define SWAP(x, value) __atomic_exchange_n(&(x), value, __ATOMIC_ACQ_REL)

/* A worker stays awake this long, which bridges the Python between two runs of one fit. */
static const double AWAKE_SECONDS = 5e-4;
static const double SIGNAL_CHECK_SECONDS = 0.1;
enum { SPINS = 200, YIELDS = 20000 };

enum { IDLE, ASLEEP, CALLED, WORKING };

typedef struct {
    _Alignas(64) int state;
    PyThread_type_lock alarm;
} worker;

typedef struct {
    elm_task task;
    void *context;
    ptrdiff_t count, next;
} job;

static worker workers[ELM_MAX_THREADS]; /* worker 0 is the caller */
static int n_workers = 1, busy;
static job shared_job;
static _Thread_local int thread_limit = 1;
static _Thread_local double last_signal_check;

int elm_thread_limit(void) { return thread_limit; }
void elm_set_thread_limit(int threads) { thread_limit = threads; }

static double now(void) {
#ifdef _WIN32
    LARGE_INTEGER ticks, per_second;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&per_second);
    return (double)ticks.QuadPart / (double)per_second.QuadPart;
#else
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
#endif
}

/* Spin first, then give the core away, then sleep. */
static void back_off(long round) {
    if (round < SPINS) {
#ifdef __SSE2__
        _mm_pause();
#endif
        return;
    }
#ifdef _WIN32
    Sleep(round < YIELDS ? 0 : 1);
#else
    if (round < YIELDS) sched_yield();
    else nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
#endif
}

void elm_await(const int *counter, int value) {
    for (long round = 0; READ(*counter) < value; round++) back_off(round);
}

static int move(worker *w, int from, int to) {
    return __atomic_compare_exchange_n(&w->state, &from, to, 0, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
}

/* Products of tiny kernel values turn subnormal, which x86 handles in slow microcode: tasks flush them to zero. */
static int run_next(job *j, int worker_index) {
    ptrdiff_t index = __atomic_fetch_add(&j->next, 1, __ATOMIC_RELAXED);
    if (index >= j->count) return 0;
#ifdef __SSE2__
    unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | _MM_FLUSH_ZERO_ON);
#endif
    j->task(j->context, index, worker_index);
#ifdef __SSE2__
    _mm_setcsr(mode);
#endif
    return 1;
}

static void serve(void *self) {
    worker *w = self;
    elm_dedicate_thread();
    for (;;) {
        double since = now();
        for (long round = 0; READ(w->state) != CALLED || !move(w, CALLED, WORKING); round++) {
            back_off(round);
            if (now() - since > AWAKE_SECONDS && move(w, IDLE, ASLEEP)) {
                PyThread_acquire_lock(w->alarm, WAIT_LOCK);
                since = now();
                round = 0;
            }
        }
        while (run_next(&shared_job, (int)(w - workers))) {}
        WRITE(w->state, IDLE);
    }
}

/* Returns how many threads there are to use, which is fewer than asked when the system refuses more. */
static int hire(int threads) {
    for (; n_workers < threads; n_workers++) {
        worker *w = &workers[n_workers];
        w->state = IDLE;
        w->alarm = PyThread_allocate_lock();
        if (!w->alarm) return n_workers;
        PyThread_acquire_lock(w->alarm, WAIT_LOCK);
        if (PyThread_start_new_thread(serve, w) == PYTHREAD_INVALID_THREAD_ID) {
            PyThread_free_lock(w->alarm);
            return n_workers;
        }
    }
    return threads;
}

static int check_signals(void) {
    double time = now();
    if (time - last_signal_check < SIGNAL_CHECK_SECONDS) return 0;
    last_signal_check = time;
    PyGILState_STATE gil = PyGILState_Ensure();
    int status = PyErr_CheckSignals();
    PyGILState_Release(gil);
    return status;
}

int elm_run(elm_task task, void *context, ptrdiff_t count, int threads) {
    job own = {task, context, count, 0}, *j = &own;
    if (threads > count) threads = (int)count;
    if (threads > ELM_MAX_THREADS) threads = ELM_MAX_THREADS;
    int shared = threads > 1 && !SWAP(busy, 1), status = 0;
    if (shared) {
        threads = hire(threads);
        shared_job = own;
        j = &shared_job;
        for (int i = 1; i < threads; i++)
            if (SWAP(workers[i].state, CALLED) == ASLEEP) PyThread_release_lock(workers[i].alarm);
    }
    while (status == 0 && run_next(j, 0)) status = check_signals();
    if (shared) {
        WRITE(j->next, count);
        /* A worker that has not started yet is not waited for. */
        for (int i = 1; i < threads; i++)
            if (!move(&workers[i], CALLED, IDLE))
                for (long round = 0; READ(workers[i].state) == WORKING; round++) back_off(round);
        WRITE(busy, 0);
    }
    return status;
}

void elm_keep_freed_memory(void) {
    void *volatile block = malloc(31 << 20); /* just under the largest size that glibc adapts to */
    free(block);
}

void elm_reset_after_fork(void) {
    n_workers = 1;
    busy = 0;
}
