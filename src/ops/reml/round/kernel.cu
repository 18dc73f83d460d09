// The twin of mod.rs, which gives the reasons.
#include "record.cuh"

constexpr u32 MAX_ROUNDS = 16;
constexpr double CLOSE = 1e-2, FEW = 1000, ROUGH = 0.01, NULL_SLACK = 0.2, SAME = 1e-6, ROUNDING = 1e-15;

inline Stage next_round(Course& course) {
    course.has_borrowed_slope = false;
    return course.rounds < MAX_ROUNDS ? EXPANDING : LEFT;
}

// βᵀSβ, with a warp for some rows of the root together, since each waits for memory.
inline double penalty_at(const double* root, const double* beta, i64 r, i64 p) {
    constexpr int ROWS = 5;
    double total = 0;
    for (i64 top = threadIdx.x / 32 * ROWS; top < r; top += blockDim.x / 32 * ROWS) {
        double sums[ROWS] = {};
        #pragma unroll 2
        for (int j = threadIdx.x % 32; j < (int)p; j += 32)
            #pragma unroll
            for (int i = 0; i < ROWS; ++i) sums[i] += __ldg(root + min(top + i, r - 1) * p + j) * beta[j];
        #pragma unroll
        for (int i = 0; i < ROWS; ++i)
            if (const double sum = lane_sum(sums[i]); threadIdx.x % 32 == 0 && top + i < r) total += sum * sum;
    }
    return block_total(total);
}

KERNEL __launch_bounds__(1024)
    judge(RECORDS, double* beta, const u8* expanding, const double* pilot_beta, const double* guesses,
          const double* root, const double* deviance, const double* objectives, const double* slope,
          double* pilot_slope, i64 spares, i64 r) {
    Record record(state, all_bounds, s, k, p, m);
    const i64 fit = blockIdx.x;
    beta += fit * p;
    if (expanding[fit] && record.stage == EXPANDING) {
        const bool has_spare = record.failures < record.settings.spare_guesses;
        const double objective = objectives[fit], null = record.settings.null_deviance;
        const double before = record.has_anchor
                                  ? record.anchor_deviance + penalty_at(root + fit * r * p, record.anchor, r, p)
                              : has_spare ? null + NULL_SLACK * record.settings.size_of(null)
                                          : INFINITE;
        EACH(i, p) beta[i] = pilot_beta[fit * p + i];
        ++record.rounds, record.has_best = false;
        if (isfinite(objective) && objective <= before + 1e-9 * fabs(record.settings.size_of(before))) {
            if (record.wants_slope(record.settings)) {
                EACH(i, p) record.slope[i] = slope[fit * p + i];
                record.has_slope = true;
            }
            record.has_anchor = true, record.anchor_deviance = deviance[fit];
            record.stage = STEPPING, record.steps_before = record.steps;
            record.failures = record.all_halvings = 0;
            EACH(i, p) record.anchor[i] = beta[i];
            EACH(j, k) record.entries[j].returns = 0;
            EACH(i, k * k) record.correction[i] = 0;
        } else if (record.has_anchor) {
            const double overshoot =
                log1p((objective - record.anchor_deviance) / record.settings.size_of(record.anchor_deviance));
            const double kept = isfinite(overshoot) ? 0.5 / fmax(0.25 * overshoot, 1.0) : 0.25;
            EACH(i, p) beta[i] = record.anchor[i] + kept * (beta[i] - record.anchor[i]);
            record.stage = next_round(record);
        } else if (has_spare && record.failures < spares) {
            EACH(i, p) beta[i] = guesses[(fit * spares + record.failures) * p + i];
            ++record.failures, record.stage = next_round(record);
        } else {
            record.stage = LEFT;
        }
        record.store();
    }
    EACH(i, p) pilot_slope[fit * p + i] = record.slope[i];
}

inline bool has_arrived(const Record& record, double tolerance) {
    const Settings& settings = record.settings;
    const Point& best = record.best;
    const bool has_sloped = record.wants_slope(settings);
    const double reach = !settings.has_an_event_for_each ? ROUGH : record.has_few_events ? 0 : CLOSE;
    const double fall = best.moved * best.moved * best.scale / settings.size_of(record.anchor_deviance);
    const bool is_exact = settings.is_searching ? has_sloped && fall <= tolerance : fall <= ROUNDING;
    const bool is_still =
        record.steps == record.steps_before && (record.converged || record.steps == settings.max_steps);
    return ((has_sloped || record.has_borrowed_slope) && best.moved < reach && record.converged) ||
           (is_exact && is_still);
}

inline bool is_abandoned(const Record& record) {
    const Point& best = record.best;
    return (best.runaway != NONE && best.moved < NEAR && record.has_slope) ||
           (best.moved < 0.5 && record.gives_up(0.05 * best.moved));
}

inline Stage stage_after_steps(Record& record, double tolerance) {
    const Settings& settings = record.settings;
    if (record.stage != ENDED) return record.stage == FAILED && !settings.is_surrogate ? FAILED : LEFT;
    if (record.best.moved < settings.proxy_error && !record.waits) {
        record.has_borrowed_slope = record.wants_slope(settings);
        return HANDED_ON;
    }
    if (settings.is_surrogate && (record.waits || !has_arrived(record, tolerance))) {
        if (record.waits || !is_abandoned(record)) {
            record.moved = record.best.moved;
            record.has_few_events = settings.null_weight / record.best.scale < FEW;
            return next_round(record);
        }
        record.converged = false;
    }
    const bool is_unmoved = settings.is_surrogate && settings.is_searching && record.best.moved < SAME;
    return settings.is_canonical && record.stands(settings) && !is_unmoved ? CLOSING : ENDED;
}

KERNEL __launch_bounds__(THREADS) end_round(RECORDS, double* beta, const u8* expanding, const i64* __restrict__ stepped,
                                            const double* stepped_beta, i64 coefficients, double tolerance) {
    const i64 fit = blockIdx.x;
    const Stage before = ((const Course*)(state + fit * s))->stage;
    __syncthreads();
    #pragma unroll 8
    EACH(i, s) state[fit * s + i] = stepped[fit * s + i];
    EACH(i, coefficients) beta[fit * coefficients + i] = stepped_beta[fit * coefficients + i];
    __syncthreads();
    if (!expanding[fit] || (before != STEPPING && before != CLOSING)) return;
    Record record(state, all_bounds, s, k, p, m);
    record.stage = before == CLOSING ? ENDED : stage_after_steps(record, tolerance);
    record.store();
}
