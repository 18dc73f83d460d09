// The twin of slopes.rs, which gives the reasons.
#include "moments.cuh"

#define SHARED                                                                                                         \
    const u8 *active, double *moves, double *outer, double *spread, i64 d, i64 t, i64 u, i64 g, i64 effects_each,      \
        i64 rank
#define BEGIN                                                                                                          \
    const i64 fit = blockIdx.z;                                                                                        \
    if (masked(active, fit)) return;                                                                                   \
    const Moments layout{(int)effects_each, (int)rank};                                                                \
    moves += fit * d * t * t, outer += fit * t * t, spread += fit * t * t

inline double at(const double* values, i64 index, i64 count) {
    return (u64)index < count ? values[index] : NOT_A_NUMBER;
}

// A thread for each column of each.
KERNEL find_moves(SHARED, const double* table, const double* rates, const double* lambda) {
    BEGIN;
    if (thread_in_grid() >= d * t) return;
    const i64 j = thread_in_grid() / t, own = j * t * t + thread_in_grid() % t;
    lambda += fit * t * t;
    for (i64 a = 0; a < t; ++a) {
        double value = table[own + a * t] * rates[fit * d + j];
        for (i64 b = 0; b < a; ++b) value -= lambda[a * t + b] * moves[own + b * t];
        moves[own + a * t] = lambda[a * t + a] == 0 ? value : value / lambda[a * t + a];
    }
}

KERNEL push(SHARED, const int* slots, const int* factors, const double* effects, const double* moments,
            double* pushes) {
    BEGIN;
    if (thread_in_grid() >= u * d) return;
    const i64 unknown = thread_in_grid() / d, a = slots[2 * unknown], level = slots[2 * unknown + 1],
              size = layout.size();
    const double* const step = moves + thread_in_grid() % d * t * t;
    double sum = 0;
    for (int i = 0, e = layout.effects; i < e * e && (u64)a < rank; ++i)
        sum -= step[i / e * t + i % e] *
               at(moments + fit * g * size, level * size + layout.with_stand_in(e + i, a), g * size);
    for (i64 c = 0; c < t && a >= rank && a < t; ++c)
        if (factors[c] == factors[a])
            sum += (step[a * t + c] + step[c * t + a]) * at(effects + fit * u, unknown + c - a, u);
    pushes[fit * u * d + thread_in_grid()] = sum;
}

// A block of threads for each pair of slots.
KERNEL __launch_bounds__(THREADS) sum_levels(SHARED, const int* slots, const int* factors, const double* effects,
                                             const double* totals, const int* starts, const double* inverse, i64 e) {
    BEGIN;
    const i64 a = blockIdx.x / t, c = blockIdx.x % t;
    effects += fit * u, totals += fit * layout.size();
    double product = 0, rest = 0;
    for (i64 unknown = threadIdx.x; unknown < u && a >= rank && factors[a] == factors[c]; unknown += THREADS) {
        if (slots[2 * unknown] != a) continue;
        const i64 mate = unknown + c - a;
        product += effects[unknown] * at(effects, mate, u);
        rest +=
            (a == c) - at(inverse + fit * e, starts[mate < 0 ? unknown : min(mate, unknown)] + max(a - c, c - a), e);
    }
    product = block_sum(product), rest = block_sum(rest);
    if (max(a, c) < layout.effects) {
        const double variance = totals[layout.with(a, c)];
        product = totals[layout.mean(layout.effects * (1 + a) + c)] - variance, rest = g * (a == c) - variance;
    }
    if (threadIdx.x == 0) outer[blockIdx.x] = product, spread[blockIdx.x] = rest;
}

// A thread for each pair of hyperparameters.
KERNEL differentiate(SHARED, const u8* is_free, const double* entries, const double* rates, const double* totals,
                     double* sizes, double* drifts, double* edf, double* couplings, double* squares) {
    BEGIN;
    if (thread_in_grid() >= d * d) return;
    const i64 j = thread_in_grid() / d, l = thread_in_grid() % d, place = fit * d + j;
    const double *const one = moves + j * t * t, *const other = moves + l * t * t;
    totals += fit * layout.size();
    double size = 0, slope = 0, drift = 0, coupling = 0, square = 0;
    for (i64 i = 0; i < t * t; ++i) {
        size -= 2 * one[i] * outer[i], slope += 2 * one[i] * spread[i];
        if (!is_free[j] || !is_free[l]) continue;
        double bend = j == l ? one[i] * entries[place] / rates[place] : 0;
        for (i64 b = 0; b < t; ++b) bend += one[i / t * t + b] * other[i % t * t + b];
        coupling -= 2 * bend * outer[i], square += 2 * bend * spread[i];
    }
    for (int i = 0, e = layout.effects; i < e * e; ++i) {
        const int a = i / e, c = i % e;
        double product = 0, covariance = 0;
        for (int b = 0; b < e; ++b)
            product += (one[a * t + b] + one[b * t + a]) * (other[b * t + c] + other[c * t + b]);
        for (int k = 0; k < e * e; ++k) covariance += other[k / e * t + k % e] * totals[layout.with(e + i, e + k)];
        square += product * (2 * totals[layout.mean(e + i)] - g * (a == c)) - 2 * one[a * t + c] * covariance;
        drift += one[a * t + c] * totals[layout.with_trace(e + i)];
    }
    couplings[place * d + l] = coupling, squares[place * d + l] = square;
    if (j == l) sizes[place] = size, edf[place] = -slope, drifts[place] = drift + slope;
}
