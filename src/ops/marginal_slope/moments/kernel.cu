// Moments up to DEGREE, with a thread for each cell. mod.rs gives the reasons.
//
// The first kernel does the cells that one small rule will serve. It marks the others for the second, which
// packs them together, so that they hold up no warp of easy ones.
#include "normal.cuh"
#include "cells.cuh"

enum Code : u8 { FINE, BAD_BOUNDS, CURVED_TAIL, BAD_COEFFICIENT, OVERFLOW, HARD = 255 };

constexpr int COUNT = DEGREE + 1, ALL = 128;
constexpr double REACH = 42, FLAT = 1e-10, LIFT = 0x1p128, NEGLIGIBLE = 1e-16;

struct Cell {
    double left, right;
    Cubic eta;

    static Cell load(const double* cells, i64 i) {
        const double2* pairs = (const double2*)cells + 3 * i;
        return {pairs[0].x, pairs[0].y, {pairs[1].x, pairs[1].y, pairs[2].x, pairs[2].y}};
    }

    // Also makes a tail affine and finite.
    Code screen() {
        if (!(isfinite(eta.c[0]) && isfinite(eta.c[1]) && isfinite(eta.c[2]) && isfinite(eta.c[3])))
            return BAD_COEFFICIENT;
        if (!(left < right)) return BAD_BOUNDS;
        if (isinf(left) || isinf(right)) {
            if (fmax(fabs(eta.c[2]), fabs(eta.c[3])) > FLAT) return CURVED_TAIL;
            eta.c[2] = eta.c[3] = 0;
            if (isinf(left)) left = -REACH;
            if (isinf(right)) right = REACH;
        }
        const auto overflows = [&](double z) { return !isfinite(z * z + eta.at(z) * eta.at(z)); };
        return overflows(left) || overflows(right) ? OVERFLOW : FINE;
    }
};

inline bool in_one_panel(const Cell& cell, double (&sums)[COUNT]) {
    const double half = 0.5 * (cell.right - cell.left), middle = cell.left + half, far = fabs(middle) + half;
    const Panel panel = {middle, half, cell.eta.about(middle).in_units(half)};
    const float nodes = panel.nodes(DEGREE, (float)half / (float)far, DIGITS);
    // Rounding puts an error of a few times 10⁻¹⁶ of this into the exponent.
    const auto sizes = [](const Cubic& of) {
        return Cubic{fabs(of.c[0]), fabs(of.c[1]), fabs(of.c[2]), fabs(of.c[3])};
    };
    const double rounding = sizes(cell.eta).at(far) * sizes(panel.eta).at(1) + far * far;
    if (!(nodes <= MAX_NODES && rounding < 400 && half > 0)) return false;
    each_node(nodes, [&](double t, double weight) {
        const double z = middle + half * t, eta = panel.eta.at(t);
        add_powers(sums, weight * exp(-0.5 * (z * z + eta * eta)), z);
    });
    #pragma unroll
    for (int k = 0; k < COUNT; ++k) sums[k] *= half;
    return true;
}

KERNEL __launch_bounds__(ALL) easy_cells(const double* cells, double* moments, Code* status, i64 n) {
    // Rows pass through here, so that a warp writes whole lines of memory.
    __shared__ double rows[ALL][COUNT | 1];
    const int lane = threadIdx.x % 32;
    const i64 own = thread_in_grid(), first = own - lane;
    double sums[COUNT] = {};
    if (own < n) {
        Cell cell = Cell::load(cells, own);
        const Code code = cell.screen();
        status[own] = code == FINE && !in_one_panel(cell, sums) ? HARD : code;
    }
    #pragma unroll
    for (int k = 0; k < COUNT; ++k) rows[threadIdx.x][k] = sums[k];
    __syncwarp();
    const int count = min(n - first, 32ll) * COUNT;
    #pragma unroll
    for (int start = 0; start < 32 * COUNT; start += 32) {
        const int i = start + lane;
        if (i < count) moments[first * COUNT + i] = rows[threadIdx.x - lane + i / COUNT][i % COUNT];
    }
}

// Adds the part of a cell on one `side` of zero, times LIFT², marching outwards.
inline bool add_side(const Cell& cell, double side, double (&sums)[COUNT]) {
    const Cubic mirrored = cell.eta.in_units(side);
    March march = {fmax(side > 0 ? cell.left : -cell.right, 0.0), fmin(side > 0 ? cell.right : -cell.left, REACH)};
    const double before = sums[DEGREE];
    while (march.going()) {
        const double left = march.left, right = march.right, half = 0.5 * (right - left);
        const Panel panel = {left + half, half, mirrored.exactly_about(left).in_units(half).about(1)};
        const double least = 0.5 * (left * left + panel.least_eta() * panel.least_eta());
        const double root = LIFT * exp(-0.5 * least), scale = root * root * half;
        double most = 2 * scale;
        #pragma unroll
        for (int k = 0; k < DEGREE; ++k) most *= right;
        const bool skip = scale == 0 || most < NEGLIGIBLE * fabs(sums[DEGREE] - before);
        const float nodes = skip ? 0 : panel.nodes(DEGREE, half / right, DIGITS);
        if (!march.accepts(nodes) || skip) continue;
        each_node(nodes, [&](double t, double weight) {
            const double z = panel.middle + half * t, eta = panel.eta.at(t);
            add_powers(sums, scale * weight * exp(least - 0.5 * (z * z + eta * eta)), side * z);
        });
    }
    return !march.stuck;
}

// A block gathers the marked cells among `span` of them. Their order does not change their moments.
KERNEL __launch_bounds__(ALL) hard_cells(const double* cells, double* moments, Code* status, i64 n, i64 span) {
    extern __shared__ int marked[];
    __shared__ int count;
    const i64 first = blockIdx.x * span;
    if (threadIdx.x == 0) count = 0;
    __syncthreads();
    #pragma unroll 8
    for (int i = threadIdx.x; i < min(span, n - first); i += ALL)
        if (status[first + i] == HARD) marked[atomicAdd(&count, 1)] = i;
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += ALL) {
        const i64 own = first + marked[i];
        Cell cell = Cell::load(cells, own);
        cell.screen();
        double sums[COUNT] = {};
        bool sound = true;
        #pragma unroll 1
        for (double side = -1; side <= 1; side += 2) sound &= add_side(cell, side, sums);
        status[own] = sound ? FINE : OVERFLOW;
        #pragma unroll
        for (int k = 0; k < COUNT; ++k) moments[own * COUNT + k] = sound ? sums[k] / (LIFT * LIFT) : 0;
    }
}
