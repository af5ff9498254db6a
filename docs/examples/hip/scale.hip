#include <hip/hip_runtime.h>

__device__ float scale(float value) { return 2 * value; }
