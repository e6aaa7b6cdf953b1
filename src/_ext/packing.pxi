# Part of layers.pyx: weights and centres, laid out as the rows of a layer's panels.

# For each profile of a kernel's term: the gap that it sums over the columns, and what it makes of the sum.
cdef dict PROFILES = {"gaussian": (ELM_SQUARES, ELM_DECAYS), "laplacian": (ELM_ABSOLUTES, ELM_DECAYS),
                      "wavelet": (ELM_SQUARES, ELM_WAVELETS)}

cdef enum:
    ORIGIN_ROWS = 31


cdef Layer new_layer(ptrdiff_t n_inputs, ptrdiff_t n_terms, dtype):
    cdef Layer made = Layer.__new__(Layer)
    made.dtype = np.dtype(np.float32 if np.dtype(dtype) == np.float32 else np.float64)
    made.nodes.tiles, made.nodes.n_inputs, made.nodes.n_terms = tiles_for(made.dtype.itemsize), n_inputs, n_terms
    made.nodes.terms = <elm_layer_term *>made.cleared(n_terms * sizeof(elm_layer_term))
    return made


cdef ptrdiff_t panels_bytes(elm_layer *nodes) noexcept nogil:
    return count_blocks(nodes.n_nodes, nodes.tiles.panel_width) * nodes.panel_stride * nodes.tiles.item_size


cdef int make_panels(Layer made, ptrdiff_t n_nodes, ptrdiff_t panel_rows) except -1:
    made.nodes.n_nodes, made.nodes.panel_stride = n_nodes, panel_rows * made.nodes.tiles.panel_width
    made.nodes.panels = made.cleared(panels_bytes(&made.nodes))
    return 0


def dense_layer(weights, bias, activation, dtype=np.float64):
    table = np.ascontiguousarray(np.concatenate((bias[None], weights)), np.float64)
    made, w = new_layer(len(weights), 1, dtype), doubles_of(table)
    t = made.nodes.terms
    t.gap, t.function, t.numbers.count, made.nodes.row_stride = ELM_PRODUCTS, FUNCTIONS[activation], w.rows - 1, w.rows
    make_panels(made, w.columns, w.rows)
    store(w, into(panel_at(&made.nodes, 0, 0), made.nodes.panel_stride))
    return made


cdef inline matrix panel_at(elm_layer *nodes, ptrdiff_t index, ptrdiff_t row) noexcept nogil:
    """From this row on."""
    cdef ptrdiff_t width = nodes.tiles.panel_width, item_size = nodes.tiles.item_size
    return contiguous(nodes.panels + (index * nodes.panel_stride + row * width) * item_size, 0, width, item_size)


cdef inline double offset_of(const elm_inputs *numbers, const double *center, ptrdiff_t k) noexcept nogil:
    if numbers.columns:
        return (center[numbers.columns[k]] - numbers.origin[k]) * numbers.stretch[k]
    return center[k] - numbers.origin[k]


