// Sorts one chunk of the rows (blockIdx.x) by their cells in one of the `sorted` blocks (blockIdx.y).
// It is a counting sort, and stable, so that later sums have a fixed order.
#include "design.cuh"
#include "lockstep.cuh"

constexpr int WARPS = 16, MAX_COLUMNS = 512;

KERNEL __launch_bounds__(32 * WARPS) sort_rows(DESIGN, const int* roster, u32* order, u32* starts, const int* sorted) {
    __shared__ u32 places[WARPS][MAX_COLUMNS], totals[MAX_COLUMNS];
    const Design design = THE_DESIGN;
    if (roster[0] == 0) return;
    order += blockIdx.y * n, starts += (blockIdx.y * gridDim.x + blockIdx.x) * (columns + 1);
    const Entry block = design.table()[sorted[blockIdx.y]];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const Span chunk = Span{0, n}.part(blockIdx.x, gridDim.x), own = chunk.part(warp, WARPS);
    const auto cell_of = [&](i64 row) -> int {
        if (row >= own.end) return -1;
        const u32 index = __ldg(design.part<u32>(block.index) + row);
        return block.pieces ? Piece(design.part<double>(block.pieces), 4, index).first() : index;
    };
    // Calls `visit` on this warp's rows in order, with the lanes that are in the same cell.
    const auto each_row = [&](auto visit) {
        for (i64 first = own.begin; first < own.end; first += 128) {
            int cells[4];
            #pragma unroll
            for (int i = 0; i < 4; ++i) cells[i] = cell_of(first + 32 * i + lane);
            #pragma unroll
            for (int i = 0; i < 4; ++i) {
                const u32 peers = __match_any_sync(WARP, cells[i]), before = __popc(peers & ((1u << lane) - 1));
                if (cells[i] >= 0) visit(first + 32 * i + lane, places[warp][cells[i]] + before);
                __syncwarp();
                if (cells[i] >= 0 && before == 0) places[warp][cells[i]] += __popc(peers);
                __syncwarp();
            }
        }
    };

    for (int cell = lane; cell < block.width; cell += 32) places[warp][cell] = 0;
    __syncwarp();
    each_row([](i64, u32) {});
    __syncthreads();
    for (int cell = threadIdx.x; cell < block.width; cell += blockDim.x) {
        totals[cell] = 0;
        for (int other = 0; other < WARPS; ++other) totals[cell] += places[other][cell];
    }
    __syncthreads();
    for (int cell = threadIdx.x; cell < block.width; cell += blockDim.x) {
        u32 place = chunk.begin;
        for (int earlier = 0; earlier < cell; ++earlier) place += totals[earlier];
        starts[cell] = place;
        for (int other = 0; other < WARPS; ++other) {
            const u32 count = places[other][cell];
            places[other][cell] = place, place += count;
        }
    }
    if (threadIdx.x == 0) starts[block.width] = chunk.end;
    __syncthreads();
    each_row([&](i64 row, u32 place) { order[place] = row; });
}
