/* Hold BLAS to one thread while our pool has the cores. This is C so that Ctrl-C cannot land between two steps. */
#ifndef ELM_SERIAL_BLAS_H
#define ELM_SERIAL_BLAS_H

#include <stddef.h>

enum { ELM_MAX_LIBRARIES = 16 };

/* Whose count a library's setter changes: the process's, or the calling thread's. MKL's returns the thread's earlier
 * setting, which is 0 if the thread followed the process. */
enum { ELM_OF_PROCESS, ELM_OF_THREAD, ELM_OF_MKL_THREAD };

typedef struct {
    int (*get)(void);
    int (*set)(ptrdiff_t count); /* most take an int, BLIS 64 bits; both read the same register */
    int scope;
} elm_blas;

/* These four need the GIL. Calls may nest. `enter` returns the least count that a library had outside elmfast. */
void elm_control_blas(const elm_blas *libraries, int count);
int elm_enter_serial_blas(void);
void elm_leave_serial_blas(void);
void elm_reset_blas_after_fork(void);

/* Whether the calling thread is between `enter` and `leave`. */
int elm_in_serial_blas(void);

/* For a thread of our own, which keeps the setting for life. */
void elm_dedicate_thread(void);

#endif
