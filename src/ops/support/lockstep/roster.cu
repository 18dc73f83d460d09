// Lists the active fits, after their number. It takes one warp.
#include "prelude.cuh"

KERNEL enrol(const u8* active, int* roster, i64 fits) {
    int count = 0;
    for (int first = 0; first < fits; first += 32) {
        const int fit = first + threadIdx.x;
        const u32 present = __ballot_sync(WARP, fit < fits && !masked(active, fit));
        if (present >> threadIdx.x & 1) roster[1 + count + __popc(present & ((1u << threadIdx.x) - 1))] = fit;
        count += __popc(present);
    }
    if (threadIdx.x == 0) roster[0] = count;
}
