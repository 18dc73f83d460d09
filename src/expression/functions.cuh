// What the CUDA forms in functions.rs call.
#pragma once
#include "normal.cuh"

inline double larger(double x, double y) { return x > y || isnan(x) ? x : y; }
inline double smaller(double x, double y) { return x < y || isnan(x) ? x : y; }
inline double log1mexp(double x) { return x < 0.69314718055994531 ? log(-expm1(-x)) : log1p(-exp(-x)); }

inline double inverse_power(double x, int power) {
    const double inverse = 1 / x;
    double product = 1;
    for (int i = 0; i < power; ++i) product *= inverse;
    return product;
}

// The twin of stats/polygamma.rs.
inline double polygamma(int order, double x) {
    constexpr double PI = 3.14159265358979324;
    constexpr double BERNOULLI[] = {1.0 / 6, -1.0 / 30, 1.0 / 42, -1.0 / 30, 5.0 / 66, -691.0 / 2730, 7.0 / 6};
    const double sign = order % 2 ? 1 : -1;
    const bool is_reflected = x <= 0;
    double poles = 0;
    if (is_reflected) {
        const double rest = x - rint(x), c = 1 / tan(PI * rest), s = 1 + c * c;
        if (rest == 0) return order % 2 ? INFINITE : NOT_A_NUMBER;
        const double slopes[] = {c, -s, 2 * c * s, -2 * s * (1 + 3 * c * c), 8 * c * s * (2 + 3 * c * c)};
        poles = slopes[order] / inverse_power(PI, order + 1);
        x = 1 - x;
    }
    double factorial = 1, sum = 0;
    for (int i = 2; i <= order; ++i) factorial *= i;
    for (; x < 16; x += 1) sum += inverse_power(x, order + 1);
    const double power = inverse_power(x, order), square = inverse_power(x, 2);
    sum += (order ? power / order : -log(x)) + 0.5 * power / x;
    double term = 0.5 * power * square * (order + 1);
    for (int k = 1; k <= 7; ++k) {
        sum += BERNOULLI[k - 1] * term;
        term *= square * ((2 * k + order) * (2 * k + order + 1) / double((2 * k + 1) * (2 * k + 2)));
    }
    return is_reflected ? -factorial * sum - poles : sign * factorial * sum;
}
