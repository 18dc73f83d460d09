// Substitution. The first three kernels use a Cholesky factor, with one block for each right-hand side.
#include "substitute.cuh"
#include "transpose.cuh"
#include "whole.cuh"

KERNEL solve(const double* factor, const double* right, const u8* active, double* solution, i64 p) {
    const i64 fit = blockIdx.x;
    if (masked(active, fit)) return;
    for (i64 i = threadIdx.x; i < p; i += THREADS) solution[fit * p + i] = right[fit * p + i];
    substitute(factor + fit * p * p, p, p, solution + fit * p);
}

// The same for each of m columns, which it lays out as rows in `scratch`.
KERNEL solve_columns(const double* factor, const double* right, const u8* active, double* solution, double* scratch,
                     i64 p, i64 m) {
    const i64 fit = blockIdx.x / m, first = fit * p * m + blockIdx.x % m;
    if (masked(active, fit)) return;
    double* column = scratch + blockIdx.x * p;
    for (i64 i = threadIdx.x; i < p; i += THREADS) column[i] = right[first + i * m];
    substitute(factor + fit * p * p, p, p, column);
    for (i64 i = threadIdx.x; i < p; i += THREADS) solution[first + i * m] = column[i];
}

// Row j of the inverse, from the diagonal on, needs only the part of the factor from j on.
KERNEL invert(const double* factor, const u8* active, double* inverse, i64 p) {
    const i64 fit = blockIdx.z, corner = fit * p * p + blockIdx.x * (p + 1), size = p - blockIdx.x;
    if (masked(active, fit)) return;
    double* row = inverse + corner;
    for (i64 i = threadIdx.x; i < size; i += THREADS) row[i] = i == 0;
    substitute(factor + corner, p, size, row);
    for (i64 i = threadIdx.x + 1; i < size; i += THREADS) row[i * p] = row[i];
}

// A block inverts `count` small matrices in shared memory, with a thread for each column of each. That column's
// elements from the diagonal down are kept in its own row, just right of the factor.
KERNEL invert_batch(const double* factor, const u8* active, double* inverse, i64 fits, i64 size, i64 count) {
    extern __shared__ double rows[];
    const int p = size, stride = (p + 1) | 1, j = threadIdx.x % p;
    const i64 first = blockIdx.x * count;
    const int height = min(count, fits - first) * p;
    factor += first * p * p, inverse += first * p * p;
    #pragma unroll 8
    for (int i = threadIdx.x; i < height * p; i += blockDim.x) rows[i / p * stride + i % p] = factor[i];
    __syncthreads();
    double *const lower = rows + (threadIdx.x - j) * stride, *const x = lower + j * stride + 1;
    const int end = threadIdx.x < height ? p : 0;
    if (end) x[j - 1] = 1 / x[j - 1];
    __syncthreads();
    for (int i = 0; i < end; ++i) {
        double sum = i == j;
        #pragma unroll 4
        for (int k = 0; k < i; ++k) sum -= k >= j ? lower[i * stride + k] * x[k] : 0;
        if (i >= j) x[i] = sum * lower[i * stride + i];
    }
    for (int i = end - 1; i >= j; --i) {
        double sum = x[i];
        #pragma unroll 4
        for (int k = i + 1; k < p; ++k) sum -= lower[k * stride + i] * x[k];
        x[i] = sum * lower[i * stride + i];
    }
    __syncthreads();
    for (int i = threadIdx.x; i < height * p; i += blockDim.x) {
        const int matrix = i / (p * p), row = i / p % p, column = i % p;
        if (!masked(active, first + matrix))
            inverse[i] = rows[(matrix * p + min(row, column)) * stride + max(row, column) + 1];
    }
}

// The rest go round cuBLAS, which solves in place. Threads stride over the `count` elements of all the fits.
#define EACH_ELEMENT(i) for (i64 i = thread_in_grid(); i < count; i += gridDim.x * (i64)THREADS)

// With nothing to copy `from`, each fit gets the identity.
KERNEL stage(i64 count, i64 p, const double* from, double* to) {
    EACH_ELEMENT(i) to[i] = from ? from[i] : i % (p * p) % (p + 1) == 0;
}

KERNEL collect(i64 count, i64 size, const double* from, const u8* active, double* to) {
    EACH_ELEMENT(i) if (!masked(active, i / size)) to[i] = from[i];
}

KERNEL collect_symmetric(const double* from, const u8* active, double* to, i64 p) {
    const i64 fit = tiles_matrix(p), start = fit * p * p;
    if (masked(active, fit)) return;
    transpose_tile(
        p, [&](i64 i, i64 j) { return j <= i ? to[start + i * p + j] = from[start + i * p + j] : 0; },
        [&](i64 i, i64 j, double entry) {
            if (j > i) to[start + i * p + j] = entry;
        });
}

KERNEL begin_inverse(i64 count, i64 p, const u8* active, double* inverse) {
    EACH_ELEMENT(i) if (!masked(active, i / (p * p))) inverse[i] = i % (p * p) % (p + 1) == 0;
}

// Copies the upper triangle to the lower.
KERNEL mirror(const u8* active, double* matrix, i64 p) {
    const i64 fit = tiles_matrix(p);
    if (masked(active, fit)) return;
    matrix += fit * p * p;
    transpose_tile(
        p, [&](i64 i, i64 j) { return j > i ? matrix[i * p + j] : 0; },
        [&](i64 i, i64 j, double entry) {
            if (j < i) matrix[i * p + j] = entry;
        });
}

// A warp for each triangular matrix.
KERNEL judge_diagonal(const double* matrix, Status* status, i64 fits, i64 p) {
    const i64 fit = thread_in_grid() / 32;
    if (fit >= fits) return;
    int zero = p;
    bool stray = false;
    #pragma unroll 16
    for (int i = threadIdx.x % 32; i < p; i += 32) {
        const double entry = matrix[(fit * p + i) * p + i];
        stray |= !isfinite(entry), zero = entry == 0 ? min(zero, i) : zero;
    }
    for (int step = 16; step > 0; step /= 2) zero = min(zero, __shfl_xor_sync(WARP, zero, step));
    stray = __any_sync(WARP, stray);
    if (threadIdx.x % 32 > 0) return;
    status[fit] = stray      ? Status{Status::NOT_FINITE, 0, fit, 0}
                  : zero < p ? Status{Status::SINGULAR, (u32)zero + 1, fit, 0}
                             : Status{};
}

KERNEL judge_solution(i64 count, i64 size, const double* solution, Status* status) {
    EACH_ELEMENT(i) {
        if (!isfinite(solution[i]) && status[i / size].code == Status::FINE)
            status[i / size] = {Status::NOT_FINITE, 0, i / size, 0};
    }
}

// Blocks share out the fits (x), and each fit's elements (y).
KERNEL spoil_failures(double* solution, const Status* status, i64 fits, i64 size) {
    for (i64 fit = thread_in_grid() / 32; fit < fits; fit += gridDim.x * (THREADS / 32)) {
        if (status[fit].code == Status::FINE) continue;
        for (i64 i = 32 * blockIdx.y + threadIdx.x % 32; i < size; i += 32 * gridDim.y)
            solution[fit * size + i] = NOT_A_NUMBER;
    }
}
