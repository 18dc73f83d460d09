// A warp for each slot, whose lanes share out the tied events.
#include "prelude.cuh"

KERNEL sum_ties(const int* ties, const double* masses, const double* totals, const u8* active, const double* leverages,
                const double* own_forms, const double* cross_forms, double* logs, double* hazards, double* own,
                double* cross, double* pulls, i64 slots) {
    const i64 fit = blockIdx.z, slot = thread_in_grid() / 32;
    if (slot >= slots || masked(active, fit)) return;
    const bool is_second = slot > 0 && ties[slot - 1] > 1;
    const i64 first = slot - is_second, count = ties[first], second = min(first + (count > 1), slots - 1);
    const auto at = [&](const double* values, i64 place) { return values ? values[fit * slots + place] : 0; };
    double sums[5] = {};
    for (i64 k = threadIdx.x % 32; k < count; k += 32) {
        const double b = (double)k / count, a = 1 - b, mixed = a * at(totals, first) + b * at(totals, second);
        const double total = mixed > 0 ? mixed : NOT_A_NUMBER;
        const double form =
            a * a * at(own_forms, first) + 2 * a * b * at(cross_forms, first) + b * b * at(own_forms, second);
        const double pull = 2 * form / total - (a * at(leverages, first) + b * at(leverages, second));
        const double share = is_second ? b : a, mass = share * masses[first] / count, square = mass / total / total;
        sums[0] += mass * log(total), sums[1] += mass / total;
        sums[2] += share * square, sums[3] += (1 - share) * square, sums[4] += pull * square;
    }
    double* const outputs[] = {logs, hazards, own, cross, pulls};
    #pragma unroll
    for (int i = 0; i < 5; ++i) {
        const double sum = lane_sum(sums[i]);
        if (outputs[i] && threadIdx.x % 32 == 0) outputs[i][fit * slots + slot] = sum;
    }
}
