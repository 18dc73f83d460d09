// The twin of group.rs. A warp takes each group, and its lanes share out the rows. All else is the same in every lane.
#include "family.cuh"
#include "hermite.cuh"
#include "moments.cuh"
#include "walls.cuh"

constexpr int EFFECTS = 3, MAX_RANK = 9, MAX_TRIALS = 200, FINER = 3;
constexpr double SETTLED = 1e-9, DEPENDENT = 1e-10, NEGLIGIBLE = 1e-30, PROBE = 5, SKEWED = 3;

#define FOR(i, count) for (int i = 0; i < (count); ++i)
#define EACH_ROW(i) for (i64 i = first + lane; i < end; i += 32)

struct Point {
    double at[EFFECTS];

    double dot(const Point& other) const { return at[0] * other.at[0] + at[1] * other.at[1] + at[2] * other.at[2]; }
};

struct Group {
    Columns columns;
    const double *eta, *scaled;
    i64 first, end, t;
    Moments layout;
    int lane;
    // The mode, the factor of the precision there, and the objective.
    Point centre;
    double root[EFFECTS][EFFECTS], peak;
    // The rule: its nodes in NODES, those of the first effect, its points, and its integral over Laplace's.
    int base, size, along, count;
    double integral;
    // Any walls, on the line of the last point that was located.
    bool has_walls;
    int line;
    Point through;
    Walls walls;
    // What takes the sums of the scores to the stand-ins.
    double middle, origin[MAX_RANK], triangle[MAX_RANK][MAX_RANK];

    Point loadings(i64 i) const {
        Point z;
        FOR(a, EFFECTS) z.at[a] = a < layout.effects ? scaled[i * t + a] : 0;
        return z;
    }

    likelihood::Row row(i64 i, const Point& u) const {
        likelihood::Row row = columns.row(eta, i);
        row.eta[0] += loadings(i).dot(u);
        return row;
    }

    __noinline__ Terms terms(i64 i, const Point& u) const {
        const likelihood::Row own = row(i, u);
        if (own.prior == 0) return {};
        const likelihood::Derivatives found = weighted_derivatives(own, OBSERVED);
        return {weighted_deviance(own.prior, found.deviance), own.prior * found.score[0],
                own.prior * found.observed[0]};
    }

    double place(i64 i) const { return eta[columns.fit * columns.n + i] + loadings(i).dot({{1, 1, 1}}); }

    Point substitute_back(Point x) const {
        for (int a = EFFECTS - 1; a >= 0; --a) {
            for (int c = a + 1; c < EFFECTS; ++c) x.at[a] -= root[c][a] * x.at[c];
            x.at[a] /= root[a][a];
        }
        return x;
    }

    void find_mode() {
        Point step{};
        centre = {};
        FOR(trial, MAX_TRIALS) {
            Point u, descent{};
            FOR(a, EFFECTS) u.at[a] = centre.at[a] + step.at[a];
            double objective = 0, gram[EFFECTS][EFFECTS] = {};
            EACH_ROW(i) {
                const Terms found = terms(i, u);
                const Point z = loadings(i);
                objective += found.deviance;
                FOR(a, EFFECTS) {
                    descent.at[a] += found.score * z.at[a];
                    FOR(c, a + 1) gram[a][c] += fmax(found.weight, 0.0) * z.at[a] * z.at[c];
                }
            }
            objective = lane_sum(objective) + u.dot(u);
            if (trial > 0 && !(objective - peak <= 1e-14 * fmin(fabs(objective), fabs(peak)))) {
                FOR(a, EFFECTS) step.at[a] *= 0.5;
                continue;
            }
            FOR(a, EFFECTS) {
                descent.at[a] = lane_sum(descent.at[a]) - u.at[a];
                FOR(c, a + 1) {
                    double rest = lane_sum(gram[a][c]);
                    FOR(b, c) rest -= root[a][b] * root[c][b];
                    root[a][c] = a == c ? sqrt(1 + fmax(rest, 0.0)) : rest / root[c][c];
                }
                FOR(c, a) descent.at[a] -= root[a][c] * descent.at[c];
                descent.at[a] /= root[a][a];
            }
            centre = u, peak = objective, step = substitute_back(descent);
            if (!(descent.dot(descent) > SETTLED)) break;
        }
    }

