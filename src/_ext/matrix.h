/* The view of an array that Cython and the kernels pass to each other. */
#ifndef ELM_MATRIX_H
#define ELM_MATRIX_H

#include <stddef.h>

/* Row-major. The stride and the sizes count items. */
typedef struct {
    char *data;
    ptrdiff_t rows, columns, stride, item_size;
} matrix;

#endif
