// A thread for each point (x), over one share of the centres (y). Points have DIMENSIONS coordinates. The
// kernel is MATERN with 2ν = ORDER, or else a thin plate of that power.
#include "prelude.cuh"

inline double kernel_at(double square, double rate) {
    if constexpr (MATERN) {
        const double s = rate * sqrt(square);
        return (ORDER == 1 ? 1 : ORDER == 3 ? 1 + s : 1 + s * (1 + s * (1.0 / 3))) * exp(-s);
    } else {
        square *= rate * rate;
        double value = ORDER % 2 ? sqrt(square) : square == 0 ? 0 : 0.5 * log(square);
        #pragma unroll
        for (int i = 0; i < ORDER / 2; ++i) value *= square;
        return value;
    }
}

KERNEL __launch_bounds__(128)
    kernel_product(const double* points, const double* __restrict__ centres, const double* __restrict__ vector,
                   const double* range, const u8* active, double* partials, i64 n, i64 m, double rate) {
    const i64 fit = blockIdx.z, i = thread_in_grid(), share = (m + gridDim.y - 1) / gridDim.y;
    if (masked(active, fit) || i >= n) return;
    if (range) rate = range[fit] > 0 ? rate / range[fit] : NOT_A_NUMBER;
    double own[DIMENSIONS + 1], sum = 0;
    #pragma unroll
    for (int k = 0; k < DIMENSIONS; ++k) own[k] = points[i * DIMENSIONS + k];
    const i64 end = min(m, (blockIdx.y + 1) * share);
    #pragma unroll 4
    for (i64 j = blockIdx.y * share; j < end; ++j) {
        double square = 0;
        #pragma unroll
        for (int k = 0; k < DIMENSIONS; ++k) {
            const double gap = own[k] - centres[j * DIMENSIONS + k];
            square += gap * gap;
        }
        sum += kernel_at(square, rate) * vector[fit * m + j];
    }
    partials[(fit * gridDim.y + blockIdx.y) * n + i] = sum;
}
