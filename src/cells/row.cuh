
// A row of the marginal-slope model, in one thread. The Rust files beside this give the reasons.
constexpr double ROOT_TAU = 2.5066282746310005, MAX_Q = 37, CUTOFF = 38, LAST_STEP = 1e-6;
constexpr int MAX_STEPS = 100, VECTORS = 5;

struct Span {
    double left, right, origin;
    Cubic basis[4], curve;
};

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

// A `Table` gives a spline's `Span` by its number.
template <class Table> struct Model {
    double q, b;
    Table warp, link;
    int warps, links;

    double shift() const { return 0.5 * q * q; }

    static int locate(const Table& spans, int coefficients, double x) {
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

    Local at(double a, double z) const {
        return local(a, locate(warp, warps, z), locate(link, links, fma(b, z, a)), z, 0);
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
template <class Table> double find_intercept(const Model<Table>& row, double reach) {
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

inline double integral(const Cubic& cubic, const double* moments) {
    return cubic.c[0] * moments[0] + cubic.c[1] * moments[1] + cubic.c[2] * moments[2] + cubic.c[3] * moments[3];
}

// `second` is a packed lower triangle.
template <class Table, class Vector> bool sum_panels(const Model<Table>& row, double a, Vector first, Vector second) {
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

inline Jet probit_loss(double eta, double y) {
    Jet sum = {};
    #pragma unroll 1
    for (int sign = 1; sign >= -1; sign -= 2) {
        const double share = sign > 0 ? y : 1 - y;
        if (share == 0) continue;
        const Jet side = log_normal_cdf(sign * eta);
        sum.value -= share * side.value, sum.first -= share * sign * side.first;
        sum.second -= share * side.second, sum.third -= share * sign * side.third;
    }
    return sum;
}

// Its scratch has room for VECTORS vectors and a packed triangle. `eta` is NaN if the row cannot be summed.
template <class Vector> struct Expansion {
    const int r;
    const Vector a_x, f_ax, e_x, eta_ax, eta_bx, f_xy;
    double eta, eta_a, eta_aa, inverse, f_aa;

    template <class Table>
    Expansion(const Model<Table>& row, double a, double z, Vector scratch)
        : r(2 + row.warps + row.links), a_x(scratch), f_ax(a_x + r), e_x(f_ax + r), eta_ax(e_x + r), eta_bx(eta_ax + r),
          f_xy(eta_bx + r) {
        for (int i = 0; i < VECTORS * r + r * (r + 1) / 2; ++i) scratch[i] = 0;
        const bool sound = sum_panels(row, a, a_x, f_xy);
        const Local at = row.at(a, z);
        #pragma unroll
        for (int slot = 1; slot < 10; ++slot) {
            const Variable x = row.variable(at, slot);
            if (x.index >= 0)
                e_x[x.index] = x.slope.c[0], eta_ax[x.index] = x.with_a.c[0], eta_bx[x.index] = x.with_b.c[0];
        }
        eta = sound ? at.panel.eta.c[0] : NOT_A_NUMBER, eta_a = at.eta_a.c[0], eta_aa = at.eta_aa.c[0];
        inverse = -1 / a_x[0], f_aa = f_xy[0];
        a_x[0] = -ROOT_TAU, f_xy[0] = row.q * ROOT_TAU;
        for (int x = 0; x < r; ++x) {
            if (x > 0) f_ax[x] = f_xy[x * (x + 1) / 2], f_xy[x * (x + 1) / 2] = 0;
            e_x[x] += eta_a * (a_x[x] *= inverse);
        }
    }

    // The second derivatives of a and of e, where y ≤ x.
    double2 second(int x, int y) const {
        const double both = a_x[x] * a_x[y],
                     direct = eta_ax[x] * a_x[y] + eta_ax[y] * a_x[x] + (y == 1 ? eta_bx[x] : 0);
        const double a_xy = inverse * (f_xy[x * (x + 1) / 2 + y] + f_ax[x] * a_x[y] + f_ax[y] * a_x[x] + f_aa * both);
        return {a_xy, eta_a * a_xy + eta_aa * both + direct};
    }

    double hessian(const Jet& loss, int x, int y) const {
        return loss.second * e_x[x] * e_x[y] + loss.first * second(x, y).y;
    }
};

// The twin of `Contraction` in third.rs. A variable that does not exist has no part in `h`.
struct Contraction {
    Variable variables[10];
    double with_aa[10][2], h[10][10];

    template <class Table, class Lifted> Contraction(const Model<Table>& row, const Local& at, Lifted lifted) {
        const Span link = row.link[at.link_span];
        const double third = 6 * link.curve.c[3];
        #pragma unroll
        for (int u = 0; u < 10; ++u) {
            variables[u] = row.variable(at, u);
            const Cubic spline = link.basis[max(u - 6, 0)].about(at.link_offset);
            const Cubic bend = u == 0   ? Cubic{third}
                               : u == 1 ? Cubic{third}.times_line(at.panel.middle, at.panel.half)
                               : u < 6  ? Cubic{}
                                        : spline.derivative().derivative().in_units(row.b * at.panel.half);
            with_aa[u][0] = bend.c[0], with_aa[u][1] = bend.c[1];
        }
        #pragma unroll 1
        for (int i = 0; i < 100; ++i) {
            const int x = variables[i / 10].index, y = variables[i % 10].index;
            h[i / 10][i % 10] = x < 0 || y < 0 ? 0 : lifted(x, y);
        }
    }

    template <class Visit> void at(double t, double z, double eta, Visit visit) const {
        double slope[10], pulled[10], square = 0, trace = 0, of_link = 0, bent[2] = {};
        for (int u = 0; u < 10; ++u) slope[u] = variables[u].slope.at(t);
        #pragma unroll 1
        for (int u = 0; u < 10; ++u) {
            const double with_a = variables[u].with_a.at(t), with_b = variables[u].with_b.at(t);
            double sum = 0;
            for (int v = 0; v < 10; ++v) sum += h[u][v] * slope[v];
            pulled[u] = sum, square += sum * slope[u], bent[0] += with_a * sum, bent[1] += with_b * sum;
            trace += (with_a * h[0][u] + with_b * h[1][u]) * (u < 2 ? 1 : 2);
            if (u >= 2) of_link += 2 * (with_aa[u][0] + t * with_aa[u][1]) * (h[0][u] + z * h[1][u]);
        }
        const double along = h[0][0] + z * (2 * h[0][1] + z * h[1][1]);
        #pragma unroll 1
        for (int w = 0; w < 10; ++w) {
            const Variable& x = variables[w];
            if (x.index < 0) continue;
            const double third = (with_aa[w][0] + t * with_aa[w][1]) * along + (w == 0   ? of_link
                                                                                : w == 1 ? z * of_link
                                                                                         : 0);
            const double own = w < 2 ? bent[w] : x.with_a.at(t) * pulled[0] + x.with_b.at(t) * pulled[1];
            visit(x.index, third, third - eta * (trace * slope[w] + 2 * own) + (eta * eta - 1) * square * slope[w]);
        }
    }
};

// The twin of `contract` in third.rs, for R variables and a packed `h`.
template <int R, class Table>
void contract(const Model<Table>& row, double a, double z, const Expansion<double*>& at, const Jet& loss,
              const double* h, double* sums) {
    const auto packed = [&](int x, int y) { return h[max(x, y) * (max(x, y) + 1) / 2 + min(x, y)]; };
    const auto second = [&](int x, int y) { return at.second(max(x, y), min(x, y)); };
    // h times the slopes of a and of e, and times the total slopes of F_a and of η_a.
    double h_a[R] = {}, h_e[R] = {}, h_f[R] = {}, h_eta[R] = {};
    double h_aa = 0, square = 0, trace_a = 0, trace_e = 0;
    const auto m_f = [&](int x) { return at.f_aa * at.a_x[x] + at.f_ax[x]; };
    const auto m_eta = [&](int x) { return at.eta_aa * at.a_x[x] + at.eta_ax[x]; };
    #pragma unroll 1
    for (int x = 0; x < R; ++x) {
        #pragma unroll 1
        for (int y = 0; y < R; ++y) {
            const double entry = packed(x, y);
            h_a[x] += entry * at.a_x[y], h_e[x] += entry * at.e_x[y], h_f[x] += entry * m_f(y),
                h_eta[x] += entry * m_eta(y);
            trace_a += entry * second(x, y).x, trace_e += entry * second(x, y).y;
        }
        h_aa += h_a[x] * at.a_x[x], square += h_e[x] * at.e_x[x];
    }
    const auto lifted = [&](int x, int y) { return x + y == 0 ? h_aa : x * y == 0 ? h_a[x + y] : packed(x, y); };

    double of_f[R] = {}, of_eta[R] = {};
    const bool sound = row.each_panel(a, 15, 0, [&](const Local& local, float nodes) {
        if (nodes == 0) return;
        const Panel& panel = local.panel;
        const Contraction contraction(row, local, lifted);
        each_node(nodes, [&](double t, double weight) {
            const double z = panel.middle + panel.half * t, eta = panel.eta.at(t);
            const double density = weight * panel.half * exp(row.shift() - 0.5 * (z * z + eta * eta));
            contraction.at(t, z, eta, [&](int x, double, double term) { of_f[x] += density * term; });
        });
    });
    Contraction(row, row.at(a, z), lifted).at(0, z, at.eta, [&](int x, double third, double) { of_eta[x] = third; });

    const double f_in_a = of_f[0], eta_in_a = of_eta[0];
    of_f[0] = h[0] * (1 - row.q * row.q) * ROOT_TAU, of_eta[0] = 0;
    #pragma unroll 1
    for (int x = 0; x < R; ++x) {
        double f = f_in_a * at.a_x[x] + of_f[x] + trace_a * m_f(x);
        double eta = eta_in_a * at.a_x[x] + of_eta[x] + trace_a * m_eta(x), mixed = trace_e * at.e_x[x];
        #pragma unroll 1
        for (int y = 0; y < R; ++y) {
            const double2 both = second(x, y);
            f += 2 * both.x * h_f[y], eta += 2 * both.x * h_eta[y], mixed += 2 * both.y * h_e[y];
        }
        const double sum =
            loss.third * square * at.e_x[x] + loss.second * mixed + loss.first * (eta + at.eta_a * at.inverse * f);
        sums[x] = sound ? sum : NOT_A_NUMBER;
    }
}
