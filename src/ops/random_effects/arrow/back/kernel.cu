// Replaces each block's part r of `step` with −(LLᵀ)⁻¹(g + r). Either of those may be absent.
#include "arrow.cuh"
#include "batch.cuh"
#include "substitute.cuh"

KERNEL __launch_bounds__(D ? 128 : THREADS)
    solve_blocks(const double* factors, const double* g, const i64* sizes, u64* bad_size, const u8* active,
                 double* step, i64 n, i64 d, i64 coupled) {
    if (masked(active, blockIdx.z)) return;
    const auto right = [&](i64 row) { return -((g ? g[row] : 0) + (coupled ? step[row] : 0)); };
#if D
    constexpr int LANES = WarpBlocks::LANES;
    __shared__ WarpBlocks by_warp[4];
    WarpBlocks& shared = by_warp[threadIdx.x / 32];
    const i64 first = thread_in_grid() / 32 * WarpBlocks::COUNT, block = thread_in_grid() / LANES;
    if (first >= n) return;
    shared.each_run(n - first, [&](double* to, int offset, int row, int column) {
        if (column <= row) copy_async<WarpBlocks::STEP>(to, factors + (blockIdx.z * n + first) * (D * D) + offset);
    });
    const int i = threadIdx.x % LANES;
    const i64 row = (blockIdx.z * n + block) * D + i;
    const bool used = block < n && i < checked_rows(sizes, bad_size, block, D);
    double own = used ? right(row) : 0;
    await_warp_copies();

    const auto square = shared.square();
    const double inverse = used ? reciprocal(square[i][i]) : 0;
    #pragma unroll
    for (int j = 0; j < D - 1; ++j) {
        const double known = __shfl_sync(WARP, own * inverse, j, LANES);
        if (used && i > j) own -= square[i][j] * known;
    }
    own *= inverse;
    #pragma unroll
    for (int j = D - 1; j > 0; --j) {
        const double known = __shfl_sync(WARP, own * inverse, j, LANES);
        if (used && i < j) own -= square[j][i] * known;
    }
    if (block < n && i < D) step[row] = own * inverse;
#else
    const i64 own = blockIdx.z * n + blockIdx.x, used = checked_rows(sizes, bad_size, blockIdx.x, d);
    for (i64 i = threadIdx.x; i < d; i += THREADS) step[own * d + i] = i < used ? right(own * d + i) : 0;
    substitute(factors + own * d * d, d, used, step + own * d);
#endif
}
