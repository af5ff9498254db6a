// The little of <hip/hip_runtime.h> that this example uses, so that it builds without ROCm's headers.
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))

struct dim3 {
  unsigned x, y = 1, z = 1;
  dim3(unsigned x) : x(x) {}
};
enum { hipMemcpyDeviceToHost = 2 };

extern "C" {
int hipGetDeviceCount(int *count);
int hipGetLastError();
const char *hipGetErrorName(int error);
int hipMalloc(void **pointer, __SIZE_TYPE__ size);
int hipMemcpy(void *to, const void *from, __SIZE_TYPE__ size, int direction);
int hipLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments, __SIZE_TYPE__ shared, void *stream);
int __hipPushCallConfiguration(dim3 grid, dim3 block, __SIZE_TYPE__ shared = 0, void *stream = 0);
int printf(const char *format, ...);
}
