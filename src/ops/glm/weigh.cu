// What a likelihood makes of each row's η. It never sees the design, and so is compiled once for each family.
#include "family.cuh"

// Each η gives way to its row's score. A block leaves its part of the deviance.
KERNEL __launch_bounds__(THREADS)
    weigh_rows(const double* y, const double* weights, const double* shape, const u8* active, double* eta, i64 n,
               double* row_weights, double* deviances, Weighting weighting) {
    const i64 fit = blockIdx.z;
    if (masked(active, fit)) return;
    const Columns columns{y, weights, shape, n};
    double deviance = 0;
    for (i64 i = thread_in_grid(); i < n; i += gridDim.x * (i64)THREADS) {
        const likelihood::Row row = columns.row(eta, i);
        const likelihood::Derivatives found = weighted_derivatives(row, weighting);
        columns.write(eta, i, row.prior, found.score), columns.write(row_weights, i, row.prior, found.observed);
        deviance += weighted_deviance(row.prior, found.deviance);
    }
    deviance = block_sum(deviance);
    if (threadIdx.x == 0) deviances[fit * gridDim.x + blockIdx.x] = deviance;
}

// Each η gives way to its row's leverages times the slopes of its weights.
KERNEL __launch_bounds__(THREADS) slope_rows(const double* y, const double* weights, const double* shape,
                                             const u8* active, double* eta, i64 n, const double* leverage) {
    const i64 fit = blockIdx.z;
    if (masked(active, fit)) return;
    const Columns columns{y, weights, shape, n};
    for (i64 i = thread_in_grid(); i < n; i += gridDim.x * (i64)THREADS) {
        const likelihood::Row row = columns.row(eta, i);
        double h[PAIRS], sums[PREDICTORS];
        columns.read(leverage, i, h);
        sum_slopes(row, h, sums);
        columns.write(eta, i, row.prior, sums);
    }
}
