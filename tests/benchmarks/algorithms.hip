// Added to the statistics of tests/hip/particles, so that they have a transform, a reduction, a scan and a sort.
#include <thrust/scan.h>

struct Force {
  __device__ int operator()(int position) const { return force_at(position); }
};

int first_force(const std::vector<int> &positions) {
  thrust::device_vector<int> on_gpu = positions;
  thrust::transform(on_gpu.begin(), on_gpu.end(), on_gpu.begin(), Force());
  return on_gpu.front();
}

int total_distance(const std::vector<int> &steps) {
  thrust::device_vector<int> on_gpu = steps;
  thrust::inclusive_scan(on_gpu.begin(), on_gpu.end(), on_gpu.begin());
  return on_gpu.back();
}
