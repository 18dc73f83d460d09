// Reports the first y, weight and shape that a family does not allow.
#include "rules.cuh"

KERNEL check_response(RULES, const double* y, const double* weights, const u8* active, const double* shape,
                      u64* bad_shape, const double* deviance, double least_shape, double greatest_shape, i64 n,
                      i64 which, i64 parameters, i64 columns) {
    const i64 fit = blockIdx.z, own = fit * parameters + which;
    if (masked(active, fit)) return;
    if (shape && thread_in_grid() == 0 && (shape[own] < least_shape || shape[own] > greatest_shape))
        refuse(bad_shape, own);
    if (deviance && isfinite(deviance[fit])) return;
    check_rows(THE_RULES, y + (fit * columns + which) * n, weights, thread_in_grid(), gridDim.x * (i64)THREADS, n);
}
