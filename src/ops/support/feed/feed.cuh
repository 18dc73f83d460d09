// Feeds a block its share of a design, in tiles of ROWS whole rows. feed.rs chooses ROWS and STAGES.
//
// A dense design is used where it lands. A compact one lands packed, and is expanded. Of its BANDS (plain indicators
// and splines) only the non-zeros are written. The cubics of its curves, and all of the OTHERS, come from global
// memory.
#pragma once
#include "design.cuh"

constexpr int WARPS = THREADS / 32;

extern __shared__ __align__(128) double room[];

// A tile's rows are in *slots*, four to a line. The four are 4 above a multiple of 8 apart, so that four columns of
// each fall in different banks, which is how the tensor cores read. What lies past a row's last column is arbitrary.
namespace tile {
constexpr int LINES = ROWS / 4;
// A dense tile is four runs of adjacent rows, so that four copies bring it whatever its width.
constexpr int BY_SLOT = ((BLOCKS ? Q : LINES * Q) + 3) / 8 * 8 + 4, BY_LINE = BLOCKS ? 4 * BY_SLOT : Q;
constexpr int SIZE = BLOCKS ? ROWS * BY_SLOT : 4 * BY_SLOT;

inline int start_of(int slot) { return slot % 4 * BY_SLOT + slot / 4 * BY_LINE; }
inline int row_in(int slot) { return BLOCKS ? slot : slot % 4 * LINES + slot / 4; }
} // namespace tile

struct Band {
    // Its cubics are these doubles of all the bands'. An indicator has none.
    int block, first, cubics, cubics_end;
};

// Each list ends with an entry that is not used, since it may have no other.
__constant__ Band bands[] = {BANDS{}};
__constant__ int others[] = {OTHERS 0};

class Feed {
    static constexpr int BAND_COUNT = sizeof(bands) / sizeof(Band) - 1, OTHER_COUNT = sizeof(others) / sizeof(int) - 1;
    // An item is one row of a band or, after all those, of a block of curves.
    static constexpr int BAND_ITEMS = BAND_COUNT * ROWS, ITEMS = BAND_ITEMS + CURVES * ROWS;
    static constexpr int RUNS = BLOCKS ? 1 + 2 * (BAND_COUNT + CURVES) : 4;
    // A compact stage has the dense columns, each item's position, and each item's index.
    static constexpr int POSITIONS = ROWS * DENSE, INDICES = POSITIONS + ITEMS;
    static constexpr int STAGE = BLOCKS ? INDICES + ITEMS / 2 : tile::SIZE;
    // After the stages come the tile, the first column that each item last wrote, and the cubics.
    static constexpr int TILE = STAGES * STAGE, MARKS = TILE + tile::SIZE, CUBICS = MARKS + ITEMS / 2;
    using Expanded = Tile<ROWS, Q, tile::BY_SLOT>;

    // What one copy brings: `bytes` of an array, which for each tile start `stride` further on.
    struct Run {
        const char *start, *end;
        int stride, bytes, place;
    };

    struct State {
        Run runs[RUNS];
#if __CUDA_ARCH__ >= 900
        Rounds landed[STAGES];
#endif
    };

    static State& state() {
        __shared__ State state;
        return state;
    }

    const double* x;
    i64 n;

  public:
    // The first double of `room` that is left for others.
    static constexpr int END = ((BLOCKS ? CUBICS + CUBIC_COUNT : TILE) + 17) / 2 * 2;

    // The whole block calls each of these functions.
    Feed(const double* x, i64 n) : x(x), n(n) {
        for (int i = threadIdx.x; i < RUNS; i += THREADS) state().runs[i] = run(i);
#if __CUDA_ARCH__ >= 900
        if (threadIdx.x < STAGES) state().landed[threadIdx.x].prepare(RUNS);
#endif
        __syncthreads();
        #pragma unroll 1
        for (int step = 0; step < STAGES; ++step) fetch(step);
        if constexpr (BLOCKS > 0) prepare_bands();
    }

    static i64 tile_at(int step) { return blockIdx.x + step * (i64)gridDim.x; }
    static i64 row_at(int step, int slot) { return tile_at(step) * ROWS + tile::row_in(slot); }

    bool has(int step) const { return tile_at(step) * ROWS < n; }

    // Rows past the end of the design are zeros, or hold parts of earlier rows.
    const double* take(int step) const {
        const double* stage = await(step);
        if constexpr (BLOCKS == 0) return stage;
        expand(stage, tile_at(step) * ROWS);
        __syncthreads();
        fetch(step + STAGES);
        return room + TILE;
    }

    // It waits for the rest of the block.
    void release(int step) const {
        __syncthreads();
        if constexpr (BLOCKS == 0) fetch(step + STAGES);
    }

