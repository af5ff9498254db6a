#include <cstdio>
#include <hip/hip_runtime.h>

constexpr int N = 32;
extern __device__ float scale(float value); // in another object, so the device code has to be linked

__global__ void fill(float *values) { values[threadIdx.x] = scale(threadIdx.x); }

int main() {
  int gpus = 0;
  if (hipGetDeviceCount(&gpus) != hipSuccess || gpus == 0) {
    printf("no GPU: the kernel was registered, but not run\n");
    return 0;
  }
  float values[N], *on_gpu;
  hipError_t error = hipMalloc(&on_gpu, sizeof values);
  if (!error) {
    fill<<<1, N>>>(on_gpu);
    error = hipGetLastError();
  }
  if (error || (error = hipMemcpy(values, on_gpu, sizeof values, hipMemcpyDeviceToHost))) {
    printf("failed: %s\n", hipGetErrorName(error));
    return 1;
  }
  for (int i = 0; i < N; i++)
    if (values[i] != 2 * i) {
      printf("wrong: values[%d] is %g\n", i, values[i]);
      return 1;
    }
  printf("all %d results are right\n", N);
}
