// The sweep for a dense design whose rows fit in shared memory, which reads it once. sweep.cuh has the contract.
#pragma once
#include "feed.cuh"

// A warp takes its own slots AT_ONCE at a time, with LANES lanes across each. After a turn for each, every slot has a
// lane of its own, which calls the row's function.
namespace dots {
constexpr int OWN = ROWS / WARPS, AT_ONCE = OWN % 4 == 0 ? 4 : OWN % 2 == 0 ? 2 : 1;
constexpr int LANES = 32 / AT_ONCE, TURNS = OWN / AT_ONCE;
static_assert(ROWS % WARPS == 0 && TURNS <= LANES);

// The lanes of a slot are adjacent if they fill half a warp, and otherwise go as the tensor cores' do.
inline int place() { return AT_ONCE == 4 ? threadIdx.x % 32 / 4 : threadIdx.x % LANES; }
inline int slot_in(int turn) {
    return threadIdx.x / 32 * OWN + turn * AT_ONCE + (AT_ONCE == 4 ? threadIdx.x % 4 : threadIdx.x % 32 / LANES);
}

// The product with β of the slot in the turn that is this lane's place.
inline double own_product(const double* tile, const double* beta) {
    constexpr int CHAINS = TURNS < 4 ? 2 : 1;
    double sums[TURNS][CHAINS] = {}, own = 0;
    tile += place(), beta += place();
    #pragma unroll
    for (int first = 0; first < Q; first += LANES)
        #pragma unroll
        for (int turn = 0; turn < TURNS; ++turn) {
            const int start =
                AT_ONCE == 4 ? tile::start_of(slot_in(0)) + turn * tile::BY_LINE : tile::start_of(slot_in(turn));
            if (first + LANES <= Q || first + place() < Q)
                sums[turn][first / LANES % CHAINS] +=
                    tile[start + first] * (KEEPS_BETA ? beta[first] : __ldg(beta + first));
        }
    #pragma unroll
    for (int turn = 0; turn < TURNS; ++turn) {
        double sum = CHAINS == 1 ? sums[turn][0] : sums[turn][0] + sums[turn][CHAINS - 1];
        #pragma unroll
        for (int step = 1; step < LANES; step *= 2) sum += __shfl_xor_sync(WARP, sum, AT_ONCE == 4 ? 4 * step : step);
        if (turn == place()) own = sum;
    }
    return own;
}
} // namespace dots

// The slot of the row that this thread is given.
inline int own_slot() { return dots::slot_in(dots::place()); }

// Calls `use_tile(step, tile, v)` in the whole block, with v by slot. That must release the tile.
template <class Read, class RowValue, class UseTile>
__forceinline__ void each_tile(const Feed& feed, const double* beta, Read read, RowValue row_value, UseTile use_tile) {
    __shared__ __align__(16) double v[ROWS], own_beta[KEEPS_BETA ? Q : 1];
    const bool has_row = dots::place() < dots::TURNS;
    // A row's data is read a step ahead, since it may queue behind a whole tile.
    decltype(read(0)) data = {};
    if (has_row) data = read(feed.row_at(0, own_slot()));
    if constexpr (KEEPS_BETA) {
        for (int j = threadIdx.x; j < Q; j += THREADS) own_beta[j] = beta[j];
        __syncthreads();
        beta = own_beta;
    }
    for (int step = 0; feed.has(step); ++step) {
        const double* tile = feed.take(step);
        const double product = dots::own_product(tile, beta);
        if (has_row) {
            v[own_slot()] = row_value(feed.row_at(step, own_slot()), data, product);
            data = read(feed.row_at(step + 1, own_slot()));
        }
        __syncthreads();
        use_tile(step, tile, v);
    }
}

// Xᵀv, with a thread for each column. A narrow design leaves threads over, so crews of them split its lines.
class ColumnSums {
    static constexpr int WIDTH = Q > THREADS ? THREADS : Q > 8 ? (Q + 15) / 16 * 16 : 8, EACH = (Q + WIDTH - 1) / WIDTH;
    static constexpr int CREWS = THREADS / WIDTH, TURNS = (tile::LINES + CREWS - 1) / CREWS;
    // So many lines are read before any is visited, since a visit may write to shared memory.
    static constexpr int BATCH = TURNS % 4 == 0 ? 4 : TURNS % 3 == 0 ? 3 : TURNS % 2 == 0 ? 2 : 1;
    double sums[EACH] = {};

  public:
    // It also calls `visit(line, column, entries)` with the four entries of each column in each line.
    template <class Visit> void add(const double* tile, const double* v, Visit visit) {
        const int crew = CREWS > 1 ? threadIdx.x / WIDTH : 0;
        #pragma unroll
        for (int i = 0; i < EACH; ++i) {
            const int column = threadIdx.x - crew * WIDTH + i * WIDTH;
            if (crew >= CREWS || column >= Q) continue;
            double parts[4] = {};
            #pragma unroll 1
            for (int turn = 0; turn < TURNS; turn += BATCH) {
                double entries[BATCH][4];
                const auto each_line = [&](auto work) {
                    #pragma unroll
                    for (int b = 0; b < BATCH; ++b) {
                        const int line = (turn + b) * CREWS + crew;
                        if (tile::LINES % CREWS == 0 || line < tile::LINES) work(line, entries[b]);
                    }
                };
                each_line([&](int line, double (&own)[4]) {
                    #pragma unroll
                    for (int j = 0; j < 4; ++j) {
                        own[j] = tile[line * tile::BY_LINE + j * tile::BY_SLOT + column];
                        parts[j] += v[4 * line + j] * own[j];
                    }
                });
                each_line([&](int line, double (&own)[4]) { visit(line, column, own); });
            }
            sums[i] += (parts[0] + parts[1]) + (parts[2] + parts[3]);
        }
    }

    // It takes over the start of the feed's memory.
    void write(double* out) {
        if constexpr (CREWS > 1) {
            room[threadIdx.x] = sums[0];
            __syncthreads();
            for (int crew = 1; crew < CREWS; ++crew) sums[0] += room[crew * WIDTH + threadIdx.x % WIDTH];
        }
        #pragma unroll
        for (int i = 0; i < EACH; ++i)
            if (threadIdx.x + i * WIDTH < Q) out[threadIdx.x + i * WIDTH] = sums[i];
    }
};

template <bool SUMMED, class Read, class RowValue>
void sweep(const double* x, i64 n, const double* beta, double* sums, Read read, RowValue row_value) {
    const Feed feed(x, n);
    ColumnSums column_sums;
    each_tile(feed, beta, read, row_value, [&](int step, const double* tile, const double* v) {
        if constexpr (SUMMED) column_sums.add(tile, v, [](int, int, const double*) {});
        feed.release(step);
    });
    if constexpr (SUMMED) column_sums.write(sums);
}
