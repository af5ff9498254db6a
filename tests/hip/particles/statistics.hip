#include "particles.h"
#include <thrust/device_vector.h>
#include <thrust/sort.h>
#include <thrust/transform_reduce.h>

struct Work {
  __device__ long long operator()(int position) const { return -1LL * force_at(position) * position; }
};

long long energy(const std::vector<int> &positions) {
  thrust::device_vector<int> on_gpu = positions;
  return thrust::transform_reduce(on_gpu.begin(), on_gpu.end(), Work(), 0LL, thrust::plus<long long>());
}

std::vector<int> in_order(const std::vector<int> &positions) {
  thrust::device_vector<int> on_gpu = positions;
  thrust::sort(on_gpu.begin(), on_gpu.end());
  std::vector<int> sorted(on_gpu.size());
  thrust::copy(on_gpu.begin(), on_gpu.end(), sorted.begin());
  return sorted;
}
