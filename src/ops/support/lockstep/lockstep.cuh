// The active fits go in groups (blockIdx.z), in which each has a seat.
#pragma once
#include "prelude.cuh"

constexpr int GROUP = 64;

struct Group {
    const int* fits;
    // The seats that are taken, and that there is room for.
    int size, seats;

    Group(const int* roster, i64 all)
        : fits(roster + 1 + blockIdx.z * GROUP), size(min(roster[0] - (int)blockIdx.z * GROUP, GROUP)),
          seats(min((int)(all + 7) / 8 * 8, GROUP)) {}

    bool is_empty() const { return size <= 0; }

    // An empty seat repeats the last fit, so that it can be read from.
    i64 fit(int seat) const { return fits[min(seat, size - 1)]; }

    // This group's part of some room with `count` values for each seat. Seats vary fastest.
    template <class T> T* part(T* all, i64 count) const { return all + blockIdx.z * count * seats; }
};

struct Span {
    i64 begin, end;

    Span part(int own, int parts) const {
        return {begin + (end - begin) * own / parts, begin + (end - begin) * (own + 1) / parts};
    }
};
