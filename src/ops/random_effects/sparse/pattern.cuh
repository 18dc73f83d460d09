// The twin of view.rs.
#pragma once
#include "prelude.cuh"

inline bool is_refused(const u64* verdict) { return *verdict != ~0ull; }

// The first of some ascending values that is not below `wanted`.
inline int lower_bound(const int* values, int low, int high, int wanted) {
    while (low < high) {
        const int middle = low + (high - low) / 2;
        if (values[middle] < wanted) low = middle + 1;
        else high = middle;
    }
    return low;
}

struct Lower {
    const int *starts, *rows;

    // The entry between two unknowns, or -1.
    int between(int one, int other) const {
        const int column = min(one, other), row = max(one, other), end = starts[column + 1];
        const int entry = row == column ? starts[column] : lower_bound(rows, starts[column], end, row);
        return entry < end && rows[entry] == row ? entry : -1;
    }
};

#define ARROW                                                                                                          \
    const int *starts, const int *rows, u64 *bad_column, const int *blocks, const int *border_starts,                  \
        const int *border_entries, i64 u, i64 e, i64 b, i64 k, const u8 *active
