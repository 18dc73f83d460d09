// log Φ with its first three derivatives, accurate in both tails. stats/normal.rs gives the reasons.
#pragma once
#include "prelude.cuh"

constexpr double ROOT_HALF = 0.70710678118654752, LOG_TAU = 1.8378770664093455;

struct Jet {
    double value, first, second, third;
};

inline Jet log_normal_cdf(double x) {
    const double log_density = -0.5 * (x * x + LOG_TAU);
    double value, ratio, excess = 0;
    if (x < -8) {
        #pragma unroll 1
        for (int k = 20; k > 0; --k) excess = k / (excess - x);
        ratio = excess - x;
        value = log_density - log(ratio);
    } else {
        const double tail = 0.5 * erfc(fabs(x) * ROOT_HALF);
        value = x > 0 ? log1p(-tail) : log(tail);
        ratio = exp(log_density) / (x > 0 ? 1 - tail : tail);
        excess = x + ratio;
    }
    return {value, ratio, -ratio * excess, ratio * (excess * (excess + ratio) - 1)};
}