    Point point_at(const Point& x) const {
        Point u = substitute_back(x);
        FOR(a, EFFECTS) u.at[a] += centre.at[a];
        return u;
    }

    // On the line through `through`, with its slope in the first effect.
    double deviance(double effect, double& slope) const {
        const Point u{{effect, through.at[1], through.at[2]}};
        double sum = 0;
        slope = 0;
        EACH_ROW(i) {
            const Terms found = terms(i, u);
            sum += found.deviance, slope -= 2 * found.score * scaled[i * t];
        }
        slope = lane_sum(slope);
        return lane_sum(sum);
    }

    void look_for_walls() {
        has_walls = false;
        FOR(side, 2) {
            through = point_at({{side ? PROBE : -PROBE, 0, 0}});
            double slope;
            const double fall = (deviance(through.at[0], slope) + through.dot(through) - peak) / (PROBE * PROBE);
            has_walls |= !(fall >= 1 / SKEWED && fall < SKEWED);
        }
    }

    // A point of the rule, as standardised effects and as effects. Returns the logarithm of its weight.
    __noinline__ double locate(int point, Point& x, Point& u) {
        const int place = point % along;
        double log_weight = 0, own = NODES[base + place % size][1];
        x = {};
        for (int a = 1, rest = point / along; a < layout.effects; ++a, rest /= size)
            x.at[a] = NODES[base + rest % size][0], log_weight += NODES[base + rest % size][1];
        if (has_walls && line != point / along) {
            line = point / along, through = point_at(x);
            walls.find(through.at[0], *this);
        }
        x.at[0] = has_walls ? (walls.node(place, along, own) - through.at[0]) * root[0][0] : NODES[base + place][0];
        u = point_at(x);
        return log_weight + own + (has_walls ? log(root[0][0]) : 0);
    }

    // `deviance` is this lane's part.
    double mass(double log_weight, const Point& u, double deviance) const {
        const double mass = exp(log_weight + 0.5 * (peak - lane_sum(deviance) - u.dot(u)));
        return mass > NEGLIGIBLE ? mass : 0;
    }

    // Returns how far the rule that it takes differs from the one before.
    double choose_rule(double tolerance) {
        double last[7], change = 0;
        FOR(i, 7) last[i] = INFINITE;
        base = size = 0;
        const int finer = has_walls ? FINER : 0;
        FOR(rule, RULES - finer) {
            int points = SIZES[rule + finer];
            FOR(a, layout.effects - 1) points *= SIZES[rule];
            if (points > MAX_POINTS) break;
            base += size, size = SIZES[rule], along = SIZES[rule + finer], count = points, line = -1;
            double sums[7] = {}, excess = 0;
            FOR(point, count) {
                Point x, u;
                const double log_weight = locate(point, x, u);
                double deviance = 0, slope = 0, curvature = 0;
                EACH_ROW(i) {
                    const Terms found = terms(i, u);
                    const double z = scaled[i * t];
                    deviance += found.deviance, slope += found.score * z, curvature += found.weight * z * z;
                }
                const double own = mass(log_weight, u, deviance);
                if (has_walls) {
                    slope = lane_sum(slope) - u.at[0], curvature = lane_sum(curvature) + 1;
                    if (own != 0) excess += own * (slope * slope - curvature);
                }
                sums[0] += own;
                FOR(a, EFFECTS) sums[1 + a] += own * x.at[a], sums[4 + a] += own * x.at[a] * x.at[a];
            }
            integral = sums[0], change = 0;
            FOR(i, 7) {
                const double found = i == 0 ? log(integral) : sums[i] / integral;
                change = fmax(change, fabs(found - last[i])), last[i] = found;
            }
            if ((change <= tolerance && fabs(excess) <= tolerance * integral) || !isfinite(last[0])) break;
        }
        return change;
    }

