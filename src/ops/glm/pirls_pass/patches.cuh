// What the kernels share that keep patches of XᵀWX's upper triangle in registers.
#pragma once
#include "mma.cuh"

constexpr i64 TRIANGLE = Q * (Q + 1ll) / 2;

// Moves COUNT patches to their places in a packed lower triangle, and adds those in `earlier` unless that is null. What
// lies past the last column is left out.
template <int COUNT, class Real, class PatchOf>
__forceinline__ void move_patches(Real (&sums)[COUNT][2][2], PatchOf patch_of, double* out, const double* earlier) {
    // So many are read before any is written, so that their waits overlap.
    constexpr int BATCH = sizeof(Real) == 4 ? 4 : 1;
    #pragma unroll
    for (int first = 0; first < COUNT; first += BATCH) {
        double totals[4 * BATCH];
        const auto each = [&](auto visit) {
            #pragma unroll
            for (int i = 0; i < 4 * BATCH && first + i / 4 < COUNT; ++i) {
                const Patch patch = patch_of(first + i / 4);
                const u32 column = patch.top + threadIdx.x % 32 / 4 + i / 2 % 2 * 8,
                          row = patch.left + threadIdx.x % 4 * 2 + i % 2;
                visit(column <= row && row < Q,
                      Q < 1 << 16 ? row * (row + 1) / 2 + column : row * (row + 1ll) / 2 + column, totals[i],
                      sums[first + i / 4][i / 2 % 2][i % 2]);
            }
        };
        each([&](bool is_inside, i64 index, double& total, Real&) {
            total = is_inside && earlier ? earlier[index] : 0;
        });
        each([&](bool is_inside, i64 index, double& total, Real& sum) {
            if (is_inside) out[index] = total + sum;
            sum = 0;
        });
    }
}

#if __CUDA_ARCH__ >= 800
// The tensor cores truncate a float32 sum, so over this many rows it falls short by about 3 in 10⁵.
constexpr int MAX_SINGLE_ROWS = 4096;

// One column of four rows of √W X, in TF32. Both operands are taken from that, so that the sum is still a Gram matrix,
// of a slightly different design.
inline uint4 rounded(const double (&entries)[4], float4 roots) {
    return {to_tf32(roots.x * (float)entries[0]), to_tf32(roots.y * (float)entries[1]),
            to_tf32(roots.z * (float)entries[2]), to_tf32(roots.w * (float)entries[3])};
}

// A copy of those is by tile of HEIGHT rows, by panel of 128 columns, by line and then by column.
template <int HEIGHT> u64 place_in_copy(u64 line, u32 column) {
    constexpr int LINES = HEIGHT / 4, PANELS = (Q + 127) / 128;
    return (line / LINES * PANELS * LINES + line % LINES) * 128 + column / 128 * (LINES * 128) + column % 128;
}

// Adds two lines of those, which are BY_LINE columns apart. The pointers are to this lane's own word.
template <int BY_LINE> void add_rounded(float (&sums)[2][2], const u32* top, const u32* left) {
    add_16x8(sums[0], sums[1], {top[0], top[4 * BY_LINE]}, {top[32], top[32 + 4 * BY_LINE]},
             {left[0], left[4 * BY_LINE]});
}
#endif
