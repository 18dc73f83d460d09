// What the Arrow-Schur kernels share. D is the blocks' size if a row or a column of one fits in
// registers, and otherwise 0.
#pragma once
#include "prelude.cuh"

// The rows of a block that are in use. A size out of range is refused elsewhere, and must do no harm.
inline int rows_in_use(const i64* sizes, i64 block, int d) { return sizes ? min(max(sizes[block], 0ll), (i64)d) : d; }

// The ridge that was asked for, and what a `retry` has added to it.
inline double ridge_of(const double* asked, const double* bump) {
    return (asked ? asked[blockIdx.z] : 0) + (bump ? bump[blockIdx.z] : 0);
}

inline int checked_rows(const i64* sizes, u64* bad_size, i64 block, int d) {
    const int used = rows_in_use(sizes, block, d);
    if (sizes && used != sizes[block]) refuse(bad_size, block);
    return used;
}

// 1/x to an ulp, for a pivot. Division takes several times as long, to handle values that a pivot never has.
inline double reciprocal(double x) {
    double y;
    asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(y) : "d"(x));
    const double error = fma(-x, y, 1);
    y = fma(y, fma(error, error, error), y);
    return fma(y, fma(-x, y, 1), y);
}

// One thread's column of a block's right-hand sides. A long one stays at `home`.
struct Column {
    double* home;
    i64 stride;
    int given_size;
    double kept[D ? D : 1];

    int size() const { return D ? D : given_size; }
    double& operator[](int i) { return D ? kept[i] : home[i * stride]; }

    // Sets it to L⁻¹ of `entry`, taking that to be zero from row `used` on.
    template <class Entry> void forward(const double* lower, int used, Entry entry) {
        Column& y = *this;
        #pragma unroll
        for (int i = 0; i < size(); ++i) y[i] = i < used ? entry(i) : 0;
        #pragma unroll
        for (int i = 0; i < size(); ++i) {
            double rest = y[i];
            #pragma unroll
            for (int j = 0; j < i; ++j) rest -= lower[i * (i64)size() + j] * y[j];
            y[i] = rest * reciprocal(lower[i * (size() + 1ll)]);
        }
    }

    // Multiplies it by L⁻ᵀ.
    void backward(const double* lower) {
        Column& y = *this;
        #pragma unroll
        for (int i = size() - 1; i >= 0; --i) {
            const double known = y[i] *= reciprocal(lower[i * (size() + 1ll)]);
            #pragma unroll
            for (int j = 0; j < i; ++j) y[j] -= lower[i * (i64)size() + j] * known;
        }
    }

    double dot(const double* u) {
        double sum = 0;
        #pragma unroll
        for (int i = 0; i < size(); ++i) sum += (*this)[i] * u[i];
        return sum;
    }

    void send_home() {
        #pragma unroll
        for (int i = 0; i < D; ++i) home[i * stride] = kept[i];
    }
};

// A column of Y that is not finite, though its block's factor is, came from B. The NaN among the partial
// log determinants makes `judge_blocks` look.
inline void report_stray(Status* status, i64 block, double* log_dets) {
    if (status[block].code == Status::FINE) status[block] = {Status::NOT_FINITE, 0, block, 0};
    *log_dets = NOT_A_NUMBER;
}
