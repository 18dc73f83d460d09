// Sums YᵀY and Yᵀu for a border of up to 128 columns, without Y ever leaving shared memory.
//
// A tile is TILE blocks. Each thread keeps to one column, which it replaces with that of Y. Then each warp
// keeps one square of a triangle SIDE squares wide on the tensor cores, and TEAMS of them split the rows.
// Loads overlap the work because TOGETHER blocks of threads share a multiprocessor.
#include "arrow.cuh"
#include "mma.cuh"
#include "staging.cuh"

constexpr int PAIRS = SIDE * (SIDE + 1) / 2, ALL = 32 * PAIRS * TEAMS, GROUPS = ALL / K;
constexpr int ROWS = (TILE * D + 7) / 8 * 8, STRIDE = SIDE * SQUARE + 4;
// The gap keeps the factors that a warp reads in different banks.
constexpr int FACTOR = D * D + 2, TRIANGLE = K * (K + 1) / 2;

// Starts to copy `count` rows of WIDTH, each to `place(row)`, if `wanted(row, column)`.
template <int WIDTH, int MOST, class Place, class Wanted>
void fetch(const double* from, int count, Place place, Wanted wanted) {
    constexpr int STEP = WIDTH % 2 ? 1 : 2;
    #pragma unroll 8
    for (int start = 0; start < MOST * WIDTH; start += ALL * STEP) {
        const u32 i = start + threadIdx.x * STEP, row = i / WIDTH, column = i % WIDTH;
        if (row < count && wanted(row, column)) copy_async<STEP>(place(row) + column, from + i);
    }
}

KERNEL __launch_bounds__(ALL, TOGETHER)
    eliminate(const double* b, const i64* sizes, const double* factors, Status* status, const u8* active,
              const double* u, double* log_dets, double* grams, double* vectors, i64 n, i64 log_det_parts) {
    extern __shared__ __align__(16) double tile[];
    double *lowers = tile + ROWS * STRIDE, *rights = lowers + TILE * FACTOR;
    const i64 fit = blockIdx.z, part = fit * gridDim.x + blockIdx.x;
    if (masked(active, fit)) return;
    clear(tile, ROWS * STRIDE);

    const int column = threadIdx.x % K, group = threadIdx.x / K, team = threadIdx.x / 32 % TEAMS;
    int down, across;
    unpack(threadIdx.x / 32 / TEAMS, down, across);
    Block<SQUARE, SQUARE> square;
    double reduced = 0;
    for (i64 first = blockIdx.x * (i64)TILE; first < n; first += gridDim.x * (i64)TILE) {
        const int count = min((i64)TILE, n - first);
        const i64 row0 = (fit * n + first) * D;
        const auto all = [](u32, u32) { return true; };
        fetch<K, TILE * D>(b + row0 * K, count * D, [&](u32 row) { return tile + row * STRIDE; }, all);
        fetch<D, TILE * D>(
            factors + row0 * D, count * D, [&](u32 row) { return lowers + row / D * FACTOR + row % D * D; },
            [](u32 row, u32 column) { return column <= row % D; });
        fetch<D, TILE>(u + row0, count, [&](u32 row) { return rights + row * D; }, all);
        commit_copies();
        await_copies<0>();

        for (int block = group < GROUPS ? group : TILE; block < TILE; block += GROUPS) {
            Column y = {tile + block * D * STRIDE + column, STRIDE};
            if (block < count) {
                y.forward(lowers + block * FACTOR, RAGGED ? rows_in_use(sizes, first + block, D) : D,
                          [&](int i) { return y.home[i * STRIDE]; });
                const double term = y.dot(rights + block * D);
                if (!isfinite(term)) report_stray(status + fit * n, first + block, log_dets + fit * log_det_parts);
                reduced += term;
            }
            y.send_home();
        }
        __syncthreads();

        #pragma unroll 2
        for (int row = 8 * team; row < ROWS; row += 8 * TEAMS) {
            const auto side = [&](int which) {
                return [=](int j, int k) { return tile[(row + k) * STRIDE + SQUARE * which + j]; };
            };
            if (SIDE == 1 || down == across) square.add<true>(side(down), side(down));
            else square.add(side(down), side(across));
        }
        __syncthreads();
    }

    // The teams take turns to add their sums in the tile, now free, and the last writes them out.
    for (int turn = 0; turn < TEAMS; ++turn) {
        if (turn == team)
            square.each([&](int i, int j, double sum) {
                const int row = SQUARE * down + i, column = SQUARE * across + j, index = row * (row + 1) / 2 + column;
                if (column <= row && row < K)
                    (team == TEAMS - 1 ? grams + part * TRIANGLE : tile)[index] = team ? tile[index] + sum : sum;
            });
        __syncthreads();
    }
    tile[threadIdx.x] = reduced;
    __syncthreads();
    if (threadIdx.x >= K) return;
    for (int other = 1; other < GROUPS; ++other) reduced += tile[other * K + column];
    vectors[part * K + column] = reduced;
}
