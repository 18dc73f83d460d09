// Newton's method with step halving, with one block for each fit. mod.rs states the policy.
#include "prelude.cuh"

#define EACH_COEFFICIENT(i) for (i64 i = blockIdx.z * p + threadIdx.x; i < (blockIdx.z + 1) * p; i += THREADS)

constexpr double EPSILON = 0x1p-52;

KERNEL begin(i64 p, const double* start, const u8* active, double* beta, double* step, double* best, u8* searching,
             u8* halving, u8* converged, i64* iterations) {
    const i64 fit = blockIdx.z;
    if (threadIdx.x == 0) searching[fit] = halving[fit] = !masked(active, fit);
    if (masked(active, fit)) return;
    EACH_COEFFICIENT(i) beta[i] = start[i], step[i] = 0;
    if (threadIdx.x == 0) best[fit] = INFINITE, converged[fit] = 0, iterations[fit] = 0;
}

KERNEL try_step(i64 p, const double* beta, const double* step, const u8* active, double* trial) {
    if (masked(active, blockIdx.z)) return;
    EACH_COEFFICIENT(i) trial[i] = beta[i] + step[i];
}

KERNEL judge(i64 p, const double* trial, const double* objective, double* beta, double* step, double* best, u8* halving,
             double rounding, double slack) {
    const i64 fit = blockIdx.z;
    if (!halving[fit]) return;
    const bool accepted = best[fit] == INFINITE || objective[fit] <= best[fit] + rounding * fabs(best[fit]) + slack;
    __syncthreads();
    EACH_COEFFICIENT(i) {
        if (accepted) beta[i] = trial[i];
        else step[i] *= 0.5;
    }
    if (accepted && threadIdx.x == 0) best[fit] = objective[fit], halving[fit] = 0;
}

KERNEL newton_test(i64 p, const double* descent, const double* hessian, const double* step, double* beta, double* best,
                   u8* searching, u8* halving, u8* converged, i64* iterations, double tolerance, double enough, i64 k) {
    const i64 fit = blockIdx.z;
    if (!searching[fit]) return;
    const double size = fabs(best[fit]);
    const bool accepted = !halving[fit];
    double fall = 0, rounding = 0;
    EACH_COEFFICIENT(i) {
        const double error = 4 * EPSILON * beta[i];
        fall += descent[i] * step[i];
        if (i - fit * p < k) rounding += fabs(hessian[fit * k * k + (i - fit * p) * (k + 1)]) * error * error;
    }
    fall = block_sum(fall);
    rounding = block_sum(rounding);
    const bool sound = accepted && isfinite(fall + size);
    const bool done = sound && fall <= tolerance * size + enough + rounding + sqrt(rounding * size);
    if (done) EACH_COEFFICIENT(i) beta[i] += step[i];
    if (threadIdx.x > 0) return;
    if (done) best[fit] -= fall;
    searching[fit] = halving[fit] = sound && !done;
    converged[fit] = done;
    iterations[fit] += 1;
}
