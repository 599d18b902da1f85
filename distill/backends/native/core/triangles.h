/* Rows times a triangular matrix, whose zeros are neither stored nor multiplied.
 *
 * Columns come in groups of ROW_BYTES, and groups in strips of STRIP_GROUPS, of which the first may
 * be narrower. The matrix is packed in the order in which it is read: strip by strip, and in each
 * strip row by row, from the row's diagonal group on. Term k of each sum reads column `order[k]`
 * of the operand. That picks a block of neighbouring centres without a copy. Together with
 * `reversed`, it also lets a lower triangle be stored as an upper one. */

enum { GROUP = ROW_BYTES / sizeof(real), GROUP_VECTORS = ROW_BYTES / VECTOR_BYTES };
enum { TRIANGLE_ROWS = TILE_SUMS / (STRIP_GROUPS * GROUP_VECTORS) };

INLINE void triangle_tile(const Instruction *instruction, const Product *product, size_t row,
                          size_t rows, size_t first, size_t groups) {
    const int32_t *order = (const int32_t *)instruction->c.constant;
    const size_t columns = groups * GROUP_VECTORS, earlier_tiles = first * (first + 1) / 2;
    const vector *weights = (const vector *)product->matrix + earlier_tiles * GROUP * GROUP_VECTORS;
    vector sums[TILE_SUMS];
    EACH(i, rows * columns) sums[i] = all(0);

    size_t k = 0;
    EACH(g, groups) {
        const size_t skipped = g * GROUP_VECTORS;
        for (; k < (first + g + 1) * GROUP; k += 2)
            EACH(next, 2) {
                EACH(r, rows) {
                    real x = product->x[row + r][order[k + next]];
                    EACH(c, columns - skipped) sums[r * columns + skipped + c] += x * weights[c];
                }
                weights += columns - skipped;
            }
    }

    size_t last = instruction->out.row_bytes / ROW_BYTES - 1;
    EACH(g, groups) {
        size_t place = (instruction->reversed ? last - first - g : first + g) * GROUP;
        EACH(r, rows) {
            vector *y = (vector *)(product->y[row + r] + place);
            EACH(c, GROUP_VECTORS) y[c] = sums[r * columns + g * GROUP_VECTORS + c];
        }
    }
}

INLINE void triangle_strip(const Instruction *instruction, const Product *product, size_t first,
                           size_t groups) {
    size_t row = 0;
    for (; row + TRIANGLE_ROWS <= product->count; row += TRIANGLE_ROWS)
        triangle_tile(instruction, product, row, TRIANGLE_ROWS, first, groups);
    for (; row + 2 <= product->count; row += 2)
        triangle_tile(instruction, product, row, 2, first, groups);
    if (row < product->count) triangle_tile(instruction, product, row, 1, first, groups);
}

FUNCTION void run_TRIANGULAR(const Instruction *instruction, const Block *block) {
    Product product;
    describe(&product, instruction, block);
    size_t groups = instruction->out.row_bytes / ROW_BYTES, first = groups % STRIP_GROUPS;
    /* Each width is spelled out, since its sums stay in registers only if it is a constant. */
    _Static_assert(STRIP_GROUPS == 3, "a narrow strip has one group or two");
    if (first == 1) triangle_strip(instruction, &product, 0, 1);
    if (first == 2) triangle_strip(instruction, &product, 0, 2);
    for (; first < groups; first += STRIP_GROUPS)
        triangle_strip(instruction, &product, first, STRIP_GROUPS);
}
