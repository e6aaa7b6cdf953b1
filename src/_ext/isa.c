#include "isa.h"

#if defined(__x86_64__)
#include <cpuid.h>

static int has_all(unsigned flags, unsigned wanted) { return (flags & wanted) == wanted; }

/* Reads cpuid itself, because __builtin_cpu_supports needs a run-time library that clang-cl does not link. */
int elm_best_isa(void) {
    unsigned a, b, c, d, saved_registers;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !has_all(c, bit_OSXSAVE | bit_AVX | bit_FMA)) return ELM_BASELINE;
    __asm__("xgetbv" : "=a"(saved_registers), "=d"(d) : "c"(0));
    if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || !has_all(b, bit_AVX2) || !has_all(saved_registers, 0x06))
        return ELM_BASELINE;
#ifdef ELM_EMULATE_AVX512
    return ELM_AVX512;
#else
    int wide = has_all(b, bit_AVX512F | bit_AVX512DQ | bit_AVX512VL) && has_all(saved_registers, 0xe6);
    return wide ? ELM_AVX512 : ELM_AVX2;
#endif
}
#else
int elm_best_isa(void) { return ELM_BASELINE; }
#endif
