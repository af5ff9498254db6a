#include "shapes.h"
#include <stdio.h>

__device__ int areas[2];
__device__ void *memory[1];

__global__ void measure() {
  areas[0] = square(7);
  areas[1] = make_rectangle(memory)->area();
}

int main() {
  int gpus = 0;
  if (cudaGetDeviceCount(&gpus) != cudaSuccess || gpus == 0) {
    printf("no GPU: the kernels were registered, but not run\n");
    return 0;
  }

  const int sides[2] = {3, 4};
  cudaMemcpyToSymbol(rectangle_sides, sides, sizeof sides);
  visit_on_the_device();
  measure<<<1, 1>>>();

  // All three modules have counted in one variable.
  int results[2], count;
  cudaMemcpyFromSymbol(results, areas, sizeof results);
  cudaMemcpyFromSymbol(&count, visits, sizeof count);
  if (cudaError_t error = cudaGetLastError()) {
    printf("failed: %s\n", cudaGetErrorString(error));
    return 1;
  }
  printf("areas %d and %d, %d visits\n", results[0], results[1], count);
}
