// Faults after a while, so that other work can be under way by then.
extern "C" __global__ void stop(long long cycles) {
    for (const long long start = clock64(); clock64() - start < cycles;) {
    }
    __trap();
}
