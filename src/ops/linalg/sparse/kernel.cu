// Products with a CSR matrix. mod.rs describes the fixed-point sums. A malformed index is refused, and then
// treated as an empty row or a zero entry.
#include "prelude.cuh"

#define CSR                                                                                                            \
    const i64 *__restrict__ offsets, const int *__restrict__ columns, const double *__restrict__ values,               \
        u64 *bad_offset, u64 *bad_column, i64 n, i64 p, i64 count, const u8 *active

inline void check_offset(const i64* offsets, i64 row, i64 n, i64 count, u64* bad_offset) {
    const i64 own = offsets[row];
    if (own > count || (row == 0 ? own != 0 : own < offsets[row - 1]) || (row == n && own != count))
        refuse(bad_offset, row);
}

// A block streams the entries of some adjacent rows through shared memory, where `lanes` threads sum each row.
// A SHORT vector is gathered from shared memory too, which serves more addresses at once than the cache does.
KERNEL __launch_bounds__(THREADS, 5) multiply(CSR, const double* __restrict__ vector, double* image, i64 lanes) {
    extern __shared__ double copy[];
    constexpr int EACH = 8, RUN = EACH * THREADS;
    __shared__ double terms[RUN + RUN / 16];
    // The gaps keep rows of equal length in different banks.
    const auto term = [&](int i) -> double& { return terms[i + i / 16]; };
    if (masked(active, blockIdx.z)) return;
    vector += blockIdx.z * p;
    for (int i = threadIdx.x; SHORT && i < p; i += THREADS) copy[i] = vector[i];
    const int shift = __ffs(lanes) - 1, lane = threadIdx.x & (lanes - 1);
    const i64 top = blockIdx.x * (i64)(THREADS >> shift), row = top + (threadIdx.x >> shift);
    const auto offset = [&](i64 row) { return min(max(offsets[min(row, n)], 0ll), count); };
    const i64 begin = offset(row), end = offset(row + 1), last = offset(top + (THREADS >> shift));
    if (row <= n && lane == 0) check_offset(offsets, row, n, count, bad_offset);
    const i64 start = offset(top);
    const u32 width = min(p, 1ll << 31);
    if (SHORT) __syncthreads();

    double sum = 0;
    for (i64 first = start; first < last; first += RUN) {
        const int left = min(last - first, (i64)RUN) - threadIdx.x;
        int column[EACH], bad = RUN;
        double value[EACH], own = 0;
        #pragma unroll
        for (int k = 0; k < EACH; ++k) {
            column[k] = k * THREADS < left ? __ldcs(columns + first + threadIdx.x + k * THREADS) : -1;
            value[k] = k * THREADS < left ? __ldcs(values + first + threadIdx.x + k * THREADS) : 0;
        }
        #pragma unroll
        for (int k = 0; k < EACH; ++k) {
            const bool sound = (u32)column[k] < width;
            if (!sound) bad = min(bad, k * THREADS);
            value[k] = sound ? value[k] * (SHORT ? copy[column[k]] : vector[column[k]]) : 0;
        }
        #pragma unroll
        for (int k = 0; k < EACH; ++k) own += term(k * THREADS + threadIdx.x) = value[k];
        if (bad < left) refuse(bad_column, first + threadIdx.x + bad);
        const int from = max(min(begin - first, (i64)RUN), 0ll), to = max(min(end - first, (i64)RUN), 0ll);
        // A row that fills the whole run is summed by the whole block.
        if (__syncthreads_or(to - from == RUN)) {
            own = block_sum(own);
            if (to - from == RUN && lane == 0) sum += own;
        } else {
            #pragma unroll 4
            for (int i = from + lane; i < to; i += lanes) sum += term(i);
        }
        __syncthreads();
    }
    for (int step = lanes / 2; step > 0; step /= 2) sum += __shfl_xor_sync(WARP, sum, step);
    if (row < n && lane == 0) image[blockIdx.z * n + row] = sum;
}

constexpr int LIMBS = 4, BITS = 31;

inline u64 size_bits(double value) { return (u64)__double_as_longlong(value) << 1 >> 1; }

// The bits of bounds on the absolute values in the matrix and in the vector. NaN is larger than any number.
// To save a read of the matrix, its bound is `guessed` from a sample. If a value is `beyond`, the sums are made again.
struct Largest {
    u64 guessed, beyond, of_vector;

    u64 of_matrix() const { return max(guessed, beyond); }
    bool is_finite() const { return max(of_matrix(), of_vector) < size_bits(INFINITE); }
    static int exponent(u64 bits) { return max((int)(bits >> 52) - 1022, -1000); }
};

KERNEL clear_words(u64* words, i64 count, const Largest* again) {
    if (again && !again[blockIdx.z].beyond) return;
    for (i64 i = thread_in_grid(); i < count; i += gridDim.x * (i64)THREADS) words[blockIdx.z * count + i] = 0;
}

