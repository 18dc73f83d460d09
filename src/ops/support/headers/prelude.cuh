// What every built-in kernel shares. A fit is blockIdx.z, unless a kernel gives each fit one thread.
#pragma once

using i64 = long long;
using u64 = unsigned long long;
using u32 = unsigned int;
using u8 = unsigned char;

constexpr int THREADS = 256;
constexpr u32 WARP = 0xffffffffu;

#define KERNEL extern "C" __global__ void
#define INFINITE __longlong_as_double(0x7ff0000000000000ll)
#define NOT_A_NUMBER __longlong_as_double(0x7ff8000000000000ll)

// `Status` in value.rs has the same layout.
struct Status {
    enum Code : u32 { FINE, NOT_POSITIVE_DEFINITE, NOT_FINITE, NOT_CONVERGED, SINGULAR } code;
    u32 pivot;
    i64 block;
    double scale;
};

inline bool masked(const u8* active, i64 fit) { return active && !active[fit]; }

// Reports an element that breaks one of the op's checks.
inline void refuse(u64* verdict, i64 element) { atomicMin(verdict, (u64)element); }

inline i64 thread_in_grid() { return blockIdx.x * (i64)blockDim.x + threadIdx.x; }

// The row and column of an element in a packed lower triangle.
inline void unpack(int packed, int& row, int& column) {
    for (row = 0, column = packed; column > row; ++row) column -= row + 1;
}

// The sum over each run of LANES adjacent lanes, in all of them.
template <int LANES = 32> double lane_sum(double value) {
    #pragma unroll
    for (int step = LANES / 2; step > 0; step /= 2) value += __shfl_xor_sync(WARP, value, step);
    return value;
}

// The sum over a block of THREADS threads, in all of them.
inline double block_sum(double value) {
    __shared__ double by_warp[THREADS / 32];
    value = lane_sum(value);
    __syncthreads();
    if (threadIdx.x % 32 == 0) by_warp[threadIdx.x / 32] = value;
    __syncthreads();
    return lane_sum<THREADS / 32>(by_warp[threadIdx.x % (THREADS / 32)]);
}

// The same for any `combine` of two values, in a block of any number of whole warps.
template <class T, class Combine> T block_reduce(T value, Combine combine) {
    __shared__ T by_warp[32];
    for (int step = 16; step > 0; step /= 2) value = combine(value, __shfl_xor_sync(WARP, value, step));
    __syncthreads();
    if (threadIdx.x % 32 == 0) by_warp[threadIdx.x / 32] = value;
    __syncthreads();
    value = by_warp[0];
    for (int warp = 1; warp < blockDim.x / 32; ++warp) value = combine(value, by_warp[warp]);
    return value;
}

inline double block_total(double value) {
    return block_reduce(value, [](double a, double b) { return a + b; });
}

inline double block_max(double value) {
    return block_reduce(value, [](double a, double b) { return fmax(a, b); });
}

inline i64 block_min(i64 value) {
    return block_reduce(value, [](i64 a, i64 b) { return min(a, b); });
}

// Each lane names one element, and the block's warps share out its partial sums, `stride` apart.
// The order is fixed, so the bits are too. The first warp has the result.
inline double sum_parts(const double* first, i64 parts, i64 stride) {
    __shared__ double by_warp[32][32];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, warps = blockDim.x / 32;
    double sum = 0;
    #pragma unroll 8
    for (i64 part = warp; part < parts; part += warps) sum += first[part * stride];
    by_warp[warp][lane] = sum;
    __syncthreads();
    if (warp == 0)
        for (int other = 1; other < warps; ++other) sum += by_warp[other][lane];
    return sum;
}

// Adds up `parts` vectors of `size` for each fit, with a block for each 32 elements.
inline void add_vectors(const double* partials, const u8* active, double* totals, i64 parts, i64 size) {
    const i64 fit = blockIdx.z, i = blockIdx.x * 32ll + threadIdx.x % 32;
    if (masked(active, fit)) return;
    const double sum = sum_parts(partials + fit * parts * size + i, i < size ? parts : 0, size);
    if (threadIdx.x < 32 && i < size) totals[fit * size + i] = sum;
}
