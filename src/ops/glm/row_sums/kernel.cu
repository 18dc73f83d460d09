// Two sums over the rows: those of the residuals or, if IN_PARAMETER, the criterion's derivatives in the parameter.
#include "family.cuh"

KERNEL sum_rows(const double* y, const double* weights, const double* shape, const double* eta, const u8* active,
                double* partials, i64 n, const double* leverage, const double* pull) {
    const i64 fit = blockIdx.z;
    if (masked(active, fit)) return;
    const Response response{y, weights, shape, nullptr, n};
    double first = 0, second = 0;
    for (i64 row = thread_in_grid(); row < n; row += gridDim.x * (i64)THREADS) {
        const Observation at = response[row];
        const i64 i = fit * n + row;
        if (at.prior == 0) continue;
#if IN_PARAMETER
        const likelihood::ParameterDerivatives by = likelihood::parameter_derivatives(at.row(eta[i]), 0);
        first += at.prior * 0.5 * (by.deviance + leverage[i] * by.observed[0] + pull[i] * by.score[0]);
        second += at.prior * 0.5 * by.curvature;
#else
        const double mu = likelihood::mean(eta + i), residual = at.y - mu;
        const double2 v = likelihood::variance(mu, &at.shape);
        const double variance = v.x < 0x1p-1022 ? 0x1p-1022 : v.x;
        first += at.prior * residual * residual / variance;
        second += residual * v.y / variance;
#endif
    }
    first = block_sum(first);
    second = block_sum(second);
    if (threadIdx.x < 2) partials[2 * (fit * gridDim.x + blockIdx.x) + threadIdx.x] = threadIdx.x ? second : first;
}

// Without `seconds`, both sums go to `firsts`.
KERNEL add_parts(const double* partials, i64 parts, const u8* active, double* firsts, double* seconds) {
    const i64 fit = blockIdx.z, i = threadIdx.x % 32;
    if (masked(active, fit)) return;
    const double sum = sum_parts(partials + fit * parts * 2 + i, i < 2 ? parts : 0, 2);
    if (threadIdx.x < 2) (!seconds ? firsts[2 * fit + i] : i == 0 ? firsts[fit] : seconds[fit]) = sum;
}
