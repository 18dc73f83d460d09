#include "family.cuh"
#include "sweep.cuh"

KERNEL __launch_bounds__(THREADS)
    slope_rows(const double* x, const double* y, const double* weights, const double* shape, const double* offset,
               const double* beta, const double* leverage, const u8* active, double* partials, i64 n) {
    const i64 fit = blockIdx.z;
    if (masked(active, fit)) return;
    const Response response{y, weights, shape, offset, n};
    sweep(x, n, beta + fit * Q, partials + (fit * gridDim.x + blockIdx.x) * Q, [&](i64 row, double product) {
        const Observation at = response[row];
        return at.prior == 0 ? 0 : at.prior * leverage[fit * n + row] * at.row(product + at.offset).slope;
    });
}

KERNEL __launch_bounds__(1024) slope_total(const double* partials, const u8* active, double* slope, i64 parts) {
    add_vectors(partials, active, slope, parts, Q);
}
