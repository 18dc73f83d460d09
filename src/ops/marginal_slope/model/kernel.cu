// Between the marginal-slope model's coefficients and its rows.
#include "prelude.cuh"

KERNEL split(const double* x_q, const double* x_b, i64 n, i64 s, i64 t, i64 j, i64 l, const double* theta, double* q,
             double* b, double* warp, double* link) {
    const i64 i = thread_in_grid();
    const auto product = [&](const double* x, i64 first, i64 count) {
        double sum = 0;
        for (i64 k = 0; k < count; ++k) sum += x[i * count + k] * theta[first + k];
        return sum;
    };
    if (i < n) q[i] = product(x_q, 0, s), b[i] = product(x_b, s, t);
    if (i < j) warp[i] = theta[s + t + i];
    if (i < l) link[i] = theta[s + t + j + i];
}

// A thread for each sum (x) over each share of the rows (y): the packed Hessian, the descent and the loss.
KERNEL sum_rows(const double* x_q, const double* x_b, i64 n, i64 s, i64 t, i64 m, const double* loss,
                const double* gradient, const double* hessian, double* grams, double* vectors) {
    const i64 r = 2 + m, p = s + t + m, triangle = p * (p + 1) / 2, own = thread_in_grid();
    if (own > triangle + p) return;
    int down = own - triangle, across = p;
    if (own < triangle) unpack(own, down, across);
    // Which of a row's variables a coefficient moves, and how fast.
    const auto variable = [&](i64 k) { return k < s ? 0 : k < s + t ? 1 : k - s - t + 2; };
    const auto rate = [&](i64 i, i64 k) { return k < s ? x_q[i * s + k] : k < s + t ? x_b[i * t + k - s] : 1; };
    const double* terms = own < triangle ? hessian + variable(down) * r + variable(across)
                          : down < p     ? gradient + variable(down)
                                         : loss;
    const i64 stride = own < triangle ? r * r : down < p ? r : 1;
    double sum = 0;
    #pragma unroll 4
    for (i64 i = blockIdx.y; i < n; i += gridDim.y) sum += rate(i, down) * rate(i, across) * terms[i * stride];
    if (own < triangle) grams[blockIdx.y * triangle + own] = sum;
    else vectors[blockIdx.y * (p + 1) + down] = down < p ? -sum : sum;
}
