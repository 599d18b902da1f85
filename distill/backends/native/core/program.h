/* A program is data: values, and the instructions that compute them. ../lowering.py writes one. */

#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ROW_BYTES 32    /* Every row is a whole number of the widest vectors. */
#define MOST_POINTS 16  /* In one block. */
#define MOST_TOGETHER 4 /* Products that read their matrix once for all. */
#define STRIP_GROUPS 3  /* The width of a packed triangle's strips. See triangles.h. */

#define UNARY_OPERATIONS(X)                                                                        \
    X(ROUND) X(EXP) X(LOG) X(SQRT) X(SIN) X(TANH) X(SIGMOID) X(SILU) X(SOFTPLUS) X(RECIPROCAL)     \
    X(INVERSE_SQUARE)
#define BINARY_OPERATIONS(X)                                                                       \
    X(ADD) X(SUBTRACT) X(MULTIPLY) X(DIVIDE) X(MAXIMUM) X(MINIMUM) X(EQUAL) X(ODDS) X(ODDS_SLOPE)
#define OPERATIONS(X)                                                                              \
    UNARY_OPERATIONS(X) BINARY_OPERATIONS(X)                                                       \
    X(CAST) X(COPY) X(GATHER) X(DOT) X(WITHIN) X(DISTANCE) X(GAUSSIAN) X(MATERN) X(PRODUCT)        \
    X(TRANSPOSED_PRODUCT) X(TRIANGULAR)

/* The operand `c` of GAUSSIAN and MATERN is a constant row of these numbers. See radial.h. */
enum { RATE, CONSTANT_TERM, LINEAR_TERM, SQUARE_TERM, PROFILE_NUMBERS };

#define AS_ITEM(name) name,
typedef enum { OPERATIONS(AS_ITEM) OPERATION_COUNT } Operation;

typedef enum { FLOAT64, FLOAT32, INDEX, TYPE_COUNT } Type;

/* A constant of `rows` x `width`, or one row for each point, in scratch memory.
 *
 * Past its width, a constant's row holds zeros and any other row holds anything. */
typedef struct {
    char *constant;
    size_t offset; /* In scratch memory: the bytes that each point has before this value. */
    size_t rows, width, row_bytes;
    Type type;
} Value;

/* `count` points at work. Each value has room for `capacity` of them, one after the other. */
typedef struct {
    char *scratch;
    size_t count, capacity;
} Block;

typedef struct Instruction Instruction;
typedef void (*Kernel)(const Instruction *, const Block *);

/* out = operation(a, b, c). An operand that is left out has a width of 0. */
struct Instruction {
    Operation operation;
    Kernel kernel;
    Value out, a, b, c;
    size_t start;    /* COPY and GATHER: the first column of `out` that it writes. */
    bool reversed;   /* TRIANGULAR: it writes its groups of columns from the last to the first. */
    size_t together; /* A product: this many instructions, from this one on, are done at once. */
};

typedef struct {
    Instruction *instructions;
    size_t length;
    Value input, *outputs;
    size_t output_count;
    size_t scratch_bytes; /* For each point. */
} Program;

/* Where an output goes: its rows as they are, or for each point whether its number is not 0. */
typedef struct {
    void *memory;
    bool as_flags;
} Destination;

static inline char *row_of(const Value *value, const Block *block, size_t point) {
    if (value->constant) return value->constant;
    return block->scratch + value->offset * block->capacity + point * value->row_bytes;
}

/* From one point's row to the next one's. */
static inline size_t stride_of(const Value *value) {
    return value->constant ? 0 : value->row_bytes;
}

/* check.c: what is wrong with a program, or NULL if running it stays within its memory. */
const char *fault_in(const Program *program);

/* run.c */
bool has_avx2(void);
bool has_avx512(void); /* Which only ONNX Runtime uses. */
void choose_kernels(Program *program, bool portable);
bool run(const Program *program, const double *x, size_t count, const Destination *outputs);

/* kernels.h, compiled once for each kind of vector and number. */
extern const Kernel portable_float64[], portable_float32[], avx2_float64[], avx2_float32[];
