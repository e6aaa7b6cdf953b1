/* The baseline tiles against libm and plain loops, without Python, so that an emulator can run them. */
#include <float.h>
#include <math.h>
#include <stdio.h>

#include "tiles.c"

enum { ROWS = 2 * BLOCK_ROWS + 1, INPUTS = 11, NODES = 4 * PANEL, SCALES = 3, SAMPLES = 1 << 14 };
enum { DEPTH = 2 + INPUTS * (1 + 2 * SCALES), ROW_STRIDE = DEPTH + ELM_SLACK };

static const elm_tiles *const tiles = &TABLE(tiles);
static elm_scale scales[SCALES] = {{0.05, 0.5, -1}, {0.2, 0.3, 2}, {0.3, 0.2, -1}};
static double x[ROWS][INPUTS], centers[NODES][INPUTS], worst;
static real prepared[ROWS][ROW_STRIDE], panels[NODES / PANEL][DEPTH][PANEL], tile[ROWS][NODES], spare[ROWS][NODES];
static const matrix whole_tile = {(char *)tile, ROWS, NODES, NODES, sizeof(real)};
static int failures;

static double uniform(double low, double high) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return low + (high - low) * (double)(state >> 11) * 0x1p-53;
}

/* The error counts against the expected value, or against `least` where that is larger. */
static void compare(double got, double expected, double least) {
    double error = fabs(got - expected) / fmax(fabs(expected), least);
    worst = isnan(error) ? INFINITY : fmax(worst, error);
}

static void report(const char *name, double allowed_epsilons) {
    double epsilons = worst / (REAL_BYTES == 8 ? DBL_EPSILON : FLT_EPSILON);
    failures += epsilons > allowed_epsilons;
    printf("float%d %-10s %5.1f eps  %s\n", 8 * REAL_BYTES, name, epsilons, epsilons > allowed_epsilons ? "FAILED" : "ok");
    worst = 0;
}

static double sigmoid(double value) { return 1 / (1 + exp(-value)); }
static double relu(double value) { return fmax(value, 0); }

static void check_function(const char *name, int function, double (*oracle)(double), double low, double high,
                           double least) {
    static real arguments[SAMPLES], values[SAMPLES];
    for (int i = 0; i < SAMPLES; i++) values[i] = arguments[i] = (real)uniform(low, high);
    tiles->activate(function, values, SAMPLES);
    /* An exponential may also err by what one rounding of its argument does. */
    const double slack = function == ELM_DECAY || function == ELM_SIGMOID ? 1.0 / 3 : 0;
    for (int i = 0; i < SAMPLES; i++) {
        const double expected = oracle(arguments[i]);
        compare(values[i], expected, fmax(least, fabs(expected) * (1 + slack * fabs(arguments[i]))));
    }
    report(name, 3);
}

static double squared_distance(int i, int j) {
    double sum = 0;
    for (int k = 0; k < INPUTS; k++) sum += pow(x[i][k] - centers[j][k], 2);
    return sum;
}

static double frequency(int r) { return ELM_WAVELET_FREQUENCY * sqrt(2 * scales[r].gamma); }

/* Fills the tile with a function of the negated squared distances, from panels laid out as radial_layer does. */
static void make_tile(int function, int by_differences) {
    double origin[INPUTS + ELM_SLACK] = {0};
    for (int j = 0; j < NODES; j++) {
        real(*panel)[PANEL] = panels[j / PANEL];
        double norm = 0;
        for (int k = 0; k < INPUTS; k++) {
            norm += centers[j][k] * centers[j][k];
            panel[1 + k][j % PANEL] = (real)((by_differences ? 1 : 2) * centers[j][k]);
            for (int r = 0; r < SCALES; r++) {
                panel[2 + (1 + 2 * r) * INPUTS + k][j % PANEL] = (real)cos(frequency(r) * centers[j][k]);
                panel[2 + (2 + 2 * r) * INPUTS + k][j % PANEL] = (real)sin(frequency(r) * centers[j][k]);
            }
        }
        panel[0][j % PANEL] = (real)(by_differences ? -1 : -norm);
        panel[1 + INPUTS][j % PANEL] = -1;
    }
    elm_layer_term term = {ELM_SQUARES, function, SCALES, !by_differences, {INPUTS, origin}, .scales = scales};
    const elm_layer layer = {tiles, &term, 1, INPUTS, NODES, ROW_STRIDE, DEPTH * PANEL, (char *)panels};
    tiles->prepare(layer, (matrix){(char *)x, ROWS, INPUTS, INPUTS, 8}, NULL, NULL, prepared);
    tiles->make(layer, prepared, 0, whole_tile, spare);
}

