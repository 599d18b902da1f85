/* Carries out a checked program, a block of points at a time. It shares nothing between calls. */

#include <stdlib.h>
#include <string.h>

#include "program.h"

#define CACHE_LINE 64
#define BLOCK_BYTES (512 * 1024) /* Of scratch memory, which then stays in the cache. */
#define FEWEST_POINTS 4          /* With fewer in a block, a product waits for its matrix. */

#ifdef __x86_64__
#include <xmmintrin.h>

bool has_avx2(void) { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }

bool has_avx512(void) { return __builtin_cpu_supports("avx512f"); }

/* Far kernel units and padding hold subnormal numbers, which cost x86 a hundred cycles each. */
static unsigned flush_subnormals(void) {
    const unsigned flush_to_zero = 0x8000, read_as_zero = 0x40, before = _mm_getcsr();
    _mm_setcsr(before | flush_to_zero | read_as_zero | _MM_MASK_MASK);
    return before;
}

static void restore(unsigned before) { _mm_setcsr(before); }

#else
bool has_avx2(void) { return false; }
bool has_avx512(void) { return false; }
static unsigned flush_subnormals(void) { return 0; }
static void restore(unsigned before) { (void)before; }
#endif

void choose_kernels(Program *program, bool portable) {
    bool avx2 = !portable && has_avx2();
    const Kernel *float64 = avx2 ? avx2_float64 : portable_float64;
    const Kernel *float32 = avx2 ? avx2_float32 : portable_float32;
    for (size_t i = 0; i < program->length; i++) {
        Instruction *one = &program->instructions[i];
        one->kernel = (one->out.type == FLOAT32 ? float32 : float64)[one->operation];
    }
}

static size_t capacity_for(const Program *program, size_t count) {
    size_t fitting = BLOCK_BYTES / program->scratch_bytes / FEWEST_POINTS * FEWEST_POINTS;
    if (fitting < FEWEST_POINTS) fitting = FEWEST_POINTS;
    if (fitting > MOST_POINTS) fitting = MOST_POINTS;
    return count < fitting ? count : fitting;
}

static void run_block(const Program *program, const Block *block, size_t first, const double *x,
                      const Destination *outputs) {
    size_t inputs = program->input.width;
    for (size_t i = 0; i < block->count; i++)
        memcpy(row_of(&program->input, block, i), x + (first + i) * inputs, inputs * sizeof *x);

    const Instruction *end = program->instructions + program->length;
    for (const Instruction *one = program->instructions; one < end; one += one->together)
        one->kernel(one, block);

    for (size_t k = 0; k < program->output_count; k++) {
        size_t width = program->outputs[k].width;
        for (size_t i = 0; i < block->count; i++) {
            const double *row = (const double *)row_of(&program->outputs[k], block, i);
            if (outputs[k].as_flags)
                ((bool *)outputs[k].memory)[first + i] = *row != 0;
            else
                memcpy((double *)outputs[k].memory + (first + i) * width, row, width * sizeof *row);
        }
    }
}

/* False if there was no memory. */
bool run(const Program *program, const double *x, size_t count, const Destination *outputs) {
    Block block = {.capacity = capacity_for(program, count)};
    char *memory = malloc(block.capacity * program->scratch_bytes + CACHE_LINE);
    if (!memory) return false;
    block.scratch = memory + (CACHE_LINE - (uintptr_t)memory % CACHE_LINE);

    unsigned before = flush_subnormals();
    for (size_t first = 0; first < count; first += block.count) {
        block.count = count - first < block.capacity ? count - first : block.capacity;
        run_block(program, &block, first, x, outputs);
    }
    restore(before);
    free(memory);
    return true;
}
