// XᵀWX by pairs of panels, in float64, from the design and the weights.
#include "panels.cuh"

struct Tiles {
    using Real = double;
    // Copies start on 16 bytes, so if Q is odd, odd rows bring one more column first. Rows two apart are 4 above a
    // multiple of 8 apart, so a lane takes two adjacent rows. After the rows come their weights.
    static constexpr int SHIFT = Q % 2, SECOND = PANEL + 2, STRIDE = 2 * SECOND + 2, STAGE = ROWS * (STRIDE + 1);

    const double *x, *weights;
    i64 n;

    template <bool DIAGONAL> void fetch(double* stage, i64 tile, Patch pair, Rounds& landed) const {
        const int lane = threadIdx.x % 32, width = min(Q - pair.left, PANEL);
        const double *from = x + tile * ROWS * Q, *own_weights = weights + tile * ROWS;
        const i64 rows = n - tile * ROWS;
        // A copy may run on into the next row, so there must be one.
        if (rows > ROWS) {
            if (lane > 0) return;
            const int left_bytes = (width + SHIFT + 1) / 2 * 16, top_bytes = DIAGONAL ? 0 : (PANEL + 2 * SHIFT) * 8;
            landed.arrive(ROWS * (left_bytes + top_bytes + 8));
            landed.copy(stage + ROWS * STRIDE, own_weights, ROWS * 8);
            #pragma unroll 1
            for (int two = 0; two < ROWS; two += 2, from += 2 * Q, stage += 2 * STRIDE)
                #pragma unroll
                for (int i = 0; i < 2; ++i) {
                    landed.copy(stage + i * STRIDE, from + i * (Q - SHIFT) + pair.left, left_bytes);
                    if (!DIAGONAL)
                        landed.copy(stage + i * STRIDE + SECOND, from + i * (Q - SHIFT) + pair.top, top_bytes);
                }
            return;
        }
        #pragma unroll 1
        for (int j = lane; j < (DIAGONAL ? 1 : 2) * PANEL; j += 32) {
            const int column = j < PANEL ? pair.left + j : pair.top + j - PANEL;
            double* to = stage + (j < PANEL ? j : SECOND + j - PANEL);
            #pragma unroll 4
            for (int i = 0; i < ROWS; ++i)
                to[i * STRIDE + i % 2 * SHIFT] = i < rows && column < Q ? __ldg(from + i * Q + column) : 0;
        }
        if (lane < ROWS) stage[ROWS * STRIDE + lane] = lane < rows ? own_weights[lane] : 0;
        __syncwarp();
        if (lane == 0) landed.arrive();
    }

    template <class Patches> __forceinline__ void add(const double* stage, i64, Patches& patches) const {
        constexpr int NEXT = STRIDE + SHIFT;
        const double* rows = stage + threadIdx.x % 4 * 2 * STRIDE + threadIdx.x % 32 / 4;
        const double *tops = rows + (Patches::DIAGONAL ? 0 : SECOND) + patches.first().top,
                     *lefts = rows + patches.first().left;
        #pragma unroll
        for (int k = 0; k < ROWS; k += 8) {
            const double2 w = ((const double2*)(stage + ROWS * STRIDE + k))[threadIdx.x % 4];
            patches.each([&](Patch patch, Two(&sums)[2]) {
                const double *a = tops + k * STRIDE + patch.top, *b = lefts + k * STRIDE + patch.left;
                add_16x8(sums[0], sums[1], {a[0], a[NEXT]}, {a[8], a[NEXT + 8]}, {w.x * b[0], w.y * b[NEXT]});
            });
        }
    }
};

// Each fit's weights start on 16 bytes.
KERNEL __launch_bounds__(THREADS, 1)
    sum_products(const double* x, const double* weights, const u8* active, double* grams, i64 n) {
    if (!masked(active, blockIdx.z)) sum_panels(Tiles{x, weights + blockIdx.z * (n + n % 2), n}, grams);
}
