/* Vector types and vector maths for sources that are built once per instruction set and precision.
 *
 * The build sets VECTOR_BYTES, REAL_BYTES and VARIANT. The long polynomials take `n` vectors at once, with `n` a
 * constant of at most BATCH: one chain of dependent multiply-adds alone leaves most of a core idle.
 */
#ifndef ELM_VECTOR_H
#define ELM_VECTOR_H

#include <stdint.h>
#include <string.h>

#include "matrix.h"

#define INLINE static inline __attribute__((always_inline))
/* For a loop that needs all the registers to itself. */
#define OUT_OF_LINE static __attribute__((noinline, unused))
#define UNROLLED _Pragma("GCC unroll 16")
#define EACH(i, n) UNROLLED for (int i = 0; i < (n); i++)
#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
/* The name under which this build exports its function table: see ELM_TABLES in isa.h. */
#define TABLE(name) JOIN(name##_, VARIANT)

#if REAL_BYTES == 8
typedef double real;
typedef uint64_t real_bits;
#define MANTISSA_BITS 52
#define ROUNDER 0x1.8p52 /* adding it rounds to a whole number, which lands in the low bits */
#define LEAST_POWER (-1022) /* of two, among normal numbers */
#define EXP_HIGHEST 709.0
#define SQUARABLE 1e140
static const real PI_PARTS[] = {0x1.921fb544p1, 0x1.0b4611a6p-33, 0x1.3198a2e037073p-68};
/* 2^x within a half of 0, and (2^x - 1) / x within a 32nd. */
static const real POWER_TERMS[] = {
    4.454120565395306e-10, 7.071010049621723e-09, 1.0178067192323587e-07, 1.3215451492282764e-06,
    1.5252733820896517e-05, 0.0001540353042496547, 0.0013333558146423172, 0.009618129107618587,
    0.05550410866482158, 0.24022650695910078, 0.6931471805599453, 1};
static const real SLOPE_TERMS[] = {0.00015403724368119855, 0.0013333782023871696, 0.009618129106916699,
                                   0.055504108656606516, 0.24022650695910078, 0.6931471805599457};
static const real SINE_TERMS[] = {
    2.7312868913092307e-15, -7.643957622560617e-13,  1.6058976915095007e-10, -2.505210761086116e-08,
    2.7557319219115013e-06, -0.00019841269841254795, 0.008333333333333316,   -0.16666666666666666, 1};
static const real ATANH_TERMS[] = {0.07308518774395825, 0.0766583701508393, 0.09091445278347801, 0.1111110555757208,
                                   0.14285714313047945, 0.1999999999994962, 0.3333333333333335,  1};
#define INTRINSIC_SUFFIX pd
#else
typedef float real;
typedef uint32_t real_bits;
#define MANTISSA_BITS 23
#define ROUNDER 0x1.8p23f
#define LEAST_POWER (-126)
#define EXP_HIGHEST 88.0f
#define SQUARABLE 1e15f
static const real PI_PARTS[] = {3.140625f, 9.67502593994140625e-4f, 1.509957990978376432e-7f};
static const real POWER_TERMS[] = {0.0013264727f, 0.009671513f, 0.055507336f, 0.24022242f, 0.693147f, 1};
static const real SLOPE_TERMS[] = {0.05550509f, 0.24023357f, 0.6931472f};
static const real SINE_TERMS[] = {2.6345196e-06f, -0.00019822666f, 0.0083332416f, -0.16666666f, 1};
static const real ATANH_TERMS[] = {0.14790199f, 0.19994385f, 0.33333343f, 1};
#define INTRINSIC_SUFFIX ps
#endif

#define LN2 0.6931471805599453

enum { LANES = VECTOR_BYTES / REAL_BYTES, BATCH = 4 };
typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
typedef real_bits bits __attribute__((vector_size(VECTOR_BYTES)));

#if VECTOR_BYTES == 64 && defined(__AVX512F__)
#define INTRINSIC(name) JOIN(_mm512_##name##_, INTRINSIC_SUFFIX)
#elif VECTOR_BYTES == 32 && defined(__AVX2__)
#define INTRINSIC(name) JOIN(_mm256_##name##_, INTRINSIC_SUFFIX)
#elif VECTOR_BYTES == 16 && defined(__SSE2__)
#define INTRINSIC(name) JOIN(_mm_##name##_, INTRINSIC_SUFFIX)
#endif
#ifdef INTRINSIC
#include <immintrin.h>
#endif

/* The block of a matrix product whose accumulators fill the register file: 32 with AVX-512 and NEON, else 16. */
#if VECTOR_BYTES == 64 || defined(__aarch64__)
enum { BLOCK_ROWS = 6, BLOCK_VECTORS = 4 };
#elif VECTOR_BYTES == 32
enum { BLOCK_ROWS = 6, BLOCK_VECTORS = 2 };
#else
enum { BLOCK_ROWS = 4, BLOCK_VECTORS = 2 };
#endif

