#include "family.cuh"
#include "lockstep_sweep.cuh"

struct Leveraged {
    Observation at;
    double leverage;
};

KERNEL __launch_bounds__(THREADS, TOGETHER)
    slope_rows(SWEEP, const double* y, const double* weights, const double* shape, const double* offset,
               const double* beta, const double* leverage, double* partials, i64 offset_stride) {
    const Group group(roster, fits);
    if (group.is_empty()) return;
    const Response response{y, weights, shape, offset, n, offset_stride, group.fit(own_seat())};
    leverage += response.fit * n;
    sweep<true>(
        THE_DESIGN, is_banded, group, beta, partials, columns,
        [&](int row) { return Leveraged{response.at(row), leverage[row]}; },
        [](int, Leveraged row, double product) {
            const auto [at, leverage] = row;
            return at.prior == 0 ? 0 : leverage * at.slope(product);
        });
}
