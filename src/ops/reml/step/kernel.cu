// The twin of policy.rs, which gives the reasons. A thread keeps to the same hyperparameters throughout, so only the
// matrices and the scratch need barriers.
#include "jacobi.cuh"
#include "record.cuh"

constexpr u32 MAX_HALVINGS = 20, MAX_HALVINGS_IN_ALL = 60, FEW_HALVINGS = 6, MAX_RETURNS = 2;
constexpr double MAX_STALL_ERROR = 0.25, LEAST_CURVATURE = 1e-4, UNFINISHED = 0.02, SHORT = 0.01;

struct Newton : Record {
    double* scratch;

    bool advance() {
        const Point tried = search.tried;
        const bool is_sound = tried.status.code == Status::FINE;
        const u32 guesses = has_best ? 2 : 1 + settings.spare_guesses;
        if (!(is_sound && tried.converged) && !settings.is_surrogate && failures + 1 < guesses)
            return ++failures, false;
        failures = 0;
        if (is_sound && (!has_best || is_improved(tried))) {
            if (has_best) learn(), ++steps;
            return accept(tried), true;
        }
        if (has_best) halve();
        else stage = FAILED;
        return false;
    }

    bool is_improved(const Point& tried) const {
        const double rounding =
            1e-8 + 1e-11 * fabs(best.value) + fmin(best.rounding + settings.value_error, MAX_ROUNDING);
        const double rise = tried.value - best.value;
        if (fabs(rise) > rounding) return rise < 0;
        double before = 0, after = 0;
        EACH(j, k)
        before += entries[j].best.gradient * entries[j].step, after += entries[j].tried.gradient * entries[j].step;
        return fabs(block_total(after)) < fabs(block_total(before));
    }

    void learn() {
        double *const step = scratch, *const rest = scratch + k;
        bool is_long = false;
        EACH(j, k) step[j] = entries[j].tried.rho - entries[j].best.rho, is_long |= fabs(step[j]) > 1.5;
        if (__syncthreads_or(is_long)) {
            EACH(i, k * k) correction[i] = 0;
            return;
        }
        double along = 0, terms = 0;
        EACH(j, k) {
            double explained = 0;
            #pragma unroll 4
            for (i64 l = 0, i = j * k; l < k; ++l, ++i)
                explained += (0.5 * (best_hessian[i] + tried_hessian[i]) + correction[i]) * step[l];
            rest[j] = entries[j].tried.gradient - entries[j].best.gradient - explained;
            along += rest[j] * step[j], terms += fabs(rest[j] * step[j]);
        }
        along = block_total(along), terms = block_total(terms);
        if (fabs(along) > 0.2 * terms)
            EACH(i, k * k) correction[i] += rest[(u32)i / (u32)k] * rest[(u32)i % (u32)k] / along;
    }

    void accept(const Point& tried) {
        best = tried, has_best = true;
        EACH(j, k) entries[j].best = entries[j].tried;
        EACH(i, k * k) best_hessian[i] = tried_hessian[i];
        __syncthreads();
        bool any_stranded = false;
        steepest = 0;
        EACH(j, k) if (!is_pressed(j)) steepest = fmax(steepest, steepness(j)), any_stranded |= is_stranded(j);
        steepest = block_max(steepest), any_stranded = __syncthreads_or(any_stranded);
        logged = min(logged + 1, (u32)LOGGED);
        if (threadIdx.x == 0) search.log[logged - 1] = {steps, best.value, steepest};

        const double tolerance = fmax(TOLERANCE, fmin(best.rounding, MAX_ROUNDING));
        const bool is_level = steepest <= fmax(tolerance, best.gradient_error) && !any_stranded;
        if (is_level || best.gradient_error == INFINITE || steps == settings.max_steps)
            return end(steepest <= tolerance);
        if (!settings.is_surrogate && gives_up(steepest)) return end(false);
        choose_step();
        EACH(j, k) if (!is_pressed(j) && is_stranded(j)) {
            ++entries[j].returns;
            entries[j].step = log(entries[j].best.edf / fmin(wanted_edf(j), TAIL));
        }
        try_along(0);
        bool is_short = true;
        EACH(j, k) is_short &= entries[j].step * entries[j].step < fmin(SHORT * best.moved, 1.0);
        if (__syncthreads_and(is_short) && best.moved > UNFINISHED && best.runaway == NONE)
            stage = ENDED, converged = false, ++steps;
    }

