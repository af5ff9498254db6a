// The little of <cuda_runtime.h> that this example uses, so that it builds with NVIDIA's wheels alone.
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))

struct dim3 {
  unsigned x, y = 1, z = 1;
  dim3(unsigned x) : x(x) {}
};
enum { cudaMemcpyDeviceToHost = 2 };

extern "C" {
int cudaGetDeviceCount(int *count);
int cudaGetLastError();
const char *cudaGetErrorString(int error);
int cudaMalloc(void **pointer, __SIZE_TYPE__ size);
int cudaMemcpy(void *to, const void *from, __SIZE_TYPE__ size, int direction);
int cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments, __SIZE_TYPE__ shared, void *stream);
unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, __SIZE_TYPE__ shared = 0, void *stream = 0);
int printf(const char *format, ...);
}
