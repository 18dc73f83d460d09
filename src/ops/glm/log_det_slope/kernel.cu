#include "family.cuh"
#include "sweep.cuh"

struct Reading {
    Observation at;
    double leverage;
};

KERNEL __launch_bounds__(THREADS, TOGETHER)
    slope_rows(const double* x, const double* y, const double* weights, const double* shape, const double* offset,
               const double* beta, const double* leverage, const u8* active, double* partials, i64 n) {
    const i64 fit = blockIdx.z;
    if (masked(active, fit)) return;
    const Response response{y, weights, shape, offset, n};
    sweep<true>(
        x, n, beta + fit * Q, partials + (fit * gridDim.x + blockIdx.x) * Q,
        [&](i64 row) { return Reading{response[row], row < n ? leverage[fit * n + row] : 0}; },
        [&](i64, Reading row, double product) { return row.at.prior == 0 ? 0 : row.leverage * row.at.slope(product); });
}

KERNEL __launch_bounds__(1024) slope_total(const double* partials, const u8* active, double* slope, i64 parts) {
    add_vectors(partials, active, slope, parts, Q);
}
