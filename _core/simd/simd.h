/* The vector type, and the operations on it that Cython cannot express.
 * The compiler's target flags set the width. */
#pragma once
#include <stdint.h>

#if defined(__AVX512F__)
#define W 8
#define X86(op) _mm512_##op##_pd
#elif defined(__AVX2__)
#define W 4
#define X86(op) _mm256_##op##_pd
#elif defined(__SSE2__)
#define W 2
#define X86(op) _mm_##op##_pd
#else
#define W 2
#endif

#ifdef X86
#include <immintrin.h>
#endif

/* Aligned like a double, so it may point anywhere into a NumPy array. */
typedef double vd __attribute__((vector_size(8 * W), aligned(8), may_alias));
typedef double pair __attribute__((vector_size(16), aligned(8), may_alias));
typedef uint64_t vbits __attribute__((vector_size(8 * W)));

static inline vd splat(double x) { return x - (vd){0}; }
static inline vd shift_bits_left(vd x, int n) { return (vd)((vbits)x << n); }
static inline vd shift_bits_right(vd x, int n) { return (vd)((vbits)x >> n); }
static inline vd or_bits(vd a, vd b) { return (vd)((vbits)a | (vbits)b); }
static inline vd vabs(vd x) { return (vd)((vbits)x & INT64_MAX); }

/* Per lane, a < b ? if_true : if_false. */
static inline vd where_less(vd a, vd b, vd if_true, vd if_false) {
    vbits less = (vbits)(a < b);
    return (vd)(((vbits)if_true & less) | ((vbits)if_false & ~less));
}

/* Load W / 2 doubles from each address. This uses the load ports, not the shuffle unit. */
static inline vd join_halves(const double *low, const double *high) {
#if W == 8
    return _mm512_insertf64x4(_mm512_castpd256_pd512(_mm256_loadu_pd(low)), _mm256_loadu_pd(high), 1);
#elif W == 4
    return _mm256_insertf128_pd(_mm256_castpd128_pd256(_mm_loadu_pd(low)), _mm_loadu_pd(high), 1);
#else
    return (vd){*low, *high};
#endif
}

/* Store pair i of the lanes of x at out + i * stride. */
static inline void scatter_pairs(double *out, int64_t stride, vd x) {
    union { vd whole; pair parts[W / 2]; } split = {x};
    for (int i = 0; i < W / 2; i++) *(pair *)(out + i * stride) = split.parts[i];
}

/* The even or the odd lanes of a and b, interleaved. */
static inline vd zip_lanes(vd a, vd b, int odd) {
#ifdef X86
    return odd ? X86(unpackhi)(a, b) : X86(unpacklo)(a, b);
#else
    return (vd){a[odd], b[odd]};
#endif
}

/* The even or the odd pairs of lanes of a, then of b. Requires W > 2. */
static inline vd join_pairs(vd a, vd b, int odd) {
#if W == 8
    return odd ? _mm512_shuffle_f64x2(a, b, 0xdd) : _mm512_shuffle_f64x2(a, b, 0x88);
#elif W == 4
    return odd ? _mm256_permute2f128_pd(a, b, 0x31) : _mm256_permute2f128_pd(a, b, 0x20);
#else
    __builtin_trap();
#endif
}

static inline void prefetch(const double *address) { __builtin_prefetch(address); }
static inline void prefetch_for_write(const double *address) { __builtin_prefetch(address, 1); }

/* A non-temporal store. `out` must be aligned, and `fence_stream_stores` must follow. */
#ifdef X86
static inline void stream_store(double *out, vd x) { X86(stream)(out, x); }
static inline void fence_stream_stores(void) { _mm_sfence(); }
#else
static inline void stream_store(double *out, vd x) { *(vd *)out = x; }
static inline void fence_stream_stores(void) {}
#endif

/* 2 ** (j / 16) for the four lowest bits j of each lane. Only AVX-512 does this quickly. */
static const double EXP2_SIXTEENTHS[16] = {
    1.0, 1.0442737824274138, 1.0905077326652577, 1.1387886347566916,
    1.189207115002721, 1.241857812073484, 1.2968395546510096, 1.3542555469368927,
    1.4142135623730951, 1.4768261459394993, 1.5422108254079407, 1.6104903319492543,
    1.681792830507429, 1.7562521603732995, 1.8340080864093424, 1.9152065613971474,
};
static inline vd lookup_exp2_sixteenths(vd j) {
#if W == 8
    return _mm512_permutex2var_pd(*(vd *)EXP2_SIXTEENTHS, (__m512i)j, *(vd *)(EXP2_SIXTEENTHS + 8));
#else
    for (int lane = 0; lane < W; lane++) j[lane] = EXP2_SIXTEENTHS[((vbits)j)[lane] & 15];
    return j;
#endif
}

/* x * 2 ** floor(n), or 0 for n < -1022. Requires AVX-512. */
static inline vd scale_by_power_of_two(vd x, vd n) {
#if W == 8
    return _mm512_maskz_scalef_pd(_mm512_cmp_pd_mask(n, splat(-1022), _CMP_NLT_UQ), x, n);
#else
    __builtin_trap();
#endif
}

/* These propagate a NaN in x. */
#ifdef X86
static inline vd clamp_min(vd x, double low) { return X86(max)(splat(low), x); }
static inline vd vmin(vd a, vd x) { return X86(min)(a, x); }
static inline vd vsqrt(vd x) { return X86(sqrt)(x); }
#else
static inline vd clamp_min(vd x, double low) { return where_less(x, splat(low), splat(low), x); }
static inline vd vmin(vd a, vd x) { return where_less(a, x, a, x); }
static inline vd vsqrt(vd x) { return (vd){__builtin_sqrt(x[0]), __builtin_sqrt(x[1])}; }
#endif
static inline vd clamp_max(vd x, double high) { return vmin(splat(high), x); }
