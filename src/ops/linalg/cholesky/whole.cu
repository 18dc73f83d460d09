// Factors a matrix of up to about 200 columns in one block's shared memory, for the least wait.
//
// It is right-looking, on tiles of the lower triangle. The first warp factors each diagonal tile in registers, as soon
// as that has been updated, while the others update the rest on the tensor cores.
#include "squares.cuh"
#include "status.cuh"

// A diagonal tile as LDLᵀ, by columns. Those of LD are wanted before D is divided out.
__shared__ __align__(16) double unit[SIDE][SIDE], unscaled[SIDE][SIDE];
// The least pivots, each of which gives way to the reciprocal of the factor's diagonal entry.
__shared__ __align__(16) double scales[THREADS];

// The library's has a branch, which nothing can be scheduled across. This is exact to rounding, but for the extreme
// exponents.
inline double reciprocal(double value) {
    double rough;
    asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(rough) : "d"(value));
    const double error = 1 - value * rough;
    return rough + rough * (error + error * error);
}

// A lane has a row. In line, this and the next would be short of registers, and each load would wait for the last.
static __noinline__ void factor_square(int panel) {
    const Square square(panel, panel);
    const int own = threadIdx.x % SIDE;
    double row[SIDE], pivot = 1;
    #pragma unroll
    for (int j = 0; j < SIDE; ++j) row[j] = square(own, j);
    const double least = scales[panel * SIDE + own];
    #pragma unroll
    for (int k = 0; k < SIDE; ++k) {
        unscaled[k][own] = row[k];
        __syncwarp();
        const double share = row[k] * reciprocal(unscaled[k][k]);
        if (own == k) pivot = row[k];
        #pragma unroll
        for (int j = k + 1; j < SIDE; ++j) row[j] -= share * unscaled[k][j];
        unit[k][own] = share;
    }
    scales[panel * SIDE + own] = pivot > least && pivot < 0x1p1022 ? rsqrt(pivot) : NOT_A_NUMBER;
}

// A thread has a row of one of the panel's tiles. Above the diagonal that is a column of its transpose, and on it a row
// of minus the identity. The result goes to the tile at `down` and `across`.
static __noinline__ void solve_row(int tile, int panel, int down, int across) {
    const Square from(max(tile, panel), min(tile, panel)), to(down, across);
    const int own = threadIdx.x % SIDE;
    double row[SIDE];
    #pragma unroll
    for (int j = 0; j < SIDE; ++j) {
        const double value = tile > panel ? from(own, j) : from(j, own);
        row[j] = tile != panel ? value : j == own ? -1.0 : 0.0;
    }
    #pragma unroll
    for (int k = 0; k < SIDE; ++k)
        #pragma unroll
        for (int j = k + 1; j < SIDE; ++j) row[j] -= row[k] * unit[k][j];
    #pragma unroll
    for (int j = 0; j < SIDE; ++j) row[j] *= scales[panel * SIDE + j];
    #pragma unroll
    for (int j = 0; j < SIDE; ++j) to(own, j) = row[j];
}

// A warp writes one tile of a matrix, whose entries `of` gives.
template <class Of> void write_tile(double* matrix, int p, int down, int across, Of of) {
    const int first = threadIdx.x / SIDE % 2, j = threadIdx.x % SIDE;
    double values[SIDE / 2];
    #pragma unroll
    for (int i = 0; i < SIDE / 2; ++i) values[i] = of(first + 2 * i, j);
    matrix += (down * SIDE + first) * p + across * SIDE + j;
    #pragma unroll
    for (int i = 0; i < SIDE / 2; ++i)
        if (max(down * SIDE + first + 2 * i, across * SIDE + j) < p) matrix[2 * i * p] = values[i];
}

// Takes the products of one tile with others from a run of tiles. It stays in registers for them all.
struct Update {
    using Sums = Block<SIDE, SIDE>;
    Sums::Held halves[2];

    // A lane's two sums are of adjacent columns. In this order, those of a warp fall in different banks.
    static int column(int j) { return j ^ (j / 4 % 2); }

    void hold(Square left) {
        #pragma unroll
        for (int h = 0; h < 2; ++h) halves[h] = Sums::hold([&](int i, int k) { return -left(i, 8 * h + k); });
    }

    void apply(Square own, Square right, bool replaces = false) const {
        Sums block;
        if (!replaces) block.each([&](int i, int j, double& sum) { sum = own(i, column(j)); });
        #pragma unroll
        for (int h = 0; h < 2; ++h)
            block.add_held(halves[h], [&](int j, int k) { return right(column(j), 8 * h + k); });
        block.each([&](int i, int j, double sum) { own(i, column(j)) = sum; });
    }
};

// Each of the first warp's multiply-adds would wait for the tensor core, so the warps that share that take no tiles.
constexpr int UPDATING = WARPS / 4 * 3;

// Updates a warp's `share` of the triangle's tiles from row `top` and column `left` on, but for the `pivot` on its
// diagonal. `solved(i)` is a tile of the last panel, whose own row and column are replaced.
template <class Solved> void update_rest(int share, int top, int left, int count, int pivot, Solved solved) {
    const int skipped = (top - left) * (top - left + 1) / 2, all = (count - left) * (count - left + 1) / 2 - skipped;
    int down, across;
    unpack(skipped + all * share / UPDATING, down, across);
    down += left, across += left;
    Update update;
    #pragma unroll 1
    for (int i = all * share / UPDATING, held = -1; i < all * (share + 1) / UPDATING; ++i) {
        if (held != down) update.hold(solved(held = down));
        if (down != pivot || across != pivot)
            update.apply({down, across}, solved(across), down == pivot - 1 || across == pivot - 1);
        if (across++ == down) ++down, across = left;
    }
}

