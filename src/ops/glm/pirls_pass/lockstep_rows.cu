// The first half of a pass for many fits: each row's weights, and partial sums of the scores and the deviances.
#include "family.cuh"
#include "lockstep_sweep.cuh"

KERNEL __launch_bounds__(THREADS, TOGETHER)
    weigh_rows(SWEEP, const double* y, const double* weights, const double* shape, const double* offset,
               const double* beta, double* row_weights, double* vectors, Weighting weighting, i64 offset_stride) {
    const Group group(roster, fits);
    if (group.is_empty()) return;
    const Response response{y, weights, shape, offset, n, offset_stride, group.fit(own_seat())};
    row_weights = group.part(row_weights, n) + own_seat();
    double deviance = 0;
    sweep<true>(
        THE_DESIGN, is_banded, group, beta, vectors, columns + 1, [&](int row) { return response.at(row); },
        [&](int row, Observation observation, double product) {
            const Terms terms = observation.terms(weighting, product);
            if (blockIdx.y == 0) row_weights[row * (i64)group.seats] = terms.weight;
            deviance += terms.deviance;
            return terms.score;
        });
    deviance = lane_sum<4>(deviance);
    if (threadIdx.x % 4 == 0 && own_seat() < group.size && blockIdx.y == 0)
        vectors[(response.fit * gridDim.x + blockIdx.x) * (columns + 1) + columns] = deviance;
}
