// Appends the time to a run's log, with the largest element of a watched buffer. It runs as one warp.
using u64 = unsigned long long;

// `Stamp` in script.rs has the same layout.
struct Stamp {
    unsigned site;
    unsigned short nth, took;
    u64 time, issued;
    double value;
};

// It takes the place of one stamp, and the others follow. `count` includes those that found no room.
struct Log {
    u64 count, last, unused[2];
};

inline __device__ u64 clock_now() {
    u64 now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

extern "C" __global__ void stamp(Log* log, u64 room, u64 site, u64 nth, const double* values, u64 count, u64 issued) {
    const u64 now = clock_now();
    double value = __longlong_as_double(0x7ff8000000000000ll);
    for (u64 i = threadIdx.x; i < count; i += 32) value = fmax(value, values[i]);
    for (int step = 16; step > 0 && count > 1; step /= 2)
        value = fmax(value, __shfl_xor_sync(0xffffffffu, value, step));
    if (threadIdx.x > 0) return;

    // Site 0 starts a run, and precedes all others.
    u64 place = 0;
    if (site == 0) log->count = 1, log->last = now;
    else place = atomicAdd(&log->count, 1), atomicMax(&log->last, now);
    if (place >= room) return;
    const unsigned short took = min(clock_now() - now, 0xffffull);
    ((Stamp*)(log + 1))[place] = {(unsigned)site, (unsigned short)nth, took, now, issued, value};
}
