/* What Cython cannot spell: per-CPU clones of a function, and pointers that do not alias. */
#include <stdlib.h>

/* The loader picks the widest clone that the CPU runs, so one wheel serves them all. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && __GNUC__ >= 12
#define CLONED \
    __attribute__((flatten, target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#elif defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && __GNUC__ >= 6
#define CLONED __attribute__((flatten, target_clones("avx2", "default")))
#else
#define CLONED
#endif

typedef double *__restrict unaliased;
