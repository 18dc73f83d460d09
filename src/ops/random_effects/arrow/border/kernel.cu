// The border's kernels, apart from its Cholesky factor and the products of a wide one.
#include "arrow.cuh"
#include "substitute.cuh"

// A block for each row of S, and that row's right-hand side, which is NaN if the row is not finite.
KERNEL form_border(const double* c, const double* gram, const double* g, const double* reduced, const double* asked,
                   const double* bump, const u8* active, double* right, double* schur, i64 k) {
    const i64 row = blockIdx.z * k + blockIdx.x;
    if (masked(active, blockIdx.z)) return;
    bool stray = false;
    for (i64 j = threadIdx.x; j < k; j += blockDim.x) {
        const double entry = (c[row * k + j] - gram[row * k + j]) + (j == blockIdx.x ? ridge_of(asked, bump) : 0);
        stray |= !isfinite(schur[row * k + j] = entry);
    }
    stray = __syncthreads_or(stray);
    if (threadIdx.x == 0) right[row] = stray ? NOT_A_NUMBER : reduced[row] - (g ? g[row] : 0);
}

KERNEL solve_border(const double* c, const double* asked, const double* bump, const double* blocks_log_det,
                    const u8* active, double* factor, double* step, double* log_det, double* ridge_used, Status* status,
                    const double* schur, i64 k, double least_pivot) {
    const i64 fit = blockIdx.z;
    if (masked(active, fit)) return;
    c += fit * k * k, schur += fit * k * k, factor += fit * k * k, step += fit * k;
    const double ridge = ridge_of(asked, bump);
    double logs = 0, scale = 0;
    i64 failed = k;
    // After a block has failed, its sums were never written.
    bool stray = !isfinite(blocks_log_det[fit]);
    for (i64 i = threadIdx.x; i < k; i += THREADS) {
        const double root = factor[i * k + i], noise = least_pivot * fabs(c[i * k + i] + ridge);
        if (!(root * root > noise)) failed = min(failed, i);
        // An entry of 10¹⁰⁰ or more only holds its unknown at 0, and a ridge of that size would hold all the others.
        if (const double size = fabs(schur[i * k + i]); size > noise && size < 1e100) scale = fmax(scale, size);
        logs += 2 * log(root), stray |= !isfinite(step[i]);
    }
    logs = block_sum(logs), failed = block_min(failed);
    Status verdict = {};
    if (__syncthreads_or(stray)) {
        verdict = {Status::NOT_FINITE, 0, fit, 0};
    } else if (failed < k) {
        if (block_max(scale) == 0)
            for (i64 i = threadIdx.x; i < k * k; i += THREADS) scale = fmax(scale, i % k < i / k ? fabs(schur[i]) : 0);
        scale = block_max(scale);
        verdict = {Status::NOT_POSITIVE_DEFINITE, (u32)failed + 1, fit, scale > 0 ? scale : 1};
    }
    if (verdict.code == Status::FINE) substitute(factor, k, k, step);
    else
        for (i64 i = threadIdx.x; i < k; i += THREADS) logs = step[i] = factor[i * k + i] = NOT_A_NUMBER;
    if (threadIdx.x == 0) status[fit] = verdict, log_det[fit] = blocks_log_det[fit] + logs, ridge_used[fit] = ridge;
}

KERNEL border_diagonal(const double* c, const double* gram, const double* g, const double* reduced, const double* asked,
                       const double* bump, const u8* active, double* diagonal, double* right, double* ridge_used,
                       i64 k) {
    const i64 fit = blockIdx.z, i = thread_in_grid(), own = fit * k + i;
    if (masked(active, fit)) return;
    if (i == 0) ridge_used[fit] = ridge_of(asked, bump);
    if (i >= k) return;
    diagonal[own] = (c[own * k + i] - gram[own]) + ridge_of(asked, bump);
    right[own] = reduced[own] - (g ? g[own] : 0);
}

// `image` holds Bᵀt, and `products` holds Cx if there are both.
KERNEL finish_border_row(const double* g, const double* x, const double* ridge, const u8* active, double* image,
                         const double* products, i64 k, double sign) {
    const i64 fit = blockIdx.z, own = fit * k + thread_in_grid();
    if (masked(active, fit) || thread_in_grid() >= k) return;
    const double from_x = (products ? products[own] : 0) + (ridge && x ? ridge[fit] * x[own] : 0);
    image[own] = sign * (image[own] + from_x + (g ? g[own] : 0));
}