    void halve() {
        ++all_halvings;
        const double error = fmin(best.stall_error, MAX_STALL_ERROR);
        const u32 most = steepest <= error || best.moved > 1 ? FEW_HALVINGS : MAX_HALVINGS;
        if (halvings + 1 >= most || all_halvings == MAX_HALVINGS_IN_ALL) end(steepest <= fmax(error, 100 * TOLERANCE));
        else try_along(halvings + 1);
    }

    void try_along(u32 count) {
        halvings = count;
        EACH(j, k) {
            const double trial = entries[j].best.rho + entries[j].step / (1u << count);
            entries[j].trial = trial < bounds[j].low ? bounds[j].low : trial > bounds[j].high ? bounds[j].high : trial;
        }
        if (!settings.has_parameter || k == 0) return;
        __syncthreads();
        wanted = entries[k - 1].trial, waits = !search.saturated.reaches(wanted);
    }

    void end(bool is_level) {
        bool is_held_back = false;
        EACH(j, k) {
            const Slopes& own = entries[j].best;
            is_held_back |=
                bounds[j].is_free() && own.rho == bounds[j].low && own.gradient > 0 && steepness(j) > 100 * TOLERANCE;
            entries[j].trial = own.rho;
        }
        is_held_back = __syncthreads_or(is_held_back);
        converged = is_level && !is_held_back && best.rounding <= MAX_ROUNDING, stage = ENDED;
    }

    // If no eigenvalue needs to be raised, elimination gives the same step in a tenth of the time. The lower triangle
    // of `both` is the matrix's, and the upper, with `lowered` for its diagonal, is that of the matrix less the least
    // curvature.
    bool solve_if_convex(const double* matrix, double* both, double* right, double* lowered) const {
        const int size = k, own = threadIdx.x;
        if (size > THREADS) return false;
        EACH(i, k * k) both[i] = matrix[i];
        if (own < size) lowered[own] = matrix[own * (size + 1)] - LEAST_CURVATURE;
        for (int j = 0; j < size; ++j) {
            __syncthreads();
            if (!(lowered[j] > 0)) return __syncthreads(), false;
            const double inverses[2] = {1 / both[j * (size + 1)], 1 / lowered[j]};
            for (int i = own; i < size * size; i += THREADS) {
                const int row = i / size, column = i - row * size;
                if (min(row, column) <= j) continue;
                const double above = both[j * size + row] * both[j * size + column] * inverses[1];
                both[i] -= column > row ? above : both[row * size + j] * both[column * size + j] * inverses[0];
                if (row == column) lowered[row] -= above;
            }
        }
        __syncthreads();
        double x = own < size ? right[own] : 0;
        for (int j = 0; j < size; ++j) {
            if (own == j) lowered[j] = x / both[j * (size + 1)];
            __syncthreads();
            if (own > j && own < size) x -= both[own * size + j] * lowered[j];
        }
        for (int j = size - 1; j >= 0; --j) {
            if (own == j) right[j] = x / both[j * (size + 1)];
            __syncthreads();
            if (own < j) x -= both[j * size + own] * right[j];
        }
        return true;
    }

