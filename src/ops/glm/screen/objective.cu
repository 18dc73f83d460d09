// The penalised deviance of many candidates, VECTORS of them (blockIdx.x) to a block.
#include "family.cuh"
#include "rules.cuh"
#include "scores.cuh"

KERNEL lay_out_steps(const double* beta, const double* step, const double* lengths, double* candidates, i64 count) {
    const i64 i = thread_in_grid(), width = max(Q, 1), fit = blockIdx.z;
    if (i < count * Q)
        candidates[fit * count * Q + i] = beta[fit * Q + i % width] + lengths[i / width] * step[fit * Q + i % width];
}

// Each thread keeps to one candidate, and so to one sum. A block checks its rows if a sum gives cause.
KERNEL __launch_bounds__(ROWS)
    sum_deviances(const double* x, const double* y, const double* weights, const double* shape, const double* offset,
                  const u8* active, const double* candidates, double* partials, i64 n, i64 count, RULES) {
    extern __shared__ __align__(16) double shared[];
    __shared__ Observation observations[ROWS];
    const i64 fit = blockIdx.z, first = blockIdx.x * (i64)VECTORS;
    if (masked(active, fit)) return;
    const int own_count = min(count - first, (i64)VECTORS), groups = ROWS / own_count;
    const int candidate = threadIdx.x % own_count, group = threadIdx.x / own_count;
    const Scores scores = {shared};
    double sum = 0;
    for (i64 row0 = blockIdx.y * (i64)ROWS; row0 < n; row0 += gridDim.y * (i64)ROWS) {
        __syncthreads();
        observations[threadIdx.x] = Response{y, weights, shape, offset, n}[row0 + threadIdx.x];
        if (observations[threadIdx.x].prior < 0) observations[threadIdx.x].prior = NOT_A_NUMBER;
        scores.find(x, n, row0, candidates + (fit * count + first) * Q, own_count);
        #pragma unroll 2
        for (int row = group < groups ? group : ROWS; row < ROWS; row += groups)
            if (const Observation at = observations[row]; at.prior != 0)
                sum += at.prior * likelihood::derivatives(at.row(scores(row, candidate) + at.offset)).deviance;
    }
    if (__syncthreads_or(!isfinite(sum)))
        check_rows(THE_RULES, y + fit * n, weights, blockIdx.y * ROWS + threadIdx.x, gridDim.y * ROWS, n);
    shared[threadIdx.x] = sum;
    __syncthreads();
    if (group > 0) return;
    for (int other = 1; other < groups; ++other) sum += shared[other * own_count + candidate];
    partials[(fit * count + first + candidate) * gridDim.y + blockIdx.y] = sum;
}

// A block for each candidate adds its shares of the deviance, and βᵀSβ.
KERNEL finish_objectives(const double* penalty, const u8* active, double* objective, const double* candidates,
                         const double* partials, i64 parts) {
    const i64 fit = blockIdx.z, own = fit * gridDim.x + blockIdx.x, width = max(Q, 1);
    if (masked(active, fit)) return;
    const double* beta = candidates + own * Q;
    double sum = 0;
    for (i64 part = threadIdx.x; part < parts; part += THREADS) sum += partials[own * parts + part];
    #pragma unroll 4
    for (i64 i = threadIdx.x; penalty && i < Q * width; i += THREADS)
        sum += beta[i / width] * penalty[fit * Q * Q + i] * beta[i % width];
    sum = block_sum(sum);
    if (threadIdx.x == 0) objective[own] = sum;
}
