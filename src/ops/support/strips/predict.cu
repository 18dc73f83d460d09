// η = Xβ + offset, with a thread for each row. β is first folded into the cubics of each spline and of each block of
// curves, which leaves one cubic for each row of each. Each of a fit's k predictors counts as a fit of its own.
#include "design.cuh"

// Each part of a block starts on a multiple of so many bytes.
constexpr i64 ALIGNED = ALIGNMENT;

// A thread for each coefficient of each piece of a block (blockIdx.y).
KERNEL fold_cubics(DESIGN, const double* beta, const u8* active, double* folded, i64 pieces, i64 k) {
    const Design design = THE_DESIGN;
    const i64 fit = blockIdx.z;
    if (masked(active, blockIdx.z / (u32)k)) return;
    for (int index = blockIdx.y; index < blocks; index += gridDim.y) {
        const Entry& block = design.table()[index];
        for (i64 i = thread_in_grid(); block.folded >= 0 && i < 4 * block.count; i += gridDim.x * THREADS) {
            const Piece piece(design.part<double>(block.pieces), block.height, i / 4);
            const double* const own = beta + fit * columns + block.first + piece.first();
            double sum = 0;
            #pragma unroll 4
            for (int j = 0; j < piece.height; ++j) sum += piece.cubics[i % 4 * piece.height + j] * own[j];
            folded[4 * (fit * pieces + block.folded) + i] = sum;
        }
    }
}

// The product of this lane's row, of a warp's 32 from `row0` on. Eight lanes share a row, unless it is short.
inline double dense_product(const Design& design, const double* __restrict__ beta, i64 row0) {
    const int lane = threadIdx.x % 32;
    const auto product = [&](int line, int first, int step) {
        const double* const row = design.x + min(row0 + line, design.n - 1) * design.dense;
        double sum = 0;
        #pragma unroll 4
        for (int j = first; j < design.dense; j += step) sum += __ldg(row + j) * beta[j];
        return sum;
    };
    if (design.dense <= 8) return product(lane, 0, 1);
    double own = 0;
    #pragma unroll 1
    for (int turn = 0; turn < 8; ++turn) {
        const double sum = lane_sum<8>(product(lane / 8 * 8 + turn, lane % 8, 8));
        if (turn == lane % 8) own = sum;
    }
    return own;
}

KERNEL __launch_bounds__(THREADS)
    predict(DESIGN, const double* __restrict__ beta, const u8* active, const double2* __restrict__ folded, i64 pieces,
            i64 k, const double* offset, i64 offsets, double* eta) {
    const Design design = THE_DESIGN;
    const i64 fit = blockIdx.z, own = thread_in_grid(), row = min(own, n - 1);
    if (masked(active, blockIdx.z / (u32)k)) return;
    beta += fit * columns, folded += 2 * fit * pieces;
    double sum = dense_product(design, beta, own - threadIdx.x % 32);
    // A lane looks up each block for the warp. The nearest cache is what holds this kernel back, so the rows also go
    // past it.
    #pragma unroll 1
    for (int start = 0; start < blocks; start += 32) {
        const int place = start + threadIdx.x % 32;
        const Entry& block = design.table()[min(place, design.blocks - 1)];
        const int own_piece = place < blocks ? block.folded : -1;
        const u32 own_index = block.index / ALIGNED, own_values = block.values / ALIGNED;
        // Two blocks go together, since each waits twice for memory.
        #pragma unroll 1
        for (int first = 0; first < min(32, design.blocks - start); first += 2) {
            int piece[2];
            double t[2];
            #pragma unroll
            for (int j = 0; j < 2; ++j) {
                const auto of = [&](auto value) { return __shfl_sync(WARP, value, first + j); };
                const u32* const index = design.part<u32>(of(own_index) * ALIGNED);
                const double* const values = design.part<double>(of(own_values) * ALIGNED);
                piece[j] = of(own_piece);
                t[j] = piece[j] < 0 ? 0 : __ldcs(values + row);
                piece[j] += piece[j] < 0 ? 0 : __ldcs(index + row);
            }
            #pragma unroll
            for (int j = 0; j < 2; ++j) {
                const double2 low = piece[j] < 0 ? double2{} : folded[2ll * piece[j]];
                const double2 high = piece[j] < 0 ? double2{} : folded[2ll * piece[j] + 1];
                sum += low.x + t[j] * (low.y + t[j] * (high.x + t[j] * high.y));
            }
        }
        for (u32 rest = __ballot_sync(WARP, place < blocks && own_piece < 0); rest; rest &= rest - 1)
            design.each_entry(design.table()[start + __ffs(rest) - 1], row,
                              [&](int column, double value) { sum += value * beta[column]; });
    }
    if (own < n) eta[fit * n + row] = sum + (offset ? offset[blockIdx.z % (u32)offsets * n + row] : 0);
}
