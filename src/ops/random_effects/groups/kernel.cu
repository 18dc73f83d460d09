// Rows sorted by group. Malformed starts are refused, and only ever used within bounds.
#include "design.cuh"

// A tile has `rows` rows of `panel` columns.
#define GROUPS DESIGN, i64 rows, i64 panel, const i64 *starts, u64 *bad_start, const double *z, const u8 *active, i64 g, i64 d

extern __shared__ __align__(16) double tile[];

inline void check_starts(const i64* starts, u64* bad_start, i64 n, i64 g) {
    for (i64 i = thread_in_grid(); i <= g; i += gridDim.x * (i64)THREADS)
        if (starts[i] > n || (i == 0 ? starts[i] != 0 : starts[i] < starts[i - 1]) || (i == g && starts[i] != n))
            refuse(bad_start, i);
}

// The first group in a range that starts at `row` or later.
inline i64 first_from(const i64* starts, i64 low, i64 high, i64 row) {
    while (low < high) {
        const i64 middle = (low + high) / 2;
        if (starts[middle] >= row) high = middle;
        else low = middle + 1;
    }
    return low;
}

inline i64 group_of(const i64* starts, i64 g, i64 row) { return first_from(starts, 1, g, row + 1) - 1; }

inline void load(const Design& design, Lines lines, Window window, i64 row0) {
    const int rows = min((i64)lines.height, design.n - row0);
    __syncthreads();
    design.copy_dense(lines, window, rows, row0);
    design.evaluate(lines, window, rows, threadIdx.x, THREADS, [&](int line) { return row0 + line; });
    commit_copies();
    await_copies<0>();
}

// A block has the groups that start in its share of the rows (x). It sums the scores and the columns of z, or else
// one panel of the design (y). Within a tile, a thread has one sum of one group.
KERNEL __launch_bounds__(THREADS) sum_groups(GROUPS, const double* score, const double* weight,
                                             double* sums, double* gram, double* cross) {
    const Design design = THE_DESIGN;
    const Lines lines = {tile, (int)panel + 4, 1, (int)rows};
    const i64 fit = blockIdx.z, share = n / gridDim.x + 1;
    const int column0 = ((int)blockIdx.y - 1) * panel;
    const int width = blockIdx.y ? min(panel, columns - column0) : gram ? d + 1 : 1;
    const Window window = design.window(column0, panel);
    if (blockIdx.y == 0) check_starts(starts, bad_start, n, g);
    if (masked(active, fit)) return;
    const auto start = [&](i64 group) { return min(max(starts[group], 0ll), n); };
    i64 first = first_from(starts, 0, g, blockIdx.x * share);
    const i64 end = first_from(starts, 0, g, (blockIdx.x + 1) * share);
    for (i64 row0 = start(first); first < end && row0 <= n; row0 += rows) {
        if (blockIdx.y) load(design, lines, window, row0);
        else __syncthreads();
        const i64 stop = first_from(starts, first + 1, end, row0 + rows);
        for (i64 item = threadIdx.x; item < (stop - first) * d * width; item += THREADS) {
            const i64 j = item % width, a = item / width % d, group = first + item / width / d;
            double sum = 0;
            for (i64 row = max(start(group), row0); row < min(start(group + 1), row0 + rows); ++row) {
                const double w = weight ? weight[fit * n + row] : 1;
                sum += z[row * d + a] * (blockIdx.y ? w * lines(row - row0, j)
                                         : j > 0    ? w * z[row * d + j - 1]
                                                    : score[fit * n + row]);
            }
            const i64 line = (fit * g + group) * d + a;
            double& total = blockIdx.y ? cross[line * columns + column0 + j] : j > 0 ? gram[line * d + j - 1] : sums[line];
            total = start(group) < row0 ? total + sum : sum;
        }
        first = start(stop) > row0 + rows ? stop - 1 : stop;
    }
}

KERNEL add_effects(GROUPS, const double* effects, const double* offset, double* eta) {
    const i64 fit = blockIdx.z, row = thread_in_grid();
    check_starts(starts, bad_start, n, g);
    if (masked(active, fit) || row >= n || g == 0) return;
    const double* own = effects + (fit * g + group_of(starts, g, row)) * d;
    double sum = offset ? offset[row] : 0;
    for (i64 a = 0; a < d; ++a) sum += z[row * d + a] * own[a];
    eta[fit * n + row] = sum;
}

KERNEL __launch_bounds__(THREADS)
    add_leverages(GROUPS, const double* cross, const double* inverses, double* leverage) {
    const int lanes = THREADS / rows, lane = threadIdx.x % lanes, own_line = threadIdx.x / lanes;
    const Design design = THE_DESIGN;
    const Lines lines = {tile, (int)panel + 4, 1, (int)rows};
    const i64 fit = blockIdx.z;
    check_starts(starts, bad_start, n, g);
    if (masked(active, fit) || g == 0) return;
    for (i64 row0 = blockIdx.x * rows; row0 < n; row0 += gridDim.x * rows) {
        const i64 row = row0 + own_line, line = (fit * g + group_of(starts, g, row)) * d;
        const double* own = z + min(row, n - 1) * d;
        double sum = 0;
        for (int column0 = 0; column0 < columns; column0 += panel) {
            load(design, lines, {column0, (int)panel, design.curves, design.blocks}, row0);
            for (i64 a = 0; a < d && row < n; ++a) {
                double product = 0;
                for (int j = lane; j < min(panel, columns - column0); j += lanes)
                    product += lines(own_line, j) * cross[(line + a) * columns + column0 + j];
                sum += 2 * own[a] * product;
            }
        }
        for (int step = lanes / 2; step > 0; step /= 2) sum += __shfl_xor_sync(WARP, sum, step);
        if (lane > 0 || row >= n) continue;
        for (i64 i = 0; i < d * d; ++i) sum += own[i / d] * inverses[line * d + i] * own[i % d];
        leverage[fit * n + row] += sum;
    }
}
