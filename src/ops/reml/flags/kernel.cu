// One block for all the fits, since whether to pause depends on how many are going.
#include "record.cuh"

inline bool is_expanding(const Course& course) {
    return (course.stage == EXPANDING || course.stage == CLOSING) && !course.waits;
}

inline bool is_stepping(const Search& search) { return search.course.is_stepping(search.settings); }

KERNEL set_flags(const i64* state, const i64* pause, i64* trips, u8* expanding, u8* sloping, u8* stepping, u8* standing,
                 i64 fits, i64 s) {
    const auto search_of = [&](i64 fit) -> const Search& { return *(const Search*)(state + fit * s); };
    bool goes_on = true;
    if (pause && trips) {
        const i64 made = *trips;
        double going = 0;
        EACH(fit, fits) going += is_expanding(search_of(fit).course) || is_stepping(search_of(fit));
        going = block_total(going);
        goes_on = made == 0 || (made < pause[0] && going > pause[1]);
        if (threadIdx.x == 0) *trips = made + 1;
    }
    EACH(fit, fits) {
        const Search& search = search_of(fit);
        const Course& course = search.course;
        if (expanding) expanding[fit] = goes_on && is_expanding(course);
        if (sloping) sloping[fit] = goes_on && course.stage == EXPANDING && course.wants_slope(search.settings);
        if (stepping) stepping[fit] = goes_on && is_stepping(search);
        if (standing) standing[fit] = course.stage == ENDED && course.stands(search.settings);
    }
}
