/* What each operation does to a block of points. The includer names the table, KERNELS. */

#include <string.h>

#include "program.h"
#include "vectors.h"

#include "functions.h"
#include "products.h"
#include "radial.h"
#include "triangles.h"

INLINE void map(vector function(vector), const Instruction *instruction, const Block *block) {
    const Value *a = &instruction->a;
    size_t count = vectors_in(a->width), points = block->count;
    if (!a->constant) { /* The points' rows follow one another, so they are one long row. */
        count += (points - 1) * a->row_bytes / VECTOR_BYTES;
        points = 1;
    }
    for (size_t point = 0; point < points; point++) {
        const vector *x = (const vector *)row_of(a, block, point);
        vector *y = (vector *)row_of(&instruction->out, block, point);
        size_t j = 0;
        for (; j + IN_FLIGHT <= count; j += IN_FLIGHT) {
            vector results[IN_FLIGHT];
            EACH(i, IN_FLIGHT) results[i] = function(x[j + i]);
            EACH(i, IN_FLIGHT) y[j + i] = results[i];
        }
        for (; j < count; j++) y[j] = function(x[j]);
    }
}

/* An operand of one number stands for every column. */
INLINE void zip(vector function(vector, vector), const Instruction *instruction,
                const Block *block) {
    const Value *out = &instruction->out, *a = &instruction->a, *b = &instruction->b;
    const char *left = row_of(a, block, 0), *right = row_of(b, block, 0);
    char *result = row_of(out, block, 0);
    size_t count = vectors_in(out->width), points = block->count;
    size_t strides[] = {stride_of(a), stride_of(b), stride_of(out)};
    bool one_left = a->width == 1, one_right = b->width == 1;

    if (count == 1) { /* Most steps are this narrow, so they get a loop without branches. */
        for (size_t point = 0; point < points; point++) {
            const char *x = left + point * strides[0], *y = right + point * strides[1];
            ((vector *)(result + point * strides[2]))[0] =
                function(one_left ? all(*(const real *)x) : *(const vector *)x,
                         one_right ? all(*(const real *)y) : *(const vector *)y);
        }
        return;
    }
    for (size_t point = 0; point < points; point++) {
        const vector *x = (const vector *)left, *y = (const vector *)right;
        vector *z = (vector *)result, x0 = all(*(const real *)left), y0 = all(*(const real *)right);
        if (one_right)
            ALONG(j, count) z[j] = function(one_left ? x0 : x[j], y0);
        else if (one_left)
            ALONG(j, count) z[j] = function(x0, y[j]);
        else
            ALONG(j, count) z[j] = function(x[j], y[j]);
        left += strides[0], right += strides[1], result += strides[2];
    }
}

#define COLUMN_BY_COLUMN(operation, loop, function)                                                \
    FUNCTION void run_##operation(const Instruction *instruction, const Block *block) {            \
        loop(function, instruction, block);                                                        \
    }

COLUMN_BY_COLUMN(ROUND, map, nearest_whole)
COLUMN_BY_COLUMN(EXP, map, exponential)
COLUMN_BY_COLUMN(LOG, map, logarithm)
COLUMN_BY_COLUMN(SQRT, map, square_root)
COLUMN_BY_COLUMN(SIN, map, sine)
COLUMN_BY_COLUMN(TANH, map, hyperbolic_tangent)
COLUMN_BY_COLUMN(SIGMOID, map, sigmoid)
COLUMN_BY_COLUMN(SILU, map, silu)
COLUMN_BY_COLUMN(SOFTPLUS, map, softplus)
COLUMN_BY_COLUMN(RECIPROCAL, map, reciprocal)
COLUMN_BY_COLUMN(INVERSE_SQUARE, map, inverse_square)
COLUMN_BY_COLUMN(ADD, zip, add)
COLUMN_BY_COLUMN(SUBTRACT, zip, subtract)
COLUMN_BY_COLUMN(MULTIPLY, zip, multiply)
COLUMN_BY_COLUMN(DIVIDE, zip, divide)
COLUMN_BY_COLUMN(MAXIMUM, zip, maximum)
COLUMN_BY_COLUMN(MINIMUM, zip, minimum)
COLUMN_BY_COLUMN(EQUAL, zip, equal)
COLUMN_BY_COLUMN(ODDS, zip, odds)
COLUMN_BY_COLUMN(ODDS_SLOPE, zip, odds_slope)

