// One block for each fit, in which a warp takes a row of the Gram matrix.
#include "prelude.cuh"

KERNEL __launch_bounds__(1024)
    quadratic(const double* pilot_beta, const double* pilot_deviance, const double* pilot_score,
              const double* pilot_gram, const double* beta, const u8* active, double* deviance, double* score,
              double* shift, double* distance, i64 q) {
    const i64 fit = blockIdx.z, first = fit * q;
    if (masked(active, fit)) return;
    pilot_score += first, score += first, shift += first;
    for (i64 i = threadIdx.x; i < q; i += blockDim.x) shift[i] = beta[first + i] - pilot_beta[first + i];
    __syncthreads();
    double along = 0, square = 0;
    for (i64 i = threadIdx.x / 32; i < q; i += blockDim.x / 32) {
        double sum = 0;
        #pragma unroll 8
        for (i64 j = threadIdx.x % 32; j < q; j += 32) sum += pilot_gram[(first + i) * q + j] * shift[j];
        sum = lane_sum(sum);
        if (threadIdx.x % 32 > 0) continue;
        score[i] = pilot_score[i] - sum;
        along += shift[i] * pilot_score[i], square += shift[i] * sum;
    }
    along = block_total(along), square = block_total(square);
    const double value = pilot_deviance[fit] - 2 * along + square;
    if (threadIdx.x == 0) deviance[fit] = value < 0 ? 0 : value, distance[fit] = square;
}
