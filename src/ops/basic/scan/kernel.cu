// A thread for each column of each run. The runs' totals are scanned in place by the same two kernels.
#include "prelude.cuh"

constexpr int RUN = 32;

#define LEVEL const double *from, const u8 *heads, const u8 *active, i64 count, i64 width, i64 reverse

struct Run {
    i64 runs, run, column;

    Run(i64 count, i64 width)
        : runs((count + RUN - 1) / RUN), run(thread_in_grid() / width), column(thread_in_grid() % width) {}

    // Calls `visit` with each element's index and the sum up to it. Returns whether the sum began again.
    template <class Visit> bool add(double sum, LEVEL, Visit visit) const {
        bool has_restart = false;
        for (i64 place = run * RUN; place < min(count, (run + 1) * RUN); ++place) {
            const bool restarts = place > 0 && heads && heads[reverse ? count - place : place];
            const i64 index = (blockIdx.z * count + (reverse ? count - 1 - place : place)) * width + column;
            sum = (restarts ? 0 : sum) + from[index], has_restart |= restarts;
            visit(index, sum);
        }
        return has_restart;
    }
};

KERNEL sum_runs(LEVEL, double* totals, u8* has_restart) {
    const Run own(count, width);
    if (own.run >= own.runs || masked(active, blockIdx.z)) return;
    double total = 0;
    const bool restarts = own.add(0, from, heads, active, count, width, reverse, [&](i64, double sum) { total = sum; });
    totals[(blockIdx.z * own.runs + own.run) * width + own.column] = total;
    if (own.column == 0) has_restart[own.run] = restarts;
}

KERNEL write_sums(LEVEL, const double* carries, double* to) {
    const Run own(count, width);
    if (own.run >= own.runs || masked(active, blockIdx.z)) return;
    const double carry = own.run > 0 ? carries[(blockIdx.z * own.runs + own.run - 1) * width + own.column] : 0;
    own.add(carry, from, heads, active, count, width, reverse, [&](i64 index, double sum) { to[index] = sum; });
}
