// Reports the first y, weight and shape that a family does not allow. mod.rs gives the reasons.
#include "prelude.cuh"

KERNEL check_response(const double* y, const double* weights, const u8* active, u64* bad_y, u64* bad_weight,
                      const double* shape, u64* bad_shape, const double* deviance, double least_y, double greatest_y,
                      double least_shape, double greatest_shape, i64 n, i64 which, i64 parameters, i64 columns) {
    const i64 fit = blockIdx.z, fits = gridDim.z, own = fit * parameters + which;
    if (masked(active, fit)) return;
    if (shape && thread_in_grid() == 0 && (shape[own] < least_shape || shape[own] > greatest_shape))
        refuse(bad_shape, own);
    if (deviance && isfinite(deviance[fit])) return;

    i64 first_y = n, first_weight = n;
    #pragma unroll 4
    for (i64 row = thread_in_grid(); row < n; row += gridDim.x * (i64)THREADS) {
        const double value = y[(fit * columns + which) * n + row], weight = weights ? weights[fit * n + row] : 1;
        if (!(weight >= 0 && isfinite(weight))) first_weight = min(first_weight, row);
        if (weight != 0 && !(least_y <= value && value <= greatest_y)) first_y = min(first_y, row);
    }
    if (first_y < n) refuse(bad_y, first_y * fits + fit);
    if (first_weight < n) refuse(bad_weight, first_weight * fits + fit);
}
