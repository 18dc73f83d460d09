// The twin of mod.rs, which gives the reasons.
#include "record.cuh"

constexpr double SURROGATE_ERROR = 1e-3, TRUST_RADIUS = 0.5, TAU = 6.283185307179586, EPSILON = 0x1p-52;

struct Penalty {
    double size, trace, drift, log_det, rank;
};

struct Pair {
    double coupling, square;
};

inline double likeliest_scale(const Search& search, double objective, double& curvature) {
    double scale = objective / (search.settings.rows - search.settings.unpenalised);
    for (int i = 0; i < 100; ++i) {
        const Taylor at = search.saturated.at(log(scale));
        curvature = fabs(objective / scale - 2 * at.curvature);
        const double step = (objective / scale + search.settings.unpenalised + 2 * at.slope) / curvature;
        scale *= exp(isnan(step) ? step : fmin(fmax(step, -1.0), 1.0));
        if (fabs(step) < 1e-8) break;
    }
    return scale;
}

KERNEL __launch_bounds__(THREADS)
    assemble(RECORDS, const double* objectives, const u8* converged, const Status* statuses, const double* log_det,
             const double* first, const double* second, const double* theta_slope, const double* theta_curvature,
             const double* distances, const double* penalty_log_det, const double* penalty_gradient,
             const double* penalty_hessian, const double* sizes, const double* drifts, const double* couplings,
             const double* squares, const double* variances, const double* level_edf, i64 d) {
    Record record(state, all_bounds, s, k, p, m);
    if (!record.is_stepping(record.settings)) return;
    const Settings settings = record.settings;
    Hyperparameter* const entries = record.entries;
    const i64 fit = blockIdx.x, lambdas = m + d;
    const double objective = objectives[fit], positive = settings.has_scale ? fmax(objective, 1e-290) : objective;
    double curvature = INFINITE;
    const double scale = settings.has_scale ? likeliest_scale(record.search, positive, curvature) : 1;
    const double place = settings.has_parameter ? entries[lambdas].trial : log(scale);
    const Taylor saturated = record.search.saturated.at(place);
    const double profiled = positive / scale - 2 * saturated.value - settings.unpenalised * log(TAU * scale);

    const auto precision = [&](i64 j) { return entries[j].unit * exp(entries[j].trial); };
    const auto penalty = [&](i64 j) -> Penalty {
        const i64 own = j < m ? fit * m + j : fit * d + j - m;
        if (j < m)
            return {first[3 * own], first[3 * own + 1], first[3 * own + 2], penalty_log_det[own],
                    penalty_gradient[own]};
        if (level_edf) return {sizes[own], 1, drifts[own] + level_edf[own], 0, level_edf[own] + 1};
        const double factor = precision(j);
        return {factor * sizes[own], factor * variances[own * d + j - m], factor * drifts[own],
                settings.groups * log(factor), settings.groups};
    };
    const auto pair = [&](i64 j, i64 l) -> Pair {
        if ((j < m) != (l < m)) return {};
        const i64 own = j < m ? (fit * m + j) * m + l : (fit * d + j - m) * d + l - m;
        if (j < m) return {second[2 * own], second[2 * own + 1] + penalty_hessian[own]};
        if (level_edf) return {-0.5 * couplings[own], -squares[own]};
        return {precision(l) * (precision(j) * couplings[own]), precision(l) * (precision(j) * squares[own])};
    };

    double conditioning = 0, penalties_log_det = 0, gradients = 0, edf = 0;
    EACH(i, k * k) {
        const i64 j = (u32)i / (u32)k, l = i - j * k;
        Hyperparameter& entry = entries[j];
        double bend = 0;
        if (j < lambdas && l < lambdas) {
            const Penalty own = penalty(j);
            const Pair both = pair(j, l);
            double diagonal = 0;
            if (j == l) {
                const double ratio = fabs(own.trace) * exp(entry.balance - entry.trial);
                const double shrinkage = own.size > 0 ? fmin(fmax(both.coupling / own.size, 0.0), 1.0) : 0;
                const double gradient = 0.5 * (own.size / scale + own.trace + own.drift - own.rank);
                const double left = entry.is_free_entry() ? INFINITE : own.rank - own.trace;
                entry.tried = {entry.trial, gradient, left, shrinkage, settings.floor_ratio * ratio};
                conditioning += ratio, penalties_log_det += own.log_det, gradients += gradient;
                edf += j < m ? own.rank - own.trace : 0;
                diagonal = own.size / scale + own.trace + own.drift * (1 - 2 * shrinkage);
                if (j >= m && level_edf) diagonal = entry.is_free_entry() ? 0 : fmax(-2 * gradient, 0.0);
            }
            const double through_scale = own.size / scale * (penalty(l).size / scale) / curvature;
            bend = 0.5 * (diagonal - 2 * both.coupling / scale - both.square - through_scale);
        } else if (j >= lambdas && l >= lambdas) {
            const auto unit = [&](i64 j) { return entries[j].unit == 0 ? 1 : entries[j].unit; };
            const i64 own = fit * (k - lambdas) + j - lambdas;
            bend = unit(j) * unit(l) * theta_curvature[own * (k - lambdas) + l - lambdas];
            bend -= settings.has_parameter ? saturated.curvature : 0;
            if (j == l) {
                entry.tried = {entry.trial, unit(j) * theta_slope[own] - (settings.has_parameter ? saturated.slope : 0),
                               INFINITE};
                gradients += entry.tried.gradient;
            }
        }
        record.tried_hessian[i] = bend;
    }
    conditioning = block_total(conditioning), penalties_log_det = block_total(penalties_log_det);
    gradients = block_total(gradients), edf = block_total(edf);

    const double value = 0.5 * (profiled + log_det[fit] - penalties_log_det + settings.constant);
    Status status = statuses[fit];
    if (status.code == Status::FINE && !isfinite(value + objective + gradients)) status = {Status::NOT_FINITE};
    const bool is_beyond = status.code == Status::FINE && !record.search.saturated.reaches(place) && !record.has_waited;
    const double distance = settings.is_surrogate && distances ? fabs(distances[fit]) : 0,
                 moved = sqrt(distance / scale);
    const bool is_trusted = !is_beyond && distance < TRUST_RADIUS * TRUST_RADIUS * settings.null_weight;
    if (threadIdx.x == 0)
        record.search.tried = {value,
                               profiled,
                               objective,
                               scale,
                               moved,
                               is_trusted || !settings.is_surrogate ? SURROGATE_ERROR * moved : INFINITE,
                               EPSILON * conditioning,
                               settings.floor_ratio * conditioning,
                               status,
                               objective < settings.separated_below ? SEPARATION
                               : edf > settings.max_edf             ? FEW_EVENTS
                                                                    : NONE,
                               converged[fit] != 0};
    record.waits = is_beyond, record.has_waited = false, record.wanted = place;
    record.store();
}
