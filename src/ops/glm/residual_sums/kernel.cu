#include "family.cuh"

KERNEL sum_rows(const double* y, const double* weights, const double* shape, const double* eta, const u8* active,
                double* partials, i64 n) {
    const i64 fit = blockIdx.z;
    if (masked(active, fit)) return;
    const Response response{y, weights, shape, nullptr, n};
    double first = 0, second = 0;
    for (i64 row = thread_in_grid(); row < n; row += gridDim.x * (i64)THREADS) {
        const Observation at = response[row];
        const i64 i = fit * n + row;
        if (at.prior == 0) continue;
        const double mu = likelihood::mean(eta + i), residual = at.y - mu;
        const double2 v = likelihood::variance(mu, &at.shape);
        const double variance = v.x < 0x1p-1022 ? 0x1p-1022 : v.x;
        first += at.prior * residual * residual / variance;
        second += residual * v.y / variance;
    }
    first = block_sum(first);
    second = block_sum(second);
    if (threadIdx.x < 2) partials[2 * (fit * gridDim.x + blockIdx.x) + threadIdx.x] = threadIdx.x ? second : first;
}

KERNEL add_parts(const double* partials, const u8* active, double* sums, i64 parts) {
    add_vectors(partials, active, sums, parts, 2);
}
