// Conjugate gradients. Blocks share out each fit's vectors, and one block makes each decision.
#include "prelude.cuh"

#define EACH_ELEMENT(i)                                                                                                \
    for (i64 i = blockIdx.z * p + thread_in_grid(); i < (blockIdx.z + 1) * p; i += gridDim.x * (i64)THREADS)

// mod.rs has the same layout.
struct State {
    double norm, first_norm, coefficient, scale;
};

KERNEL begin(i64 p, const double* right, const double* diagonal, const u8* active, double* solution, double* residual,
             double* direction, State* state, u8* going, i64* iterations, Status* status) {
    const i64 fit = blockIdx.z;
    if (masked(active, fit)) {
        if (thread_in_grid() == 0) going[fit] = 0;
        return;
    }
    EACH_ELEMENT(i) solution[i] = direction[i] = 0, residual[i] = right[i];
    if (blockIdx.x > 0) return;
    i64 failed = p;
    double scale = 0;
    bool stray = false;
    for (i64 i = threadIdx.x; diagonal && i < p; i += THREADS) {
        const double entry = diagonal[fit * p + i];
        if (entry <= 0) failed = min(failed, i);
        scale = fmax(scale, fabs(entry)), stray |= !isfinite(entry);
    }
    failed = block_min(failed), scale = block_max(scale), stray = __syncthreads_or(stray);
    if (threadIdx.x > 0) return;
    state[fit] = {0, 0, 0, scale > 0 ? scale : 1};
    status[fit] = stray        ? Status{Status::NOT_FINITE, 0, fit, 0}
                  : failed < p ? Status{Status::NOT_POSITIVE_DEFINITE, (u32)failed + 1, fit, state[fit].scale}
                               : Status{};
    going[fit] = !stray && failed == p, iterations[fit] = 0;
}

KERNEL dot(i64 p, const double* a, const double* b, const double* divisor, const u8* going, double* partials) {
    if (!going[blockIdx.z]) return;
    double sum = 0;
    EACH_ELEMENT(i) sum += a[i] * (divisor ? b[i] / divisor[i] : b[i]);
    sum = block_sum(sum);
    if (threadIdx.x == 0) partials[blockIdx.z * gridDim.x + blockIdx.x] = sum;
}

// Judges rᵀz if `turning`, and otherwise the curvature along the direction.
KERNEL decide(State* states, u8* going, i64* iterations, Status* status, const double* partials, i64 parts, i64 turning,
              double tolerance, i64 most) {
    const i64 fit = blockIdx.z;
    if (!going[fit]) return;
    double sum = 0;
    for (i64 part = threadIdx.x; part < parts; part += THREADS) sum += partials[fit * parts + part];
    sum = block_sum(sum);
    if (threadIdx.x > 0) return;
    State& state = states[fit];
    const auto stop = [&](Status why) { status[fit] = why, going[fit] = 0; };
    if (!isfinite(sum)) return stop({Status::NOT_FINITE, 0, fit, 0});
    if (sum < 0 || (sum == 0 && !turning))
        return stop({Status::NOT_POSITIVE_DEFINITE, (u32)iterations[fit] + 1, fit, state.scale});
    if (!turning) {
        state.coefficient = state.norm / sum, iterations[fit] += 1;
        return;
    }
    if (iterations[fit] == 0) state.first_norm = sum;
    state.coefficient = iterations[fit] == 0 ? 0 : sum / state.norm, state.norm = sum;
    if (sum <= tolerance * tolerance * state.first_norm) stop({});
    else if (iterations[fit] >= most) stop({Status::NOT_CONVERGED, 0, fit, 0});
}

KERNEL turn(i64 p, const double* preconditioned, const double* diagonal, const State* state, const u8* going,
            double* direction) {
    if (!going[blockIdx.z]) return;
    const double share = state[blockIdx.z].coefficient;
    EACH_ELEMENT(i)
    direction[i] = (diagonal ? preconditioned[i] / diagonal[i] : preconditioned[i]) + share * direction[i];
}

KERNEL advance(i64 p, const double* direction, const double* image, const State* state, const u8* going,
               double* solution, double* residual) {
    if (!going[blockIdx.z]) return;
    const double length = state[blockIdx.z].coefficient;
    EACH_ELEMENT(i) solution[i] += length * direction[i], residual[i] -= length * image[i];
}