  private:
    Run run(int i) const {
        const char* bytes = (const char*)x;
        const auto whole = [&](i64 start, int size, int place) {
            return Run{bytes + start, bytes + start + n * size, ROWS * size, ROWS * size, place};
        };
        const Run dense = whole(0, 8 * DENSE, 0);
        if (BLOCKS == 0)
            return {bytes + i * (dense.bytes / 4), dense.end, dense.stride, dense.bytes / 4, i * tile::BY_SLOT};
        if (i == 0) return dense;
        const int own = (i - 1) / 2;
        const Entry& entry = Expanded::table_of(x, n)[own < BAND_COUNT ? bands[own].block : own - BAND_COUNT];
        return i % 2 ? whole(entry.index, 4, INDICES + own * ROWS / 2)
                     : whole(entry.values, entry.pieces ? 8 : 0, POSITIONS + own * ROWS);
    }

    bool is_whole(int step) const { return (tile_at(step) + 1) * ROWS <= n; }

    void fetch(int step) const {
        double* stage = room + step % STAGES * STAGE;
#if __CUDA_ARCH__ >= 900
        if (is_whole(step)) {
            // A warp's copies start one after another, so the warps share them out.
            for (int i = threadIdx.x % 32 * WARPS + threadIdx.x / 32; i < RUNS; i += THREADS) {
                const Run run = state().runs[i];
                Rounds& landed = state().landed[step % STAGES];
                landed.arrive(run.bytes);
                if (run.bytes) landed.copy(stage + run.place, run.start + tile_at(step) * run.stride, run.bytes);
            }
            return;
        }
#endif
        #pragma unroll 1
        for (int i = 0; i < RUNS && has(step); ++i) {
            const Run run = state().runs[i];
            const char* from = run.start + tile_at(step) * run.stride;
            const int present = max(min((i64)(run.end - from), (i64)run.bytes), 0ll);
            #pragma unroll 1
            for (int at = 16 * threadIdx.x; at < run.bytes; at += 16 * THREADS)
                copy_padded(stage + run.place + at / 8, at < present ? from + at : (const char*)x, present - at);
        }
        commit_copies();
    }

    const double* await(int step) const {
#if __CUDA_ARCH__ >= 900
        if (is_whole(step)) state().landed[step % STAGES].await(step / STAGES);
        else await_copies<0>();
#else
        await_copies<STAGES - 1>();
#endif
        return room + step % STAGES * STAGE;
    }

    void prepare_bands() const {
        for (int band = threadIdx.x / 32; band < BAND_COUNT; band += WARPS) {
            const Band own = bands[band];
            const double* from = (const double*)((const char*)x + Expanded::table_of(x, n)[own.block].pieces);
            #pragma unroll 8
            for (int i = threadIdx.x % 32; i < own.cubics_end - own.cubics; i += 32)
                room[CUBICS + own.cubics + i] = __ldg(from + i);
        }
        clear(room + TILE, CUBICS - TILE);
    }

    void expand(const double* stage, i64 row0) const {
        double* tile = room + TILE;
        if constexpr (DENSE > 0)
            for (int i = threadIdx.x; i < ROWS * DENSE; i += THREADS)
                tile[i / DENSE * tile::BY_SLOT + i % DENSE] = stage[i];
        #pragma unroll 1
        for (int item = threadIdx.x; item < BAND_ITEMS; item += THREADS) {
            const Band band = bands[item / ROWS];
            const u32 index = ((const u32*)(stage + INDICES))[item];
            double* line = tile + item % ROWS * tile::BY_SLOT + band.first;
            int& mark = ((int*)(room + MARKS))[item];
            double* stale = line + mark;
            if (band.cubics == band.cubics_end) {
                *stale = 0, line[index] = 1, mark = index;
                continue;
            }
            const double *cubics = room + CUBICS + band.cubics + 17 * index, t = stage[POSITIONS + item];
            const int first = *(const int*)(cubics + 16);
            double values[4];
            #pragma unroll
            for (int j = 0; j < 4; ++j)
                values[j] = cubics[j] + t * (cubics[4 + j] + t * (cubics[8 + j] + t * cubics[12 + j]));
            #pragma unroll
            for (int j = 0; j < 4; ++j) stale[j] = 0;
            #pragma unroll
            for (int j = 0; j < 4; ++j) line[first + j] = values[j];
            mark = first;
        }

        const int rows = min((i64)ROWS, n - row0);
        const Window all = {0, Q};
        if constexpr (CURVES > 0)
            Expanded::trace_all<THREADS>(tile, x, n, all, threadIdx.x, rows, [&](int block, const Entry&, int line) {
                const int item = BAND_ITEMS + block * ROWS + line;
                return Place{((const u32*)(stage + INDICES))[item], stage[POSITIONS + item]};
            });
        const Entry* table = Expanded::table_of(x, n);
        for (int item = threadIdx.x; item < OTHER_COUNT * ROWS; item += THREADS)
            if (item % ROWS < rows)
                Expanded::expand(tile + item % ROWS * tile::BY_SLOT, (const char*)x, table, table[others[item / ROWS]],
                                 row0 + item % ROWS, all);
    }
};
