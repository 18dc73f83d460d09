// A thread for each row keeps that row's best atoms, in order, where they are to be returned.
#include "scores.cuh"

KERNEL __launch_bounds__(ROWS)
    best_atoms(const double* x, const double* atoms, i64* best, double* kept, i64 n, i64 m, i64 keep, i64 absolute) {
    extern __shared__ __align__(16) double shared[];
    const Scores scores = {shared};
    const i64 row0 = blockIdx.x * (i64)ROWS, row = row0 + threadIdx.x;
    best += row * keep, kept += row * keep;
    const auto merit = [&](double score) { return absolute ? fabs(score) : score; };
    i64 count = 0;
    // What a newcomer has to beat. While there is room, it is NaN.
    double bar = NOT_A_NUMBER;
    for (i64 first = 0; first < m; first += VECTORS) {
        const int width = min(m - first, (i64)VECTORS);
        scores.find(x, n, row0, atoms + first * Q, width);
        if (row >= n) continue;
        // Marking the few contenders first keeps a warp's threads together.
        u64 contenders = 0;
        #pragma unroll
        for (int j = 0; j < VECTORS; ++j)
            contenders |= (u64)(j < width && !(merit(scores(threadIdx.x, j)) <= bar)) << j;
        for (; contenders; contenders &= contenders - 1) {
            const int j = __ffsll(contenders) - 1;
            const double score = scores(threadIdx.x, j);
            if (isnan(score) || merit(score) <= bar) continue;
            i64 place = count < keep ? count++ : keep - 1;
            for (; place > 0 && merit(kept[place - 1]) < merit(score); --place)
                kept[place] = kept[place - 1], best[place] = best[place - 1];
            kept[place] = score, best[place] = first + j;
            if (count == keep) bar = merit(kept[keep - 1]);
        }
    }
    for (; row < n && count < keep; ++count) kept[count] = NOT_A_NUMBER, best[count] = -1;
}