    // A point's share of the posterior, with the sums of its scores, and of its weights times any leverages.
    double visit(int point, const double* leverage, Point& u, double (&sums)[MAX_RANK], double& trace) {
        Point x;
        const double log_weight = locate(point, x, u);
        double deviance = 0;
        trace = 0;
        FOR(k, MAX_RANK) sums[k] = 0;
        EACH_ROW(i) {
            const Terms found = terms(i, u);
            const double distance = place(i) - middle;
            deviance += found.deviance, trace += leverage ? found.weight * leverage[i] : 0;
            FOR(a, layout.effects) {
                double value = found.score * scaled[i * t + a];
                for (int k = a; k < layout.rank; k += layout.effects) sums[k] += value, value *= distance;
            }
        }
        FOR(k, layout.rank) sums[k] = lane_sum(sums[k]);
        trace = lane_sum(trace);
        return mass(log_weight, u, deviance) / integral;
    }

    // The rows of `triangle` are those of the Cholesky factor of the sums' covariance, but with the diagonal inverted.
    void find_stand_ins() {
        middle = 0;
        EACH_ROW(i) middle += place(i);
        middle = lane_sum(middle) / (end - first);
        Point u;
        double sums[MAX_RANK], means[MAX_RANK] = {}, trace;
        visit(count / 2, nullptr, u, origin, trace);
        FOR(k, layout.rank) FOR(l, k + 1) triangle[k][l] = 0;
        FOR(point, count) {
            const double own = visit(point, nullptr, u, sums, trace);
            FOR(k, own == 0 ? 0 : layout.rank) {
                sums[k] -= origin[k], means[k] += own * sums[k];
                FOR(l, k + 1) triangle[k][l] += own * sums[k] * sums[l];
            }
        }
        FOR(k, layout.rank) {
            origin[k] += means[k];
            FOR(l, k + 1) {
                const double whole = triangle[k][l] - means[k] * means[l];
                double rest = whole;
                FOR(b, l) rest -= triangle[k][b] * triangle[l][b];
                triangle[k][l] = l < k ? rest * triangle[l][l] : rest > DEPENDENT * fabs(whole) ? rsqrt(rest) : 0;
            }
        }
    }

    void standardise(double (&sums)[MAX_RANK]) const {
        FOR(k, layout.rank) {
            sums[k] -= origin[k];
            FOR(l, k) sums[k] -= triangle[k][l] * sums[l];
            sums[k] *= triangle[k][k];
        }
    }

    // Adds a point's part of the slopes in the parameters, and of their curvature but for the product of those slopes.
    void add_parameters(const Point& u, double own, double* slopes, double* curvatures) const {
#if PARAMETERS > 0
        double first_order[PARAMETERS] = {}, second_order[PARAMETER_PAIRS] = {};
        EACH_ROW(i) {
            const likelihood::Row at = row(i, u);
            if (at.prior == 0) continue;
            const likelihood::ParameterDerivatives by = likelihood::parameter_derivatives(at);
            FOR(j, PARAMETERS) first_order[j] += 0.5 * at.prior * by.deviance[j];
            FOR(j, PARAMETER_PAIRS) second_order[j] += 0.5 * at.prior * by.curvature[j];
        }
        FOR(j, PARAMETERS) {
            first_order[j] = lane_sum(first_order[j]);
            if (lane == 0) slopes[j] += own * first_order[j];
            FOR(l, j + 1) {
                const double bend = lane_sum(second_order[j * (j + 1) / 2 + l]) - first_order[j] * first_order[l];
                if (lane == 0) curvatures[j * PARAMETERS + l] += own * bend;
            }
        }
#endif
    }
};

