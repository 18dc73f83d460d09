// xᵀVx for each row, with a part of V's upper triangle held in registers: VXᵀ on the tensor cores, and then its
// products with Xᵀ. A block takes the parts in turn, and adds each one's terms to those before. A fit has a grid for
// each pair of its k predictors, whose V is the symmetric part of their block.
#include "strips.cuh"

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
    const Tiles both(THE_DESIGN, 4, rows, room, teams, is_staged);
    const int warp = threadIdx.x / 32, major = threadIdx.x % 32 / 4, minor = threadIdx.x % 4, pitch = both.pitch;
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
        // Each product has the even rows of sixteen, or the odd ones, so that a lane reads both at once.
        const auto add = [&](const double* tile, i64) {
            const int count = share.count;
            const u32 turns = share.turns;
            #pragma unroll 1
            for (int row = 16 * team; row < both.rows; row += 16 * teams) {
                const double* const rights = tile + row + 2 * major + (part.second() + minor) * pitch;
                const auto terms_at = [&](int column) { return *(const double2*)(rights + column * pitch); };
                int top = share.top, left = share.left;
                double2 near = terms_at(left), far = terms_at(left + 4);
                Two even[2] = {}, odd[2] = {};
                double sums[4] = {};
                #pragma unroll
                for (int i = 0; i < MOST; ++i) {
                    if (i >= count) break;
                    const int strip = top;
                    part.step(top, left, turns >> (i + 1) & 1);
                    const double2 next_near = terms_at(left), next_far = terms_at(left + 4);
                    add_16x8(even[0], even[1], held[i][0], held[i][1], {near.x, far.x});
                    add_16x8(odd[0], odd[1], held[i][0], held[i][1], {near.y, far.y});
                    near = next_near, far = next_far;
                    if (top == strip && i + 1 < count) continue;
                    #pragma unroll
                    for (int e = 0; e < 4; ++e) {
                        const int column = strip + major + e / 2 * 8;
                        const double2 own = *(const double2*)(tile + column * pitch + row + 4 * minor + e % 2 * 2);
                        sums[e % 2 * 2] += even[e / 2][e % 2] * own.x, sums[e % 2 * 2 + 1] += odd[e / 2][e % 2] * own.y;
                        even[e / 2][e % 2] = odd[e / 2][e % 2] = 0;
                    }
                }
                // At each shuffle half the lanes take each of two sums.
                const auto halved = [](double a, double b, int bit) {
                    return (threadIdx.x & bit ? b : a) + __shfl_xor_sync(WARP, threadIdx.x & bit ? a : b, bit);
                };
                double sum = halved(halved(sums[0], sums[1], 4), halved(sums[2], sums[3], 4), 8);
                sum += __shfl_xor_sync(WARP, sum, 16);
                if (major < 4) terms[turn][warp % shares * both.rows + row + 4 * minor + major] = sum;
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
        both.each(part, blockIdx.x * rows, gridDim.x * rows, [](double*, i64) {}, add, write);
    }
}
