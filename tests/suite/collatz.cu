// The CUDA form of the test's own op, with one block for each fit.
extern "C" __global__ void step(long long* values, unsigned char* busy) {
    if (!busy[blockIdx.x]) return;
    long long& value = values[blockIdx.x];
    value = value % 2 == 0 ? value / 2 : 3 * value + 1;
    busy[blockIdx.x] = value != 1;
}