KERNEL __launch_bounds__(THREADS)
    integrate(const double* y, const double* weights, const double* shape, const double* eta, const double* scaled,
              const i64* starts, u64* bad_start, const u8* active, const double* leverage, const double* images,
              const double* spreads, double* score, double* weight, double* shift, double* slope, double* loadings,
              double* moments, double* accuracy, double* deviances, double* slopes, double* curvatures, i64 n, i64 t,
              i64 g, i64 effects, i64 rank, i64 parameters, double tolerance) {
    const i64 fit = blockIdx.z, index = thread_in_grid() / 32, own = fit * g + index;
    if (masked(active, fit)) return;
    if (index == 0 && starts[0] != 0) return refuse(bad_start, 0);
    if (index == 0 && starts[g] != n) return refuse(bad_start, g);
    if (index >= g) return;
    const i64 first = starts[index], end = starts[index + 1];
    if ((u64)first > n || (u64)end > n || end < first) return refuse(bad_start, index + ((u64)first <= n));
    const int lane = threadIdx.x % 32;
    const Moments layout{(int)effects, (int)rank};
    Group group{{y, weights, shape, n}, eta, scaled + fit * n * t, first, end, t, layout, lane};
    group.find_mode();
    group.look_for_walls();
    const double change = group.choose_rule(tolerance);
    group.find_stand_ins();
    if (lane == 0)
        deviances[own] = group.peak + 2 * log(group.root[0][0] * group.root[1][1] * group.root[2][2] / group.integral);
    if (lane == 0 && accuracy) accuracy[2 * own] = group.along, accuracy[2 * own + 1] = change;

    score += fit * n, weight += fit * n, loadings += fit * n * t;
    if (slope) slope += fit * n, leverage += fit * n, images += fit * n * t, spreads += own * rank * rank;
    if (moments) moments += own * layout.size();
    slopes += own * parameters, curvatures += own * parameters * parameters;
    EACH_ROW(i) {
        score[i] = weight[i] = 0;
        if (slope) slope[i] = 0;
        FOR(a, t) loadings[i * t + a] = a < rank ? 0 : group.scaled[i * t + a];
    }
    for (int i = lane; i < layout.size() && moments; i += 32) moments[i] = 0;
    FOR(j, lane == 0 ? parameters * parameters : 0) slopes[j / parameters] = curvatures[j] = 0;

    // A row of the moments is a monomial times these values.
    const int traced = 1 + layout.monomials(), width = layout.width();
    double values[2 + EFFECTS * (1 + EFFECTS) + MAX_RANK] = {1}, means[2 + EFFECTS * (1 + EFFECTS) + MAX_RANK] = {};
    FOR(point, group.count) {
        Point u;
        double stand_ins[MAX_RANK], trace;
        const double mass = group.visit(point, leverage, u, stand_ins, trace);
        if (mass == 0) continue;
        group.standardise(stand_ins);
        FOR(k, slope ? rank : 0) FOR(l, rank) trace -= stand_ins[k] * (spreads[k * rank + l] - (k == l)) * stand_ins[l];
        FOR(a, effects) {
            values[1 + a] = u.at[a];
            FOR(c, effects) values[1 + effects * (1 + a) + c] = u.at[a] * u.at[c];
        }
        values[traced] = trace;
        FOR(k, rank) values[traced + 1 + k] = stand_ins[k];
        FOR(i, width) means[i] += mass * values[i];
        for (int i = lane; i < layout.size() && moments; i += 32)
            moments[i] += mass * values[1 + i / width] * values[i % width];
        EACH_ROW(i) {
            const Terms found = group.terms(i, u);
            score[i] += mass * found.score, weight[i] += mass * found.weight;
            FOR(k, rank) loadings[i * t + k] += mass * found.score * stand_ins[k];
            if (!slope) continue;
            const likelihood::Row row = group.row(i, u);
            double h[PAIRS] = {leverage[i]}, moved[PREDICTORS] = {};
            if (row.prior != 0) sum_slopes(row, h, moved);
            double sum = trace * found.score + row.prior * moved[0];
            FOR(k, rank) sum -= 2 * found.weight * images[i * t + k] * stand_ins[k];
            slope[i] += mass * sum;
        }
        if (parameters > 0) group.add_parameters(u, mass, slopes, curvatures);
    }

    for (int i = lane; i < layout.size() && moments; i += 32)
        moments[i] -= i % width ? means[1 + i / width] * means[i % width] : 0;
    EACH_ROW(i) {
        FOR(k, rank)
        loadings[i * t + k] = weight[i] == 0 ? 0 : (loadings[i * t + k] - score[i] * means[traced + 1 + k]) / weight[i];
        if (slope) slope[i] -= means[traced] * score[i];
        double sum = 0;
        FOR(a, effects) sum += group.scaled[i * t + a] * means[1 + a];
        if (shift) shift[fit * n + i] = sum;
    }
    FOR(j, lane == 0 ? parameters : 0) FOR(l, j + 1) {
        curvatures[j * parameters + l] += slopes[j] * slopes[l];
        curvatures[l * parameters + j] = curvatures[j * parameters + l];
    }
}

KERNEL __launch_bounds__(1024) add_groups(const double* parts, const u8* active, double* totals, i64 g, i64 size) {
    add_vectors(parts, active, totals, g, size);
}
