// Substitution with a Cholesky factor, by one block for each right-hand side.
#include "substitute.cuh"

KERNEL solve(const double* factor, const double* right, const u8* active, double* solution, i64 p) {
    const i64 fit = blockIdx.z;
    if (masked(active, fit)) return;
    for (i64 i = threadIdx.x; i < p; i += THREADS) solution[fit * p + i] = right[fit * p + i];
    substitute(factor + fit * p * p, p, p, solution + fit * p);
}

// Row j of the inverse, from the diagonal on, needs only the part of the factor from j on.
KERNEL invert(const double* factor, const u8* active, double* inverse, i64 p) {
    const i64 fit = blockIdx.z, corner = fit * p * p + blockIdx.x * (p + 1), size = p - blockIdx.x;
    if (masked(active, fit)) return;
    double* row = inverse + corner;
    for (i64 i = threadIdx.x; i < size; i += THREADS) row[i] = i == 0;
    substitute(factor + corner, p, size, row);
    for (i64 i = threadIdx.x + 1; i < size; i += THREADS) row[i * p] = row[i];
}
