#define KERNELS portable_float64
#define NUMBER_BITS 64
#include "kernels.h"
