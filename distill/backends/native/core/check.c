/* Every size, offset and index of a program is checked once, so the kernels check none. */

#include "program.h"

static bool is_absent(const Value *value) { return value->width == 0; }

static bool is_placed(const Value *value, const Program *program) {
    return value->constant || value->offset + value->row_bytes <= program->scratch_bytes;
}

static bool is_row(const Value *value, Type type, size_t width) {
    return width > 0 && value->type == type && value->rows == 1 && value->width == width;
}

static bool is_row_or_number(const Value *value, Type type, size_t width) {
    return is_row(value, type, width) || is_row(value, type, 1);
}

static bool is_matrix(const Value *value, Type type, size_t rows, size_t width) {
    return value->constant && value->type == type && value->rows == rows && value->width == width;
}

static bool are_indices(const Value *value, size_t limit) {
    if (!is_matrix(value, INDEX, 1, value->width)) return false;
    const int32_t *indices = (const int32_t *)value->constant;
    for (size_t i = 0; i < value->width; i++)
        if (indices[i] < 0 || (size_t)indices[i] >= limit) return false;
    return true;
}

/* A packed triangle holds the square tiles on and above its diagonal. See triangles.h. */
static bool is_triangle(const Value *packed, const Value *order, const Value *out) {
    size_t side = ROW_BYTES / (out->type == FLOAT64 ? 8 : 4), groups = out->row_bytes / ROW_BYTES;
    return is_matrix(packed, out->type, groups * (groups + 1) / 2, side * side) &&
           order->width == groups * side;
}

#define AS_CASE(name) case name:

static bool operands_fit(const Instruction *instruction) {
    const Value *a = &instruction->a, *b = &instruction->b, *c = &instruction->c;
    Type type = instruction->out.type;
    size_t width = instruction->out.width;
    bool from_a_row = is_row(a, type, a->width);
    bool bias_fits = is_absent(c) || is_matrix(c, type, 1, width);

    switch (instruction->operation) {
        UNARY_OPERATIONS(AS_CASE)
        return is_row(a, type, width);
        BINARY_OPERATIONS(AS_CASE)
        return is_row_or_number(a, type, width) && is_row_or_number(b, type, width);
    case CAST:
        return is_row(a, type == FLOAT32 ? FLOAT64 : FLOAT32, width);
    case COPY:
        return from_a_row && are_indices(b, a->width) && instruction->start + b->width <= width &&
               *(const int32_t *)b->constant + b->width <= a->width;
    case GATHER:
        return from_a_row && are_indices(b, a->width) && instruction->start + b->width <= width;
    case DOT:
        return from_a_row && is_row(b, type, a->width);
    case WITHIN:
        return from_a_row && is_row(b, type, a->width) && is_row(c, type, a->width);
    case DISTANCE:
        return from_a_row && is_matrix(b, type, a->width, width);
    case GAUSSIAN:
    case MATERN:
        return is_row(a, type, width) && is_row(b, type, 1) &&
               is_matrix(c, type, 1, PROFILE_NUMBERS);
    case PRODUCT:
        return from_a_row && is_matrix(b, type, a->width, width) && bias_fits;
    case TRANSPOSED_PRODUCT:
        return from_a_row && is_matrix(b, type, width, a->width) && bias_fits;
    case TRIANGULAR:
        return from_a_row && are_indices(c, a->width) && is_triangle(b, c, &instruction->out);
    default:
        return false;
    }
}

/* The first of them lends the others its matrix, so they must have its shapes. */
static bool can_go_together(const Instruction *first, size_t remaining) {
    bool is_product = first->operation == PRODUCT || first->operation == TRANSPOSED_PRODUCT ||
                      first->operation == TRIANGULAR;
    size_t most = is_product ? MOST_TOGETHER : 1;
    if (first->together < 1 || first->together > most || first->together > remaining) return false;
    for (size_t i = 1; i < first->together; i++) {
        bool alike = is_row(&first[i].a, first->a.type, first->a.width) &&
                     is_row(&first[i].out, first->out.type, first->out.width);
        if (!alike) return false;
    }
    return true;
}

static bool is_writable(const Value *value, const Program *program) {
    return !value->constant && value->type != INDEX && is_row(value, value->type, value->width) &&
           is_placed(value, program);
}

const char *fault_in(const Program *program) {
    if (program->input.type != FLOAT64 || !is_writable(&program->input, program))
        return "the input is not a row of float64 in scratch memory";
    for (size_t i = 0; i < program->output_count; i++) {
        const Value *output = &program->outputs[i];
        if (!is_row(output, FLOAT64, output->width) || !is_placed(output, program))
            return "an output is not a row of float64";
    }
    for (size_t i = 0; i < program->length; i++) {
        const Instruction *one = &program->instructions[i];
        if (!is_writable(&one->out, program)) return "a result is not a row in scratch memory";
        if (!is_placed(&one->a, program) || !is_placed(&one->b, program) ||
            !is_placed(&one->c, program))
            return "an operand lies outside scratch memory";
        if (!operands_fit(one)) return "an instruction's operands do not fit it";
        if (!can_go_together(one, program->length - i)) return "instructions cannot go together";
    }
    return NULL;
}
