// Each thread writes eight bytes, or the fewer that end the buffer.
#include "prelude.cuh"

KERNEL fill(u8* to, i64 bytes, i64 pattern) {
    const i64 start = 8 * thread_in_grid();
    if (start + 8 <= bytes) *(i64*)(to + start) = pattern;
    else
        for (i64 i = start; i < bytes; ++i) to[i] = pattern >> 8 * (i - start);
}

KERNEL copy(u8* to, i64 bytes, const u8* from) {
    const i64 start = 8 * thread_in_grid();
    if (start + 8 <= bytes) *(i64*)(to + start) = *(const i64*)(from + start);
    else
        for (i64 i = start; i < bytes; ++i) to[i] = from[i];
}
