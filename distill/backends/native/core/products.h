/* Rows times a matrix, or times its transpose, so that one copy of the matrix serves both.
 *
 * Both go in tiles of a few rows by a few columns, whose sums fill the registers. Each sum takes
 * its terms in the same order in any tile, so a point's answer does not depend on the others. */

#define TILE_SUMS 12
#define WIDEST_TILE 6
#define BAND 16                 /* Rows of a large matrix that are read side by side. */
#define SMALL_BYTES (64 * 1024) /* A smaller one needs no help from prefetching. */

typedef struct {
    const real *x[MOST_POINTS * MOST_TOGETHER];
    real *y[MOST_POINTS * MOST_TOGETHER];
    size_t count;
    const char *matrix;
    size_t row_bytes;
    const real *bias;
} Product;

/* The terms `from` to `to` of each sum. */
typedef struct {
    size_t from, to;
} Span;

typedef void Tile(const Product *, Span, size_t row, size_t rows, size_t column, size_t columns);

INLINE const vector *matrix_row(const Product *product, size_t i) {
    return (const vector *)(product->matrix + i * product->row_bytes);
}

/* y += x[k] matrix[k], over the span. Columns count vectors. */
INLINE void plain_tile(const Product *product, Span span, size_t row, size_t rows, size_t column,
                       size_t columns) {
    vector sums[TILE_SUMS];
    EACH(r, rows) {
        const vector *before = (const vector *)(span.from ? product->y[row + r] : product->bias);
        EACH(c, columns) sums[r * columns + c] = before ? before[column + c] : all(0);
    }
    for (size_t k = span.from; k < span.to; k++) {
        const vector *weights = matrix_row(product, k) + column;
        EACH(r, rows) EACH(c, columns) sums[r * columns + c] += product->x[row + r][k] * weights[c];
    }
    EACH(r, rows) {
        vector *y = (vector *)product->y[row + r] + column;
        EACH(c, columns) y[c] = sums[r * columns + c];
    }
}

/* y[j] = x . matrix[j], over the span. Columns count numbers. */
INLINE void transposed_tile(const Product *product, Span span, size_t row, size_t rows,
                            size_t column, size_t columns) {
    vector sums[TILE_SUMS];
    size_t last = vectors_in(span.to) - 1;
    EACH(i, rows * columns) sums[i] = all(0);
    for (size_t k = span.from / LANES; k < last; k++)
        EACH(r, rows) {
            vector x = ((const vector *)product->x[row + r])[k];
            EACH(c, columns) sums[r * columns + c] += x * matrix_row(product, column + c)[k];
        }
    EACH(r, rows) {
        vector x = choose(last_lanes(span.to), ((const vector *)product->x[row + r])[last], all(0));
        EACH(c, columns) {
            vector sum = sums[r * columns + c] + x * matrix_row(product, column + c)[last];
            real bias = product->bias ? product->bias[column + c] : 0;
            product->y[row + r][column + c] = sum_of_lanes(sum) + bias;
        }
    }
}

/* All rows, in `columns` columns. */
INLINE void strip(Tile tile, const Product *product, Span span, size_t column, size_t columns) {
    size_t row = 0, narrow = columns < TILE_SUMS / 4 ? columns : TILE_SUMS / 4;
    for (; row + 4 <= product->count; row += 4)
        for (size_t c = 0; c < columns; c += narrow)
            tile(product, span, row, 4, column + c, narrow);
    if (row + 2 <= product->count) tile(product, span, row, 2, column, columns), row += 2;
    if (row < product->count) tile(product, span, row, 1, column, columns);
}

/* The widths are constants, so that each tile's loops are unrolled. */
INLINE void strips(Tile tile, const Product *product, Span span, size_t end) {
    size_t column = 0;
    for (; column + WIDEST_TILE <= end; column += WIDEST_TILE)
        strip(tile, product, span, column, WIDEST_TILE);
    if (column + 3 <= end) strip(tile, product, span, column, 3), column += 3;
    if (column + 2 <= end) strip(tile, product, span, column, 2), column += 2;
    if (column < end) strip(tile, product, span, column, 1);
}

INLINE void describe(Product *product, const Instruction *first, const Block *block) {
    product->count = 0;
    for (const Instruction *one = first; one < first + first->together; one++)
        for (size_t point = 0; point < block->count; point++, product->count++) {
            product->x[product->count] = (const real *)row_of(&one->a, block, point);
            product->y[product->count] = (real *)row_of(&one->out, block, point);
        }
    product->matrix = first->b.constant;
    product->row_bytes = first->b.row_bytes;
    product->bias = (const real *)first->c.constant;
}

FUNCTION void run_PRODUCT(const Instruction *instruction, const Block *block) {
    Product product;
    describe(&product, instruction, block);
    size_t terms = instruction->b.rows;
    size_t band = terms * product.row_bytes <= SMALL_BYTES ? terms : BAND;
    for (size_t k = 0; k < terms; k += band) {
        Span span = {k, k + band < terms ? k + band : terms};
        strips(plain_tile, &product, span, vectors_in(instruction->b.width));
    }
}

FUNCTION void run_TRANSPOSED_PRODUCT(const Instruction *instruction, const Block *block) {
    Product product;
    describe(&product, instruction, block);
    strips(transposed_tile, &product, (Span){0, instruction->b.width}, instruction->b.rows);
}