FUNCTION void run_CAST(const Instruction *instruction, const Block *block) {
    for (size_t point = 0; point < block->count; point++) {
        const other_real *x = (const other_real *)row_of(&instruction->a, block, point);
        real *y = (real *)row_of(&instruction->out, block, point);
        for (size_t j = 0; j < instruction->out.width; j++) y[j] = (real)x[j];
    }
}

/* out[start + j] = a[b[j]], which picks columns. */
FUNCTION void run_GATHER(const Instruction *instruction, const Block *block) {
    const int32_t *indices = (const int32_t *)instruction->b.constant;
    const size_t count = instruction->b.width;
    for (size_t point = 0; point < block->count; point++) {
        const real *x = (const real *)row_of(&instruction->a, block, point);
        real *y = (real *)row_of(&instruction->out, block, point) + instruction->start;
        ALONG(j, count) y[j] = x[indices[j]];
    }
}

/* The same for indices that follow one another, which also joins rows. */
FUNCTION void run_COPY(const Instruction *instruction, const Block *block) {
    const size_t bytes = instruction->b.width * sizeof(real), points = block->count;
    const size_t from_stride = stride_of(&instruction->a), to_stride = stride_of(&instruction->out);
    const char *from = row_of(&instruction->a, block, 0);
    char *to = row_of(&instruction->out, block, 0) + instruction->start * sizeof(real);
    from += *(const int32_t *)instruction->b.constant * sizeof(real);
    for (size_t point = 0; point < points; point++, from += from_stride, to += to_stride)
        if (bytes == sizeof(real))
            *(real *)to = *(const real *)from;
        else
            memmove(to, from, bytes);
}

FUNCTION void run_DOT(const Instruction *instruction, const Block *block) {
    const Value a = instruction->a, b = instruction->b, out = instruction->out;
    const Block points = *block;
    const size_t last = vectors_in(a.width) - 1;
    const bits lanes = last_lanes(a.width);
    for (size_t point = 0; point < points.count; point++) {
        const vector *x = (const vector *)row_of(&a, &points, point);
        const vector *y = (const vector *)row_of(&b, &points, point);
        vector sums[IN_FLIGHT] = {choose(lanes, x[last] * y[last], all(0))};
        size_t j = 0;
        for (; j + IN_FLIGHT <= last; j += IN_FLIGHT)
            EACH(i, IN_FLIGHT) sums[i] += x[j + i] * y[j + i];
        for (; j < last; j++) sums[1] += x[j] * y[j];
        vector sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
        *(vector *)row_of(&out, &points, point) = all(sum_of_lanes(sum));
    }
}

/* 1 if b <= a <= c in every column, else 0. */
FUNCTION void run_WITHIN(const Instruction *instruction, const Block *block) {
    for (size_t point = 0; point < block->count; point++) {
        const real *x = (const real *)row_of(&instruction->a, block, point);
        const real *low = (const real *)row_of(&instruction->b, block, point);
        const real *high = (const real *)row_of(&instruction->c, block, point);
        bool within = true;
        for (size_t j = 0; j < instruction->a.width; j++)
            within = within && low[j] <= x[j] && x[j] <= high[j];
        *(real *)row_of(&instruction->out, block, point) = within;
    }
}

#define AS_ENTRY(name) [name] = run_##name,
const Kernel KERNELS[] = {OPERATIONS(AS_ENTRY)};
