// Enough of HIP and CUDA to compile kernels without their headers.
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __constant__ __attribute__((constant))
#define __managed__ __attribute__((managed))

struct dim3 {
  unsigned x, y, z;
};
template <class T, int dimensions> struct __attribute__((device_builtin_surface_type)) surface { void *handle; };
template <class T, int dimensions, int normalized> struct __attribute__((device_builtin_texture_type)) texture { void *handle; };

extern "C" {
int hipLaunchKernel(const void *, dim3, dim3, void **, __SIZE_TYPE__, void *);
int cudaLaunchKernel(const void *, dim3, dim3, void **, __SIZE_TYPE__, void *);
}
