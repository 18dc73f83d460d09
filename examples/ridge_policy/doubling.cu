// fitgraph's Status. The code is 0 for fine, 1 for not positive definite, and 2 for not finite.
struct Status {
    unsigned code, pivot;
    long long block;
    double scale;
};

extern "C" __global__ void escalate(const Status* status, double* ridge, long long* tries, unsigned char* again,
                                    double* record, Status* failure, long long most_tries) {
    const int fit = blockIdx.x;
    if (!again[fit]) return;
    if (status[fit].code == 1 && tries[fit] < most_tries) {
        ridge[fit] = fmax(2 * ridge[fit], 0.0625), tries[fit] += 1;
        record[2 * fit] += 1, record[2 * fit + 1] = fmax(record[2 * fit + 1], ridge[fit]);
    } else {
        again[fit] = 0;
        if (status[fit].code != 0) failure[fit] = status[fit];
    }
}
