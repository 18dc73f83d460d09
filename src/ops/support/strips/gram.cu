// XᵀWX and Xᵀv together, as the products of [1 X] with itself, in which the first row takes v for its weights.
// A fit has `copies` of the grid: one for each pair of its k predictors, of which the first k also have a v.
#include "strips.cuh"

// Four adjacent rows of a column. The order of the rows is no matter, so these are a lane's terms in two products.
struct Rows {
    double2 first, second;

    static Rows at(u32 address) { return {two_at(address), two_at(address + 16)}; }

    Rows operator*(const Rows& other) const {
        return {{first.x * other.first.x, first.y * other.first.y},
                {second.x * other.second.x, second.y * other.second.y}};
    }
};

// Two of `add_16x8`, which from sm_90 on are one instruction and a tenth faster.
inline void add_16x16(Two& top, Two& bottom, const Rows& above, const Rows& below, const Rows& right) {
#if __CUDA_ARCH__ >= 900
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5,%6,%7,%8,%9,%10,%11}, "
                 "{%12,%13,%14,%15}, "
                 "{%0,%1,%2,%3};"
                 : "+d"(top[0]), "+d"(top[1]), "+d"(bottom[0]), "+d"(bottom[1])
                 : "d"(above.first.x), "d"(below.first.x), "d"(above.first.y), "d"(below.first.y), "d"(above.second.x),
                   "d"(below.second.x), "d"(above.second.y), "d"(below.second.y), "d"(right.first.x),
                   "d"(right.first.y), "d"(right.second.x), "d"(right.second.y));
#else
    add_16x8(top, bottom, {above.first.x, above.first.y}, {below.first.x, below.first.y},
             {right.first.x, right.first.y});
    add_16x8(top, bottom, {above.second.x, above.second.y}, {below.second.x, below.second.y},
             {right.second.x, right.second.y});
#endif
}

// Each block leaves the sums of each warp's patches, of which a warp has at most `most`. Either of `weights` and
// `values` may be null, for ones. Each fit's design is `x_stride` further on.
KERNEL __launch_bounds__(THREADS, 1)
    sum_products(DESIGN, TILING, const Part* parts, i64 most, i64 x_stride, i64 copies, i64 k, const double* weights,
                 const double* values, const u8* active, double* partials) {
    const u32 fit = blockIdx.z / (u32)copies, copy = blockIdx.z % (u32)copies;
    if (masked(active, fit)) return;
    if (weights) weights += blockIdx.z * n;
    values = values && copy < k ? values + (fit * k + copy) * n : nullptr;
    while (parts->first_block + parts->blocks <= blockIdx.x) ++parts;
    const Part& part = keep(*parts);
    x += fit * x_stride;
    const Tiles<18> both(THE_DESIGN, rows, room, teams, is_staged);
    both.choose(part, 1);
    constexpr int COLUMN = both.COLUMN, PATCH = both.PATCH;
    const int warp = threadIdx.x / 32, major = threadIdx.x % 32 / 4;
    const int team = warp / (WARPS / (int)teams);
    const Share& share = part.shares[warp % (WARPS / (int)teams)];
    double sums[MOST][2][2] = {};

    const auto copy_weights = [&](int tile, i64 row0) {
        #pragma unroll 1
        for (int i = THREADS - 1 - threadIdx.x; i < 2 * both.rows; i += THREADS) {
            const bool is_value = i >= both.rows;
            const int line = i - is_value * both.rows;
            const double* const from = is_value ? values : weights;
            double* const to = &both.lines(tile)(line, room - 2 + is_value);
            if (from && row0 + line < n) copy_async<1>(to, from + row0 + line);
            else *to = row0 + line < n;
        }
    };
    // From the start of a slab to this lane's terms: of the weights, of its first strip, and of its first patch.
    const int terms = threadIdx.x % 4 * 32, by_row = terms + (room - 2) * COLUMN;
    const int strip = afresh(terms + (share.top + major) * COLUMN);
    const int patch = afresh(terms + (part.second + share.left + major) * COLUMN);
    const int restart = afresh(part.is_diagonal() ? 0 : terms + (part.second + major) * COLUMN);
    const int by_first_row = afresh(by_row + (part.top + share.top + major == 0) * COLUMN);
    const int first_leap = afresh((part.after(share.top) - share.top) * COLUMN);
    const u32 turns = share.turns;
    const auto add = [&](int tile) {
        const u32 end = both.address + 8 * (tile + both.size);
        #pragma unroll 1
        for (u32 slab = both.address + 8 * (tile + team * both.slab); slab < end && turns > 1;
             slab += 8 * teams * both.slab) {
            u32 own = slab + strip, place = slab + patch;
            int leap = first_leap;
            Rows above = Rows::at(own) * Rows::at(slab + by_first_row);
            Rows below = Rows::at(own + PATCH) * Rows::at(slab + by_row);
            Rows right = Rows::at(place);
            // The shuffle shows the compiler that the whole warp branches as one.
            const u32 bits = __shfl_sync(WARP, turns, 0);
            #pragma unroll
            for (int i = 0; i < MOST; ++i) {
                if (i > 0 && __builtin_expect(bits >> i & 1, 0)) {
                    if (bits >> i == 1) break;
                    own += leap, place = (restart ? slab + restart : own) - i * PATCH;
                    // A triangle's strips are taken from each end in turn.
                    if (!restart) leap = (leap > 0 ? 2 : -2) * PATCH - leap;
                    const Rows weights = Rows::at(slab + by_row);
                    above = Rows::at(own) * weights, below = Rows::at(own + PATCH) * weights;
                    right = Rows::at(place + i * PATCH);
                }
                add_16x16(sums[i][0], sums[i][1], above, below, right);
                // The next operand is on its way while a patch is summed. Reading any further ahead is slower.
                if (i + 1 < MOST) right = Rows::at(place + (i + 1) * PATCH);
            }
        }
    };
    both.each(part, (blockIdx.x - part.first_block) * rows, part.blocks * rows, copy_weights, add, [](i64) {});

    partials += (((blockIdx.z * (i64)gridDim.x + blockIdx.x) * WARPS + warp) * most * 4) * 32 + threadIdx.x % 32;
    #pragma unroll
    for (int i = 0; i < MOST * 4; ++i)
        if (i / 4 < share.count) partials[32 * i] = sums[i / 4][i / 2 % 2][i % 2];
}