INLINE ptrdiff_t least(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }

INLINE ptrdiff_t round_up(ptrdiff_t length, ptrdiff_t block) { return (length + block - 1) / block * block; }

/* For a matrix in the table's precision. */
INLINE real *row_of(matrix m, ptrdiff_t row) { return (real *)m.data + row * m.stride; }

INLINE vec splat(real x) { return x - (vec){0}; }

INLINE vec load(const real *from) {
    vec v;
    memcpy(&v, from, sizeof v);
    return v;
}

INLINE void store(real *to, vec v) { memcpy(to, &v, sizeof v); }

/* The caller's arrays are float64, whatever the table's precision. */
enum { DOUBLES = VECTOR_BYTES / 8 };
typedef double doubles __attribute__((vector_size(VECTOR_BYTES)));

INLINE double *doubles_in(matrix m, ptrdiff_t row) { return (double *)m.data + row * m.stride; }

INLINE doubles load_doubles(const double *from) {
    doubles v;
    memcpy(&v, from, sizeof v);
    return v;
}

/* For short rows: it may read on into the next ones, but gives zeros from `end` on. */
INLINE doubles load_before(const double *from, const double *end) {
    if (__builtin_expect(end - from >= DOUBLES, 1)) return load_doubles(from);
    doubles v = {0};
    EACH(lane, DOUBLES - 1) if (lane < end - from) v[lane] = from[lane];
    return v;
}

INLINE vec choose(bits mask, vec yes, vec no) { return (vec)((mask & (bits)yes) | (~mask & (bits)no)); }

/* Both give `b` when either side is NaN. */
#ifdef INTRINSIC
INLINE vec vmin(vec a, vec b) { return INTRINSIC(min)(a, b); }
INLINE vec vmax(vec a, vec b) { return INTRINSIC(max)(a, b); }
#else
INLINE vec vmin(vec a, vec b) { return choose((bits)(a < b), a, b); }
INLINE vec vmax(vec a, vec b) { return choose((bits)(a > b), a, b); }
#endif

INLINE vec vclip(vec x, real limit) { return vmin(splat(limit), vmax(splat(-limit), x)); }

INLINE bits sign_of(vec x) { return (bits)x & (bits)splat(-0.0f); }

INLINE vec vabs(vec x) { return (vec)((bits)x ^ sign_of(x)); }

INLINE vec vsqrt(vec x) {
#ifdef INTRINSIC
    return INTRINSIC(sqrt)(x);
#else
    EACH(lane, LANES) x[lane] = (real)__builtin_sqrt(x[lane]);
    return x;
#endif
}

INLINE real vsum(vec x) {
    typedef real piece __attribute__((vector_size(16)));
    union {
        vec whole;
        piece pieces[VECTOR_BYTES / 16];
    } split = {x};
    piece sum = split.pieces[0];
    EACH(i, COUNT(split.pieces) - 1) sum += split.pieces[i + 1];
    real total = sum[0];
    EACH(lane, 16 / REAL_BYTES - 1) total += sum[lane + 1];
    return total;
}

/* A dot product whose terms before `k` have been summed in vectors. */
INLINE real finish_dot(vec sums, const real *a, const real *b, ptrdiff_t k, ptrdiff_t length) {
    real total = vsum(sums);
    for (; k < length; k++) total += a[k] * b[k];
    return total;
}

/* Several sums at once hide each other's latency. */
INLINE real dot(const real *a, const real *b, ptrdiff_t length) {
    vec sums[2] = {0};
    ptrdiff_t k = 0;
    for (; k + 2 * LANES <= length; k += 2 * LANES)
        EACH(v, 2) sums[v] += load(a + k + v * LANES) * load(b + k + v * LANES);
    if (k + LANES <= length) sums[0] += load(a + k) * load(b + k), k += LANES;
    return finish_dot(sums[0] + sums[1], a, b, k, length);
}

/* y += factor * x */
INLINE void add_multiple(real *restrict y, real factor, const real *restrict x, ptrdiff_t length) {
    for (ptrdiff_t k = 0; k < length; k++) y[k] += factor * x[k];
}

INLINE void polynomial(vec *out, const vec *x, int n, const real *terms, int n_terms) {
    EACH(i, n) out[i] = splat(terms[0]);
    EACH(t, n_terms - 1) EACH(i, n) out[i] = out[i] * x[i] + terms[t + 1];
}

