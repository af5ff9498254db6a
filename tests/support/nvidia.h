// What hip.h gives the tests, for CUDA with NVIDIA's own headers.
#include <cuda_runtime.h>
#include <stdio.h>
#include <stdlib.h>
#define THREAD threadIdx.x
#define GROUP blockIdx.x
#define hipMemcpyFromSymbol(...) cudaMemcpyFromSymbol(__VA_ARGS__)
#define hipMemcpyToSymbol(...) cudaMemcpyToSymbol(__VA_ARGS__)
#define hipMemcpyDeviceToHost cudaMemcpyDeviceToHost
#define hipMemcpyHostToDevice cudaMemcpyHostToDevice

static inline void check(cudaError_t error) {
  if (error) {
    printf("%s\n", cudaGetErrorString(error));
    exit(1);
  }
}

static inline void finish() {
  check(cudaGetLastError());
  check(cudaDeviceSynchronize());
}

// Memory that both sides can use.
template <class T> static T *mapped(size_t count) {
  T *memory;
  check(cudaMallocManaged((void **)&memory, count * sizeof(T)));
  return memory;
}

#ifdef __CUDACC__
static inline __device__ void barrier() { __syncthreads(); }
#endif
