from libc.stddef cimport ptrdiff_t


cdef extern from "tiles.h" nogil:
    enum:
        ELM_SLACK
        ELM_IDENTITY
        ELM_SIGMOID
        ELM_TANH
        ELM_RELU
        ELM_SINE
        ELM_DECAY
        ELM_LOG
        ELM_ASINH

    double ELM_WAVELET_FREQUENCY

    ctypedef struct elm_scale:
        double gamma, weight
        int squarings

    ctypedef struct elm_inputs:
        ptrdiff_t count
        const double *shift
        const double *factor
        const double *origin

    ctypedef struct elm_destination:
        void *data
        ptrdiff_t stride
        int is_float32
        const double *shift
        const double *row_scale
        const double *column_scale
        ptrdiff_t panel_stride, first_column

    ctypedef void (*elm_product)(const void *, ptrdiff_t, ptrdiff_t, ptrdiff_t, const void *, ptrdiff_t, ptrdiff_t,
                                 void *) noexcept nogil

    ctypedef struct elm_tiles:
        ptrdiff_t item_size, lanes, panel_width
        void prepare(const double *, ptrdiff_t, ptrdiff_t, elm_inputs, void *, ptrdiff_t) noexcept nogil
        void prepare_waves(void *, ptrdiff_t, const elm_scale *, int) noexcept nogil
        elm_product product, distances
        void activate(int, void *, ptrdiff_t) noexcept nogil
        void gaussians(void *, ptrdiff_t, const elm_scale *, int) noexcept nogil
        void wavelets(void *, const void *, ptrdiff_t, ptrdiff_t, ptrdiff_t, const void *, ptrdiff_t, ptrdiff_t,
                      const elm_scale *, int) noexcept nogil
        void reduce(const void *, ptrdiff_t, ptrdiff_t, const void *, void *, ptrdiff_t) noexcept nogil
        void spread(const void *, ptrdiff_t, ptrdiff_t, const void *, ptrdiff_t, void *) noexcept nogil
        void subtract_gram(const void **, ptrdiff_t, ptrdiff_t, ptrdiff_t, double *, ptrdiff_t) noexcept nogil
        void combine(const void **, ptrdiff_t, const double *, ptrdiff_t, void *) noexcept nogil
        void largest(const void *, ptrdiff_t, ptrdiff_t, ptrdiff_t, double *) noexcept nogil
        void store(const void *, ptrdiff_t, ptrdiff_t, ptrdiff_t, const elm_destination *) noexcept nogil

    const elm_tiles *tiles_tables[3][2]