/* AVX-512 looks 2^(k/16) up in registers, which halves the polynomial. */
#if VECTOR_BYTES == 64 && defined(INTRINSIC)
#define STEP_ROUNDER (ROUNDER / 16)
static const real SIXTEENTHS[] = {
    1.0, 1.0442737824274138, 1.0905077326652577, 1.1387886347566916,
    1.189207115002721, 1.241857812073484, 1.2968395546510096, 1.3542555469368927,
    1.4142135623730951, 1.4768261459394993, 1.5422108254079407, 1.6104903319492543,
    1.681792830507429, 1.7562521603732995, 1.8340080864093424, 1.9152065613971474};

INLINE void raise_two(vec *out, const vec *rounded, const vec *rest, int n) {
    polynomial(out, rest, n, SLOPE_TERMS, COUNT(SLOPE_TERMS));
    EACH(i, n) {
        vec step = INTRINSIC(permutex2var)(load(SIXTEENTHS), (__m512i)rounded[i], load(SIXTEENTHS + 16 - LANES));
        out[i] = INTRINSIC(scalef)(step * rest[i] * out[i] + step, rounded[i] - STEP_ROUNDER);
    }
}
#else
#define STEP_ROUNDER ROUNDER

INLINE void raise_two(vec *out, const vec *rounded, const vec *rest, int n) {
    polynomial(out, rest, n, POWER_TERMS, COUNT(POWER_TERMS));
    EACH(i, n) out[i] = (vec)((bits)out[i] + ((bits)rounded[i] << MANTISSA_BITS));
}
#endif

/* exp(factor * x), up to exp(EXP_HIGHEST). It is taken as a power of two, so the factor costs nothing.
 * Results that would be subnormal are 0: they slow everything that reads them. */
INLINE void vexp(vec *x, int n, double factor) {
    const real slope = (real)(factor * (1 / LN2));
    vec rounded[BATCH], rest[BATCH];
    EACH(i, n) {
        rounded[i] = x[i] * slope + STEP_ROUNDER;
        rest[i] = x[i] * slope - (rounded[i] - STEP_ROUNDER);
    }
    raise_two(x, rounded, rest, n);
    EACH(i, n) x[i] = (vec)((bits)x[i] & (bits)(rounded[i] > STEP_ROUNDER + LEAST_POWER));
}

/* log for positive, normal x. */
INLINE void vlog(vec *x, int n) {
    const bits low = (bits)splat((real)0.7071067811865476), one = (bits)splat(1);
    vec whole[BATCH], ratio[BATCH], square[BATCH], series[BATCH];
    EACH(i, n) {
        bits exponent = ((bits)x[i] - low + one) >> MANTISSA_BITS;
        vec mantissa = (vec)((bits)x[i] - (exponent << MANTISSA_BITS) + one);
        whole[i] = (vec)((bits)splat(ROUNDER) + exponent - (one >> MANTISSA_BITS)) - ROUNDER;
        ratio[i] = (mantissa - 1) / (mantissa + 1);
        square[i] = ratio[i] * ratio[i];
    }
    polynomial(series, square, n, ATANH_TERMS, COUNT(ATANH_TERMS));
    EACH(i, n) x[i] = whole[i] * (real)LN2 + 2 * ratio[i] * series[i];
}

INLINE void vsigmoid(vec *x, int n) {
    EACH(i, n) x[i] = vmax(splat(-EXP_HIGHEST), x[i]);
    vexp(x, n, -1);
    EACH(i, n) x[i] = 1 / (1 + x[i]);
}

INLINE void vtanh(vec *x, int n) {
    EACH(i, n) x[i] = vmin(splat(EXP_HIGHEST / 2), x[i]);
    vexp(x, n, 2);
    EACH(i, n) x[i] = 1 - 2 / (1 + x[i]);
}

INLINE void vsin(vec *x, int n) {
    vec rest[BATCH], square[BATCH], series[BATCH];
    EACH(i, n) {
        vec rounded = x[i] * (real)0.3183098861837907 + ROUNDER, turns = rounded - ROUNDER;
        /* The clip keeps the result within [-1, 1] for arguments too large to reduce. */
        vec reduced = vclip(x[i] - turns * PI_PARTS[0] - turns * PI_PARTS[1] - turns * PI_PARTS[2], 2);
        rest[i] = (vec)((bits)reduced ^ ((bits)rounded << (8 * REAL_BYTES - 1)));
        square[i] = reduced * reduced;
    }
    polynomial(series, square, n, SINE_TERMS, COUNT(SINE_TERMS));
    EACH(i, n) x[i] = rest[i] * series[i];
}

INLINE void vasinh(vec *x, int n) {
    vec y[BATCH];
    EACH(i, n) {
        vec size = vmin(splat(SQUARABLE), vabs(x[i]));
        y[i] = size + vsqrt(size * size + 1);
    }
    vlog(y, n);
    EACH(i, n) x[i] = (vec)((bits)y[i] ^ sign_of(x[i]));
}

#endif
