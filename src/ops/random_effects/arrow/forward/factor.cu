// Factors the local blocks, finds u = L⁻¹g, and judges the result. A pivot that fails becomes NaN.
// The unused rows of a block become rows of the identity.
#include "arrow.cuh"
#include "batch.cuh"

// Both forms of the kernel take these arguments.
#define FACTOR_KERNEL(name, threads)                                                                                   \
    KERNEL __launch_bounds__(threads)                                                                                  \
        name(const double* blocks, const double* g, const i64* sizes, u64* bad_size, const double* asked,              \
             const double* bump, const u8* active, double* factors, Status* status, double* u, double* log_dets,       \
             i64 n, i64 d, double least_pivot, i64 room)

inline Status verdict(i64 block, bool stray, int pivot, double scale) {
    return stray   ? Status{Status::NOT_FINITE, 0, block, 0}
           : pivot ? Status{Status::NOT_POSITIVE_DEFINITE, (u32)pivot, block, scale}
                   : Status{};
}

inline void leave_log_det(double logs, double* log_dets) {
    logs = block_total(logs);
    if (threadIdx.x == 0) log_dets[blockIdx.z * gridDim.x + blockIdx.x] = logs;
}

#if D
FACTOR_KERNEL(factor_blocks, 128) {
    constexpr int LANES = WarpBlocks::LANES, COUNT = WarpBlocks::COUNT;
    __shared__ WarpBlocks by_warp[4];
    if (masked(active, blockIdx.z)) return;
    WarpBlocks& shared = by_warp[threadIdx.x / 32];
    const int i = threadIdx.x % LANES;
    const double ridge = ridge_of(asked, bump);
    double logs = 0;
    for (i64 first = thread_in_grid() / 32 * COUNT; first < n; first += gridDim.x * 4 * COUNT) {
        const i64 block = first + threadIdx.x % 32 / LANES, start = (blockIdx.z * n + first) * (D * D);
        const i64 own = (blockIdx.z * n + block) * D + i;
        shared.fetch(blocks + start, n - first);
        const int used = block < n ? checked_rows(sizes, bad_size, block, D) : 0;
        double right = g && i < used ? g[own] : 0;
        await_warp_copies();

        const double diagonal = i < used ? shared.square()[i][i] + ridge : 1;
        bool stray = !isfinite(right) || !isfinite(diagonal);
        #pragma unroll
        for (int j = 0; j < D; ++j) stray |= i < used && j < used && !isfinite(shared.square()[i][j]);
        const double pivot = shared.factor(used, diagonal, least_pivot, right);

        const u32 failed = shared.votes(isnan(pivot)), strays = shared.votes(stray);
        double scale = i < used ? fabs(diagonal) : 0;
        if (__any_sync(WARP, failed))
            for (int step = LANES / 2; step > 0; step /= 2) scale = fmax(scale, __shfl_xor_sync(WARP, scale, step));
        if (block < n && i < D) u[own] = right, logs += strays ? NOT_A_NUMBER : log(pivot);
        if (block < n && i == 0) status[blockIdx.z * n + block] = verdict(block, strays, __ffs(failed), scale);
        shared.store(factors + start, n - first, [](int) { return true; });
    }
    leave_log_det(logs, log_dets);
}
#else
FACTOR_KERNEL(factor_blocks, THREADS) {
    extern __shared__ double shared[];
    if (masked(active, blockIdx.z)) return;
    const double ridge = ridge_of(asked, bump);
    double logs = 0;
    for (i64 block = blockIdx.x; block < n; block += gridDim.x) {
        const i64 own = blockIdx.z * n + block;
        const Transposed lower = {room ? shared : factors + own * d * d, room ? d | 1 : d, d};
        const int used = checked_rows(sizes, bad_size, block, d);
        double *right = u + own * d, scale = 0;
        bool stray = false;
        lower.each([&](i64 i, i64 j) {
            const double entry = i < used && j < used ? blocks[(own * d + i) * d + j] + (i == j ? ridge : 0) : i == j;
            stray |= !isfinite(entry);
            if (j <= i) lower(i, j) = entry;
            if (i == j && i < used) scale = fmax(scale, fabs(entry));
        });
        for (i64 i = threadIdx.x; i < d; i += blockDim.x)
            stray |= !isfinite(right[i] = g && i < used ? g[own * d + i] : 0);
        stray = __syncthreads_or(stray);

        const int failed = lower.factor(used, least_pivot, right);
        scale = block_max(scale);
        if (threadIdx.x == 0) status[own] = verdict(block, stray, failed, scale);
        logs += stray ? NOT_A_NUMBER : lower.logs();
        lower.store(factors + own * d * d);
    }
    leave_log_det(logs, log_dets);
}
#endif

// Finds the first block that is not finite or else the first that failed, and the scale of all that failed.
KERNEL __launch_bounds__(1024)
    judge_blocks(const double* blocks, const i64* sizes, const double* asked, const double* bump, const u8* active,
                 const Status* block_status, Status* status, double* log_det, double* ridge_used,
                 const double* log_dets, u8* sound, i64 n, i64 d, i64 parts) {
    const i64 fit = blockIdx.z;
    if (threadIdx.x == 0) sound[fit] = 0;
    if (masked(active, fit)) return;
    block_status += fit * n;
    double logs = 0;
    for (i64 part = threadIdx.x; part < parts; part += blockDim.x) logs += log_dets[fit * parts + part];
    logs = block_total(logs);
    Status result = {};
    if (isnan(logs)) {
        i64 first = 2 * n;
        double scale = 0;
        #pragma unroll 4
        for (i64 block = threadIdx.x; block < n; block += blockDim.x) {
            const Status own = block_status[block];
            if (own.code != Status::FINE) first = min(first, own.code == Status::NOT_FINITE ? block : n + block);
            scale = fmax(scale, own.scale);
        }
        result = block_status[block_min(first) % n];
        if (block_max(scale) == 0)
            for (i64 block = threadIdx.x; block < n; block += blockDim.x) {
                const int used = block_status[block].pivot ? rows_in_use(sizes, block, d) : 0;
                for (i64 i = 0; i < used; ++i)
                    for (i64 j = 0; j < i; ++j) scale = fmax(scale, fabs(blocks[((fit * n + block) * d + i) * d + j]));
            }
        scale = block_max(scale);
        if (result.pivot) result.scale = scale > 0 ? scale : 1;
    }
    if (threadIdx.x > 0) return;
    status[fit] = result, log_det[fit] = logs, ridge_used[fit] = ridge_of(asked, bump);
    sound[fit] = result.code == Status::FINE;
}