// A block adds up a quarter of one patch (blockIdx.x) of one part (blockIdx.y). The last of the first part adds up the
// `count` terms of a scalar. Any of `gram`, `vector` and `scalar` may be null.
KERNEL __launch_bounds__(1024) finish_products(const Part* parts, const double* partials, const double* terms,
                                               const u8* active, double* gram, double* vector, double* scalar, i64 q,
                                               i64 blocks, i64 teams, i64 most, i64 count, i64 copies, i64 k) {
    const i64 fit = blockIdx.z / (u32)copies, copy = blockIdx.z % (u32)copies, size = WARPS / teams * most * 128;
    if (masked(active, fit)) return;
    if (blockIdx.x == gridDim.x - 1) {
        if (blockIdx.y > 0 || copy > 0 || !scalar) return;
        double sum = 0;
        for (i64 i = threadIdx.x; i < count; i += blockDim.x) sum += terms[fit * count + i];
        sum = block_total(sum);
        if (threadIdx.x == 0) scalar[fit] = sum;
        return;
    }
    const Part& part = parts[blockIdx.y];
    const Share share = part.shares[blockIdx.x / 4 / (u32)most];
    const int patch = blockIdx.x / 4 % (u32)most, lane = threadIdx.x % 32;
    if (patch >= share.count) return;
    partials += (blockIdx.z * blocks + part.first_block) * teams * size + 32 * blockIdx.x + lane;
    const double sum = sum_parts(partials, part.blocks * teams, size);
    if (threadIdx.x >= 32) return;

    int top = share.top, left = share.left;
    for (int i = 1; i <= patch; ++i) part.step(top, left, share.turns >> i & 1);
    const int down = top + lane / 4 + blockIdx.x / 2 % 2 * 8, across = left + lane % 4 * 2 + blockIdx.x % 2;
    const i64 row = part.top + down - 1, column = part.left + across - 1;
    if (down >= part.height || across >= part.width || column < max(row, 0ll)) return;
    if (row < 0 && vector && copy < k) vector[(fit * k + copy) * q + column] = sum;
    if (row < 0 || !gram) return;
    int a, b;
    unpack(copy, a, b);
    const auto set = [&](i64 i, i64 j) {
        gram[(fit * k * q + i) * k * q + j] = gram[(fit * k * q + j) * k * q + i] = sum;
    };
    set(a * q + row, b * q + column);
    if (a != b) set(a * q + column, b * q + row);
}
