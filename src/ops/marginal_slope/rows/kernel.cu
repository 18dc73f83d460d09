// The marginal-slope model, with a thread for each row. The Rust files beside this give the reasons.
#include "normal.cuh"
#include "panel.cuh"

enum Code : u8 { FINE, BAD_INPUT, NO_ROOT };

constexpr double ROOT_TAU = 2.5066282746310005, MAX_Q = 37, CUTOFF = 38, LAST_STEP = 1e-6;
constexpr int MAX_STEPS = 100, VECTORS = 5;

struct Span {
    double left, right, origin;
    Cubic basis[4], curve;
};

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

struct Local {
    Panel panel;
    int warp_span, link_span;
    double warp_offset, link_offset;
    Cubic h, eta_a, eta_aa;
};

struct Variable {
    // Negative for a B-spline that does not exist.
    int index;
    Cubic slope, with_a, with_b;
};

struct Model {
    double q, b;
    const Span *warp, *link;
    int warps, links;

    double shift() const { return 0.5 * q * q; }

    static int locate(const Span* spans, int coefficients, double x) {
        int s = 0;
        while (s < coefficients + 4 && spans[s].right <= x) ++s;
        return s;
    }

    Local local(double a, int s, int t, double middle, double half) const {
        const double u = fma(b, middle, a), du = b * half, offsets[] = {middle - warp[s].origin, u - link[t].origin};
        const Cubic h = warp[s].curve.about(offsets[0]).in_units(half), g = link[t].curve.about(offsets[1]);
        const Cubic eta = Cubic{u, du}.plus(b, h).plus(1, g.in_units(du));
        const Cubic eta_a = Cubic{1}.plus(1, g.derivative().in_units(du));
        return {{middle, half, eta}, s, t, offsets[0], offsets[1], h, eta_a, g.derivative().derivative().in_units(du)};
    }

    // Slots 0 and 1 are a and b, then come the four B-splines of the warp, and then those of the link.
    Variable variable(const Local& at, int slot) const {
        const double half = at.panel.half;
        const auto by_z = [&](const Cubic& cubic) { return cubic.times_line(at.panel.middle, half); };
        if (slot == 0) return {0, at.eta_a, at.eta_aa, by_z(at.eta_aa)};
        if (slot == 1) return {1, by_z(at.eta_a).plus(1, at.h), by_z(at.eta_aa), by_z(by_z(at.eta_aa))};
        if (slot < 6) {
            const int j = at.warp_span + slot - 6;
            const Cubic spline = warp[at.warp_span].basis[slot - 2].about(at.warp_offset).in_units(half);
            return {0 <= j && j < warps ? 2 + j : -1, Cubic{}.plus(b, spline), {}, spline};
        }
        const int j = at.link_span + slot - 10;
        const Cubic spline = link[at.link_span].basis[slot - 6].about(at.link_offset);
        const Cubic with_a = spline.derivative().in_units(b * half);
        return {0 <= j && j < links ? 2 + warps + j : -1, spline.in_units(b * half), with_a, by_z(with_a)};
    }

    // One flat loop, so that a warp's threads reach their quadratures together whatever cells they are in.
    template <class Visit> bool each_panel(double a, float degree, double side, Visit visit) const {
        const double level = shift() + 0.5 * log1p(b * b), last = sqrt(2 * (level + CUTOFF));
        int s = locate(warp, warps, -last), t = locate(link, links, fma(b, -last, a));
        const auto cell_end = [&] {
            const double link_cut = b == 0 ? last : ((b > 0 ? link[t].right : link[t].left) - a) / b;
            return fmin(last, fmin(warp[s].right, link_cut));
        };
        March march = {-last, cell_end()};
        while (!march.stuck) {
            while (!march.going()) {
                if (march.end == last) return true;
                if (march.end == warp[s].right) ++s;
                else t += b > 0 ? 1 : -1;
                march = {march.left, cell_end()};
            }
            const Local at = local(a, s, t, 0.5 * (march.left + march.right), 0.5 * (march.right - march.left));
            const double of_z = 0.5 * at.panel.least_z() * at.panel.least_z() - level;
            const double of_eta = 0.5 * at.panel.least_eta() * at.panel.least_eta();
            const float smallness = side * at.panel.eta.c[0] > 0 ? of_z : of_z + of_eta;
            const float digits = DIGITS - fminf(fmaxf(smallness, 0), DIGITS - 4);
            const float nodes = of_z + of_eta > CUTOFF ? 0 : at.panel.nodes(degree, 0.5f, digits);
            if (march.accepts(nodes)) visit(at, nodes);
        }
        return false;
    }
};

