#include "tiny_hip.h"

extern __device__ float scale(float value); // in another object, so the device code has to be linked

__global__ void scale_one(float *value) { *value = scale(*value); }

extern "C" float scale_on_gpu(float value) {
  float *on_gpu;
  hipMalloc((void **)&on_gpu, sizeof value);
  hipMemcpy(on_gpu, &value, sizeof value, hipMemcpyHostToDevice);
  scale_one<<<1, 1>>>(on_gpu);
  hipMemcpy(&value, on_gpu, sizeof value, hipMemcpyDeviceToHost);
  hipFree(on_gpu);
  return value;
}
