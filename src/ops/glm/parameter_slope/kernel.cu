// mod.rs says what is summed. A block leaves the slopes, and then the lower triangle of the curvature.
#include "family.cuh"

constexpr int SUMS = PARAMETERS + PARAMETER_PAIRS;

KERNEL __launch_bounds__(THREADS)
    sum_rows(const double* y, const double* weights, const double* shape, const double* eta, const double* leverage,
             const double* pull, const u8* active, double* partials, double* scores, i64 n) {
    if (masked(active, blockIdx.z)) return;
    const Columns columns{y, weights, shape, n};
    double sums[SUMS] = {};
    for (i64 i = thread_in_grid(); i < n; i += gridDim.x * (i64)THREADS) {
        const likelihood::Row row = columns.row(eta, i);
        const likelihood::ParameterDerivatives by = likelihood::parameter_derivatives(row);
        columns.write(scores, i, row.prior, by.score);
        if (row.prior == 0) continue;
        double h[PAIRS], pulls[PREDICTORS];
        columns.read(leverage, i, h), columns.read(pull, i, pulls);
        for (int j = 0; j < PARAMETERS; ++j) {
            double slope = by.deviance[j];
            for (int a = 0, pair = 0; a < PREDICTORS; ++a) {
                slope += pulls[a] * by.score[j * PREDICTORS + a];
                for (int b = 0; b <= a; ++b, ++pair)
                    slope += (a == b ? 1 : 2) * h[pair] * by.observed[j * PAIRS + pair];
            }
            sums[j] += 0.5 * row.prior * slope;
        }
        for (int j = 0; j < PARAMETER_PAIRS; ++j) sums[PARAMETERS + j] += 0.5 * row.prior * by.curvature[j];
    }
    for (int j = 0; j < SUMS; ++j) {
        const double sum = block_sum(sums[j]);
        if (threadIdx.x == 0) partials[(blockIdx.z * (i64)gridDim.x + blockIdx.x) * SUMS + j] = sum;
    }
}

KERNEL add_parts(const double* partials, const u8* active, double* slope, double* curvature, i64 parts) {
    const i64 fit = blockIdx.z, i = blockIdx.x * 32 + threadIdx.x % 32;
    if (masked(active, fit)) return;
    const double sum = sum_parts(partials + fit * parts * SUMS + i, i < SUMS ? parts : 0, SUMS);
    if (threadIdx.x >= 32 || i >= SUMS) return;
    if (i < PARAMETERS) {
        slope[fit * PARAMETERS + i] = sum;
        return;
    }
    int a, b;
    unpack(i - PARAMETERS, a, b);
    curvature[(fit * PARAMETERS + a) * PARAMETERS + b] = curvature[(fit * PARAMETERS + b) * PARAMETERS + a] = sum;
}
