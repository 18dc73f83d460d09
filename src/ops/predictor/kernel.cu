#include "sweep.cuh"

KERNEL __launch_bounds__(THREADS)
    predict(const double* x, const double* offset, const double* beta, const u8* active, double* eta, i64 n) {
    const i64 fit = blockIdx.z;
    if (masked(active, fit)) return;
    sweep(x, n, beta + fit * Q, nullptr,
          [&](i64 row, double product) { return eta[fit * n + row] = product + (offset ? offset[row] : 0); });
}
