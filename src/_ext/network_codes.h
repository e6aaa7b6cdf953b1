/* The embedding of network.c: each input's position is looked up in a learned table, and the slopes go back to it. */

/* The table's row at or below a position, and how far it is to the next. A position outside counts as the end. */
INLINE ptrdiff_t locate(const ptrdiff_t *starts, double position, real *part) {
    const double last = (double)(starts[1] - starts[0] - 1);
    position = position > 0 ? position : 0;
    position = position < last ? position : last;
    const ptrdiff_t knot = (ptrdiff_t)position;
    *part = (real)(position - (double)knot);
    return starts[0] + knot;
}

/* A row's codes, side by side: each lies on the straight line between two rows of its input's table. */
INLINE void look_up_as(int size, const elm_problem *p, const elm_tile *tile, ptrdiff_t width, real *restrict codes) {
    const elm_embedding e = p->embedding;
    for (ptrdiff_t at = 0; at < width; at++, codes += p->layers->stride) {
        const double *positions = doubles_in(p->inputs.values, row_at(tile, at));
        for (ptrdiff_t j = 0; j < p->inputs.values.columns; j++) {
            real part, code[ELM_MOST_CODES];
            const real *below = (const real *)e.table + locate(e.starts + j, positions[j], &part) * size;
            EACH(c, size) code[c] = below[c] + part * (below[size + c] - below[c]);
            EACH(c, size) codes[j * size + c] = code[c];
        }
        for (ptrdiff_t j = p->layers->n_inputs; j < p->layers->stride; j++) codes[j] = j == p->layers->n_inputs;
    }
}

/* The reverse: each code's slope goes to its two rows of the table. */
INLINE void hand_back_as(int size, const elm_problem *p, const elm_tile *tile, const real *slopes, real *table) {
    const ptrdiff_t *starts = p->embedding.starts;
    for (ptrdiff_t at = 0; at < tile->count; at++, slopes += p->layers->stride) {
        const double *positions = doubles_in(p->inputs.values, tile->rows[at]);
        for (ptrdiff_t j = 0; j < p->inputs.values.columns; j++) {
            real part, slope[ELM_MOST_CODES];
            real *below = table + locate(starts + j, positions[j], &part) * size;
            EACH(c, size) slope[c] = slopes[j * size + c];
            EACH(c, size) below[c] += slope[c] * (1 - part);
            EACH(c, size) below[size + c] += slope[c] * part;
        }
    }
}

#define WITH_SIZE(size, function, ...) \
    ((size) == 4 ? function(4, __VA_ARGS__) : (size) == 2 ? function(2, __VA_ARGS__) : function(1, __VA_ARGS__))

/* table = scale * (base + shape). A number's shape is the running sum of its steps, less the mean of those sums, and
 * a category's is its steps. */
INLINE void tabulate_as(int size, const elm_problem *p) {
    const elm_embedding e = p->embedding;
    const real *steps = (const real *)p->parameters + e.steps_at, *scales = (const real *)p->parameters + e.scales_at;
    const real *restrict base = e.base;
    real *restrict table = e.table, *restrict unscaled = e.unscaled;
    for (ptrdiff_t j = 0; j < p->inputs.values.columns; j++) {
        const ptrdiff_t start = e.starts[j] * size, stop = e.starts[j + 1] * size;
        const real carry = e.is_number[j], scale = scales[j], share = carry * size / (real)(stop - start);
        real sum[ELM_MOST_CODES] = {0}, mean[ELM_MOST_CODES] = {0};
        for (ptrdiff_t at = start; at < stop; at += size) {
            EACH(c, size) sum[c] = carry * sum[c] + steps[at + c];
            EACH(c, size) unscaled[at + c] = sum[c], mean[c] += share * sum[c];
        }
        for (ptrdiff_t at = start; at < stop; at += size) {
            EACH(c, size) sum[c] = unscaled[at + c] + base[at + c] - mean[c];
            EACH(c, size) unscaled[at + c] = sum[c];
            EACH(c, size) table[at + c] = scale * sum[c];
        }
    }
}

static void tabulate(const elm_problem *p) { WITH_SIZE(p->embedding.size, tabulate_as, p); }

/* The chain rule through `tabulate`, in place: from the table's slopes to those of the steps and the scales. */
INLINE void untabulate_as(int size, const elm_problem *p, real *restrict gradient) {
    const elm_embedding e = p->embedding;
    const real *scales = (const real *)p->parameters + e.scales_at, *unscaled = e.unscaled;
    real *slopes = gradient + e.steps_at;
    for (ptrdiff_t j = 0; j < p->inputs.values.columns; j++) {
        const ptrdiff_t start = e.starts[j] * size, stop = e.starts[j + 1] * size;
        const real carry = e.is_number[j], scale = scales[j], share = carry * size / (real)(stop - start);
        real along[ELM_MOST_CODES] = {0}, mean[ELM_MOST_CODES] = {0}, sum[ELM_MOST_CODES] = {0}, total = 0;
        for (ptrdiff_t at = start; at < stop; at += size)
            EACH(c, size) along[c] += slopes[at + c] * unscaled[at + c], mean[c] += share * slopes[at + c];
        for (ptrdiff_t at = stop - size; at >= start; at -= size) {
            EACH(c, size) sum[c] = carry * sum[c] + (slopes[at + c] - mean[c]);
            EACH(c, size) slopes[at + c] = scale * sum[c];
        }
        EACH(c, size) total += along[c];
        gradient[e.scales_at + j] = total;
    }
}