static void check_distances(const char *name, int by_differences) {
    make_tile(ELM_IDENTITY, by_differences);
    for (int i = 0; i < ROWS; i++)
        for (int j = 0; j < NODES; j++) compare(tile[i][j], -squared_distance(i, j), INPUTS);
    report(name, 8);
}

static void check_kernel(const char *name, int waves) {
    make_tile(waves ? ELM_WAVELETS : ELM_DECAYS, 0);
    for (int i = 0; i < ROWS; i++)
        for (int j = 0; j < NODES; j++) {
            double sum = 0;
            for (int r = 0; r < SCALES; r++) {
                double term = scales[r].weight * exp(-scales[r].gamma * squared_distance(i, j));
                for (int k = 0; waves && k < INPUTS; k++) term *= cos(frequency(r) * (x[i][k] - centers[j][k]));
                sum += term;
            }
            compare(tile[i][j], sum, 1);
        }
    report(name, 8);
}

static void check_reductions(void) {
    real sums[ROWS] = {0};
    double most[ROWS] = {0}, shift[NODES], stored[ROWS][NODES];
    for (int j = 0; j < NODES; j++) shift[j] = uniform(-1, 1);
    tiles->reduce(whole_tile, tile[0], sums, 1);
    tiles->largest((matrix){(char *)tile, ROWS, NODES - 1, NODES, sizeof(real)}, most);
    tiles->store(whole_tile, &(elm_destination){{(char *)stored, ROWS, NODES, NODES, 8}, .shift = shift});
    for (int i = 0; i < ROWS; i++) {
        double sum = 0, largest_seen = 0;
        for (int j = 0; j < NODES; j++) {
            sum += (double)tile[i][j] * tile[0][j];
            largest_seen = j < NODES - 1 ? fmax(largest_seen, tile[i][j]) : largest_seen;
            compare(stored[i][j], tile[i][j] - shift[j], 1);
        }
        compare(sums[i], sum, 1);
        compare(most[i], largest_seen, 1);
    }
    report("reductions", 8);
}

int main(void) {
    check_function("exp", ELM_DECAY, exp, (LEAST_POWER + 1) * LN2, 0, DBL_MIN);
    check_function("log", ELM_LOG, log, 1e-3, 1e3, DBL_MIN);
    check_function("sigmoid", ELM_SIGMOID, sigmoid, -40, 40, DBL_MIN);
    check_function("tanh", ELM_TANH, tanh, -20, 20, 1);
    check_function("relu", ELM_RELU, relu, -1, 1, DBL_MIN);
    check_function("sine", ELM_SINE, sin, -100, 100, 1);
    check_function("asinh", ELM_ASINH, asinh, -100, 100, 1);
    for (int k = 0; k < INPUTS; k++) {
        for (int i = 0; i < ROWS; i++) x[i][k] = uniform(-1, 1);
        for (int j = 0; j < NODES; j++) centers[j][k] = uniform(-1, 1);
    }
    check_distances("product", 0);
    check_distances("distances", 1);
    check_kernel("wavelets", 1);
    check_kernel("gaussians", 0);
    check_reductions();
    return failures;
}
