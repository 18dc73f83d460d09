// A thread for each element that is written.
#include "prelude.cuh"

KERNEL split(const double* all, double* border, double* effects, const u8* active, i64 t, i64 p, i64 size) {
    const i64 fit = blockIdx.z, i = thread_in_grid();
    if (masked(active, fit) || i >= p + size) return;
    (i < p ? border[fit * p + i] : effects[fit * size + i - p]) = i < t ? all[fit * t + i] : NOT_A_NUMBER;
}

KERNEL join(double* all, const double* border, const double* effects, const u8* active, i64 t, i64 p, i64 size) {
    const i64 fit = blockIdx.z, i = thread_in_grid();
    if (masked(active, fit) || i >= t) return;
    all[fit * t + i] = i < p ? border[fit * p + i] : i < p + size ? effects[fit * size + i - p] : NOT_A_NUMBER;
}
