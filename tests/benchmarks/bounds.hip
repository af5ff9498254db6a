#include "particles.h"
#include <cassert>

static __global__ void clamp(int *position, int limit) {
  assert(limit > 0);
  *position = min(*position, limit - 1);
}

int clamped(int position, int limit) {
  int *on_gpu;
  check(hipMalloc(&on_gpu, sizeof position));
  check(hipMemcpy(on_gpu, &position, sizeof position, hipMemcpyHostToDevice));
  clamp<<<1, 1>>>(on_gpu, limit);
  check(hipMemcpy(&position, on_gpu, sizeof position, hipMemcpyDeviceToHost));
  check(hipFree(on_gpu));
  return position;
}
