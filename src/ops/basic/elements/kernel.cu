// A thread for each element that is written.
#include "prelude.cuh"

// The element is `to[fit, i, j]`, and comes from row `indices[i]`, or else row `start + i`, of that fit's m.
KERNEL choose(const double* from, const i64* indices, const i64* start, const u8* active, double* to, u64* verdict,
              i64 m, i64 count, i64 width) {
    const i64 fit = blockIdx.z, place = thread_in_grid();
    const bool is_beyond = start && (*start < 0 || *start > m - count);
    if (is_beyond && place == 0) refuse(verdict, 0);
    if (is_beyond || place >= count * width) return;
    const i64 i = place / width, source = start ? *start + i : indices[i];
    if (source < 0 || source >= m) refuse(verdict, i);
    else if (!masked(active, fit)) to[fit * count * width + place] = from[(fit * m + source) * width + place % width];
}

KERNEL concatenate(const double* first, const double* second, const u8* active, double* to, i64 a, i64 b) {
    const i64 fit = blockIdx.z, i = thread_in_grid();
    if (!masked(active, fit) && i < a + b) to[fit * (a + b) + i] = i < a ? first[fit * a + i] : second[fit * b + i - a];
}
