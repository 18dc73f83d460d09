// Holds some rows' y and weights to what a family allows. mod.rs gives the reasons.
#pragma once
#include "prelude.cuh"

#define RULES u64 *bad_y, u64 *bad_weight, double least_y, double greatest_y
#define THE_RULES bad_y, bad_weight, least_y, greatest_y

// A thread reads one fit's rows from `first` on, `step` apart.
inline void check_rows(RULES, const double* y, const double* weights, i64 first, i64 step, i64 n) {
    i64 first_y = n, first_weight = n;
    #pragma unroll 4
    for (i64 row = first; row < n; row += step) {
        const double value = y[row], weight = weights ? weights[blockIdx.z * n + row] : 1;
        if (!(weight >= 0 && isfinite(weight))) first_weight = min(first_weight, row);
        if (weight != 0 && !(least_y <= value && value <= greatest_y)) first_y = min(first_y, row);
    }
    if (first_y < n) refuse(bad_y, first_y * gridDim.z + blockIdx.z);
    if (first_weight < n) refuse(bad_weight, first_weight * gridDim.z + blockIdx.z);
}

// For a block that has taken every gridDim.x'th tile of so many `rows`, if their `deviance` shows cause.
inline void check_tiles(RULES, const double* y, const double* weights, i64 n, int rows, double deviance) {
    if (isfinite(deviance) || threadIdx.x >= rows) return;
    check_rows(THE_RULES, y + blockIdx.z * n, weights, blockIdx.x * rows + threadIdx.x, gridDim.x * rows, n);
}
