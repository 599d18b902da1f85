/* Vectors of one kind of number, in the notation that GCC and Clang share.
 *
 * The includer sets NUMBER_BITS, and may set USE_AVX2. Otherwise a vector has 16 bytes, as in SSE2
 * and NEON. */

#include <math.h>
#include <stddef.h>
#include <stdint.h>

#if defined USE_AVX2 && defined __x86_64__
#include <immintrin.h>
#define IS_AVX2
#define VECTOR_BYTES 32
#define FUNCTION static __attribute__((target("avx2,fma")))
#else
#define VECTOR_BYTES 16
#define FUNCTION static
#endif
#define INLINE FUNCTION inline __attribute__((always_inline))

#if NUMBER_BITS == 32
typedef float real;
typedef double other_real;
typedef uint32_t word;
#define BY_PRECISION(float32, float64) (float32)
#else
typedef double real;
typedef float other_real;
typedef uint64_t word;
#define BY_PRECISION(float32, float64) (float64)
#endif

enum { LANES = VECTOR_BYTES / sizeof(real) };

/* A cast between the two keeps the bits. A comparison gives all ones where it holds. */
typedef real vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(real)), may_alias));
typedef word bits __attribute__((vector_size(VECTOR_BYTES)));

#define IN_FLIGHT 4 /* Vectors at work at once, since each waits for its own last step. */

#define SIGN_BIT ((word)1 << (NUMBER_BITS - 1))

/* Loops over a constant count, and along a row. */
#define EACH(i, count) _Pragma("GCC unroll 24") for (size_t i = 0; i < (count); i++)
#define ALONG(i, count) _Pragma("GCC unroll 4") for (size_t i = 0; i < (count); i++)

INLINE size_t vectors_in(size_t width) { return (width + LANES - 1) / LANES; }

INLINE vector all(real value) { return value - (vector){0}; }

#define CHOOSE(condition, yes, no) choose((bits)(condition), yes, no)

INLINE vector choose(bits condition, vector yes, vector no) {
    return (vector)((condition & (bits)yes) | (~condition & (bits)no));
}

INLINE vector magnitude(vector x) { return (vector)((bits)x & ~SIGN_BIT); }

INLINE vector with_sign_of(vector sign, vector positive) {
    return (vector)((bits)positive | ((bits)sign & SIGN_BIT));
}

/* The lanes of a row's last vector that lie within its `width`. */
INLINE bits last_lanes(size_t width) {
    vector positions;
    EACH(i, LANES) positions[i] = i;
    return (bits)(positions <= all((real)(int)((width - 1) % LANES)));
}

INLINE real sum_of_lanes(vector x) {
    typedef real half __attribute__((vector_size(VECTOR_BYTES / 2)));
    union {
        vector whole;
        half halves[2];
    } split = {x};
    half sum = split.halves[0] + split.halves[1];
#if VECTOR_BYTES * 8 / NUMBER_BITS == 8
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
#elif VECTOR_BYTES * 8 / NUMBER_BITS == 4
    return sum[0] + sum[1];
#else
    return sum[0];
#endif
}
