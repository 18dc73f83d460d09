#include "family.cuh"

constexpr double LEAST_NORMAL = 0x1p-1022;

// V(μ) and V′(μ).
inline double2 variance(double mu, double shape) {
    if constexpr (FAMILY == GAUSSIAN) return {1, 0};
    else if constexpr (FAMILY == POISSON) return {fmax(mu, LEAST_NORMAL), 1};
    else if constexpr (FAMILY == GAMMA || FAMILY == GAMMA_INVERSE) return {mu * mu, 2 * mu};
    else if constexpr (FAMILY == NEGBIN) return {fmax(mu + mu * mu / shape, LEAST_NORMAL), 1 + 2 * mu / shape};
    else if constexpr (FAMILY == TWEEDIE) return {fmax(pow(mu, shape), LEAST_NORMAL), shape * pow(mu, shape - 1)};
    else return {fmax(mu * (1 - mu), LEAST_NORMAL), 1 - 2 * mu};
}

KERNEL residual_rows(const double* y, const double* weights, const double* shape, const double* eta, const u8* active,
                     double* partials, i64 n) {
    const i64 fit = blockIdx.z;
    if (masked(active, fit)) return;
    const Response response{y, weights, shape, nullptr, n};
    double pearson = 0, skew = 0;
    for (i64 row = thread_in_grid(); row < n; row += gridDim.x * (i64)THREADS) {
        const Observation at = response[row];
        if (at.prior == 0) continue;
        const double mu = mean(eta[fit * n + row]), residual = at.y - mu;
        const double2 v = variance(mu, at.shape);
        pearson += at.prior * residual * residual / v.x;
        skew += residual * v.y / v.x;
    }
    pearson = block_sum(pearson);
    skew = block_sum(skew);
    if (threadIdx.x < 2) partials[2 * (fit * gridDim.x + blockIdx.x) + threadIdx.x] = threadIdx.x ? skew : pearson;
}

KERNEL residual_total(const double* partials, const u8* active, double* sums, i64 parts) {
    add_vectors(partials, active, sums, parts, 2);
}
