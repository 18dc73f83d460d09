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

// The twin of stats/wright.rs.
__noinline__ inline double log_wright(int orders, double x, double shape) {
    const int in_x = orders / 4, in_shape = orders % 4;
    const double peak = fmax(rint(exp((x - shape * log(shape)) / (1 + shape))), 1.0);
    if (!(peak < 1e15 && isfinite(x) && shape > 0)) return NOT_A_NUMBER;
    const double stride = fmax(floor(0.5 * sqrt(peak / (1 + shape))), 1.0);
    const auto log_term = [&](double j) { return j * x - lgamma(j + 1) - lgamma(j * shape); };
    const auto slope = [&](double j, int order) {
        return order > in_shape ? 0 : -polygamma(order - 1, j * shape) / inverse_power(j, order);
    };
    const double top = log_term(peak), centres[] = {peak, slope(peak, 1), slope(peak, 2)};
    double total = 0, means[3] = {}, pairs[3] = {}, triple = 0, bend = 0, with_bend = 0, twist = 0;
    #pragma unroll 1
    for (int side = 1; side >= -1; side -= 2)
        #pragma unroll 1
        for (int i = side < 0; i < 1000; ++i) {
            const double j = peak + side * i * stride, weight = j < 1 ? 0 : exp(log_term(j) - top);
            if (!(weight > 1e-17)) break;
            total += weight;
            if (orders == 0) continue;
            const double u = j - centres[0], v = slope(j, 1) - centres[1], w = slope(j, 2) - centres[2];
            const double f[] = {in_x > 0 ? u : v, in_x > 1 ? u : v, in_x > 2 ? u : v};
            for (int k = 0; k < 3; ++k) means[k] += weight * f[k], pairs[k] += weight * f[(k + 1) % 3] * f[(k + 2) % 3];
            triple += weight * f[0] * f[1] * f[2], bend += weight * w, with_bend += weight * f[0] * w;
            twist += weight * slope(j, 3);
        }
    if (orders == 0) return top + log(stride * total);
    for (int k = 0; k < 3; ++k) means[k] /= total, pairs[k] /= total;
    if (in_x + in_shape == 1) return means[0] + centres[in_shape];
    if (in_x + in_shape == 2) return pairs[2] - means[0] * means[1] + bend / total + centres[2];
    const double cumulant = triple / total - means[0] * pairs[0] - means[1] * pairs[1] - means[2] * pairs[2] +
                            2 * means[0] * means[1] * means[2];
    return cumulant + (in_shape == 3 ? 3 : 1) * (with_bend - means[0] * bend) / total + twist / total;
}