inline double tail_ratio(double x) { return 0.5 * erfcx(fabs(x) * ROOT_HALF); }

inline double normal_mass(double left, double right, double shift) {
    const auto tail = [&](double z) { return tail_ratio(z) * exp(shift - 0.5 * z * z); };
    return ROOT_TAU * (left < 0 && right > 0 ? exp(shift) - tail(left) - tail(right) : fabs(tail(left) - tail(right)));
}

// NaN if there is no root.
inline double find_intercept(const Model& row, double reach) {
    const double unit = hypot(row.b, 1.0), side = row.q > 0 ? -1 : 1, target = ROOT_TAU * tail_ratio(row.q);
    double a = row.q * unit, low = a - reach - unit, high = a + reach + unit, last = INFINITE;
    #pragma unroll 1
    for (int count = 0; count < MAX_STEPS; ++count) {
        double mass = 0, first = 0, second = 0;
        const bool sound = row.each_panel(a, 2, side, [&](const Local& at, float nodes) {
            const Panel& panel = at.panel;
            if (nodes == 0) {
                if (side * panel.eta.c[0] > 0)
                    mass += normal_mass(panel.middle - panel.half, panel.middle + panel.half, row.shift());
                return;
            }
            each_node(nodes, [&](double t, double weight) {
                const double z = panel.middle + panel.half * t, eta = panel.eta.at(t), of_z = row.shift() - 0.5 * z * z;
                const double density = weight * panel.half * exp(of_z - 0.5 * eta * eta);
                const double tail = density * tail_ratio(eta), eta_a = at.eta_a.at(t);
                mass += side * eta > 0 ? weight * panel.half * exp(of_z) - tail : tail;
                first += density * eta_a, second += density * (at.eta_aa.at(t) - eta * eta_a * eta_a);
            });
        });
        if (!sound) break;
        const double miss = side * log(fmax(mass, 0.0) / target), slope = first / (ROOT_TAU * mass);
        const double correction =
            1 - 0.5 * miss * (second / (ROOT_TAU * mass) - side * slope * slope) / (slope * slope);
        const double step = -miss / slope / fmin(fmax(correction, 0.5), 2.0);
        if (fabs(miss) < LAST_STEP && fabs(step) < LAST_STEP * unit) return a + step;
        (miss > 0 ? high : low) = a;
        const double next =
            low < a + step && a + step < high && fabs(step) < 0.5 * last ? a + step : 0.5 * (low + high);
        last = fabs(next - a), a = next;
    }
    return NOT_A_NUMBER;
}

// A thread's scratch, interleaved with that of its warp so that they read it together.
struct Vector {
    double* start;

    double& operator[](int i) const { return start[32ll * i]; }
    Vector operator+(int i) const { return {start + 32ll * i}; }
};

inline double integral(const Cubic& cubic, const double* moments) {
    return cubic.c[0] * moments[0] + cubic.c[1] * moments[1] + cubic.c[2] * moments[2] + cubic.c[3] * moments[3];
}

// `second` is a packed lower triangle.
inline bool sum_panels(const Model& row, double a, Vector first, Vector second) {
    return row.each_panel(a, 9, 0, [&](const Local& at, float nodes) {
        if (nodes == 0) return;
        double moments[10] = {}, with_eta[7];
        each_node(nodes, [&](double t, double weight) {
            const double z = at.panel.middle + at.panel.half * t, eta = at.panel.eta.at(t);
            add_powers(moments, weight * at.panel.half * exp(row.shift() - 0.5 * (z * z + eta * eta)), t);
        });
        #pragma unroll
        for (int k = 0; k < 7; ++k) with_eta[k] = integral(at.panel.eta, moments + k);
        Variable list[10];
        #pragma unroll
        for (int slot = 0; slot < 10; ++slot) {
            const Variable& x = list[slot] = row.variable(at, slot);
            if (x.index < 0) continue;
            first[x.index] += integral(x.slope, moments);
            double with_x[4];
            #pragma unroll
            for (int k = 0; k < 4; ++k) with_x[k] = integral(x.slope, with_eta + k);
            #pragma unroll
            for (int other = 0; other <= slot; ++other) {
                const double direct = other < 2 ? integral(other ? x.with_b : x.with_a, moments) : 0;
                if (list[other].index >= 0)
                    second[x.index * (x.index + 1) / 2 + list[other].index] +=
                        direct - integral(list[other].slope, with_x);
            }
        }
    });
}

