// Rows sorted by group. Malformed starts are refused, and only ever used within bounds.
#include "design.cuh"

// A tile has `rows` rows of `panel` columns.
#define GROUPS                                                                                                         \
    DESIGN, i64 rows, i64 panel, const i64 *starts, u64 *bad_start, const double *z, const u8 *active, i64 g, i64 d,   \
        i64 k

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
// one panel of the design for one of the k predictors (y). Within a tile, a thread has one sum of one group.
KERNEL __launch_bounds__(THREADS)
    sum_groups(GROUPS, const double* score, const double* weight, double* sums, double* gram, double* cross) {
    const Design design = THE_DESIGN;
    const Lines lines = {tile, (int)panel + 4, 1, (int)rows};
    const i64 fit = blockIdx.z, share = n / gridDim.x + 1;
    const int own = blockIdx.y ? (blockIdx.y - 1) % (u32)k : 0,
              column0 = blockIdx.y ? (blockIdx.y - 1) / (u32)k * panel : 0;
    const int width = blockIdx.y ? min(panel, columns - column0) : gram ? d + 1 : 1;
    const Window window = design.window(column0, panel);
    if (blockIdx.y == 0) check_starts(starts, bad_start, n, g);
    if (masked(active, fit)) return;
    const auto w = [&](int b, int c, i64 row) {
        return weight ? weight[(fit * (k * (k + 1) / 2) + max(b, c) * (max(b, c) + 1) / 2 + min(b, c)) * n + row] : 1;
    };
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
            const i64 from = max(start(group), row0), to = min(start(group + 1), row0 + rows);
            #pragma unroll 1
            for (int b = 0; b < k; ++b)
                #pragma unroll 1
                for (int c = 0; c < (blockIdx.y || j == 0 ? 1 : k); ++c)
                    for (i64 row = from; row < to; ++row)
                        sum += z[(row * k + b) * d + a] * (blockIdx.y ? w(b, own, row) * lines(row - row0, j)
                                                           : j > 0    ? w(b, c, row) * z[(row * k + c) * d + j - 1]
                                                                      : score[(fit * k + b) * n + row]);
            const i64 line = (fit * g + group) * d + a;
            double& total = blockIdx.y ? cross[(line * k + own) * columns + column0 + j]
                            : j > 0    ? gram[line * d + j - 1]
                                       : sums[line];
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
    double sum = offset ? offset[blockIdx.y * n + row] : 0;
    for (i64 a = 0; a < d; ++a) sum += z[(row * k + blockIdx.y) * d + a] * own[a];
    eta[(fit * k + blockIdx.y) * n + row] = sum;
}

// A block has one pair of predictors (y).
KERNEL __launch_bounds__(THREADS) add_leverages(GROUPS, const double* cross, const double* inverses, double* leverage) {
    const int lanes = THREADS / rows, lane = threadIdx.x % lanes, own_line = threadIdx.x / lanes;
    const Design design = THE_DESIGN;
    const Lines lines = {tile, (int)panel + 4, 1, (int)rows};
    const i64 fit = blockIdx.z;
    check_starts(starts, bad_start, n, g);
    if (masked(active, fit) || g == 0) return;
    int pair[2];
    unpack(blockIdx.y, pair[0], pair[1]);
    const int sides = pair[0] == pair[1] ? 1 : 2;
    for (i64 row0 = blockIdx.x * rows; row0 < n; row0 += gridDim.x * rows) {
        const i64 row = row0 + own_line, line = (fit * g + group_of(starts, g, row)) * d;
        const auto own = [&](int side, i64 a) { return z[(min(row, n - 1) * k + (side ? pair[1] : pair[0])) * d + a]; };
        double sum = 0;
        for (int column0 = 0; column0 < columns; column0 += panel) {
            load(design, lines, {column0, (int)panel, design.curves, design.blocks}, row0);
            for (int side = 0; side < sides; ++side)
                for (i64 a = 0; a < d && row < n; ++a) {
                    const double* const other =
                        cross + ((line + a) * k + (side ? pair[0] : pair[1])) * columns + column0;
                    double product = 0;
                    for (int j = lane; j < min(panel, columns - column0); j += lanes)
                        product += lines(own_line, j) * other[j];
                    sum += 2 / sides * own(side, a) * product;
                }
        }
        for (int step = lanes / 2; step > 0; step /= 2) sum += __shfl_xor_sync(WARP, sum, step);
        if (lane > 0 || row >= n) continue;
        for (i64 i = 0; i < d * d; ++i) sum += own(0, i / d) * inverses[line * d + i] * own(1, i % d);
        leverage[(fit * gridDim.y + blockIdx.y) * n + row] += sum;
    }
}
