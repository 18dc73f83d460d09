// The first half of a wide pass in single precision: partial sums of the score and the deviance, and a rounded copy of
// √W X in tiles of COPIED_ROWS. That halves the bytes that each pair of panels reads, which is what limits it.
#include "family.cuh"
#include "fed_sweep.cuh"
#include "patches.cuh"

// There is one fit.
KERNEL __launch_bounds__(THREADS, TOGETHER)
    weigh_rows(const double* x, const double* y, const double* weights, const double* shape, const double* offset,
               const double* beta, const u8* active, uint4* copy, double* vectors, i64 n, Weighting weighting) {
    __shared__ float4 roots[tile::LINES];
    if (masked(active, 0)) return;
    const Response response{y, weights, shape, offset, n};
    const Feed feed(x, n);
    double *vector = vectors + blockIdx.x * (Q + 1), deviance = 0;
    ColumnSums score;
    each_tile(
        feed, beta, [&](i64 row) { return response[row]; },
        [&](i64, Observation observation, double product) {
            const Terms terms = observation.terms(weighting, product);
            ((float*)roots)[own_slot()] = sqrtf(terms.weight);
            deviance += terms.deviance;
            return terms.score;
        },
        [&](int step, const double* tile, const double* row_scores) {
            score.add(tile, row_scores, [&](int line, int column, const double (&entries)[4]) {
                copy[place_in_copy<COPIED_ROWS>(feed.tile_at(step) * tile::LINES + line, column)] =
                    rounded(entries, roots[line]);
            });
            feed.release(step);
        });
    score.write(vector);
    deviance = block_sum(deviance);
    if (threadIdx.x == 0) vector[Q] = deviance;
}
