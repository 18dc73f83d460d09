// The first half of a wide pass: each row's weight, and partial sums of the score and the deviance.
#include "family.cuh"
#include "sweep.cuh"

KERNEL __launch_bounds__(THREADS, TOGETHER)
    weigh_rows(const double* x, const double* y, const double* weights, const double* shape, const double* offset,
               const double* beta, const u8* active, double* row_weights, double* vectors, i64 n, Weighting weighting,
               i64 stride) {
    const i64 fit = blockIdx.z;
    if (masked(active, fit)) return;
    const Response response{y, weights, shape, offset, n};
    double *vector = vectors + (fit * gridDim.x + blockIdx.x) * (Q + 1), deviance = 0;
    sweep<true>(
        x, n, beta + fit * Q, vector, [&](i64 row) { return response[row]; },
        [&](i64 row, Observation observation, double product) {
            const Terms terms = observation.terms(weighting, product);
            if (row < n) row_weights[fit * stride + row] = terms.weight;
            deviance += terms.deviance;
            return terms.score;
        });
    deviance = block_sum(deviance);
    if (threadIdx.x == 0) vector[Q] = deviance;
}
