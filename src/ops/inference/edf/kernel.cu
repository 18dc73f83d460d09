// A warp for each coefficient.
#include "prelude.cuh"

KERNEL edf_of_columns(const double* influence, const u8* active, double* edf, double* reference_df, i64 p) {
    const i64 fit = blockIdx.z, j = thread_in_grid() / 32;
    if (j >= p || masked(active, fit)) return;
    influence += fit * p * p;
    double square = 0;
    for (i64 k = threadIdx.x % 32; k < p; k += 32) square += influence[j * p + k] * influence[k * p + j];
    square = lane_sum(square);
    if (threadIdx.x % 32 > 0) return;
    edf[fit * p + j] = influence[j * p + j];
    reference_df[fit * p + j] = 2 * influence[j * p + j] - square;
}
