// Cubic-cell moments up to DEGREE by a fixed Gauss-Legendre rule, with a thread for each cell.
__constant__ double node[384], weight[384];

extern "C" __global__ void moments(const double* cells, int n, double* out) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    const double* c = cells + 6ll * i;
    const double middle = (c[0] + c[1]) / 2, half = (c[1] - c[0]) / 2, c0 = c[2], c1 = c[3], c2 = c[4], c3 = c[5];
    double sums[DEGREE + 1] = {};
    for (int j = 0; j < 384; ++j) {
        const double z = middle + half * node[j], eta = c0 + z * (c1 + z * (c2 + z * c3));
        double term = weight[j] * exp(-0.5 * (z * z + eta * eta));
        #pragma unroll
        for (int k = 0; k <= DEGREE; ++k) sums[k] += term, term *= z;
    }
    for (int k = 0; k <= DEGREE; ++k) out[i * (DEGREE + 1ll) + k] = half * sums[k];
}
