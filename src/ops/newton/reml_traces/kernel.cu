// Block (k, j) sums the second derivatives for penalties j and k, and block (m, j) the first for j.
#include "prelude.cuh"

KERNEL traces(const i64* owner, const double* root_beta, const double* root_inverse, const double* sandwich,
              const double* slope, const double* step, const u8* active, double* log_det, double* first, double* second,
              double* beta_slopes, i64 r, i64 p, i64 m) {
    const i64 fit = blockIdx.z, j = blockIdx.y, k = blockIdx.x, own = fit * m + j;
    if (masked(active, fit)) return;
    const double* u = root_beta + fit * r;
    sandwich += fit * r * r;
    const auto total = [](double* out, double sum) {
        sum = block_sum(sum);
        if (threadIdx.x == 0) *out = sum;
    };

    // A penalty's rows are usually adjacent.
    __shared__ int begin, end;
    if (threadIdx.x == 0) begin = r, end = 0;
    __syncthreads();
    for (int i = threadIdx.x; i < r; i += THREADS)
        if (owner[i] == j) atomicMin(&begin, i), atomicMax(&end, i + 1);
    __syncthreads();

    if (j == 0 && k == m) {
        double sum = threadIdx.x == 0 ? log_det[fit] : 0;
        for (i64 i = fit * p + threadIdx.x; i < (fit + 1) * p; i += THREADS) sum += slope[i] * step[i];
        total(log_det + fit, sum);
    }
    if (k < m) {
        double coupling = 0, curvature = 0;
        for (i64 l = threadIdx.x; l < r; l += THREADS)
            #pragma unroll 10
            for (i64 i = owner[l] == k ? begin : end; i < end; ++i) {
                const double read = sandwich[i * r + l], entry = owner[i] == j ? read : 0;
                coupling += u[i] * entry * u[l];
                curvature += entry * entry;
            }
        total(second + 2 * (own * m + k), coupling);
        total(second + 2 * (own * m + k) + 1, curvature);
    } else if (j < m) {
        double penalty = 0, trace = 0, drift = 0;
        for (i64 i = threadIdx.x; i < r; i += THREADS)
            if (owner[i] == j) penalty += u[i] * u[i], trace += sandwich[i * r + i];
        for (i64 column = threadIdx.x; column < p; column += THREADS) {
            double sum = 0;
            #pragma unroll 10
            for (i64 i = begin; i < end; ++i) {
                const double term = u[i] * root_inverse[(fit * r + i) * p + column];
                sum -= owner[i] == j ? term : 0;
            }
            beta_slopes[own * p + column] = sum;
            drift += sum * slope[fit * p + column];
        }
        total(first + 3 * own, penalty);
        total(first + 3 * own + 1, trace);
        total(first + 3 * own + 2, drift);
    }
}
