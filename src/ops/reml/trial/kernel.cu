#include "record.cuh"

KERNEL __launch_bounds__(1024)
    write_trial(RECORDS, const double* __restrict__ beta, const double* guesses, double* rho, double* precision,
                double* values, double* rates, double* theta, double* __restrict__ guess, i64 d, i64 t, i64 spares,
                i64 parameters, double least_entry) {
    const Record record(state, all_bounds, s, k, p, m);
    const Hyperparameter* entries = record.entries;
    const i64 fit = blockIdx.x;
    EACH(j, m) rho[fit * m + j] = entries[j].trial;
    EACH(i, precision ? d * d : 0)
    precision[fit * d * d + i] = i % (d + 1) ? 0 : entries[m + i / d].unit * exp(entries[m + i / d].trial);
    EACH(a, d) {
        const double trial = entries[m + a].trial, unit = entries[m + a].unit;
        const bool is_free = entries[m + a].is_free_entry();
        const double value =
            is_free ? unit * copysign(fmax(fabs(sinh(trial)), least_entry), trial) : rsqrt(unit * exp(trial));
        if (values) values[fit * d + a] = value;
        if (rates) rates[fit * d + a] = is_free ? unit * cosh(trial) : -0.5 * value;
    }
    EACH(j, parameters) {
        const Hyperparameter* const entry = entries + m + d + j;
        theta[fit * parameters + j] = m + d + j >= k     ? NOT_A_NUMBER
                                      : entry->unit == 0 ? exp(entry->trial)
                                                         : entry->unit * entry->trial;
    }

    beta += fit * t, guess += fit * t;
    const bool is_stepping = record.stage == STEPPING;
    if (is_stepping && !record.has_best && record.failures > 0 && record.failures <= spares) {
        EACH(i, t) guess[i] = i < p ? guesses[(fit * spares + record.failures - 1) * p + i] : 0;
        return;
    }
    #pragma unroll 4
    EACH(i, t) guess[i] = beta[i];
    if (!(is_stepping || record.stage == EXPANDING) || !record.has_best || record.failures > 0) return;

    __shared__ double lengths[32];
    for (i64 first = 0; first < m; first += 32) {
        const int count = min(m - first, 32ll);
        __syncthreads();
        if (threadIdx.x < count) {
            const Hyperparameter& entry = entries[first + threadIdx.x];
            const double growth = expm1(entry.trial - entry.best.rho);
            lengths[threadIdx.x] = growth / (1 + entry.best.shrinkage * growth);
        }
        __syncthreads();
        EACH(i, p) {
            double sum = guess[i];
            #pragma unroll 8
            for (int j = 0; j < count; ++j) sum += lengths[j] * record.beta_slopes[(first + j) * p + i];
            guess[i] = sum;
        }
    }
}
