// A program over NVIDIA's Thrust, whose functor calls a function of another file.
#include <cstdio>
#include <thrust/device_vector.h>
#include <thrust/sequence.h>
#include <thrust/transform.h>

__device__ int scramble(int value);
int sorted_sum(int *values, int count);

struct Scramble {
  __device__ int operator()(int value) const { return scramble(value); }
};

int main() {
  int values[50];
  thrust::device_vector<int> on_device(50);
  thrust::sequence(on_device.begin(), on_device.end());
  thrust::transform(on_device.begin(), on_device.end(), on_device.begin(), Scramble());
  thrust::copy(on_device.begin(), on_device.end(), values);
  std::printf("%d\n", sorted_sum(values, 50));
}
