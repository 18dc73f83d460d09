// Factors a batch of small matrices in one launch.
#include "batch.cuh"
#include "status.cuh"

inline double ridged(double diagonal, const double* ridge, i64 fit) {
    return ridge ? diagonal + ridge[fit] * unit_of(diagonal) : diagonal;
}

KERNEL __launch_bounds__(128) factor_batch(const double* matrix, const double* ridge, const u8* active, double* factor,
                                           double* log_det, Status* status, i64 fits, i64 p, double least_pivot) {
#if D
    __shared__ WarpBlocks by_warp[4];
    WarpBlocks& shared = by_warp[threadIdx.x / 32];
    const i64 first = thread_in_grid() / 32 * WarpBlocks::COUNT, fit = thread_in_grid() / WarpBlocks::LANES;
    const int i = threadIdx.x % WarpBlocks::LANES;
    const bool working = fit < fits && !masked(active, fit), has_row = working && i < D;
    if (!__any_sync(WARP, working)) return;
    shared.fetch(matrix + first * (D * D), fits - first);
    await_warp_copies();

    const auto square = shared.square();
    bool stray = false;
    #pragma unroll
    for (int j = 0; j < D; ++j) stray |= has_row && j <= i && !isfinite(square[i][j]);
    double unused = 0;
    const double pivot =
        shared.factor(working ? D : 0, has_row ? ridged(square[i][i], ridge, fit) : 1, least_pivot, unused);
    const u32 failed = shared.votes(isnan(pivot)), strays = shared.votes(stray);
    const double logs = lane_sum<WarpBlocks::LANES>(log(pivot));
    if (has_row && (failed || strays))
        for (int j = 0; j < D; ++j) square[i][j] = NOT_A_NUMBER;
    if (working && i == 0) log_det[fit] = logs, status[fit] = verdict(fit, strays, __ffs(failed));
    shared.store(factor + first * (D * D), fits - first, [&](int other) { return !masked(active, first + other); });
#else
    extern __shared__ double shared[];
    const i64 fit = blockIdx.x;
    if (masked(active, fit)) return;
    matrix += fit * p * p, factor += fit * p * p;
    const Transposed lower = {shared, p | 1, p};
    lower.each([&](i64 i, i64 j) {
        if (j <= i) copy_async<1>(&lower(i, j), matrix + i * p + j);
    });
    commit_copies();
    await_copies<0>();
    bool stray = false;
    for (i64 i = threadIdx.x; i < p; i += blockDim.x) {
        for (i64 j = 0; j <= i; ++j) stray |= !isfinite(lower(i, j));
        lower(i, i) = ridged(lower(i, i), ridge, fit);
    }
    stray = __syncthreads_or(stray);
    const int failed = lower.factor(p, least_pivot, nullptr);
    const double logs = block_total(lower.logs());
    if (threadIdx.x == 0) log_det[fit] = logs, status[fit] = verdict(fit, stray, failed);
    if (failed || stray) lower.each([&](i64 i, i64 j) { factor[i * p + j] = NOT_A_NUMBER; });
    else lower.store(factor);
#endif
}
