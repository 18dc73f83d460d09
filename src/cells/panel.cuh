// A stretch of z on which η is a cubic, and the number of nodes that it needs. panel.rs gives the reasons.

constexpr float DIGITS = 34;

struct Cubic {
    double c[4];

    double at(double x) const { return c[0] + x * (c[1] + x * (c[2] + x * c[3])); }

    Cubic about(double origin) const {
        const double first = c[2] + origin * c[3], second = c[1] + origin * first;
        return {c[0] + origin * second, second + origin * (first + origin * c[3]), c[2] + 3 * origin * c[3], c[3]};
    }

    Cubic exactly_about(double origin) const {
        Cubic high = *this, low = {};
        #pragma unroll
        for (int pass = 0; pass < 3; ++pass)
            #pragma unroll
            for (int j = 2; j >= pass; --j) {
                // The intrinsic keeps the product from being fused into the sum.
                const double product = __dmul_rn(origin, high.c[j + 1]), sum = high.c[j] + product,
                             part = sum - high.c[j];
                const double lost =
                    fma(origin, high.c[j + 1], -product) + ((high.c[j] - (sum - part)) + (product - part));
                high.c[j] = sum, low.c[j] += origin * low.c[j + 1] + lost;
            }
        return high.plus(1, low);
    }

    Cubic in_units(double unit) const { return {c[0], c[1] * unit, c[2] * unit * unit, c[3] * unit * unit * unit}; }

    Cubic derivative() const { return {c[1], 2 * c[2], 3 * c[3], 0}; }

    Cubic plus(double scale, const Cubic& other) const {
        return {c[0] + scale * other.c[0], c[1] + scale * other.c[1], c[2] + scale * other.c[2],
                c[3] + scale * other.c[3]};
    }

    Cubic times_line(double constant, double slope) const {
        return {constant * c[0], constant * c[1] + slope * c[0], constant * c[2] + slope * c[1], slope * c[2]};
    }
};

struct Panel {
    double middle, half;
    Cubic eta;

    double least_z() const { return fmax(fabs(middle) - half, 0.0); }

    double least_eta() const {
        return fmax(fabs(eta.c[0]) - (1 + 1e-13) * (fabs(eta.c[1]) + fabs(eta.c[2]) + fabs(eta.c[3])), 0.0);
    }

    // Single precision will do for a bound, and leaves the float64 pipe to the nodes.
    float nodes(float degree, float share, float digits) const {
        const float p0 = eta.c[0], p1 = eta.c[1], p2 = eta.c[2], p3 = eta.c[3], m = middle, h = half;
        const float e0 = p0 + 0.5f * p2, e1 = p1 + 0.75f * p3, e2 = 0.5f * p2, e3 = 0.25f * p3;
        const float exponent[] = {fabsf(e0 * e1 + 0.5f * e2 * (e1 + e3)) + fabsf(m) * h,
                                  fabsf(e0 * e2 + 0.25f * e1 * e1 + 0.5f * e1 * e3) + 0.25f * h * h,
                                  fabsf(e0 * e3 + 0.5f * e1 * e2),
                                  fabsf(0.25f * e2 * e2 + 0.5f * e1 * e3),
                                  fabsf(0.5f * e2 * e3),
                                  0.25f * e3 * e3};
        const auto on_ellipse = [&](float rho) {
            float growth = degree * __logf(1 + share * (0.5f * (rho + 1 / rho) - 1)), power = 1;
            #pragma unroll
            for (int j = 0; j < 6; ++j) power *= rho, growth += exponent[j] * (1 + 0.5f * (power + 1 / power));
            return (digits + growth) * (0.5f / logf(rho));
        };
        return fminf(fminf(on_ellipse(2), on_ellipse(3)), fminf(on_ellipse(5), on_ellipse(10)));
    }
};

// Calls `visit` with each node and weight of the smallest rule with at least `nodes`.
template <class Visit> void each_node(float nodes, Visit visit) {
    const int fours = max(1, (int)ceilf(0.25f * nodes));
    #pragma unroll 1
    for (int i = fours * (fours - 1); i < fours * (fours + 1); ++i) {
        const double2 pair = HALF_RULES[i];
        visit(pair.x, pair.y), visit(-pair.x, pair.y);
    }
}

// Adds term xᵏ to each sum. Four of them share each multiplication of the term.
template <int COUNT> void add_powers(double (&sums)[COUNT], double term, double x) {
    const double powers[] = {1, x, x * x, x * x * x, (x * x) * (x * x)};
    #pragma unroll
    for (int k = 0; k < COUNT; ++k) {
        if (k > 0 && k % 4 == 0) term *= powers[4];
        sums[k] += term * powers[k % 4];
    }
}

struct March {
    double left, end, right = end;
    // Whether float64 could not split a panel that needed it.
    bool stuck = false;

    bool going() const { return left < end && !stuck; }

    bool accepts(float nodes) {
        const double width = right - left, old = right;
        if (nodes <= MAX_NODES) {
            left = right;
            right = fmin(end, fmax(left + (nodes <= 0.7f * MAX_NODES ? 2 : 1) * width, nextafter(left, INFINITE)));
            return true;
        }
        right = left + 0.5 * width;
        stuck = !(left < right && right < old);
        return false;
    }
};
