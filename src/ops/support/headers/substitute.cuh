// Substitution with a Cholesky factor, by a whole block.
#pragma once
#include "prelude.cuh"

// Replaces x with (LLᵀ)⁻¹x. One warp solves each 32 × 32 triangle, and all do the products between.
inline void substitute(const double* lower, i64 stride, i64 size, double* x) {
    __shared__ double square[32][33];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const auto solve_square = [&](i64 first, bool forward) {
        const int width = min(32ll, size - first);
        #pragma unroll
        for (int row = warp; row < 32; row += 8)
            square[row][lane] = row < width && lane <= row ? lower[(first + row) * stride + first + lane] : row == lane;
        __syncthreads();
        if (warp == 0) {
            const double inverse = 1 / square[lane][lane];
            double own = lane < width ? x[first + lane] : 0;
            #pragma unroll 4
            for (int step = 0; step < 32; ++step) {
                const int k = forward ? step : 31 - step;
                const double known = __shfl_sync(WARP, own * inverse, k);
                if (forward ? lane > k : lane < k) own -= known * (forward ? square[lane][k] : square[k][lane]);
            }
            if (lane < width) x[first + lane] = own * inverse;
        }
        __syncthreads();
    };

    __syncthreads();
    for (i64 first = 0; first < size; first += 32) {
        const i64 row = first + threadIdx.x / 8;
        double sum = 0;
        if (row < size)
            for (i64 k = threadIdx.x % 8; k < first; k += 8) sum += lower[row * stride + k] * x[k];
        sum = lane_sum<8>(sum);
        if (row < size && threadIdx.x % 8 == 0) x[row] -= sum;
        solve_square(first, true);
    }
    for (i64 first = (size + 31) / 32 * 32 - 32; first >= 0; first -= 32) {
        solve_square(first, false);
        for (i64 column = threadIdx.x; column < first; column += THREADS) {
            double sum = 0;
            for (i64 row = first; row < min(first + 32, size); ++row) sum += lower[row * stride + column] * x[row];
            x[column] -= sum;
        }
    }
}
