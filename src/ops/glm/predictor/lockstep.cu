#include "lockstep_sweep.cuh"

KERNEL __launch_bounds__(THREADS, 2) predict(const double* x, const int* roster, i64 n, i64 fits, const double* offset,
                                             const double* beta, double* eta, i64 offset_stride) {
    const Group group(roster, fits);
    if (group.is_empty()) return;
    eta += group.fit(own_seat()) * n;
    if (offset) offset += group.fit(own_seat()) * offset_stride;
    sweep<0>(
        x, n, group, beta, nullptr, [&](int row) { return offset ? offset[row] : 0; },
        [&](int row, double own, double product) { return eta[row] = product + own; });
}
