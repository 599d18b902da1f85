/* Radial kernels: the squared distances to their centres, and their whole formula in one pass.
 *
 * With s = a + b, where b is one number, and t = rate sqrt(s), the two profiles are
 *
 *     GAUSSIAN   constant exp(-rate s)
 *     MATERN     (constant + linear t + square t^2) exp(-t)
 *
 * The distances are a pass of their own. Joined to the profile they take a fifth longer, since the
 * processor then overlaps fewer of the long chains of dependent steps. */

#define DISTANCE_TILE 8 /* Vectors of centres. */

/* All points take their turn at a tile of centres, so it is read from memory once. */
INLINE void distance_tile(const Instruction *instruction, const Block *block, size_t column,
                          size_t columns) {
    const Value centres = instruction->b;
    for (size_t point = 0; point < block->count; point++) {
        const real *x = (const real *)row_of(&instruction->a, block, point);
        const vector *row = (const vector *)centres.constant + column;
        vector sums[DISTANCE_TILE];
        EACH(c, columns) sums[c] = all(0);
        for (size_t k = 0; k < centres.rows; k++, row += centres.row_bytes / VECTOR_BYTES)
            EACH(c, columns) sums[c] += (x[k] - row[c]) * (x[k] - row[c]);
        vector *y = (vector *)row_of(&instruction->out, block, point) + column;
        EACH(c, columns) y[c] = sums[c];
    }
}

/* The squared distance from `a` to each column of `b`. */
FUNCTION void run_DISTANCE(const Instruction *instruction, const Block *block) {
    size_t column = 0, end = vectors_in(instruction->b.width);
    for (; column + DISTANCE_TILE <= end; column += DISTANCE_TILE)
        distance_tile(instruction, block, column, DISTANCE_TILE);
    for (; column < end; column++) distance_tile(instruction, block, column, 1);
}

/* Each step is taken for all `count` vectors before the next, so that none waits for its own. */
INLINE void profile_tile(bool is_matern, const real *numbers, real b, const vector *a, vector *out,
                         size_t count) {
    const real rate = numbers[RATE];
    vector t[IN_FLIGHT], factor[IN_FLIGHT];
    EACH(i, count) {
        factor[i] = all(numbers[CONSTANT_TERM]);
        if (is_matern) {
            t[i] = rate * square_root(at_least(a[i] + b, 0)); /* Rounding can leave s under 0. */
            factor[i] += (numbers[SQUARE_TERM] * t[i] + numbers[LINEAR_TERM]) * t[i];
        } else
            t[i] = rate * (a[i] + b);
    }
    decay(t, count);
    EACH(i, count) out[i] = factor[i] * t[i];
}

INLINE void profile(bool is_matern, const Instruction *instruction, const Block *block) {
    real numbers[PROFILE_NUMBERS];
    memcpy(numbers, instruction->c.constant, sizeof numbers);
    const size_t count = vectors_in(instruction->out.width);
    for (size_t point = 0; point < block->count; point++) {
        const vector *a = (const vector *)row_of(&instruction->a, block, point);
        const real b = *(const real *)row_of(&instruction->b, block, point);
        vector *out = (vector *)row_of(&instruction->out, block, point);
        size_t j = 0;
        for (; j + IN_FLIGHT <= count; j += IN_FLIGHT)
            profile_tile(is_matern, numbers, b, a + j, out + j, IN_FLIGHT);
        for (; j < count; j++) profile_tile(is_matern, numbers, b, a + j, out + j, 1);
    }
}

FUNCTION void run_GAUSSIAN(const Instruction *instruction, const Block *block) {
    profile(false, instruction, block);
}

FUNCTION void run_MATERN(const Instruction *instruction, const Block *block) {
    profile(true, instruction, block);
}
