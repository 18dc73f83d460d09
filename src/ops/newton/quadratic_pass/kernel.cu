// One block for each fit, in which a warp takes some rows of the Gram matrix together, since each waits for memory.
#include "prelude.cuh"

constexpr int ROWS = 6;

KERNEL __launch_bounds__(1024)
    quadratic(const double* pilot_beta, const double* pilot_deviance, const double* pilot_score,
              const double* pilot_gram, const double* beta, const u8* active, double* deviance, double* score,
              double* shift, double* distance, i64 q) {
    const i64 fit = blockIdx.z, first = fit * q;
    if (masked(active, fit)) return;
    pilot_score += first, score += first, shift += first;
    for (i64 i = threadIdx.x; i < q; i += blockDim.x) shift[i] = beta[first + i] - pilot_beta[first + i];
    __syncthreads();
    const int lane = threadIdx.x % 32;
    double along = 0, square = 0;
    for (i64 top = threadIdx.x / 32 * ROWS; top < q; top += blockDim.x / 32 * ROWS) {
        const i64 own = min(top + lane, q - 1);
        const double own_score = pilot_score[own], own_shift = shift[own];
        const double* const rows = pilot_gram + (first + top) * q;
        const int last = min(q - top, (i64)ROWS) - 1;
        double sums[ROWS] = {}, sum = 0;
        #pragma unroll 3
        for (int j = lane; j < (int)q; j += 32)
            #pragma unroll
            for (int i = 0; i < ROWS; ++i) sums[i] += __ldg(rows + (min(i, last) * (int)q + j)) * shift[j];
        #pragma unroll
        for (int i = 0; i < ROWS; ++i)
            if (const double total = lane_sum(sums[i]); i == lane) sum = total;
        if (lane > last) continue;
        score[own] = own_score - sum;
        along += own_shift * own_score, square += own_shift * sum;
    }
    along = block_total(along), square = block_total(square);
    const double value = pilot_deviance[fit] - 2 * along + square;
    if (threadIdx.x == 0) deviance[fit] = value < 0 ? 0 : value, distance[fit] = square;
}
