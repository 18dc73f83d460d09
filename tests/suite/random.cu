// The CUDA forms of the random graphs' ops, with one block for each fit.
using i64 = long long;
using u64 = unsigned long long;

extern "C" __global__ void hash(i64* scratch, i64 k, const i64* a, const i64* b, i64 i, i64 j, i64 salt) {
    // Nodes take different times, so that a missing wait is likely to show.
    __nanosleep(salt * 7919 % 5 * 10000);
    for (i64 x = threadIdx.x; x < k; x += blockDim.x) {
        const u64 left = a[blockIdx.x * i + x % i], right = b[blockIdx.x * j + x % j];
        const i64 mixed = ((left ^ (right << 23 | right >> 41)) + salt) * 0x2545F4914F6CDD1Dull;
        scratch[blockIdx.x * k + x] = mixed ^ (mixed >> 29);
    }
}

extern "C" __global__ void keep(const i64* scratch, i64 k, const unsigned char* active, i64* c) {
    if (active && !active[blockIdx.x]) return;
    for (i64 x = blockIdx.x * k + threadIdx.x; x < (blockIdx.x + 1) * k; x += blockDim.x) c[x] = scratch[x];
}

extern "C" __global__ void decide(const i64* from, unsigned char* flag, i64 k) {
    flag[blockIdx.x] = from[blockIdx.x * k] % 3 != 0;
}
