#include "sweep.cuh"

KERNEL __launch_bounds__(THREADS, TOGETHER) squash_rows(const double* x, const double* beta, double* partials, i64 n) {
    sweep<true>(
        x, n, beta, partials + blockIdx.x * Q, [](i64) { return 0.0; },
        [&](i64 row, double, double product) { return row < n ? tanh(product) : 0; });
}

KERNEL __launch_bounds__(1024) squash_total(const double* partials, double* total, i64 parts) {
    add_vectors(partials, nullptr, total, parts, Q);
}
