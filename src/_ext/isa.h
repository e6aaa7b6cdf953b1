/* Which instruction sets this processor runs, and how a module finds its function table for one. */
#ifndef ELM_ISA_H
#define ELM_ISA_H

enum { ELM_BASELINE, ELM_AVX2, ELM_AVX512 };

/* Declares every build of a table, and `name_tables[instruction set][is float32]`. */
#if defined(__x86_64__)
#define ELM_TABLES(type, name)                                                                                  \
    extern const type name##_baseline_8, name##_baseline_4, name##_avx2_8, name##_avx2_4, name##_avx512_8,      \
        name##_avx512_4;                                                                                        \
    __attribute__((unused)) static const type *const name##_tables[][2] = {{&name##_baseline_8, &name##_baseline_4}, \
                                                                           {&name##_avx2_8, &name##_avx2_4},    \
                                                                           {&name##_avx512_8, &name##_avx512_4}}
#else
#define ELM_TABLES(type, name)                              \
    extern const type name##_baseline_8, name##_baseline_4; \
    __attribute__((unused)) static const type *const name##_tables[][2] = {{&name##_baseline_8, &name##_baseline_4}}
#endif

int elm_best_isa(void);

#endif
