#include "sweep.cuh"

KERNEL __launch_bounds__(THREADS, TOGETHER) predict(const double* x, const double* offset, const double* beta,
                                                    const u8* active, double* eta, i64 n, i64 offset_stride) {
    const i64 fit = blockIdx.z;
    if (masked(active, fit)) return;
    sweep<false>(
        x, n, beta + fit * Q, nullptr,
        [&](i64 row) { return offset && row < n ? offset[fit * offset_stride + row] : 0; },
        [&](i64 row, double shift, double product) { return row < n ? eta[fit * n + row] = product + shift : 0; });
}
