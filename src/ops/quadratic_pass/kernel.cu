// One block for each fit. The Gram matrix is symmetric, so a thread reads its row as a column.
#include "prelude.cuh"

KERNEL quadratic(const double* pilot_beta, const double* pilot_deviance, const double* pilot_score,
                 const double* pilot_gram, const double* beta, const u8* active, double* deviance, double* score,
                 i64 q) {
    const i64 fit = blockIdx.z, first = fit * q;
    if (masked(active, fit)) return;
    const auto shift = [&](i64 i) { return beta[first + i] - pilot_beta[first + i]; };
    double fall = 0;
    for (i64 i = threadIdx.x; i < q; i += THREADS) {
        double sum = 0;
        for (i64 j = 0; j < q; ++j) sum += pilot_gram[(first + j) * q + i] * shift(j);
        score[first + i] = pilot_score[first + i] - sum;
        fall += shift(i) * (2 * pilot_score[first + i] - sum);
    }
    const double value = pilot_deviance[fit] - block_sum(fall);
    if (threadIdx.x == 0) deviance[fit] = value < 0 ? 0 : value;
}
