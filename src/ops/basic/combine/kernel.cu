#include "prelude.cuh"

enum Rule : i64 { SUM, MAX, MIN, SAME, FIRST_FAILURE, VERDICT };

struct Place {
    i64 row, group, first;
};

// As `Status::then` in value.rs.
inline Status then(Status earlier, Status later) {
    const bool mendable = earlier.code == Status::NOT_POSITIVE_DEFINITE;
    if (earlier.code == Status::FINE || (mendable && later.code == Status::NOT_FINITE)) return later;
    if (mendable && later.code == earlier.code) earlier.scale = fmax(earlier.scale, later.scale);
    return earlier;
}

// The first run visits the whole total, to clear the groups that it lacks. The others visit only their own.
KERNEL merge(const void* part, const Place* place, const u8* active, void* total, i64 parts, i64 totals, i64 window,
             i64 all, i64 each, i64 fits, i64 fit_stride, i64 grouped, Rule rule, i64 stride) {
    const bool first = place->first;
    const i64 start = grouped ? place->group * each : 0, own = window * each, line = all * each;
    for (i64 i = thread_in_grid(); i < (first ? totals : parts); i += gridDim.x * (i64)THREADS) {
        const i64 to = first ? i : i / own * line + start + i % own, within = to % line - start;
        const i64 from = to / line * own + within;
        if (masked(active, to / fit_stride % fits)) continue;
        if (rule == VERDICT) {
            if (*(const i64*)part >= 0) refuse((u64*)total, *(const i64*)part + place->row * stride);
        } else if (rule == FIRST_FAILURE) {
            Status later = ((const Status*)part)[from], &sum = ((Status*)total)[to];
            if (later.code != Status::FINE) later.block += place->row;
            sum = first ? later : then(sum, later);
        } else {
            const double term = 0 <= within && within < own ? ((const double*)part)[from] : 0;
            double& sum = ((double*)total)[to];
            if (first) sum = term;
            else if (rule == SUM) sum += term;
            else if (rule != SAME && ((rule == MAX ? term > sum : term < sum) || isnan(term))) sum = term;
        }
    }
}
