// What a likelihood makes of each row's η. It never sees the design, and so is compiled once for each family.
#include "family.cuh"

// Each η gives way to its row's score. A block leaves its part of the deviance.
KERNEL __launch_bounds__(THREADS)
    weigh_rows(const double* y, const double* weights, const double* shape, const u8* active, double* eta, i64 n,
               double* row_weights, double* deviances, Weighting weighting) {
    const i64 fit = blockIdx.z;
    if (masked(active, fit)) return;
    const Response response{y, weights, shape, nullptr, n};
    double deviance = 0;
    for (i64 row = thread_in_grid(); row < n; row += gridDim.x * (i64)THREADS) {
        const Terms terms = response.at(row).terms(weighting, eta[fit * n + row]);
        eta[fit * n + row] = terms.score, row_weights[fit * n + row] = terms.weight, deviance += terms.deviance;
    }
    deviance = block_sum(deviance);
    if (threadIdx.x == 0) deviances[fit * gridDim.x + blockIdx.x] = deviance;
}

// Each η gives way to its row's leverage times the slope of its weight.
KERNEL __launch_bounds__(THREADS) slope_rows(const double* y, const double* weights, const double* shape,
                                             const u8* active, double* eta, i64 n, const double* leverage) {
    const i64 fit = blockIdx.z;
    if (masked(active, fit)) return;
    const Response response{y, weights, shape, nullptr, n};
    for (i64 row = thread_in_grid(); row < n; row += gridDim.x * (i64)THREADS) {
        const Observation at = response.at(row);
        eta[fit * n + row] = at.prior == 0 ? 0 : leverage[fit * n + row] * at.slope(eta[fit * n + row]);
    }
}
