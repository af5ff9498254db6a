#include "tiny_cuda.h"

constexpr int N = 32;
extern __device__ int square(int value); // in another object, so the device code has to be linked
__device__ int offset = 1;

__global__ void fill(int *values) {
  int thread = __nvvm_read_ptx_sreg_tid_x();
  values[thread] = square(thread) + offset;
}

int main() {
  int gpus = 0, values[N], *on_gpu;
  if (cudaGetDeviceCount(&gpus) != 0 || gpus == 0) {
    printf("no GPU: the kernel was registered, but not run\n");
    return 0;
  }
  cudaMalloc((void **)&on_gpu, sizeof values);
  fill<<<1, N>>>(on_gpu);
  cudaMemcpy(values, on_gpu, sizeof values, cudaMemcpyDeviceToHost);
  if (int error = cudaGetLastError()) {
    printf("failed: %s\n", cudaGetErrorString(error));
    return 1;
  }
  for (int i = 0; i < N; i++)
    if (values[i] != i * i + 1) {
      printf("wrong: values[%d] is %d\n", i, values[i]);
      return 1;
    }
  printf("all %d results are right\n", N);
}
