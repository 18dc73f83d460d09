// xᵀVx for each row, with a part of V's upper triangle held in registers: VXᵀ on the tensor cores, and then its
// products with Xᵀ. A block takes the parts in turn, and adds each one's terms to those before. A fit has a grid for
// each pair of its k predictors, whose V is the symmetric part of their block.
#include "strips.cuh"

// A lane's terms of a patch, for each eight rows of a slab.
struct Halves {
    Two first, second;

    template <int COLUMN> static Halves at(u32 address) {
        const u32 later = address + 4 * COLUMN;
        return {{one_at(address), one_at(later)}, {one_at(address + 64), one_at(later + 64)}};
    }
};

KERNEL __launch_bounds__(THREADS, 1) add_forms(DESIGN, TILING, const Part* parts, i64 part_count, const double* matrix,
                                               const u8* active, double* forms, i64 k) {
    // By tile, by share and by row. More teams have taller tiles, but fewer shares.
    __shared__ double terms[2][512];
    const u32 pairs = k * (k + 1) / 2, fit = blockIdx.z / pairs;
    if (masked(active, fit)) return;
    int a, b;
    unpack(blockIdx.z % pairs, a, b);
    const i64 stride = k * columns;
    matrix += (fit * stride + a * columns) * stride + b * columns, forms += blockIdx.z * n;
    const auto entry = [&](i64 i, i64 j) {
        return 0.5 * (matrix[i * stride + j] + matrix[a == b ? i * stride + j : j * stride + i]);
    };
    const Tiles<20> both(THE_DESIGN, rows, room, teams, is_staged);
    const int warp = threadIdx.x / 32, major = threadIdx.x % 32 / 4, minor = threadIdx.x % 4;
    constexpr int COLUMN = both.COLUMN, PATCH = both.PATCH;
    const int shares = WARPS / (int)teams, team = warp / shares;

    #pragma unroll 1
    for (int index = 0; index < part_count; ++index) {
        const Part& part = keep(parts[index]);
        both.choose(part, 0);
        const Share& share = part.shares[warp % shares];
        // The patches that do not touch the diagonal count twice.
        Two held[MOST][2];
        #pragma unroll
        for (int i = 0, top = share.top, left = share.left; i < MOST; ++i) {
            const int times = part.is_diagonal() && left < top + 16 ? 1 : 2;
            #pragma unroll
            for (int e = 0; e < 4; ++e) {
                const int down = top + major + e / 2 * 8, across = left + minor + e % 2 * 4;
                const bool is_inside = i < share.count && down < part.height && across < part.width;
                held[i][e / 2][e % 2] = is_inside ? times * entry(part.top + down, part.left + across) : 0;
            }
            part.step(top, left, share.turns >> (i + 1) & 1);
        }

        int turn = 0;
        // From the start of a slab to this lane's terms: of its first strip, and of its first patch.
        const int strip = afresh(16 * minor + (share.top + major) * COLUMN);
        const int patch = afresh(8 * major + (part.second + share.left + minor) * COLUMN);
        const u32 turns = share.turns;
        const auto add = [&](int tile) {
            #pragma unroll 1
            for (int row = 16 * team; row < both.rows; row += 16 * teams) {
                const u32 slab = both.address + 8 * (tile + row / 16 * both.slab), bits = afresh(turns);
                u32 own = slab + strip, place = slab + patch;
                Halves right = Halves::at<COLUMN>(place);
                // By half of the slab, and then as `add_16x8` has them.
                Two products[2][2] = {};
                double sums[4] = {};
                const auto end_strip = [&] {
                    #pragma unroll
                    for (int e = 0; e < 4; ++e) {
                        const double2 x = two_at(own + e / 2 * PATCH + e % 2 * 64);
                        Two& product = products[e % 2][e / 2];
                        sums[e % 2 * 2] += product[0] * x.x, sums[e % 2 * 2 + 1] += product[1] * x.y;
                        product[0] = product[1] = 0;
                    }
                    own += 2 * PATCH;
                };
                #pragma unroll
                for (int i = 0; i < MOST; ++i) {
                    if (__builtin_expect(bits >> i & 1, 0)) {
                        if (bits >> i == 1) break;
                        end_strip();
                        const int left =
                            part.is_diagonal() ? own - slab - 16 * minor - major * COLUMN : part.second * COLUMN;
                        place = slab + 8 * major + minor * COLUMN + left - i * PATCH;
                        right = Halves::at<COLUMN>(place + i * PATCH);
                    }
                    const Halves next = i + 1 < MOST ? Halves::at<COLUMN>(place + (i + 1) * PATCH) : right;
                    add_16x8(products[0][0], products[0][1], held[i][0], held[i][1], right.first);
                    add_16x8(products[1][0], products[1][1], held[i][0], held[i][1], right.second);
                    right = next;
                }
                end_strip();
                // At each shuffle half the lanes take each of two sums.
                const auto halved = [](double a, double b, int bit) {
                    return (threadIdx.x & bit ? b : a) + __shfl_xor_sync(WARP, threadIdx.x & bit ? a : b, bit);
                };
                double sum = halved(halved(sums[0], sums[1], 4), halved(sums[2], sums[3], 4), 8);
                sum += __shfl_xor_sync(WARP, sum, 16);
                if (major < 4)
                    terms[turn][warp % shares * both.rows + row + major / 2 * 8 + 2 * minor + major % 2] = sum;
            }
        };
        const auto write = [&](i64 row0) {
            if (const i64 row = row0 + threadIdx.x; threadIdx.x < both.rows && row < n) {
                double form = index ? forms[row] : 0;
                for (int other = 0; other < shares; ++other) form += terms[turn][other * both.rows + threadIdx.x];
                forms[row] = form;
            }
            turn = 1 - turn;
        };
        both.each(part, blockIdx.x * rows, gridDim.x * rows, [](int, i64) {}, add, write);
    }
}
