#define KERNELS avx2_float32
#define NUMBER_BITS 32
#define USE_AVX2
#include "kernels.h"
