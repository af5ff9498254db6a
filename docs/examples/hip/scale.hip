#include "tiny_hip.h"

__device__ float scale(float value) { return 2 * value; }
