/* Runs one program of the core without Python, for a processor that only an emulator offers.
 *
 * Standard input holds records, each an int64 count of bytes and then those bytes: the values, the
 * instructions and the outputs, as _core.pyi describes them; the scratch bytes, and the number of
 * arrays; the arrays; and the points. Each output goes to standard output as float64. */

#include <stdio.h>
#include <stdlib.h>

#include "program.h"

static size_t bytes; /* Of the latest record. */

static void *record(void) {
    int64_t count;
    if (fread(&count, sizeof count, 1, stdin) != 1) exit(2);
    void *memory = malloc(bytes = count);
    if (fread(memory, 1, bytes, stdin) != bytes) exit(2);
    return memory;
}

static Value value_of(int64_t (*values)[5], int64_t number, char **arrays) {
    if (!number) return (Value){0};
    const int64_t *row = values[number - 1];
    size_t size = row[4] * (row[2] == FLOAT64 ? 8 : 4);
    return (Value){.constant = row[0] ? arrays[row[0] - 1] : NULL,
                   .offset = row[1],
                   .type = row[2],
                   .rows = row[3],
                   .width = row[4],
                   .row_bytes = (size + ROW_BYTES - 1) / ROW_BYTES * ROW_BYTES};
}

int main(void) {
    Program program;
    int64_t(*values)[5] = record();
    int64_t(*instructions)[8] = record();
    program.length = bytes / sizeof *instructions;
    int64_t(*outputs)[3] = record();
    program.output_count = bytes / sizeof *outputs;
    const int64_t *sizes = record();
    program.scratch_bytes = sizes[0];
    char **arrays = calloc(sizes[1], sizeof *arrays);
    for (int64_t i = 0; i < sizes[1]; i++) arrays[i] = record();
    const double *x = record();

    program.input = value_of(values, 1, arrays);
    program.instructions = calloc(program.length, sizeof(Instruction));
    for (size_t i = 0; i < program.length; i++) {
        const int64_t *row = instructions[i];
        Instruction *one = &program.instructions[i];
        one->operation = row[0], one->start = row[5], one->reversed = row[6];
        one->together = row[7];
        Value *operands[] = {&one->out, &one->a, &one->b, &one->c};
        for (int j = 0; j < 4; j++) *operands[j] = value_of(values, row[1 + j], arrays);
    }
    size_t count = bytes / sizeof *x / program.input.width;
    program.outputs = calloc(program.output_count, sizeof(Value));
    Destination *destinations = calloc(program.output_count, sizeof *destinations);
    for (size_t i = 0; i < program.output_count; i++) {
        program.outputs[i] = value_of(values, outputs[i][0], arrays);
        destinations[i].memory = calloc(count * program.outputs[i].width, sizeof *x);
    }

    if (fault_in(&program)) return 3;
    choose_kernels(&program, false);
    if (!run(&program, x, count, destinations)) return 4;
    for (size_t i = 0; i < program.output_count; i++)
        fwrite(destinations[i].memory, sizeof *x, count * program.outputs[i].width, stdout);
    return 0;
}
