# Part of layers.pyx: weights and centres, laid out as the rows of a layer's panels.

# For each profile of a kernel's term: the gap that it sums over the columns, and what it makes of the sum.
cdef dict PROFILES = {"gaussian": (ELM_SQUARES, DECAYS), "laplacian": (ELM_ABSOLUTES, DECAYS),
                      "wavelet": (ELM_SQUARES, WAVELETS)}


cdef Layer new_layer(ptrdiff_t n_inputs, ptrdiff_t n_terms, dtype):
    cdef Layer made = Layer.__new__(Layer)
    made.held = []
    made.nodes.tiles = tiles_tables[runtime.isa][<bint>(np.dtype(dtype) == np.float32)]
    made.nodes.n_inputs, made.nodes.n_terms = n_inputs, n_terms
    made.nodes.terms = <term *>made.allocate(n_terms * sizeof(term))
    return made


def dense_layer(weights, bias, activation, dtype=np.float64):
    cdef Layer made = new_layer(len(weights), 1, dtype)
    cdef term *t = made.nodes.terms
    t.function, t.metric = FUNCTIONS[activation], elm_metric(ELM_PRODUCTS, len(weights), 0)
    t.numbers.count, made.nodes.row_stride = len(weights), len(weights) + 1
    made.pack(np.ascontiguousarray(np.concatenate((bias[None], weights)), np.float64))
    return made


cdef number_rows(Layer made, term *t, values, stretch, factors):
    """The panel's rows that make -factors·distance from these (columns, centres) values, and then the waves'."""
    cdef ptrdiff_t d = values.shape[0], n_nodes = values.shape[1], r
    # The expanded square loses digits away from the origin: a median stays among the rows when one is far out.
    sample = np.sort(values[:, ::max(1, n_nodes // 32)], axis=1)
    origin = sample[:, sample.shape[1] // 2].astype(np.float64)
    t.numbers.count, t.numbers.origin, t.metric.depth = d, <double *>made.copy_of(origin), d
    rows = np.empty((2 + d * (1 + 2 * t.n_scales * (t.function == WAVELETS)), n_nodes))
    offsets = np.subtract(values, origin[:, None], out=rows[1:d + 1])
    if stretch is not None:
        offsets *= stretch[:, None]
        t.numbers.stretch = <double *>made.copy_of(stretch)
    for r in range(t.n_scales if t.function == WAVELETS else 0):
        phases = ELM_WAVELET_FREQUENCY * sqrt(2 * t.scales[r].gamma) * offsets
        rows[2 + d * (1 + 2 * r):2 + d * (3 + 2 * r)] = evaluate("sine", np.concatenate([phases + np.pi / 2, phases]))
    rows[0] = rows[d + 1] = -factors
    if t.metric.gap != ELM_SQUARES:
        return rows
    # ‖x‖² - 2x·c + ‖c‖² is a plain product, unless the centres lie so far apart that it would cancel.
    norms = np.einsum("kj,kj->j", offsets, offsets)
    cdef double steepest = t.scales[t.n_scales - 1].gamma if t.function < 0 else 1
    if norms.max() * steepest * np.max(factors) < (1e3 if made.nodes.tiles.item_size == 4 else 1e5):
        rows[0] *= norms
        offsets *= 2 * factors
        t.metric.gap, t.metric.depth = ELM_PRODUCTS, d + 1
    return rows


cdef term_rows(Layer made, term *t, centers, metric, categories, factors):
    if metric is None and categories is None and made.nodes.n_terms == 1:
        return number_rows(made, t, centers.T, None, factors)
    metric = np.ones(made.nodes.n_inputs) if metric is None else np.asarray(metric, np.float64)
    is_code = np.zeros(made.nodes.n_inputs, bool) if categories is None else categories
    if not metric.shape == is_code.shape == (made.nodes.n_inputs,):
        raise ValueError("expected a metric and categories for each column of the centres")
    numbers, codes = ((metric != 0) & ~is_code).nonzero()[0], ((metric != 0) & is_code).nonzero()[0]
    t.numbers.columns = <ptrdiff_t *>made.copy_of(numbers)
    stretch = np.sqrt(metric[numbers]) if t.metric.gap == ELM_SQUARES else metric[numbers]
    rows = number_rows(made, t, centers.T[numbers], stretch, factors)
    if not len(codes):
        return rows
    t.codes.columns = <ptrdiff_t *>made.copy_of(codes)
    t.codes.count = t.metric.n_codes = len(codes)
    front = np.empty((2 * len(codes), len(centers)))
    front[::2], front[1::2] = centers.T[codes], -factors * metric[codes, None]
    return np.concatenate([front, rows])


def radial_layer(centers, kernel, center_gammas=None, dtype=np.float64):
    terms = kernel.terms
    cdef Layer made = new_layer(centers.shape[1], len(terms), dtype)
    cdef term *t = made.nodes.terms
    cdef ptrdiff_t panel_rows = 0
    factors, blocks = 1.0 if center_gammas is None else center_gammas, []
    for each in terms:
        t.metric.gap, t.function = PROFILES[each.profile]
        t.scales = <elm_scale *>made.allocate(len(each.gammas) * sizeof(elm_scale))
        order = np.argsort(each.gammas)
        t.n_scales = chain_scales(t.scales, each.gammas[order], each.weights[order])
        if len(terms) == t.n_scales == 1 and t.function == DECAYS and t.scales.weight == 1:
            factors, t.function = factors * t.scales.gamma, ELM_DECAY
        blocks.append(term_rows(made, t, centers, each.metric, kernel.categories, factors))
        t.row_offset, t.panel_row = made.nodes.row_stride + t.codes.count, panel_rows + 2 * t.codes.count
        panel_rows += len(blocks[len(blocks) - 1])
        # A prepared row needs no more room than a panel has rows, but for the slack that the waves' sines run into.
        made.nodes.row_stride += len(blocks[len(blocks) - 1]) + (ELM_SLACK // 4 if t.function == WAVELETS else 0)
        t += 1
    made.pack(blocks[0] if len(blocks) == 1 else np.concatenate(blocks))
    return made


def distance_layer(centers):
    cdef Layer made = new_layer(centers.shape[1], 1, np.float64)
    made.nodes.terms.metric.gap, made.nodes.terms.function = ELM_SQUARES, ELM_IDENTITY
    made.nodes.row_stride = centers.shape[1] + 2
    made.pack(number_rows(made, made.nodes.terms, centers.T, None, 1.0))
    return made
