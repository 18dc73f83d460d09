// A pass that finds Xβ for a group of fits, calls a function on each row of each, and may sum Xᵀv.
// A warp has eight of the fits, and a thread has every fourth row of one.
#pragma once
#include "design.cuh"
#include "lockstep.cuh"
#include "mma.cuh"

constexpr int WIDTH = (Q + 15) / 16 * 16;
// The sums take most of the registers, unless the design is narrow.
constexpr int TOGETHER = WIDTH <= 96 ? 2 : 1, UNROLLED = TOGETHER > 1 ? 2 : WIDTH / 8;

inline int own_seat() { return threadIdx.x / 4; }

// `read(i)` is called well before `row_value(i, what it read, x_i·β)`, which returns v_i. With SUMS, this block's share
// of each fit's Xᵀv goes to `sums`, by fit and by block, in vectors of that many elements.
template <int SUMS, class Read, class RowValue>
void sweep(const double* x, i64 n, const Group& group, const double* beta, double* sums, Read read,
           RowValue row_value) {
    using Rows = Tile<ROWS, WIDTH>;
    extern __shared__ __align__(16) double slots[];
    constexpr int LINE = ROWS + 4;
    const int first_seat = threadIdx.x / 32 * 8, lane = threadIdx.x % 32;
    const bool seated = own_seat() < group.size;
    double* const values = slots + 2 * Rows::SIZE + first_seat * LINE;
    beta += group.fit(own_seat()) * Q;
    const int rows = n, stride = gridDim.x * ROWS;

    clear(slots, 2 * Rows::SIZE);
    Block<SUMS ? WIDTH : 16, 8> totals;
    auto next = read(min((int)blockIdx.x * ROWS + lane % 4, rows - 1));
    for (int first = blockIdx.x * ROWS - stride, slot = 0; first < rows; first += stride, slot = Rows::SIZE - slot) {
        await_copies<0>();
        if (first + stride < rows) Rows::load<THREADS>(slots + Rows::SIZE - slot, x, n, first + stride, 0);
        commit_copies();
        if (first < 0 || first_seat >= group.size) continue;

        const double* tile = slots + slot;
        Block<ROWS, 8> products;
        #pragma unroll UNROLLED
        for (int k = 0; k < Q; k += 8)
            products.add(strided<Rows::STRIDE, 1>(tile + k),
                         [&](int, int term) { return k + term < Q ? strided<0, 1>(beta + k)(0, term) : 0; });
        products.each([&](int row, int seat, double product) { values[seat * LINE + row] = product; });
        __syncwarp();

        #pragma unroll 1
        for (int i = lane % 4; i < ROWS; i += 4) {
            const auto own = next;
            const int row = first + i;
            next = read(min(row + 4 + (i + 4 < ROWS ? 0 : stride - ROWS), rows - 1));
            double& value = values[lane / 4 * LINE + i];
            value = seated && row < rows ? row_value(row, own, value) : 0;
        }
        __syncwarp();
        if constexpr (SUMS > 0)
            #pragma unroll 1
            for (int k = 0; k < ROWS; k += 8)
                totals.add(strided<1, Rows::STRIDE>(tile + k * Rows::STRIDE), strided<LINE, 1>(values + k));
    }
    if constexpr (SUMS > 0)
        totals.each([&](int column, int seat, double sum) {
            if (column < Q && first_seat + seat < group.size)
                sums[(group.fit(first_seat + seat) * gridDim.x + blockIdx.x) * SUMS + column] = sum;
        });
}
