// xᵀVx from each row's non-zeros alone, with a thread for each row and V's lower triangle in shared memory.
//
// The non-zeros come in fours, so two of those pick 4 × 4 elements of V, wherever the row's splines put them. V lies in
// tiles of 4 × 4, and so those elements are in 16 different banks. Each of 16 lanes takes them in an order of its own,
// and no two then want the same bank.
#include "design.cuh"

// banded.rs has the same constants.
constexpr int MAX_FOURS = 18, MAX_COLUMNS = 256;

// Where one non-zero comes from. A spline is the source of four, and then has its cubics `staged`.
struct __align__(16) Origin {
    const u32* index;
    const double* values;
    int first, stride, staged, is_used;
};

struct Four {
    double values[4];
    int columns[4];

    // The same, with a first column that is `phase` past a multiple of 4.
    Four turned(int phase) const {
        Four four = *this;
        const int turn = phase - columns[0];
        #pragma unroll
        for (int step = 1; step <= 2; ++step) {
            const Four old = four;
            #pragma unroll
            for (int i = 0; i < 4; ++i) {
                four.values[i] = turn & step ? old.values[(i + step) % 4] : old.values[i];
                four.columns[i] = turn & step ? old.columns[(i + step) % 4] : old.columns[i];
            }
        }
        return four;
    }
};

extern __shared__ __align__(16) double lower[];

// An element's bytes from the start of `lower` are those to its row and those across to its column.
inline u32 to_row(u32 i) { return 64 * (i / 4) * (i / 4 + 1) + 32 * (i % 4); }
inline u32 across(u32 j) { return 128 * (j / 4) + 8 * (j % 4); }
inline double& element(u32 bytes) { return *(double*)((char*)lower + bytes); }

// A list of up to COUNT fours. An array would not stay in registers, since its end moves.
template <int COUNT> struct Earlier {
    double values[4];
    // The bytes across to each, in half a word.
    u32 places[2];
    Earlier<COUNT - 1> rest;

    // Adds the products of some `rows` of V with each of the first `count`, and puts one `more` after those.
    __forceinline__ void meet(int count, const u32 (&rows)[4], double (&sums)[4], const Four& more) {
        if (count == 0) {
            #pragma unroll
            for (int j = 0; j < 4; ++j) values[j] = more.values[j];
            #pragma unroll
            for (int j = 0; j < 2; ++j) places[j] = across(more.columns[2 * j]) | across(more.columns[2 * j + 1]) << 16;
            return;
        }
        #pragma unroll
        for (int e = 0; e < 16; ++e)
            sums[e % 4] += element(rows[e % 4] + (places[e / 8] >> 16 * (e / 4 % 2) & 0xffff)) * values[e / 4];
        if constexpr (COUNT > 1) rest.meet(count - 1, rows, sums, more);
    }
};

template <> struct Earlier<0> {};

// `source` is 0 for none, and otherwise counts the dense columns and then the blocks from 1.
inline Origin origin_of(const Design& design, int source) {
    if (source == 0) return {nullptr, nullptr, 0, 0, -1, false};
    if (source <= design.dense) return {nullptr, design.x + source - 1, source - 1, design.dense, -1, true};
    const Entry& block = design.table()[source - 1 - design.dense];
    const double* const values = block.pieces ? design.part<double>(block.values) : nullptr;
    return {design.part<u32>(block.index), values, (int)block.first, 1, (int)block.staged, true};
}

// What a row has of a spline. It is read a four ahead of need.
struct Position {
    u32 index = 0;
    double t = 0;

    Position(const Origin& spline, i64 row) {
        if (spline.staged >= 0) index = __ldg(spline.index + row), t = __ldg(spline.values + row);
    }
};

