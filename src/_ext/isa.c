#include "isa.h"

int elm_best_isa(void) {
#ifdef __x86_64__
/* The compiler's test also asks whether the operating system saves the wide registers. */
#define HAS __builtin_cpu_supports
    if (HAS("avx2") && HAS("fma"))
#ifdef ELM_EMULATE_AVX512
        return ELM_AVX512;
#else
        return HAS("avx512f") && HAS("avx512dq") && HAS("avx512vl") ? ELM_AVX512 : ELM_AVX2;
#endif
#endif
    return ELM_BASELINE;
}
