/* The optimisers of network.c: plain descent, Adam, and Adam along each layer's own axes. */

INLINE vec slope_at(const elm_step *s, ptrdiff_t at) {
    const real *parts = (const real *)s->parts + at;
    vec sum = load(parts);
    for (ptrdiff_t part = 1; part < s->n_parts; part++) sum += load(parts + part * s->part_stride);
    const vec decay = load((const real *)s->decays + at) * (real)s->decay;
    return sum * (real)s->scale + decay * load((const real *)s->parameters + at);
}

INLINE vec adam(const elm_step *s, ptrdiff_t at, vec slope) {
    real *means = (real *)s->mean + at, *squares = (real *)s->square + at;
    const vec mean = load(means) * (real)s->beta1 + slope * (real)(1 - s->beta1);
    const vec square = load(squares) * (real)s->beta2 + slope * slope * (real)(1 - s->beta2);
    store(means, mean);
    store(squares, square);
    return mean / (vsqrt(square) + (real)s->epsilon);
}

INLINE void move(const elm_step *s, ptrdiff_t at, vec direction) {
    real *values = (real *)s->parameters + at;
    store(values, load(values) - direction * load((const real *)s->rates + at) * (real)s->rate);
}

static void update(const elm_step *step, ptrdiff_t start, ptrdiff_t stop) {
    const elm_step s = *step;
    for (ptrdiff_t at = start; at < stop; at += LANES) {
        const vec slope = slope_at(&s, at);
        move(&s, at, s.mean ? adam(&s, at, slope) : slope);
    }
}

/* Adam in the layer's own axes: turn the slopes, take Adam's step there, and turn the step back. */
static void update_turned(const elm_step *step, const elm_dense *layer, real *a) {
    const elm_step s = *step;
    const ptrdiff_t m = layer->n_nodes, n = layer->stride, start = layer->parameters_at, depth = layer->n_inputs + 1;
    const real *left = layer->node_axes, *right = layer->input_axes;
    real *b = a + m * n, *swap;
#define TURN(...) (multiply((operands){__VA_ARGS__}, OVERWRITE), swap = a, a = b, b = swap)
    for (ptrdiff_t at = 0; at < m * n; at += LANES) store(a + at, slope_at(&s, start + at));
    if (left) TURN(left, 1, m, a, b, m, n, m);
    if (right) TURN(a, n, 1, right, b, m, n, depth);
    for (ptrdiff_t at = 0; at < m * n; at += LANES) store(a + at, adam(&s, start + at, load(a + at)));
    if (right) TURN(a, n, 1, right + n * n, b, m, n, depth);
    if (left) TURN(left, m, 1, a, b, m, n, m);
#undef TURN
    for (ptrdiff_t at = start; at < start + m * n; at += LANES) {
        const vec weights = load((const real *)s.parameters + at) * load((const real *)s.decays + at);
        move(&s, at, load(a + at - start) + weights * (real)s.shrink);
    }
}

static void update_member(const elm_problem *p, const elm_step *step, void *spare) {
    const unsigned mode = flush_subnormals();
    for (int i = 0; i < p->n_layers; i++) update_turned(step, p->layers + i, spare);
    WITH_SIZE(p->embedding.size, untabulate_as, p, step->parts);
    update(step, p->embedding.steps_at, step->part_stride);
    tabulate(p);
    restore_subnormals(mode);
}
