// Factors the local blocks, finds u = L⁻¹g, and judges the result. A pivot that fails becomes NaN.
// The unused rows of a block become rows of the identity.
#include "arrow.cuh"
#include "staging.cuh"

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
    logs = block_reduce(logs, [](double a, double b) { return a + b; });
    if (threadIdx.x == 0) log_dets[blockIdx.z * gridDim.x + blockIdx.x] = logs;
}

#if D
// Each lane keeps a row in registers, and publishes each entry once it is final.
FACTOR_KERNEL(factor_blocks, 128) {
    constexpr int LANES = WarpBlocks::LANES, COUNT = WarpBlocks::COUNT, STEP = WarpBlocks::STEP;
    __shared__ WarpBlocks by_warp[4];
    if (masked(active, blockIdx.z)) return;
    WarpBlocks& shared = by_warp[threadIdx.x / 32];
    const int lane = threadIdx.x % 32, i = lane % LANES, base = lane - i;
    const auto square = shared.rows + lane / LANES * D;
    const double ridge = ridge_of(asked, bump);
    double logs = 0;
    for (i64 first = thread_in_grid() / 32 * COUNT; first < n; first += gridDim.x * 4 * COUNT) {
        const i64 block = first + lane / LANES, start = (blockIdx.z * n + first) * (D * D);
        const i64 own = (blockIdx.z * n + block) * D + i;
        shared.each_run(n - first,
                        [&](double* to, int offset, int, int) { copy_async<STEP>(to, blocks + start + offset); });
        const int used = block < n ? checked_rows(sizes, bad_size, block, D) : 0;
        double right = g && i < used ? g[own] : 0, row[D];
        await_warp_copies();

        bool stray = !isfinite(right);
        #pragma unroll
        for (int j = 0; j < D; ++j) {
            row[j] = i < used && j < used ? square[i][j] : 0;
            stray |= !isfinite(row[j]);
        }
        const double diagonal = i < used ? square[i][i] + ridge : 1;
        double pivot = diagonal, own_pivot = 1;
        #pragma unroll
        for (int j = 0; j < D; ++j) {
            if (i == j) own_pivot = pivot = pivot > least_pivot * fabs(diagonal) ? pivot : NOT_A_NUMBER;
            const double inverse = rsqrt(__shfl_sync(WARP, pivot, j, LANES));
            #pragma unroll
            for (int k = 0; k < j; ++k) row[j] -= row[k] * square[j][k];
            row[j] = i < j ? 0 : (i == j ? pivot : row[j]) * inverse;
            if (i < D) square[i][j] = row[j];
            pivot -= row[j] * row[j];
            const double known = __shfl_sync(WARP, right, j, LANES) * inverse;
            if (i >= j) right = i == j ? known : right - row[j] * known;
            __syncwarp();
        }

        const auto group = [&](bool vote) { return __ballot_sync(WARP, vote) >> base & WARP >> (32 - LANES); };
        const u32 failed = group(isnan(own_pivot)), strays = group(stray || !isfinite(diagonal));
        double scale = i < used ? fabs(diagonal) : 0;
        if (__any_sync(WARP, failed))
            for (int step = LANES / 2; step > 0; step /= 2) scale = fmax(scale, __shfl_xor_sync(WARP, scale, step));
        if (block < n && i < D) u[own] = right, logs += strays ? NOT_A_NUMBER : log(own_pivot);
        if (block < n && i == 0) status[blockIdx.z * n + block] = verdict(block, strays, __ffs(failed), scale);
        shared.each_run(n - first, [&](double* from, int offset, int, int) {
            if constexpr (STEP == 2) *(double2*)(factors + start + offset) = *(double2*)from;
            else factors[start + offset] = *from;
        });
        __syncwarp();
    }
    leave_log_det(logs, log_dets);
}
#else
// A block of threads for each block of the matrix, with a thread for each row. It works on Lᵀ, so that
// adjacent threads read adjacent entries: in shared memory if there is `room`, and else in the output.
FACTOR_KERNEL(factor_blocks, THREADS) {
    extern __shared__ double shared[];
    if (masked(active, blockIdx.z)) return;
    const double ridge = ridge_of(asked, bump);
    double logs = 0;
    for (i64 block = blockIdx.x; block < n; block += gridDim.x) {
        const i64 own = blockIdx.z * n + block, stride = room ? d | 1 : d;
        const double* matrix = blocks + own * d * d;
        double *factor = factors + own * d * d, *upper = room ? shared : factor, *right = u + own * d, scale = 0;
        const int used = checked_rows(sizes, bad_size, block, d);
        bool stray = false;
        for (i64 i = threadIdx.x / 32; i < d; i += blockDim.x / 32)
            for (i64 j = threadIdx.x % 32; j < d; j += 32) {
                const double entry = i < used && j < used ? matrix[i * d + j] + (i == j ? ridge : 0) : i == j;
                stray |= !isfinite(entry);
                if (j <= i) upper[j * stride + i] = entry;
                if (i == j && i < used) scale = fmax(scale, fabs(entry));
            }
        for (i64 i = threadIdx.x; i < d; i += blockDim.x)
            stray |= !isfinite(right[i] = g && i < used ? g[own * d + i] : 0);
        stray = __syncthreads_or(stray);

        int failed = 0;
        for (i64 j = 0; j < used; ++j) {
            double* column = upper + j * stride;
            const double diagonal = column[j];
            __syncthreads();
            // The right-hand side goes along as one more row.
            for (i64 i = j + threadIdx.x; i <= used; i += blockDim.x) {
                const double* row = i < used ? upper + i : right;
                const i64 step = i < used ? stride : 1;
                double sum = 0;
                #pragma unroll 4
                for (i64 k = 0; k < j; ++k) sum += row[k * step] * upper[k * stride + j];
                (i < used ? column[i] : right[j]) -= sum;
            }
            __syncthreads();
            const double pivot = column[j] > least_pivot * fabs(diagonal) ? column[j] : NOT_A_NUMBER;
            if (isnan(pivot) && !failed) failed = j + 1;
            const double inverse = rsqrt(pivot);
            __syncthreads();
            for (i64 i = j + threadIdx.x; i <= used; i += blockDim.x) (i < used ? column[i] : right[j]) *= inverse;
        }
        scale = block_max(scale);
        if (threadIdx.x == 0) status[own] = verdict(block, stray, failed, scale);
        for (i64 i = threadIdx.x; i < d; i += blockDim.x) logs += stray ? NOT_A_NUMBER : 2 * log(upper[i * stride + i]);
        __syncthreads();
        for (i64 i = threadIdx.x / 32; i < d; i += blockDim.x / 32)
            for (i64 j = threadIdx.x % 32; j <= i; j += 32) {
                const double entry = upper[j * stride + i];
                factor[j * d + i] = 0;
                factor[i * d + j] = entry;
            }
        __syncthreads();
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
    logs = block_reduce(logs, [](double a, double b) { return a + b; });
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
