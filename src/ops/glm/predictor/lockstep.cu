#include "lockstep_sweep.cuh"

KERNEL __launch_bounds__(THREADS, 2)
    predict(SWEEP, const double* offset, const double* beta, double* eta, i64 offset_stride) {
    const Group group(roster, fits);
    if (group.is_empty()) return;
    eta += group.fit(own_seat()) * n;
    if (offset) offset += group.fit(own_seat()) * offset_stride;
    sweep<false>(
        THE_DESIGN, is_banded, group, beta, nullptr, 0, [&](int row) { return offset ? offset[row] : 0; },
        [&](int row, double own, double product) { return eta[row] = product + own; });
}
