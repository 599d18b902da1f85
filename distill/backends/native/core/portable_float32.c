#define KERNELS portable_float32
#define NUMBER_BITS 32
#include "kernels.h"