// NaN if a result is not finite.
inline double differentiate(const Model& row, double a, double z, double y, Vector scratch, double* gradient,
                            double* hessian) {
    const int r = 2 + row.warps + row.links;
    const Vector a_x = scratch, f_ax = a_x + r, e_x = f_ax + r, eta_ax = e_x + r, eta_bx = eta_ax + r,
                 f_xy = eta_bx + r;
    for (int i = 0; i < VECTORS * r + r * (r + 1) / 2; ++i) scratch[i] = 0;
    bool sound = sum_panels(row, a, a_x, f_xy);
    const Local at =
        row.local(a, row.locate(row.warp, row.warps, z), row.locate(row.link, row.links, fma(row.b, z, a)), z, 0);
    #pragma unroll
    for (int slot = 1; slot < 10; ++slot) {
        const Variable x = row.variable(at, slot);
        if (x.index >= 0) e_x[x.index] = x.slope.c[0], eta_ax[x.index] = x.with_a.c[0], eta_bx[x.index] = x.with_b.c[0];
    }

    const double inverse = -1 / a_x[0], f_aa = f_xy[0], eta_a = at.eta_a.c[0], eta_aa = at.eta_aa.c[0];
    a_x[0] = -ROOT_TAU, f_xy[0] = row.q * ROOT_TAU;
    for (int x = 0; x < r; ++x) {
        if (x > 0) f_ax[x] = f_xy[x * (x + 1) / 2], f_xy[x * (x + 1) / 2] = 0;
        e_x[x] += eta_a * (a_x[x] *= inverse);
    }

    const double sign = 2 * y - 1;
    const Jet log_cdf = log_normal_cdf(sign * at.panel.eta.c[0]);
    for (int x = 0; x < r; ++x) {
        gradient[x] = -sign * log_cdf.first * e_x[x];
        for (int y = 0; y <= x; ++y) {
            const double both = a_x[x] * a_x[y],
                         direct = eta_ax[x] * a_x[y] + eta_ax[y] * a_x[x] + (y == 1 ? eta_bx[x] : 0);
            const double a_xy =
                inverse * (f_xy[x * (x + 1) / 2 + y] + f_ax[x] * a_x[y] + f_ax[y] * a_x[x] + f_aa * both);
            const double entry =
                -log_cdf.second * e_x[x] * e_x[y] - sign * log_cdf.first * (eta_a * a_xy + eta_aa * both + direct);
            sound &= isfinite(hessian[x * (i64)r + y] = hessian[y * (i64)r + x] = entry);
        }
    }
    return sound ? -log_cdf.value : NOT_A_NUMBER;
}

// This is most of the work. On its own it needs half the registers, so twice the threads can run.
KERNEL __launch_bounds__(64, 8) find_intercepts(const Span* warp, const Span* link, i64 warps, i64 links, i64 n,
                                                const double* q, const double* b, const double* z, const double* y,
                                                double* intercept, Code* status, u64* bad_y, const double* heights) {
    const i64 i = thread_in_grid();
    if (i >= n) return;
    if (y[i] != 0 && y[i] != 1) refuse(bad_y, i);
    const Model row = {q[i], b[i], warp, link, (int)warps, (int)links};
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
        const Model row = {q[i], b[i], warp, link, (int)warps, (int)links};
        const double a = intercept[i];
        loss[i] = isnan(a) ? a : differentiate(row, a, z[i], y[i], scratch, gradient + i * r, hessian + i * r * r);
        if (!isnan(loss[i])) continue;
        if (status[i] == FINE) status[i] = NO_ROOT;
        for (i64 j = 0; j < r * r; ++j) hessian[i * r * r + j] = gradient[i * r + j % r] = intercept[i] = NOT_A_NUMBER;
    }
}
