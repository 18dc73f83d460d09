// What goes round cuSOLVER's eigendecomposition, which cannot be trusted with NaN.
#include "transpose.cuh"

KERNEL clear_strays(int* strays, i64 fits) {
    if (thread_in_grid() < fits) strays[thread_in_grid()] = 0;
}

KERNEL stage_matrix(const double* matrix, const u8* active, double* rows, int* strays, i64 p) {
    const i64 fit = tiles_matrix(p), start = fit * p * p;
    const auto read = [&](i64 i, i64 j) {
        const double entry = j <= i && !masked(active, fit) ? matrix[start + i * p + j] : 0;
        if (!isfinite(entry)) strays[fit] = 1;
        return isfinite(entry) ? entry : 0;
    };
    transpose_tile(p, read, [&](i64 i, i64 j, double entry) { rows[start + i * p + j] = entry; });
}

// A warp for each eigenvector finds its sign, which is NaN after a failure, and passes its eigenvalue on.
KERNEL orient(const u8* active, double* values, Status* status, const double* rows, const double* found,
              const int* strays, const int* failed, double* signs, i64 fits, i64 p) {
    const i64 own = thread_in_grid() / 32, fit = own / max(p, 1ll);
    if (fit >= fits || masked(active, fit)) return;
    const auto code = strays[fit] ? Status::NOT_FINITE : p > 0 && failed[fit] ? Status::NOT_CONVERGED : Status::FINE;
    if (thread_in_grid() == 32 * fit * max(p, 1ll)) status[fit] = {code, 0, code == Status::FINE ? 0 : fit, 0};
    if (p == 0) return;
    double low = 0, high = 0;
    for (i64 i = threadIdx.x % 32; i < p; i += 32)
        low = fmin(low, rows[own * p + i]), high = fmax(high, rows[own * p + i]);
    for (int step = 16; step > 0; step /= 2)
        low = fmin(low, __shfl_xor_sync(WARP, low, step)), high = fmax(high, __shfl_xor_sync(WARP, high, step));
    if (threadIdx.x % 32 > 0) return;
    signs[own] = code != Status::FINE ? NOT_A_NUMBER : high >= -low ? 1 : -1;
    values[own] = code != Status::FINE ? NOT_A_NUMBER : found[own];
}

KERNEL collect_vectors(const u8* active, double* vectors, const double* rows, const double* signs, i64 p) {
    const i64 fit = tiles_matrix(p), start = fit * p * p;
    if (masked(active, fit)) return;
    transpose_tile(
        p, [&](i64 i, i64 j) { return signs[fit * p + i] * rows[start + i * p + j]; },
        [&](i64 i, i64 j, double entry) { vectors[start + i * p + j] = entry; });
}
