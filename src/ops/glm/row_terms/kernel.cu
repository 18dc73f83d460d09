#include "family.cuh"

KERNEL __launch_bounds__(THREADS)
    row_terms(const double* y, const double* weights, const double* shape, const double* eta, const double* leverage,
              const u8* active, double* deviance, double* score, double* weight, double* slope, i64 n,
              Weighting weighting) {
    const i64 i = thread_in_grid();
    if (masked(active, blockIdx.z) || i >= n) return;
    const Columns columns{y, weights, shape, n};
    const likelihood::Row row = columns.row(eta, i);
    if (deviance || score || weight) {
        const likelihood::Derivatives found = weighted_derivatives(row, weighting);
        const double deviances[] = {found.deviance};
        columns.write(deviance, i, row.prior, deviances), columns.write(score, i, row.prior, found.score);
        columns.write(weight, i, row.prior, found.observed);
    }
    if (!slope) return;
    double h[PAIRS], sums[PREDICTORS];
    columns.read(leverage, i, h);
    sum_slopes(row, h, sums);
    columns.write(slope, i, row.prior, sums);
}
