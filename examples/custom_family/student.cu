extern "C" __global__ void weigh(const double* y, const double* eta, double* weights, long long count, double df) {
    const long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;
    if (i < count) weights[i] = (df + 1) / (df + (y[i] - eta[i]) * (y[i] - eta[i]));
}
