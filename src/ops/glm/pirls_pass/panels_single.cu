// XᵀWX by pairs of panels, in single precision, from the copy that rows_single.cu makes.
#include "panels.cuh"

struct Tiles {
    using Real = float;
    static constexpr int BYTES = 4 * ROWS * PANEL, STAGE = 2 * BYTES / 8;

    const uint4* copy;
    i64 n;

    template <bool DIAGONAL> void fetch(double* stage, i64 tile, Patch pair, Rounds& landed) const {
        if (threadIdx.x % 32 > 0) return;
        landed.arrive(DIAGONAL ? BYTES : 2 * BYTES);
        landed.copy(stage, copy + place_in_copy<ROWS>(tile * (ROWS / 4), pair.left), BYTES);
        if (!DIAGONAL) landed.copy(stage + STAGE / 2, copy + place_in_copy<ROWS>(tile * (ROWS / 4), pair.top), BYTES);
    }

    template <class Patches> __forceinline__ void add(const double* stage, i64 tile, Patches& patches) const {
        const u32* words = (const u32*)stage + threadIdx.x % 32;
        const u32 *tops = words + (Patches::DIAGONAL ? 0 : BYTES / 4) + 4 * patches.first().top,
                  *lefts = words + 4 * patches.first().left;
        const int rows = min(n - tile * ROWS, (i64)ROWS);
        #pragma unroll 2
        for (int k = 0; k < rows; k += 8)
            patches.each([&](Patch patch, float (&sums)[2][2]) {
                add_rounded<PANEL>(sums, tops + k * PANEL + 4 * patch.top, lefts + k * PANEL + 4 * patch.left);
            });
    }
};

// The copy has `n` rows, which is a multiple of 8. There is one fit.
KERNEL __launch_bounds__(THREADS, 1) sum_products(const uint4* copy, const u8* active, double* grams, i64 n) {
    if (!masked(active, 0)) sum_panels(Tiles{copy, n}, grams);
}