inline Four four_of(const Origin* origins, Position position, const double* cubics, i64 row) {
    Four four;
    if (origins->staged >= 0) {
        const Piece piece(cubics + origins->staged, 4, position.index);
        #pragma unroll
        for (int i = 0; i < 4; ++i)
            four.values[i] = piece.at(i, position.t), four.columns[i] = origins->first + piece.first() + i;
        return four;
    }
    u32 levels[4] = {};
    #pragma unroll
    for (int i = 0; i < 4; ++i) {
        const Origin own = origins[i];
        four.values[i] = own.is_used;
        if (own.values) four.values[i] = __ldg(own.values + row * own.stride);
        if (own.index) levels[i] = __ldg(own.index + row);
    }
    #pragma unroll
    for (int i = 0; i < 4; ++i) four.columns[i] = origins[i].is_used ? origins[i].first + levels[i] : four.columns[0];
    return four;
}

// The `fours` go in the order of their columns. A fit has a grid for each pair of its k predictors, whose V is the
// symmetric part of their block.
KERNEL __launch_bounds__(THREADS, 1)
    banded_forms(DESIGN, const int* sources, i64 fours, const double* matrix, const u8* active, double* forms, i64 k) {
    __shared__ Origin origins[4 * MAX_FOURS];
    const u32 pairs = k * (k + 1) / 2, fit = blockIdx.z / pairs, q = columns;
    if (masked(active, fit)) return;
    int a, b;
    unpack(blockIdx.z % pairs, a, b);
    const u32 stride = k * q;
    matrix += ((i64)fit * stride + a * q) * stride + b * q, forms += blockIdx.z * n;
    Design design = THE_DESIGN;
    if (threadIdx.x < 4 * fours) origins[threadIdx.x] = origin_of(design, sources[threadIdx.x]);
    design.stage(&element(to_row((q + 3) / 4 * 4)));
    // A warp takes a row, and has all of it on its way at once.
    #pragma unroll 2
    for (u32 i = threadIdx.x / 32; i < q; i += THREADS / 32) {
        double own[MAX_COLUMNS / 32], twins[MAX_COLUMNS / 32];
        #pragma unroll
        for (u32 part = 0; part < MAX_COLUMNS / 32; ++part) {
            const u32 j = min(32 * part + threadIdx.x % 32, i);
            own[part] = __ldg(matrix + i * stride + j),
            twins[part] = __ldg(matrix + (a == b ? i * stride + j : j * stride + i));
        }
        #pragma unroll
        for (u32 part = 0; part < MAX_COLUMNS / 32; ++part)
            if (const u32 j = 32 * part + threadIdx.x % 32; j <= i)
                element(to_row(i) + across(j)) = own[part] + (j < i ? twins[part] : 0);
    }
    __syncthreads();

    const i64 step = gridDim.x * (i64)THREADS;
    Position position(origins[0], min(thread_in_grid(), n - 1));
    for (i64 row = thread_in_grid(); row < n; row += step) {
        Earlier<MAX_FOURS - 1> earlier;
        double form = 0;
        #pragma unroll 1
        for (int own = 0; own < fours; ++own) {
            const Four four = four_of(origins + 4 * own, position, design.staged, row);
            const bool is_last = own + 1 == fours;
            position = Position(origins[is_last ? 0 : 4 * own + 4], is_last ? min(row + step, n - 1) : row);
            const Four left = four.turned(threadIdx.x / 4), right = four.turned(threadIdx.x);
            u32 rows[4];
            double sums[4] = {};
            #pragma unroll
            for (int i = 0; i < 4; ++i) {
                rows[i] = to_row(left.columns[i]);
                #pragma unroll
                for (int j = 0; j < 4; ++j) {
                    // One from beyond the triangle is read all the same, since a branch would take longer.
                    const double found = *(volatile double*)&element(rows[i] + across(right.columns[j]));
                    sums[i] += (right.columns[j] <= left.columns[i] ? found : 0) * right.values[j];
                }
            }
            earlier.meet(own, rows, sums, right);
            #pragma unroll
            for (int i = 0; i < 4; ++i) form += sums[i] * left.values[i];
        }
        forms[row] = form;
    }
}
