// The VALUE of a formula's STATEMENTS at each element, stored as a RESULT. Of its LETTERS, the first KEPT are the
// result's, and the others are reduced as REDUCE says. Offsets fit in an INDEX.
#include "functions.cuh"

enum { SUM, MAX, MIN };

inline double identity() { return REDUCE == SUM ? 0 : REDUCE == MAX ? -INFINITE : INFINITE; }
inline double combine(double x, double y) {
    return REDUCE == SUM ? x + y : REDUCE == MAX ? larger(x, y) : smaller(x, y);
}

// As in Rust, a cast to an integer saturates, and makes NaN zero.
inline void store(double* to, double value) { *to = value; }
inline void store(i64* to, double value) { *to = isnan(value) ? 0 : (i64)value; }
inline void store(int* to, double value) { *to = isnan(value) ? 0 : (int)value; }
inline void store(u8* to, double value) { *to = fmin(fmax(value, 0.0), 255.0); }

// An element belongs to the fit `element / stride % fits`. `active` may be `out` itself, so whichever thread writes an
// element does so after every other has read its flag.
#define MASK const u8 *active, i64 fits, i64 stride
#define IS_MASKED(element) (active && !active[(INDEX)(element) / (INDEX)stride % (INDEX)fits])

#define OPERANDS                                                                                                       \
    const void *a, const void *b, const void *c, const void *d, const void *e, const void *f, const void *g,           \
        const void *h, RESULT *out, MASK, i64 size0, i64 size1, i64 size2, i64 size3, i64 elements, i64 terms

// The value at an element and a term. The compiler drops the indices that no operand needs.
#define VALUE_AT                                                                                                       \
    [&](INDEX element, INDEX term) -> double {                                                                         \
        const INDEX size[] = {(INDEX)size0, (INDEX)size1, (INDEX)size2, (INDEX)size3};                                 \
        INDEX at[4] = {};                                                                                              \
        split<0, KEPT>(element, size, at), split<KEPT, LETTERS>(term, size, at);                                       \
        STATEMENTS                                                                                                     \
        return VALUE;                                                                                                  \
    }

template <int FIRST, int END> void split(INDEX index, const INDEX* size, INDEX* at) {
    #pragma unroll
    for (int i = END - 1; i >= FIRST; --i) {
        at[i] = i == FIRST ? index : index % size[i];
        index /= size[i];
    }
}

#if KEPT == LETTERS
KERNEL __launch_bounds__(THREADS) map_elements(OPERANDS) {
    constexpr int EACH = 4;
    const auto value_at = VALUE_AT;
    const INDEX first = blockIdx.x * (INDEX)(EACH * THREADS) + threadIdx.x;
    double values[EACH];
    #pragma unroll
    for (int k = 0; k < EACH; ++k) values[k] = value_at(min(first + k * THREADS, (INDEX)(elements - 1)), 0);
    #pragma unroll
    for (int k = 0; k < EACH; ++k)
        if (first + k * THREADS < elements && !IS_MASKED(first + k * THREADS))
            store(out + first + k * THREADS, values[k]);
}
#else
// `depth` threads share an element, and they are `apart` from each other. Blocks share out the terms (y).
KERNEL __launch_bounds__(THREADS) reduce_terms(OPERANDS, double* partials, i64 depth, i64 apart) {
    __shared__ double by_thread[THREADS];
    const auto value_at = VALUE_AT;
    const u32 width = THREADS / (u32)depth, level = threadIdx.x / (u32)apart % (u32)depth;
    const INDEX element = blockIdx.x * (INDEX)width + (apart == 1 ? threadIdx.x / (u32)depth : threadIdx.x % width);
    const bool working = element < elements && !IS_MASKED(element);
    double total = identity();
    const INDEX step = gridDim.y * depth, end = working ? terms : 0;
    INDEX term = blockIdx.y * depth + level;
    for (; term + 3 * step < end; term += 4 * step) {
        const double first = combine(value_at(element, term), value_at(element, term + step));
        total = combine(
            total, combine(first, combine(value_at(element, term + 2 * step), value_at(element, term + 3 * step))));
    }
    for (; term < end; term += step) total = combine(total, value_at(element, term));
    for (u32 half = depth / 2; half > 0; half /= 2) {
        if (half <= level && level < 2 * half) by_thread[threadIdx.x] = total;
        __syncthreads();
        if (level < half) total = combine(total, by_thread[threadIdx.x + half * apart]);
    }
    if (!working || level > 0) return;
    if (gridDim.y == 1) store(out + element, total);
    else partials[element * (i64)gridDim.y + blockIdx.y] = total;
}

// A warp for each element.
KERNEL reduce_parts(RESULT* out, MASK, const double* partials, i64 elements, i64 parts) {
    const i64 element = thread_in_grid() / 32;
    if (element >= elements || IS_MASKED(element)) return;
    double total = identity();
    #pragma unroll 8
    for (i64 part = threadIdx.x % 32; part < parts; part += 32)
        total = combine(total, partials[element * parts + part]);
    for (int step = 16; step > 0; step /= 2) total = combine(total, __shfl_xor_sync(WARP, total, step));
    if (threadIdx.x % 32 == 0) store(out + element, total);
}
#endif