cdef void find_origin(const elm_inputs *numbers, matrix centers) noexcept nogil:
    """The expanded square loses digits away from the origin. A median stays among the centres when one is far out."""
    cdef double[ORIGIN_ROWS] ordered
    cdef ptrdiff_t i, j, k, n = min(centers.rows, <ptrdiff_t>ORIGIN_ROWS)
    cdef double value
    for k in range(numbers.count if n else 0):
        for i in range(n):
            value, j = entry(centers, i * centers.rows // n, numbers.columns[k] if numbers.columns else k), i
            while j and ordered[j - 1] > value:
                ordered[j] = ordered[j - 1]
                j -= 1
            ordered[j] = value
        numbers.origin[k] = ordered[n // 2]


cdef bint place_term(elm_layer *nodes, elm_layer_term *t, matrix centers, const double *factors) noexcept nogil:
    """‖x‖² - 2x·c + ‖c‖² is a plain product. False if the centres lie so far apart that it would cancel."""
    cdef ptrdiff_t d = t.numbers.count, width = nodes.tiles.panel_width, j, k, r, at
    cdef double steepest = t.scales[t.n_scales - 1].gamma if t.function < 0 else 1, factor, offset, norm
    for j in range(centers.rows):
        center, factor = row_of(centers, j), t.factor * (factors[j] if factors else 1)
        panel, at, norm = panel_at(nodes, j // width, t.panel_row), j % width, 0
        for k in range(d):
            offset = offset_of(&t.numbers, center, k)
            put(panel, k + 1, at, offset * (2 * factor if t.expanded else 1))
            norm += offset * offset
        if t.expanded and not norm * steepest * factor < (1e3 if panel.item_size == 4 else 1e5):
            return False
        put(panel, 0, at, -factor * (norm if t.expanded else 1))
        put(panel, d + 1, at, -factor)
        for k in range(t.codes.count):
            put(panel, 2 * (k - t.codes.count), at, center[t.codes.columns[k]])
            put(panel, 2 * (k - t.codes.count) + 1, at, -factor * t.mismatches[k])
        for r in range(t.n_scales if t.function == ELM_WAVELETS else 0):
            for k in range(d):
                offset = ELM_WAVELET_FREQUENCY * sqrt(2 * t.scales[r].gamma) * offset_of(&t.numbers, center, k)
                put(panel, 2 + d * (1 + 2 * r) + k, at, offset + M_PI_2)
                put(panel, 2 + d * (2 + 2 * r) + k, at, offset)
    for j in range(count_blocks(centers.rows, width) if t.function == ELM_WAVELETS else 0):
        nodes.tiles.activate(ELM_SINE, panel_at(nodes, j, t.panel_row + d + 2).data, 2 * d * t.n_scales * width)
    return True


cdef void place_nodes(elm_layer *nodes, matrix centers, const double *factors) noexcept nogil:
    """These centres take the place of the layer's own, which are at least as many."""
    cdef ptrdiff_t index
    nodes.n_nodes = centers.rows
    for index in range(nodes.n_terms):
        t = nodes.terms + index
        find_origin(&t.numbers, centers)
        t.expanded = t.gap == ELM_SQUARES
        if not place_term(nodes, t, centers, factors):
            t.expanded = False
            place_term(nodes, t, centers, factors)


cdef void choose_columns(Layer made, elm_layer_term *t, metric, categories) except *:
    t.numbers.count = made.nodes.n_inputs
    if not (metric is None and categories is None and made.nodes.n_terms == 1):
        metric = np.ones(made.nodes.n_inputs) if metric is None else np.asarray(metric, np.float64)
        is_code = np.zeros(made.nodes.n_inputs, bool) if categories is None else categories
        require(metric.shape == is_code.shape == (made.nodes.n_inputs,),
                "expected a metric and categories for each column of the centres")
        numbers, codes = ((metric != 0) & ~is_code).nonzero()[0], ((metric != 0) & is_code).nonzero()[0]
        t.numbers.columns, t.numbers.count = made.positions(numbers, len(metric)), len(numbers)
        t.numbers.stretch = made.hold((np.sqrt(metric) if t.gap == ELM_SQUARES else metric)[numbers], len(numbers))
        t.codes.columns, t.codes.count = made.positions(codes, len(metric)), len(codes)
        t.mismatches = made.hold(metric[codes], len(codes))
    t.numbers.origin = made.zeros(t.numbers.count + ELM_SLACK // 8)


cdef Layer centered(Layer made, centers, center_gammas):
    """Once its terms are described."""
    nodes = &made.nodes
    cdef ptrdiff_t panel_rows = 0, size, index
    for index in range(nodes.n_terms):
        t = nodes.terms + index
        t.row_offset, t.panel_row = nodes.row_stride + t.codes.count, panel_rows + 2 * t.codes.count
        size = 2 * t.codes.count + 2 + t.numbers.count * (1 + 2 * t.n_scales * (t.function == ELM_WAVELETS))
        # A prepared row needs no more room than a panel has rows, but for the slack that the waves' sines run into.
        panel_rows += size
        nodes.row_stride += size + (ELM_SLACK // 4 if t.function == ELM_WAVELETS else 0)
    make_panels(made, len(centers), panel_rows)
    centers = np.require(centers, np.float64, ["C", "A"])
    factors = None if center_gammas is None else np.require(center_gammas, np.float64, ["C", "A"])
    place_nodes(nodes, doubles_of(centers), vector_of(factors, len(centers)))
    return made


def radial_layer(centers, kernel, center_gammas=None, dtype=np.float64):
    terms = kernel.terms
    made = new_layer(centers.shape[1], len(terms), dtype)
    t = made.nodes.terms
    for each in terms:
        (t.gap, t.function), t.factor = PROFILES[each.profile], 1
        t.scales = <elm_scale *>made.allocate(len(each.gammas) * sizeof(elm_scale))
        order = np.argsort(each.gammas)
        t.n_scales = chain_scales(t.scales, each.gammas[order], each.weights[order])
        if len(terms) == t.n_scales == 1 and t.function == ELM_DECAYS and t.scales.weight == 1:
            t.factor, t.function = t.scales.gamma, ELM_DECAY
        choose_columns(made, t, each.metric, kernel.categories)
        t += 1
    return centered(made, centers, center_gammas)


def distance_layer(centers):
    made = new_layer(centers.shape[1], 1, np.float64)
    t = made.nodes.terms
    t.gap, t.function, t.factor = ELM_SQUARES, ELM_IDENTITY, 1
    choose_columns(made, t, None, None)
    return centered(made, centers, None)
