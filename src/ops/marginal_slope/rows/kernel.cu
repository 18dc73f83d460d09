// Each row of the marginal-slope model, with a thread for each.
#include "normal.cuh"
#include "cells.cuh"

enum Code : u8 { FINE, BAD_INPUT, NO_ROOT };

inline Cubic piece(const double* knots, int which) {
    Cubic lower[4] = {};
    lower[which].c[0] = 1;
    for (int degree = 1; degree < 4; ++degree)
        for (int i = 0; i < 4 - degree; ++i) {
            const double rise = knots[i + degree] - knots[i], fall = knots[i + degree + 1] - knots[i + 1];
            const Cubic falling = lower[i + 1].times_line((knots[i + degree + 1] - knots[which]) / fall, -1 / fall);
            lower[i] = lower[i].times_line((knots[which] - knots[i]) / rise, 1 / rise).plus(1, falling);
        }
    return lower[0];
}

// One block makes the warp's table, and one the link's.
KERNEL tabulate(Span* warp_spans, Span* link_spans, double* heights, i64 warps, i64 links, const double* warp,
                const double* link, const double* warp_knots, const double* link_knots, u64* bad_warp, u64* bad_link) {
    const bool of_link = blockIdx.x;
    const double *knots = of_link ? link_knots : warp_knots, *coefficients = of_link ? link : warp;
    const int count = of_link ? links : warps;
    double height = 0;
    for (int s = threadIdx.x; s < count + 5; s += blockDim.x) {
        Span span = {s > 0 ? knots[s - 1] : -INFINITE, s < count + 4 ? knots[s] : INFINITE, knots[max(s - 1, 0)]};
        if (s < count + 4 && !(isfinite(span.right) && span.right > span.left))
            refuse(of_link ? bad_link : bad_warp, s);
        for (int j = max(s - 4, 0); j < min(s, count); ++j) {
            span.basis[j + 4 - s] = piece(knots + j, s - 1 - j);
            span.curve = span.curve.plus(coefficients[j], span.basis[j + 4 - s]);
            height = fmax(height, isnan(coefficients[j]) ? INFINITE : fabs(coefficients[j]));
        }
        (of_link ? link_spans : warp_spans)[s] = span;
    }
    height = block_max(height);
    if (threadIdx.x == 0) heights[of_link] = height;
}

using Row = Model<const Span*>;

// A thread's scratch, interleaved with that of its warp so that they read it together.
struct Vector {
    double* start;

    double& operator[](int i) const { return start[32ll * i]; }
    Vector operator+(int i) const { return {start + 32ll * i}; }
};

// NaN if a result is not finite.
inline double differentiate(const Row& row, double a, double z, double y, Vector scratch, double* gradient,
                            double* hessian) {
    const Expansion<Vector> at(row, a, z, scratch);
    const Jet loss = probit_loss(at.eta, y);
    bool sound = true;
    for (i64 x = 0; x < at.r; ++x) {
        gradient[x] = loss.first * at.e_x[x];
        for (i64 y = 0; y <= x; ++y)
            sound &= isfinite(hessian[x * at.r + y] = hessian[y * at.r + x] = at.hessian(loss, x, y));
    }
    return sound ? loss.value : NOT_A_NUMBER;
}

// This is most of the work. On its own it needs half the registers, so twice the threads can run.
KERNEL __launch_bounds__(64, 8) find_intercepts(const Span* warp, const Span* link, i64 warps, i64 links, i64 n,
                                                const double* q, const double* b, const double* z, const double* y,
                                                double* intercept, Code* status, u64* bad_y, const double* heights) {
    const i64 i = thread_in_grid();
    if (i >= n) return;
    if (y[i] != 0 && y[i] != 1) refuse(bad_y, i);
    const Row row = {q[i], b[i], warp, link, (int)warps, (int)links};
    const double reach = fabs(row.b) * heights[0] + heights[1];
    const bool sound = fabs(row.q) <= MAX_Q && isfinite(row.b * row.b + z[i] + reach);
    intercept[i] = sound ? find_intercept(row, reach) : NOT_A_NUMBER;
    status[i] = sound ? FINE : BAD_INPUT;
}

KERNEL __launch_bounds__(64)
    differentiate_rows(const Span* warp, const Span* link, i64 warps, i64 links, i64 n, const double* q,
                       const double* b, const double* z, const double* y, double* intercept, Code* status, double* loss,
                       double* gradient, double* hessian, double* sums) {
    const i64 r = 2 + warps + links, lane = threadIdx.x % 32;
    const Vector scratch = {sums + (thread_in_grid() - lane) * (VECTORS * r + r * (r + 1) / 2) + lane};
    for (i64 i = thread_in_grid(); i < n; i += gridDim.x * (i64)blockDim.x) {
        const Row row = {q[i], b[i], warp, link, (int)warps, (int)links};
        const double a = intercept[i];
        loss[i] = isnan(a) ? a : differentiate(row, a, z[i], y[i], scratch, gradient + i * r, hessian + i * r * r);
        if (!isnan(loss[i])) continue;
        if (status[i] == FINE) status[i] = NO_ROOT;
        for (i64 j = 0; j < r * r; ++j) hessian[i * r * r + j] = gradient[i * r + j % r] = intercept[i] = NOT_A_NUMBER;
    }
}
