// One fit's search, for a whole block of threads. record.rs and table.rs describe the fields.
//
// Each thread decides alike, on its own copy of the `Course`, so a function that branches on one may hold a barrier.
#pragma once
#include "prelude.cuh"

#define EACH(i, count) for (i64 i = threadIdx.x; i < (count); i += blockDim.x)

constexpr double TOLERANCE = 1e-5, MAX_ROUNDING = 0.02, TAIL = 0.3;
constexpr double STEEP = 0.5, HOPELESS = 4, LEVEL = 5e-3, DISTINCT = 0.5, GAIN = 1e-3;
constexpr double NEAR = 15, VERY_NEAR = 1;
constexpr int KNOTS = 32, LOGGED = 32;

enum Stage : u32 { IDLE, EXPANDING, STEPPING, CLOSING, ENDED, FAILED, LEFT, HANDED_ON };
enum Runaway : u32 { NONE, SEPARATION, FEW_EVENTS };

struct Settings {
    double constant, rows, unpenalised, groups, null_deviance, null_weight, deviance_unit, floor_ratio;
    double value_error, separated_below, max_edf, longest_step, rival, proxy_error;
    u32 max_steps, spare_guesses, penalties;
    bool has_scale, has_parameter, has_an_event_for_each, is_restart, is_surrogate, is_canonical, is_searching;

    double size_of(double deviance) const { return deviance_unit > 0 ? deviance_unit : deviance; }
};

struct Point {
    double value, profiled, objective, scale, moved, gradient_error, rounding, stall_error;
    Status status;
    Runaway runaway;
    bool converged;
};

struct Slopes {
    double rho, gradient, edf, shrinkage, floor_share;
};

struct Hyperparameter {
    double trial, unit, balance, rival_edf, step;
    u64 returns;
    Slopes best, tried;

    bool is_free_entry() const { return balance == -INFINITE; }
};

struct Bounds {
    double low, high;

    bool is_free() const { return low < high; }
};

struct Taylor {
    double value, slope, curvature;
};

struct Table {
    double first, spacing;
    Taylor knots[KNOTS];

    bool reaches(double x) const {
        const double place = x / spacing - first;
        return (place >= 0 || knots[0].curvature == 0) && (place <= KNOTS - 1 || knots[KNOTS - 1].curvature == 0);
    }

    Taylor at(double x) const {
        const double place = x / spacing - first, h = spacing;
        if (!(place > 0 && place < KNOTS - 1)) {
            const int end = place > 0 ? KNOTS - 1 : 0;
            return {knots[end].value + knots[end].slope * (x - (first + end) * h), knots[end].slope, 0};
        }
        const Taylor left = knots[(int)place], right = knots[(int)place + 1];
        const double t = x / h - (first + (int)place), c1 = left.slope * h, c2 = 0.5 * left.curvature * h * h;
        const double value = right.value - left.value - c1 - c2, slope = right.slope * h - c1 - 2 * c2;
        const double bend = right.curvature * h * h - 2 * c2;
        const double c3 = 10 * value - 4 * slope + 0.5 * bend, c4 = 7 * slope - 15 * value - bend;
        const double c5 = 6 * value - 3 * slope + 0.5 * bend;
        return {left.value + t * (c1 + t * (c2 + t * (c3 + t * (c4 + t * c5)))),
                (c1 + t * (2 * c2 + t * (3 * c3 + t * (4 * c4 + t * 5 * c5)))) / h,
                (2 * c2 + t * (6 * c3 + t * (12 * c4 + t * 20 * c5))) / (h * h)};
    }
};

struct Logged {
    u64 steps;
    double value, steepest;
};

// The part of a search that the ops decide by, and change.
struct Course {
    Stage stage;
    u32 steps, steps_before, rounds, failures, halvings, all_halvings, logged;
    bool has_best, converged, has_anchor, has_slope, has_few_events, waits, has_waited, has_borrowed_slope;
    double wanted, steepest, moved, anchor_deviance;
    Point best;

    bool is_stepping(const Settings& settings) const { return stage == STEPPING && (settings.is_surrogate || !waits); }

    bool stands(const Settings& settings) const {
        const bool beats_rival = best.runaway == NONE && best.value < settings.rival - GAIN;
        return !settings.is_restart || (converged && best.converged && beats_rival);
    }

    bool wants_slope(const Settings& settings) const {
        const bool is_stale = !has_slope || has_few_events;
        return settings.is_surrogate && settings.is_searching && !has_borrowed_slope &&
               moved < (is_stale ? NEAR : VERY_NEAR);
    }
};

struct Search {
    Course course;
    Point tried;
    Settings settings;
    Table saturated;
    Logged log[LOGGED];
};

// The first arguments of a kernel with a block for each fit.
#define RECORDS i64 *state, const Bounds *all_bounds, i64 s, i64 k, i64 p, i64 m

struct Record : Course {
    Search& search;
    const Settings& settings;
    const Bounds* bounds;
    const i64 k;
    Hyperparameter* entries;
    double *best_hessian, *tried_hessian, *correction, *anchor, *slope, *beta_slopes;

    Record(RECORDS)
        : Course(*(Course*)(state + blockIdx.x * s)), search(*(Search*)(state + blockIdx.x * s)),
          settings(search.settings), bounds(all_bounds + blockIdx.x * k), k(k), entries((Hyperparameter*)(&search + 1)),
          best_hessian((double*)(entries + k)), tried_hessian(best_hessian + k * k), correction(tried_hessian + k * k),
          anchor(correction + k * k), slope(anchor + p), beta_slopes(slope + p) {}

    void store() const {
        __syncthreads();
        if (threadIdx.x == 0) search.course = *this;
    }

    bool gives_up(double steepest) const {
        double fall = 0;
        bool is_apart = false;
        EACH(j, k) {
            fall += j < settings.penalties && bounds[j].is_free() ? entries[j].best.gradient : 0;
            is_apart |= fabs(entries[j].best.edf - entries[j].rival_edf) > DISTINCT;
        }
        fall = block_total(fall), is_apart = __syncthreads_or(is_apart);
        const bool is_running_away = best.runaway != NONE && (settings.is_restart || fall > STEEP);
        const double excess = best.value - settings.rival;
        const bool is_hopeless = !is_apart || steepest < LEVEL || excess > HOPELESS * k;
        return is_running_away || (settings.is_restart && excess > -GAIN && is_hopeless);
    }
};
