/* What the runtime module shares with the other extension modules, so that they have one pool and one choice of tables. */
#ifndef ELM_RUNTIME_H
#define ELM_RUNTIME_H

#include <Python.h>

#include "pool.h"

typedef struct {
    int (*run)(elm_task task, void *context, ptrdiff_t count, int threads);
    int (*thread_limit)(void);
    void (*await_progress)(const int *counter, int value);
    int isa;
} elm_runtime;

static elm_runtime *elm_shared;

static inline int elm_import_runtime(void) {
    PyObject *module = PyImport_ImportModule("elmfast._ext.runtime");
    PyObject *capsule = module ? PyObject_GetAttrString(module, "shared") : NULL;
    elm_shared = capsule ? PyCapsule_GetPointer(capsule, "elm_runtime") : NULL;
    Py_XDECREF(capsule);
    Py_XDECREF(module);
    return elm_shared ? 0 : -1;
}

#endif
