#include "family.cuh"

KERNEL row_terms(const double* y, const double* weights, const double* shape, const double* eta, const u8* active,
                 double* score, double* weight, double* slope, i64 n, Weights weighting) {
    const i64 row = thread_in_grid(), i = blockIdx.z * n + row;
    if (masked(active, blockIdx.z) || row >= n) return;
    const Observation at = Response{y, weights, shape, nullptr, n}[row];
    const Terms terms = at.terms(weighting, eta[i]);
    if (score) score[i] = terms.score;
    if (weight) weight[i] = terms.weight;
    if (slope) slope[i] = at.prior == 0 ? 0 : at.prior * at.row(eta[i]).slope;
}
