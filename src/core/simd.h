/* What Cython cannot spell: per-CPU clones, prefetching, unaliased pointers and short vectors. */
#include <stdlib.h>

/* The loader picks the widest clone that the CPU runs, so one wheel serves them all. */
#if !defined(__x86_64__) || !defined(__GLIBC__)
#define CLONED
#elif defined(__clang__) && __clang_major__ >= 14
/* Clang cannot flatten a clone, so what must be compiled into one says so with INLINED. */
#define CLONED __attribute__((target_clones("avx512f", "fma", "default")))
#elif !defined(__clang__) && __GNUC__ >= 12
#define CLONED \
    __attribute__((flatten, target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#elif !defined(__clang__) && __GNUC__ >= 6
#define CLONED __attribute__((flatten, target_clones("avx2", "default")))
#else
#define CLONED
#endif

#define INLINED __attribute__((always_inline))

#define prefetch(address) __builtin_prefetch(address, 0, 2)

typedef double *__restrict unaliased;

/* Four doubles side by side, for loops too irregular for the compiler to vectorise well. */
typedef double quad __attribute__((vector_size(32), aligned(8), may_alias));
#define ZERO_QUAD ((quad){0, 0, 0, 0})
#define sum_lanes(lanes) ((lanes)[0] + (lanes)[1] + (lanes)[2] + (lanes)[3])
