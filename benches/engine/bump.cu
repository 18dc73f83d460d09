extern "C" __device__ void cudaGraphSetConditional(unsigned long long condition, unsigned value);

extern "C" __global__ void bump(double* value) { *value += 1; }

extern "C" __global__ void clear(double* value) { *value = 0; }

// Ends the hand-built loop.
extern "C" __global__ void until(const double* value, double limit, unsigned long long condition) {
    cudaGraphSetConditional(condition, *value < limit);
}
