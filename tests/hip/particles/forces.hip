#include "particles.h"
#include <cassert>

__constant__ int stiffness;

__device__ int force_at(int position) {
  assert(stiffness > 0);
  return -stiffness * position / 8;
}

void set_stiffness(int value) { check(hipMemcpyToSymbol(HIP_SYMBOL(stiffness), &value, sizeof value)); }
