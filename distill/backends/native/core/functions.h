/* Functions of each lane, good to a few units in the last place. A NaN stays a NaN. */

#define FRACTION_BITS BY_PRECISION(23, 52)
#define EXPONENT_BIAS BY_PRECISION(127, 1023)

/* Adding it rounds a smaller number to a whole one, which the sum's lowest bits then hold. */
#define ROUNDER BY_PRECISION(0x1.8p23f, 0x1.8p52)

/* Each in two parts. The first is so short that its product with a whole number is exact. */
#define LN2_HIGH BY_PRECISION(0.693359375f, 0.6931471803691238)
#define LN2_LOW BY_PRECISION(-2.12194440e-4f, 1.9082149292705877e-10)
#define PI_HIGH BY_PRECISION(3.140625f, 3.1415926534682512)
#define PI_LOW BY_PRECISION(9.67653590e-4f, 1.2154201013012384e-10)

static const real INVERSE_FACTORIALS[] = {
    1.0,
    1.0,
    1 / 2.0,
    1 / 6.0,
    1 / 24.0,
    1 / 120.0,
    1 / 720.0,
    1 / 5040.0,
    1 / 40320.0,
    1 / 362880.0,
    1 / 3628800.0,
    1 / 39916800.0,
    1 / 479001600.0,
    1 / 6227020800.0,
    1 / 87178291200.0,
    1 / 1307674368000.0,
    1 / 20922789888000.0,
    1 / 355687428096000.0,
    1 / 6402373705728000.0,
    1 / 121645100408832000.0,
    1 / 2432902008176640000.0,
    1 / 51090942171709440000.0,
};

static const real INVERSE_ODD_NUMBERS[] = {
    1.0,      1 / 3.0,  1 / 5.0,  1 / 7.0,  1 / 9.0,  1 / 11.0, 1 / 13.0, 1 / 15.0,
    1 / 17.0, 1 / 19.0, 1 / 21.0, 1 / 23.0, 1 / 25.0, 1 / 27.0, 1 / 29.0, 1 / 31.0,
};

/* The sum of c[i * stride] x^i for i < terms. Even and odd powers do not wait for each other. */
INLINE vector polynomial(vector x, const real *c, size_t stride, size_t terms) {
    vector square = x * x, sums[2];
    EACH(j, terms) {
        size_t i = terms - 1 - j;
        if (j < 2)
            sums[i % 2] = all(c[i * stride]);
        else
            sums[i % 2] = sums[i % 2] * square + c[i * stride];
    }
    return sums[1] * x + sums[0];
}

/* The compilers do not find AVX2's own instructions, which save a quarter of an exponential. */
INLINE vector at_least(vector x, real low) {
#ifdef IS_AVX2
    return BY_PRECISION(_mm256_max_ps, _mm256_max_pd)(all(low), x);
#else
    return CHOOSE(x < low, all(low), x);
#endif
}

INLINE vector at_most(vector x, real high) {
#ifdef IS_AVX2
    return BY_PRECISION(_mm256_min_ps, _mm256_min_pd)(all(high), x);
#else
    return CHOOSE(x > high, all(high), x);
#endif
}

INLINE vector clipped(vector x, real low, real high) { return at_most(at_least(x, low), high); }

INLINE vector maximum(vector a, vector b) { return CHOOSE((a > b) | (a != a), a, b); }
INLINE vector minimum(vector a, vector b) { return CHOOSE((a < b) | (a != a), a, b); }
INLINE vector equal(vector a, vector b) { return CHOOSE(a == b, all(1), all(0)); }
INLINE vector add(vector a, vector b) { return a + b; }
INLINE vector subtract(vector a, vector b) { return a - b; }
INLINE vector multiply(vector a, vector b) { return a * b; }
INLINE vector divide(vector a, vector b) { return a / b; }
INLINE vector reciprocal(vector x) { return 1 / x; }
INLINE vector inverse_square(vector x) { return 1 / (x * x); }

/* `Ops.odds` in ../../ops.py, and its derivative by `a`. */
INLINE vector odds(vector a, vector b) { return a * a / (b - a * a) + (real)1e-15; }
INLINE vector odds_slope(vector a, vector b) {
    vector inverse = 1 / (b - a * a);
    return (2 * a * inverse) * (b * inverse);
}

INLINE vector square_root(vector x) {
    EACH(i, LANES) x[i] = BY_PRECISION(sqrtf, sqrt)(x[i]);
    return x;
}

