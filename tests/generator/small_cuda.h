// Enough of CUDA's runtime for clang to launch kernels. NVIDIA's own headers take several times as long to compile.
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __constant__ __attribute__((constant))
#define __shared__ __attribute__((shared))
#define __launch_bounds__(threads) __attribute__((launch_bounds(threads)))

struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

extern "C" {
int cudaMallocManaged(void **, __SIZE_TYPE__, unsigned);
int cudaGetLastError();
int cudaDeviceSynchronize();
int cudaLaunchKernel(const void *, dim3, dim3, void **, __SIZE_TYPE__, void *);
unsigned __cudaPushCallConfiguration(dim3, dim3, __SIZE_TYPE__ = 0, void * = 0);
int printf(const char *, ...);
void exit(int);
}

template <class T> static T *mapped(int count) {
  T *memory;
  if (cudaMallocManaged((void **)&memory, count * sizeof(T), 1))
    exit(1);
  return memory;
}

static void finish() {
  if (cudaGetLastError() || cudaDeviceSynchronize())
    exit(1);
}
