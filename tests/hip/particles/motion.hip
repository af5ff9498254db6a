#include "particles.h"
#include <thrust/device_vector.h>

template <class Body> static __global__ void for_each_index(int count, Body body) {
  if (int index = blockIdx.x * blockDim.x + threadIdx.x; index < count)
    body(index);
}

std::vector<int> after_steps(const std::vector<int> &positions, int steps) {
  thrust::device_vector<int> on_gpu = positions;
  int *data = on_gpu.data().get(), count = on_gpu.size();
  for (int step = 0; step < steps; step++) {
    for_each_index<<<(count + 63) / 64, 64>>>(count, [=] __device__(int at) { data[at] += force_at(data[at]); });
    check(hipGetLastError());
  }
  std::vector<int> moved(count);
  thrust::copy(on_gpu.begin(), on_gpu.end(), moved.begin());
  return moved;
}
