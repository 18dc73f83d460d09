// Finds Y = L⁻¹B for any border, with a thread for each column (x) of each share of the blocks (y). It
// sums Yᵀu. It also stores Y or, if given `squares`, sums the diagonal of YᵀY instead.
#include "arrow.cuh"

KERNEL __launch_bounds__(128)
    whiten(const double* __restrict__ b, const i64* sizes, const double* __restrict__ factors, Status* status,
           const u8* active, const double* __restrict__ u, double* log_dets, double* whitened, double* vectors,
           double* squares, i64 n, i64 d, i64 k, i64 parts, i64 log_det_parts) {
    // A narrow border leaves room in the block for several shares.
    const i64 across = min(k, 128ll), shares = 128 / across, fit = blockIdx.z;
    const i64 column = blockIdx.x * across + threadIdx.x % across, part = blockIdx.y * shares + threadIdx.x / across;
    if (masked(active, fit) || column >= k || threadIdx.x / across >= shares) return;
    if (D) d = D;
    double reduced = 0, square = 0;
    for (i64 block = part; block < n; block += parts) {
        const i64 own = fit * n + block;
        Column y = {whitened + (squares ? fit * parts + part : own) * d * k + column, k, (int)d};
        y.forward(factors + own * d * d, rows_in_use(sizes, block, d),
                  [&](int i) { return b[(own * d + i) * k + column]; });
        const double term = y.dot(u + own * d);
        if (!isfinite(term)) report_stray(status + fit * n, block, log_dets + fit * log_det_parts);
        reduced += term;
        if (!squares) y.send_home();
        #pragma unroll
        for (int i = 0; i < (D ? D : squares ? d : 0); ++i) square += y[i] * y[i];
    }
    vectors[(fit * parts + part) * k + column] = reduced;
    if (squares) squares[(fit * parts + part) * k + column] = square;
}