    // A ρ that is not to move has a `unit` of 0, and a row of the identity.
    void choose_step() {
        double *const matrix = scratch, *const vectors = matrix + k * k, *const unit = vectors + k * k;
        double *const scaled = unit + k, *const parts = scaled + k, *const turns = parts + k;
        const double limit = settings.longest_step;
        const auto corrected = [&](i64 i) { return best_hessian[i] + correction[i]; };
        EACH(j, k) {
            const double gradient = entries[j].best.gradient, curvature = fabs(corrected(j * (k + 1)));
            const bool moves = !is_pressed(j) && !(fmax(fabs(gradient), curvature) < 0.5 * TOLERANCE);
            unit[j] = moves ? sqrt(fmax(curvature, 0.1 * fabs(gradient))) : 0;
            scaled[j] = moves ? -gradient / unit[j] : 0;
        }
        __syncthreads();
        bool is_stray = false;
        EACH(i, k * k) {
            const u32 j = (u32)i / (u32)k, l = i - j * k;
            matrix[i] = unit[j] && unit[l] ? corrected(max(j, l) * k + min(j, l)) / (unit[j] * unit[l]) : j == l;
            is_stray |= !isfinite(matrix[i]);
        }
        if (!__syncthreads_or(is_stray) && !solve_if_convex(matrix, vectors, scaled, parts)) {
            diagonalise(matrix, vectors, turns, k);
            EACH(i, k) {
                double part = 0;
                for (int j = 0; j < k; ++j) part += vectors[j * k + i] * scaled[j];
                parts[i] = part / fmax(fabs(matrix[i * (k + 1)]), LEAST_CURVATURE);
            }
            __syncthreads();
            EACH(j, k) {
                double sum = 0;
                for (int i = 0; i < k; ++i) sum += vectors[j * k + i] * parts[i];
                scaled[j] = sum;
            }
        }

        const auto newton = [&](i64 j) { return unit[j] ? scaled[j] / unit[j] : 0; };
        const auto clipped = [&](i64 j) { return fmin(fmax(newton(j), -limit), limit); };
        double along = 0, longest = limit;
        EACH(j, k) along += clipped(j) * entries[j].best.gradient, longest = fmax(longest, fabs(newton(j)));
        const bool is_uphill = block_total(along) >= 0;
        if (is_uphill) longest = block_max(longest);
        EACH(j, k) {
            const double gradient = entries[j].best.gradient, decay = corrected(j * (k + 1)) / -gradient;
            double step = is_uphill ? newton(j) * (limit / longest) : clipped(j);
            if (unit[j] && entries[j].best.edf < TAIL && gradient < 0 && decay >= 0.5 && decay < 1.5)
                step = fmax(step, log(gradient / (-0.2 * TOLERANCE)));
            entries[j].step = step;
        }
    }

    bool is_pressed(i64 j) const {
        return entries[j].best.rho == (entries[j].best.gradient < 0 ? bounds[j].high : bounds[j].low);
    }

    double steepness(i64 j) const { return fabs(entries[j].best.gradient) / fmax(best_hessian[j * (k + 1)], 1.0); }

    double wanted_edf(i64 j) const { return 2 * entries[j].best.gradient / entries[j].best.edf; }

    bool is_stranded(i64 j) const {
        const Slopes& own = entries[j].best;
        const bool rises = own.gradient > 1e-10 && own.edf > 0 && wanted_edf(j) > 1e-3;
        return rises && 10 * own.edf < fmin(wanted_edf(j), TAIL) && entries[j].returns < MAX_RETURNS;
    }
};

// Each fit has `global` doubles of the workspace, or else its scratch is in shared memory.
KERNEL __launch_bounds__(THREADS)
    advance(RECORDS, double* __restrict__ beta, const double* __restrict__ solution, const double* __restrict__ slopes,
            double* value, double* steepest, double* workspace, i64 global, i64 t) {
    extern __shared__ double shared[];
    const i64 fit = blockIdx.x;
    Newton newton{{state, all_bounds, s, k, p, m}, global ? workspace + fit * global : shared};
    const bool is_accepted = newton.is_stepping(newton.settings) && newton.advance();
    newton.store();
    const bool is_shown = is_accepted && !newton.settings.is_restart;
    if (threadIdx.x == 0)
        value[fit] = is_shown ? newton.best.value : NOT_A_NUMBER,
        steepest[fit] = is_shown ? newton.steepest : NOT_A_NUMBER;
    if (!is_accepted) return;
    #pragma unroll 8
    EACH(i, t) beta[fit * t + i] = solution[fit * t + i];
    #pragma unroll 8
    EACH(i, m * p) newton.beta_slopes[i] = slopes[fit * m * p + i];
}