INLINE vector nearest_whole(vector x) {
    const real whole = (word)1 << FRACTION_BITS; /* From here on, every number is. */
    vector size = magnitude(x);
    return CHOOSE(size < whole, with_sign_of(x, (size + whole) - whole), x);
}

/* `r` in exp(x) = power exp(r), where `power` is a power of 2, or 0, or infinite. */
INLINE vector reduced_exponent(vector x, vector *power) {
    x = clipped(x, -EXPONENT_BIAS * M_LN2, (EXPONENT_BIAS + 1) * M_LN2);
    vector shifted = x * (real)M_LOG2E + (ROUNDER + EXPONENT_BIAS);
    vector n = shifted - (ROUNDER + EXPONENT_BIAS);
    *power = (vector)((bits)shifted << FRACTION_BITS);
    return x - n * LN2_HIGH - n * LN2_LOW;
}

INLINE vector exponential(vector x) {
    vector power, r = reduced_exponent(x, &power);
    return power * polynomial(r, INVERSE_FACTORIALS, 1, BY_PRECISION(7, 13));
}

/* Replaces `count` vectors t, which are about 0 or more, by exp(-t). It is quicker than
 * `exponential`, and errs by about as much as the rounding of t explains. */
INLINE void decay(vector *t, size_t count) {
    enum { TERMS = BY_PRECISION(7, 13) };
    vector power[IN_FLIGHT], r[IN_FLIGHT];
    EACH(i, count) {
        t[i] = at_most(t[i], EXPONENT_BIAS * M_LN2);
        vector shifted = (ROUNDER + EXPONENT_BIAS) - t[i] * (real)M_LOG2E;
        power[i] = (vector)((bits)shifted << FRACTION_BITS);
        r[i] = ((ROUNDER + EXPONENT_BIAS) - shifted) * (real)M_LN2 - t[i];
        t[i] = all(INVERSE_FACTORIALS[TERMS - 1]);
    }
    EACH(j, TERMS - 1) EACH(i, count) t[i] = t[i] * r[i] + INVERSE_FACTORIALS[TERMS - 2 - j];
    EACH(i, count) t[i] *= power[i];
}

/* log(1 + u), as 2 atanh(u / (2 + u)). The series needs more `terms` the larger u can be. */
INLINE vector log_of_one_plus(vector u, size_t terms) {
    vector s = u / (2 + u);
    return 2 * s * polynomial(s * s, INVERSE_ODD_NUMBERS, 1, terms);
}

INLINE vector logarithm(vector x) {
    /* x = 2^n m, with m within a factor of sqrt(2) of 1. */
    bits one = (bits)all(1);
    bits biased = ((bits)x + (one - (bits)all(M_SQRT1_2))) >> FRACTION_BITS;
    vector m = (vector)((bits)x - (biased << FRACTION_BITS) + one);
    vector n = (vector)(biased | (bits)all(ROUNDER)) - (ROUNDER + EXPONENT_BIAS);
    vector result = n * LN2_LOW + log_of_one_plus(m - 1, BY_PRECISION(5, 10)) + n * LN2_HIGH;
    vector otherwise = CHOOSE(x == 0, all(-INFINITY), CHOOSE(x < 0, all(NAN), x));
    return CHOOSE((x > 0) & (x < INFINITY), result, otherwise);
}

/* A large angle errs by about its own rounding. */
INLINE vector sine(vector x) {
    vector shifted = x * (real)M_1_PI + ROUNDER, half_turns = shifted - ROUNDER;
    vector r = clipped(x - half_turns * PI_HIGH - half_turns * PI_LOW, -M_PI_2, M_PI_2);
    vector result = r * polynomial(-r * r, INVERSE_FACTORIALS + 1, 2, BY_PRECISION(7, 11));
    return (vector)((bits)clipped(result, -1, 1) ^ ((bits)shifted << (NUMBER_BITS - 1)));
}

INLINE vector hyperbolic_tangent(vector x) {
    vector power, r = reduced_exponent(-2 * magnitude(x), &power);
    vector excess = r * polynomial(r, INVERSE_FACTORIALS + 1, 1, BY_PRECISION(7, 13));
    vector less_one = power * excess + (power - 1);
    return with_sign_of(x, magnitude(less_one / (2 + less_one)));
}

INLINE vector sigmoid(vector x) { return 1 / (1 + exponential(-x)); }
INLINE vector silu(vector x) { return x / (1 + exponential(-x)); }

INLINE vector softplus(vector x) {
    return maximum(x, all(0)) + log_of_one_plus(exponential(-magnitude(x)), BY_PRECISION(7, 16));
}