KERNEL measure(CSR, const double* vector, Largest* largest) {
    if (masked(active, blockIdx.z)) return;
    // Reads one run of 32 in every `sparsity`.
    const auto gather = [&](const double* from, i64 count, int sparsity) {
        u64 most = 0;
        #pragma unroll 8
        for (i64 i = thread_in_grid() / 32 * 32 * sparsity + threadIdx.x % 32; i < count;
             i += gridDim.x * (i64)THREADS * sparsity)
            most = max(most, size_bits(from[i]));
        return block_reduce(most, [](u64 a, u64 b) { return max(a, b); });
    };
    const u64 sampled = gather(values, count, 61), of_vector = gather(vector + blockIdx.z * n, n, 1);
    if (threadIdx.x == 0) {
        // Sixteen times the sample's largest, but still finite.
        atomicMax(&largest[blockIdx.z].guessed, min(sampled + (4ull << 52), size_bits(INFINITE) - 1));
        atomicMax(&largest[blockIdx.z].of_vector, of_vector);
    }
    for (i64 row = thread_in_grid(); row <= n; row += gridDim.x * (i64)THREADS)
        check_offset(offsets, row, n, count, bad_offset);
}

// Adds a term below 1 to a sum, from the LIMBS adjacent threads that each have one limb. The limbs share a
// sector of memory, so that their additions travel as one.
inline void add_exactly(u64* sum, double term) {
    const int limb = threadIdx.x % LIMBS;
    const double above = term * __hiloint2double((1023 + BITS * limb) << 20, 0);
    const double digits = rint((limb ? above - rint(above) : above) * (1ll << BITS));
    if (digits != 0) atomicAdd(sum + limb, (u64)(i64)digits);
}

// A warp takes `run` adjacent entries, whatever rows they are in, and adds them to one of the `copies` of the sums.
KERNEL __launch_bounds__(THREADS) scatter(CSR, const double* __restrict__ vector, Largest* largest, u64* sums, i64 size,
                                          i64 copies, i64 run, i64 gram, i64 again) {
    const i64 fit = blockIdx.z;
    if (masked(active, fit) || n == 0 || (again && !largest[fit].beyond)) return;
    sums += (fit * copies + thread_in_grid() / 32 % copies) * size * LIMBS;
    vector += fit * n;
    const u64 bound = again ? largest[fit].beyond : largest[fit].guessed;
    const double matrix_scale = ldexp(1.0, -Largest::exponent(bound));
    const double vector_scale = ldexp(1.0, -Largest::exponent(largest[fit].of_vector));
    const int lane = threadIdx.x % 32;
    u64 most = 0;
    for (i64 first = thread_in_grid() / 32 * run; first < count; first += gridDim.x * (THREADS / 32) * run) {
        const i64 last = min(first + run, count);
        // The warp's lanes narrow the search for the first row 32-fold at each step.
        i64 row = 0;
        for (i64 span = n; span > 1;) {
            span = (span + 31) / 32;
            const i64 probe = row + lane * span;
            row += span * (31 - __clz(__ballot_sync(WARP, probe < n && offsets[probe] <= first) | 1));
        }
        for (i64 start = first; start < last; start += 32) {
            // Each lane reads one entry, and then they go round in eights.
            const i64 entry = min(start + lane, last - 1);
            const int column = __ldcs(columns + entry);
            const double value = gram ? values[entry] : __ldcs(values + entry);
            most = max(most, size_bits(value));
            while (row + 1 < n && offsets[row + 1] <= entry) ++row;
            const bool sound = start + lane < last && (u64)column < p;
            if ((u64)column >= p) refuse(bad_column, entry);
            const double term = sound ? (value * matrix_scale) * (vector[row] * vector_scale) : 0;
        #pragma unroll
            for (int from = lane / LIMBS; from < 32; from += 32 / LIMBS) {
                const i64 own_column = __shfl_sync(WARP, sound ? column : -1, from);
                const double own_term = __shfl_sync(WARP, term, from);
                if (!gram) {
                    if (own_column >= 0) add_exactly(sums + own_column * LIMBS, own_term);
                    continue;
                }
                const i64 own_row = __shfl_sync(WARP, row, from), end = min(offsets[own_row + 1], count);
                for (i64 other = max(offsets[own_row], 0ll); other < end; ++other)
                    if (0 <= columns[other] && columns[other] <= own_column)
                        add_exactly(sums + (own_column * (own_column + 1) / 2 + columns[other]) * LIMBS,
                                    own_term * (values[other] * matrix_scale));
            }
            row = __shfl_sync(WARP, row, 31);
        }
    }
    for (int step = 16; step > 0; step /= 2) most = max(most, __shfl_xor_sync(WARP, most, step));
    if (lane == 0 && most > bound) atomicMax(&largest[fit].beyond, most);
}

KERNEL finish_sums(const u8* active, double* out, const Largest* largest, const i64* sums, i64 size, i64 copies, i64 p,
                   i64 gram) {
    const i64 fit = blockIdx.z, i = thread_in_grid() / LIMBS;
    if (masked(active, fit)) return;
    i64 limb = 0;
    #pragma unroll 16
    for (i64 copy = 0; copy < (i < size ? copies : 0); ++copy)
        limb += sums[(fit * copies + copy) * size * LIMBS + thread_in_grid()];
    const double total = lane_sum<LIMBS>(ldexp((double)limb, -BITS * (int)(threadIdx.x % LIMBS + 1)));
    if (i >= size || threadIdx.x % LIMBS > 0) return;
    const Largest own = largest[fit];
    const int exponent = (1 + gram) * own.exponent(own.of_matrix()) + own.exponent(own.of_vector);
    const double result = own.is_finite() ? ldexp(total, exponent) : NOT_A_NUMBER;
    const i64 row = (sqrt(8.0 * i + 1) - 1) / 2, column = i - row * (row + 1) / 2;
    if (gram) out[(fit * p + row) * p + column] = out[(fit * p + column) * p + row] = result;
    else out[fit * p + i] = result;
}
