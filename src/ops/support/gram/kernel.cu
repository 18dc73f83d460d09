// Weighted cross-products of a design A and perhaps a second, B: whichever of AᵀWA, AᵀWB and BᵀWB the bits
// of WANTED ask for, with no weights, one set, or a set for each.
//
// Each warp keeps a 32 × 32 square on the tensor cores, over one share of the rows (blockIdx.y). If the
// designs are NARROW, one block has every square, and TEAMS of warps split a tile's rows. Otherwise a
// block has the squares of two panels of 128 columns, one of the PAIRS (blockIdx.x).
#include "mma.cuh"
#include "tile.cuh"

enum Kind { AA, AB, BB };

constexpr int ALL = 32 * SQUARES * TEAMS, STAGES = 3;
// Where the tensor cores are the limit, the warps that share one fetch at different times, so that it is always fed.
constexpr bool STAGGERED = SQUARES > 8;
constexpr int UNROLLED = STAGGERED ? 1 : 4;
// A row of a slot holds two panels. After the rows come their weights.
constexpr int STRIDE = FIRST_WIDTH + SECOND_WIDTH + 4, SLOT = ROWS * (STRIDE + WEIGHTS);
using PanelA = Tile<ROWS, NARROW ? FIRST_WIDTH : 128, STRIDE>;
using PanelB = Tile<ROWS, NARROW ? SECOND_WIDTH : 128, STRIDE, B_DENSE, B_BLOCKS, B_CURVES, B_PRODUCTS>;

constexpr bool is_wanted(int kind) { return WANTED >> kind & 1; }
constexpr int height_of(int kind) { return kind == BB ? B_Q : Q; }
constexpr int width_of(int kind) { return kind == AA ? Q : B_Q; }

// A share's sums are the wanted products in turn, with the symmetric ones as packed lower triangles.
constexpr i64 start_of(int kind) {
    const i64 sizes[] = {Q * (Q + 1ll) / 2, Q * (i64)B_Q, B_Q * (B_Q + 1ll) / 2};
    i64 start = 0;
    for (int other = 0; other < kind; ++other) start += is_wanted(other) ? sizes[other] : 0;
    return start;
}

struct Square {
    int kind, top, left;

    bool is_diagonal() const { return kind != AB && top == left; }
};

// A lighter pair has fewer shares, so that all take about as long and read each row at about the same time.
struct Pair {
    Square panels;
    int sixteenths;
};

__constant__ Pair pairs[] = {PAIRS};

// Counts `index` down through the squares in a window of one product. Those on the
// diagonal are lighter and come last, which spreads the work evenly over the tensor cores.
inline bool find_square(int& index, Square& found, Square window) {
    const int bottom = min(height_of(window.kind), window.top + 128),
              right = min(width_of(window.kind), window.left + 128);
    for (int diagonal = 0; diagonal < 2 && is_wanted(window.kind); ++diagonal)
        for (int top = window.top; top < bottom; top += 32)
            for (int left = window.left; left < right && (window.kind == AB || left <= top); left += 32) {
                found = {window.kind, top, left};
                if (found.is_diagonal() == diagonal && index-- == 0) return true;
            }
    return false;
}

extern __shared__ __align__(16) double slots[];

struct Source {
    const double *a, *b, *weights[3];
    i64 n;
    Square panels;
    int shares;

    i64 first_row(int step) const { return blockIdx.y < shares ? (blockIdx.y + step * (i64)shares) * ROWS : n; }

    void fetch(int step) const {
        double* slot = slots + step % STAGES * SLOT;
        const i64 row0 = first_row(step), row = row0 + threadIdx.x;
        const auto load = [&](double* to, bool of_b, int column) {
            if (B_Q > 0 && of_b) PanelB::load<ALL>(to, b, n, row0, column);
            else PanelA::load<ALL>(to, a, n, row0, column);
        };
        if (row0 < n) {
            load(slot, !NARROW && panels.kind == BB, panels.top);
            if (NARROW ? B_Q > 0 : !panels.is_diagonal())
                load(slot + FIRST_WIDTH, NARROW || panels.kind != AA, panels.left);
            #pragma unroll
            for (int set = 0; set < WEIGHTS; ++set) {
                double* weight = slot + ROWS * (STRIDE + set) + threadIdx.x;
                if (threadIdx.x < ROWS && row < n) copy_async<1>(weight, weights[set] + blockIdx.z * n + row);
                else if (threadIdx.x < ROWS) *weight = 0;
            }
            // The rows past the end are stale, and a zero weight would not cancel an infinity.
            if (row0 + ROWS > n)
                for (int i = (n - row0) * STRIDE + threadIdx.x; i < ROWS * STRIDE; i += ALL) slot[i] = 0;
        }
        commit_copies();
    }
};

