// view.rs says what is sound. Each thread checks one element of each array.
#include "pattern.cuh"

inline bool is_in_order(const int* starts, i64 count, i64 end, i64 i) {
    return i > count || ((i > 0 ? starts[i - 1] <= starts[i] : starts[0] == 0) && (i < count || starts[i] == end));
}

KERNEL check_pattern(const int* starts, const int* rows, u64* bad_column, const int* blocks, const int* border_starts,
                     const int* border_entries, i64 u, i64 e, i64 b, i64 k, i64 w) {
    const i64 i = thread_in_grid(), local = u - k;
    if (i == 0 && (starts[0] != 0 || starts[u] != e || local < 0)) refuse(bad_column, 0);
    if (blocks && !(is_in_order(blocks, b, local, i) && is_in_order(border_starts, k, w, i))) refuse(bad_column, 0);
    if (i < w) {
        const int entry = border_entries[2 * i], column = border_entries[2 * i + 1];
        if (column < 0 || column >= local || entry < starts[column] || entry >= starts[column + 1])
            refuse(bad_column, 0);
    }
    if (i >= u) return;
    const int first = starts[i], end = starts[i + 1];
    if (first < 0 || end <= first || end > e || rows[first] != i || rows[end - 1] >= u) return refuse(bad_column, i);
    const i64 block_end = blocks && i < local ? blocks[lower_bound(blocks, 0, b, i + 1)] : u;
    for (int entry = first + 1; entry < end; ++entry)
        if (rows[entry] <= rows[entry - 1] || (rows[entry] >= block_end && rows[entry] < local))
            return refuse(bad_column, i);
}
