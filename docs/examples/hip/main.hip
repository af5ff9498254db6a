#include "tiny_hip.h"

constexpr int N = 32;
extern __device__ float scale(float value); // in another object, so the device code has to be linked

__global__ void fill(float *values) {
  int thread = __builtin_amdgcn_workitem_id_x();
  values[thread] = scale(thread);
}

int main() {
  int gpus = 0;
  if (hipGetDeviceCount(&gpus) != 0 || gpus == 0) {
    printf("no GPU: the kernel was registered, but not run\n");
    return 0;
  }
  float values[N], *on_gpu;
  hipMalloc((void **)&on_gpu, sizeof values);
  fill<<<1, N>>>(on_gpu);
  int error = hipGetLastError();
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
