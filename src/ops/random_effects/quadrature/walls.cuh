// The twin of walls.rs.
#pragma once
#include "prelude.cuh"

struct Walls {
    static constexpr double REACH = 6.5, RISE = 2, ROOT_TAU = 2.5066282746310002;
    static constexpr int MAX_BISECTIONS = 60;

    double centre, thickness, half_gap, ends[2];

    // `line.deviance(effect, slope)` gives the value, and writes the slope.
    template <class Line> void find(double mode, const Line& line) {
        double slope, steepest = RISE, low = INFINITE, high = -INFINITE;
        const double level = line.deviance(mode, slope) + RISE;
        ends[0] = fmin(mode, 0.0) - REACH, ends[1] = fmax(mode, 0.0) + REACH;
        for (int side = 0; side < 2; ++side) {
            double inside = mode, outside = ends[side], wall;
            if (line.deviance(outside, slope) < level) continue;
            for (int i = 0; i < MAX_BISECTIONS; ++i) {
                wall = 0.5 * (inside + outside);
                const double value = line.deviance(wall, slope);
                if (fabs(value - level) < RISE / 8) {
                    steepest = fmax(steepest, fabs(slope));
                    break;
                }
                (value < level ? inside : outside) = wall;
            }
            low = fmin(low, wall), high = fmax(high, wall);
        }
        if (low > high) low = high = mode;
        centre = 0.5 * (low + high), thickness = 2 * RISE / steepest, half_gap = (high - centre) / thickness;
        for (int side = 0; side < 2; ++side) {
            const double y = (ends[side] - centre) / thickness;
            ends[side] = 0.5 * (asinh(y - half_gap) + asinh(y + half_gap));
        }
    }

    double node(int place, int size, double& log_weight) const {
        const double step = (ends[1] - ends[0]) / (size - 1), tau = ends[0] + step * place;
        const double y = tanh(tau) * hypot(cosh(tau), half_gap);
        const double density = 0.5 * (rhypot(y - half_gap, 1.0) + rhypot(y + half_gap, 1.0));
        log_weight = log(step * thickness / (density * ROOT_TAU));
        return centre + thickness * y;
    }
};
