// One warp's 32 × 32 block of a float64 matrix product: on the tensor cores from sm_80, and by
// shuffles before that.
#pragma once
#include "prelude.cuh"

// A lane's share of 8 terms for each of 32 rows, or columns: [i][h] is term 4h + lane % 4 of
// row 8i + lane / 4.
struct Fragment {
    double at[4][2];

    template <class Read> explicit Fragment(Read read) {
        const int lane = threadIdx.x % 32;
        UNROLL for (int i = 0; i < 4; ++i)
            UNROLL for (int h = 0; h < 2; ++h) at[i][h] = read(8 * i + lane / 4, 4 * h + lane % 4);
    }
};

struct Block {
    // [i][j][e] is row 8i + lane / 4, and column 8j + 2 (lane % 4) + e.
    double sums[4][4][2] = {};

    // With LOWER, the top right quarter is skipped.
    template <bool LOWER = false> void add(const Fragment& a, const Fragment& b) {
        UNROLL for (int i = 0; i < 4; i += 2)
            UNROLL for (int j = 0; j < (LOWER ? i + 2 : 4); ++j) add_16x8(sums[i][j], sums[i + 1][j], a.at[i], a.at[i + 1], b.at[j]);
    }

    // Calls `visit` with the row, column and sum of each element that this lane holds.
    template <class Visit> void each(Visit visit) {
        const int lane = threadIdx.x % 32;
        UNROLL for (int i = 0; i < 4; ++i)
            UNROLL for (int j = 0; j < 4; ++j)
                UNROLL for (int e = 0; e < 2; ++e) visit(8 * i + lane / 4, 8 * j + 2 * (lane % 4) + e, sums[i][j][e]);
    }

  private:
    using Pair = double[2];

    static void add_16x8(Pair& top, Pair& bottom, const Pair& a_top, const Pair& a_bottom, const Pair& b) {
#if __CUDA_ARCH__ >= 900
        asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
            : "+d"(top[0]), "+d"(top[1]), "+d"(bottom[0]), "+d"(bottom[1])
            : "d"(a_top[0]), "d"(a_bottom[0]), "d"(a_top[1]), "d"(a_bottom[1]), "d"(b[0]), "d"(b[1]));
#else
        UNROLL for (int h = 0; h < 2; ++h) {
            add_8x8(top, a_top[h], b[h]);
            add_8x8(bottom, a_bottom[h], b[h]);
        }
#endif
    }

    static void add_8x8(Pair& sum, double a, double b) {
#if __CUDA_ARCH__ >= 800
        asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
            : "+d"(sum[0]), "+d"(sum[1])
            : "d"(a), "d"(b));
#else
        const int lane = threadIdx.x % 32;
        UNROLL for (int k = 0; k < 4; ++k)
            UNROLL for (int e = 0; e < 2; ++e)
                sum[e] += __shfl_sync(WARP, a, lane / 4 * 4 + k) * __shfl_sync(WARP, b, (2 * (lane % 4) + e) * 4 + k);
#endif
    }
};