// Every warp runs this same loop, but each form of square has its own copy of it.
template <int WIDTH, bool LOWER> void sum_square(const Source& source, Square own, bool working, double* sums) {
    const int team = threadIdx.x / 32 % TEAMS, set = WEIGHTS > 1 ? own.kind : 0;
    const bool second = NARROW ? own.kind != AA : !source.panels.is_diagonal();
    const int down = NARROW ? own.top + (own.kind == BB) * FIRST_WIDTH : own.top - source.panels.top;
    const int across = own.left - source.panels.left + second * FIRST_WIDTH;
    Block<32, WIDTH> block;
    #pragma unroll 1
    for (int step = 0; step < STAGES - 1; ++step) source.fetch(step);
    for (int step = 0; source.first_row(step) < source.n; ++step) {
        await_copies<STAGES - 2>();
        if (!STAGGERED || !working) source.fetch(step + STAGES - 1);
        if (!working) continue;
        const double *slot = slots + step % STAGES * SLOT, *w = slot + ROWS * (STRIDE + set) + team * (ROWS / TEAMS);
        const double* rows = slot + team * (ROWS / TEAMS) * STRIDE;
        #pragma unroll UNROLLED
        for (int k = 0; k < ROWS / TEAMS; k += 8) {
            if (STAGGERED && k == threadIdx.x / 128 * 8 % (ROWS / TEAMS)) source.fetch(step + STAGES - 1);
            block.template add<LOWER>([&](int i, int row) { return rows[(k + row) * STRIDE + down + i]; },
                                      [&](int j, int row) {
                                          return (WEIGHTS ? w[k + row] : 1) *
                                                 rows[(k + row) * STRIDE + (LOWER ? down : across) + j];
                                      });
        }
    }

    // The teams take turns to add their sums in the slots, now free, and the last writes them out.
    const i64 start = own.kind == AA ? 0 : own.kind == AB ? start_of(AB) : start_of(BB);
    for (int turn = 0; turn < TEAMS; ++turn) {
        await_copies<0>();
        if (turn != team || !working) continue;
        block.each([&](int i, int j, double sum) {
            const i64 row = own.top + i, column = own.left + j;
            const i64 index = start + (own.kind == AB ? row * B_Q : row * (row + 1) / 2) + column;
            if (row < height_of(own.kind) && column < (own.kind == AB ? B_Q : row + 1))
                (team == TEAMS - 1 ? sums : slots)[index] = team ? slots[index] + sum : sum;
        });
    }
}

KERNEL __launch_bounds__(ALL, TOGETHER)
    cross_products(const double* a, const double* b, const double* w_aa, const double* w_ab, const double* w_bb,
                   const u8* active, double* partials, i64 n, i64 a_stride) {
    static_assert(TEAMS == 1 || start_of(3) <= STAGES * SLOT);
    if (masked(active, blockIdx.z)) return;
    clear(slots, STAGES * SLOT);
    const Pair pair = NARROW ? Pair{{}, 16} : pairs[blockIdx.x];
    const int shares = (gridDim.y * pair.sixteenths + 15) / 16;
    const Source source = {a + blockIdx.z * a_stride, b, {w_aa, w_ab, w_bb}, n, pair.panels, shares};
    Square own = {};
    int index = threadIdx.x / 32 / TEAMS;
    const bool working =
        NARROW ? find_square(index, own, {AA}) || find_square(index, own, {AB}) || find_square(index, own, {BB})
               : find_square(index, own, source.panels);
    double* sums = partials + (blockIdx.z * (i64)gridDim.y + blockIdx.y) * start_of(3);
    if (B_Q > 0 && B_Q <= 16 && own.kind == AB) sum_square<B_Q <= 8 ? 8 : 16, false>(source, own, working, sums);
    else if (own.is_diagonal()) sum_square<32, true>(source, own, working, sums);
    else sum_square<32, false>(source, own, working, sums);
}
