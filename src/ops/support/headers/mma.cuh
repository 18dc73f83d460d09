// One warp's block of a float64 matrix product: on the tensor cores from sm_80, and by plain
// multiply-adds before that.
#pragma once
#include "prelude.cuh"

using Two = double[2];

// Where 16 × 8 elements of a matrix start.
struct Patch {
    int top, left;
};

#if __CUDA_ARCH__ < 800
struct Four {
    Two top, bottom;
};

// Stands in for the tensor cores below. A kernel may have hundreds of calls, which would be slow to compile in line.
static __noinline__ Four add_by_shuffles(Four sums, Four a, double b_first, double b_second) {
    #pragma unroll 1
    for (int k = 0; k < 4; ++k) {
        const auto of = [&](double term, int index) { return __shfl_sync(WARP, term, 4 * index + k); };
        #pragma unroll
        for (int h = 0; h < 2; ++h) {
            const double above = of(a.top[h], threadIdx.x % 32 / 4), below = of(a.bottom[h], threadIdx.x % 32 / 4);
            #pragma unroll
            for (int e = 0; e < 2; ++e) {
                const double right = of(h ? b_second : b_first, threadIdx.x % 4 * 2 + e);
                sums.top[e] += above * right, sums.bottom[e] += below * right;
            }
        }
    }
    return sums;
}
#endif

// Adds the product of 16 × 8 and 8 × 8 matrices. A lane has rows lane / 4 (`top`) and 8 below that (`bottom`). Of the
// operands it has terms lane % 4 and 4 after that, and of the sums columns 2 (lane % 4) and the next.
inline void add_16x8(Two& top, Two& bottom, const Two& a_top, const Two& a_bottom, const Two& b) {
#if __CUDA_ARCH__ >= 900
    asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+d"(top[0]), "+d"(top[1]), "+d"(bottom[0]), "+d"(bottom[1])
        : "d"(a_top[0]), "d"(a_bottom[0]), "d"(a_top[1]), "d"(a_bottom[1]), "d"(b[0]), "d"(b[1]));
#elif __CUDA_ARCH__ >= 800
    const auto add_8x8 = [](Two& sum, double a, double b) {
        asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
            : "+d"(sum[0]), "+d"(sum[1])
            : "d"(a), "d"(b));
    };
    #pragma unroll
    for (int h = 0; h < 2; ++h) add_8x8(top, a_top[h], b[h]), add_8x8(bottom, a_bottom[h], b[h]);
#else
    const Four sums = add_by_shuffles({top[0], top[1], bottom[0], bottom[1]},
                                      {a_top[0], a_top[1], a_bottom[0], a_bottom[1]}, b[0], b[1]);
    top[0] = sums.top[0], top[1] = sums.top[1], bottom[0] = sums.bottom[0], bottom[1] = sums.bottom[1];
#endif
}

#if __CUDA_ARCH__ >= 800
// The nearest TF32, which has the range of a float and 11 bits. The tensor cores themselves would truncate.
inline u32 to_tf32(float value) {
    u32 bits;
#if __CUDA_ARCH__ >= 900
    asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
#else
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
#endif
    return bits;
}

inline void add_16x8(float (&top)[2], float (&bottom)[2], const u32 (&a_top)[2], const u32 (&a_bottom)[2],
                     const u32 (&b)[2]) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(top[0]), "+f"(top[1]), "+f"(bottom[0]), "+f"(bottom[1])
        : "r"(a_top[0]), "r"(a_bottom[0]), "r"(a_top[1]), "r"(a_bottom[1]), "r"(b[0]), "r"(b[1]));
}
#endif

// An operand in memory, with these strides. A lane's own offset is kept apart from the constants, since otherwise the
// compiler gives each address a register.
template <int BY_INDEX, int BY_TERM> auto strided(const double* corner) {
    return [=](int i, int k) {
        return (corner + i % 8 * BY_INDEX + k % 4 * BY_TERM)[i / 8 * 8 * BY_INDEX + k / 4 * 4 * BY_TERM];
    };
}

template <int HEIGHT = 32, int WIDTH = 32> struct Block {
    static_assert(HEIGHT % 16 == 0 && WIDTH % 8 == 0);
    static constexpr int DOWN = HEIGHT / 8, ACROSS = WIDTH / 8;

    // [i][j][e] is row 8i + lane / 4, and column 8j + 2 (lane % 4) + e.
    double sums[DOWN][ACROSS][2] = {};

    // Adds left(row, k) right(column, k) for 8 terms k, in the first USED columns. With LOWER, the top right quarter
    // may be skipped.
    template <bool LOWER = false, int USED = WIDTH, class Left, class Right> void add(Left left, Right right) {
#if __CUDA_ARCH__ >= 800
        add_held<LOWER, USED>(hold(left), right);
#else
        #pragma unroll 1
        for (int k = 0; k < 8; ++k)
            each([&](int row, int column, double& sum) { sum += left(row, k) * right(column, k); });
#endif
    }

#if __CUDA_ARCH__ >= 800
    // A lane's part of a left operand, which can stay in registers for many products.
    struct Held {
        double a[DOWN][2];
    };

    template <class Left> static Held hold(Left left) {
        const int lane = threadIdx.x % 32;
        Held held;
        #pragma unroll
        for (int h = 0; h < 2; ++h)
            #pragma unroll
            for (int i = 0; i < DOWN; ++i) held.a[i][h] = left(8 * i + lane / 4, 4 * h + lane % 4);
        return held;
    }

    template <bool LOWER = false, int USED = WIDTH, class Right> void add_held(const Held& left, Right right) {
        const int lane = threadIdx.x % 32;
        double b[ACROSS][2];
        #pragma unroll
        for (int h = 0; h < 2; ++h)
            #pragma unroll
            for (int j = 0; j < USED / 8; ++j) b[j][h] = right(8 * j + lane / 4, 4 * h + lane % 4);
        #pragma unroll
        for (int i = 0; i < DOWN; i += 2)
            #pragma unroll
            for (int j = 0; j < (LOWER ? i + 2 : USED / 8); ++j)
                add_16x8(sums[i][j], sums[i + 1][j], left.a[i], left.a[i + 1], b[j]);
    }
#endif

    // Calls `visit` with the row, column and sum of each element that this lane holds.
    template <class Visit> void each(Visit visit) {
        const int lane = threadIdx.x % 32;
        #pragma unroll
        for (int i = 0; i < DOWN; ++i)
            #pragma unroll
            for (int j = 0; j < ACROSS; ++j)
                #pragma unroll
                for (int e = 0; e < 2; ++e) visit(8 * i + lane / 4, 8 * j + 2 * (lane % 4) + e, sums[i][j][e]);
    }
};