// With INVERTS, it sweeps: the rows above each panel are solved too, as are those of minus the identity in place of its
// own, and all the tiles are updated. That leaves minus the inverse. Each panel is then solved into one more row of
// tiles.
//
// No later step needs the rows above the panel. So if there are blocks to spare, a fit has one (blockIdx.y) for each
// column of tiles, which repeats the rest but updates and writes only that column.
template <bool INVERTS>
void factor_whole(const double* matrix, const double* ridge, const u8* active, double* factor, double* log_det,
                  Status* status, int p, double least_pivot, double* inverse) {
    const i64 fit = blockIdx.x;
    if (masked(active, fit)) return;
    // The shuffle shows the compiler that a warp branches as one.
    const int count = (p + SIDE - 1) / SIDE, warp = __shfl_sync(WARP, threadIdx.x / 32, 0);
    const int tile = threadIdx.x / SIDE, column = blockIdx.y;
    const bool is_alone = !INVERTS || gridDim.y == 1;
    matrix += fit * p * p, factor += fit * p * p;
    const auto solved = [&](int down, int panel) { return INVERTS ? Square(count, down) : Square(down, panel); };

    load_triangle(matrix, p);
    if (const int i = threadIdx.x; i < count * SIDE) {
        scales[i] = least_pivot * unit_of(entry(i, i));
        if (ridge && i < p) entry(i, i) += ridge[fit] * unit_of(entry(i, i));
    }
    __syncthreads();

    for (int panel = 0; panel <= count; ++panel) {
        const auto before = [&](int down) { return solved(down, panel - 1); };
        if (warp == 0 && panel < count) {
            if (panel > 0) {
                Update update;
                update.hold(before(panel)), update.apply({panel, panel}, before(panel));
            }
            __syncwarp();
            factor_square(panel);
        } else if (panel > 0 && warp % 4 > 0) {
            const int share = warp - warp / 4 - 1;
            update_rest(share, INVERTS && is_alone ? 0 : panel, INVERTS ? 0 : panel, count, panel, before);
            #pragma unroll 1
            for (int down = panel - 1 - share; !is_alone && down >= column; down -= UPDATING) {
                Update update;
                update.hold(before(down)), update.apply({down, column}, before(column), down == panel - 1);
            }
        } else if (panel > 0 && warp > 0 && column == 0) {
            // The other warps write the last panel, above and below its diagonal tile.
            for (int down = warp / 4 - 1; down < count; down += WARPS / 4 - 1)
                if (down != panel - 1)
                    write_tile(factor, p, down, panel - 1,
                               [&](int i, int j) { return down < panel ? 0 : before(down)(i, j); });
        }
        __syncthreads();
        if (panel == count) break;
        if (tile < count && (INVERTS || tile > panel)) {
            solve_row(tile, panel, INVERTS ? count : tile, INVERTS ? tile : panel);
        } else if (warp == WARPS - 1 && column == 0) {
            write_tile(factor, p, panel, panel,
                       [&](int i, int j) { return i < j ? 0 : unscaled[j][i] * scales[panel * SIDE + j]; });
        }
        __syncthreads();
    }

    const double scale = threadIdx.x < p ? scales[threadIdx.x] : 1;
    const bool is_sound = scale > 0 && scale < INFINITE;
    const bool has_failed = __syncthreads_or(!is_sound);
    if constexpr (INVERTS)
        for (int index = warp; index < (is_alone ? count * count : 2 * (count - column) - 1); index += WARPS) {
            // A column of tiles, and then its transpose.
            const int below = count - column, down = is_alone ? index / count : column + (index < below ? index : 0);
            const int across = is_alone ? index % count : column + max(index + 1 - below, 0);
            const Square from(max(down, across), min(down, across));
            write_tile(inverse + fit * p * p, p, down, across, [&](int i, int j) {
                const bool is_lower = down * SIDE + i >= across * SIDE + j;
                return has_failed ? NOT_A_NUMBER : -from(is_lower ? i : j, is_lower ? j : i);
            });
        }
    if (column > 0) return;
    const double logs = block_total(-2 * log(scale));
    Status found = {};
    if (has_failed) {
        bool stray = false;
        for (int i = threadIdx.x; i < p * p; i += ALL)
            factor[i] = NOT_A_NUMBER, stray |= i % p <= i / p && !isfinite(matrix[i]);
        found = verdict(fit, __syncthreads_or(stray), block_min(is_sound ? p : threadIdx.x) + 1);
    }
    if (threadIdx.x == 0) log_det[fit] = has_failed ? NOT_A_NUMBER : logs, status[fit] = found;
}

KERNEL __launch_bounds__(ALL) factor_alone(const double* matrix, const double* ridge, const u8* active, double* factor,
                                           double* log_det, Status* status, i64 p, double least_pivot) {
    factor_whole<false>(matrix, ridge, active, factor, log_det, status, p, least_pivot, nullptr);
}

KERNEL __launch_bounds__(ALL)
    factor_and_invert(const double* matrix, const double* ridge, const u8* active, double* factor, double* log_det,
                      Status* status, i64 p, double least_pivot, double* inverse) {
    factor_whole<true>(matrix, ridge, active, factor, log_det, status, p, least_pivot, inverse);
}
