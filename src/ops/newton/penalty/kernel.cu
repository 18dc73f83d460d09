#include "prelude.cuh"

// One block for each row.
KERNEL scale_roots(const double* roots, const i64* owner, const double* rho, double* scaled, i64 p, i64 m) {
    const i64 fit = blockIdx.z, row = blockIdx.x, j = owner[row];
    const double factor = 0 <= j && j < m ? exp(0.5 * rho[fit * m + j]) : NOT_A_NUMBER;
    for (i64 i = threadIdx.x; i < p; i += THREADS)
        scaled[(fit * gridDim.x + row) * p + i] = factor * roots[row * p + i];
}

// One block for each coefficient, and a last one for the objective.
KERNEL penalise(const double* deviance, const double* score, const double* gram, const double* root,
                const double* root_beta, const double* penalty, const u8* active, double* objective, double* descent,
                double* hessian, i64 r, i64 p) {
    const i64 fit = blockIdx.z, own = blockIdx.x;
    if (masked(active, fit)) return;
    double sum = 0;
    for (i64 row = fit * r + threadIdx.x; row < (fit + 1) * r; row += THREADS)
        sum += root_beta[row] * (own == p ? root_beta[row] : root[row * p + own]);
    sum = block_sum(sum);
    if (own == p) {
        if (threadIdx.x == 0) objective[fit] = deviance[fit] + sum;
        return;
    }
    const i64 row = fit * p + own;
    if (threadIdx.x == 0) descent[row] = score[row] - sum;
    for (i64 i = row * p + threadIdx.x; hessian && i < (row + 1) * p; i += THREADS) hessian[i] = gram[i] + penalty[i];
}

KERNEL hold_columns(const u8* held, double* penalty, i64 rows, i64 p, double huge) {
    if (const i64 row = thread_in_grid(); row < rows && held[row]) penalty[row * p + row % p] += huge;
}
