// The ridge policy, with one thread for each fit.
#include "prelude.cuh"

KERNEL reset(i64 fits, double* ridge, i64* tries, u8* again, const u8* active) {
    const i64 fit = thread_in_grid();
    if (fit >= fits) return;
    again[fit] = !masked(active, fit);
    if (again[fit]) ridge[fit] = 0, tries[fit] = 0;
}

KERNEL escalate(i64 fits, double* ridge, i64* tries, u8* again, const Status* status, double* ridges, Status* failure,
                double first, double growth, i64 most_tries) {
    const i64 fit = thread_in_grid();
    if (fit >= fits || !again[fit]) return;
    if (status[fit].code == Status::NOT_POSITIVE_DEFINITE && tries[fit] < most_tries) {
        ridge[fit] = tries[fit] == 0 ? first * status[fit].scale : growth * ridge[fit];
        tries[fit] += 1;
        ridges[2 * fit] += 1;
        ridges[2 * fit + 1] = fmax(ridges[2 * fit + 1], ridge[fit]);
    } else {
        again[fit] = 0;
        if (failure[fit].code == Status::FINE) failure[fit] = status[fit];
    }
}
