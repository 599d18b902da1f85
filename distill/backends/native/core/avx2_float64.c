#define KERNELS avx2_float64
#define NUMBER_BITS 64
#define USE_AVX2
#include "kernels.h"
