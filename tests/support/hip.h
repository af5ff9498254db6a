// Enough of HIP's runtime to launch kernels and check them, without ROCm's headers.
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __host__ __attribute__((host))
#define __constant__ __attribute__((constant))
#define __shared__ __attribute__((shared))
#define __managed__ __attribute__((managed))
#define __noinline__ __attribute__((noinline))
#define THREAD __builtin_amdgcn_workitem_id_x()
#define GROUP __builtin_amdgcn_workgroup_id_x()

typedef __SIZE_TYPE__ size_t;
struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
enum { hipMemcpyHostToDevice = 1, hipMemcpyDeviceToHost = 2 };

extern "C" {
int hipMalloc(void **, size_t);
int hipHostMalloc(void **, size_t, unsigned);
int hipMemcpy(void *, const void *, size_t, int);
int hipMemcpyToSymbol(const void *, const void *, size_t, size_t, int);
int hipMemcpyFromSymbol(void *, const void *, size_t, size_t, int);
int hipDeviceSynchronize();
int hipGetLastError();
const char *hipGetErrorName(int);
int hipLaunchKernel(const void *, dim3, dim3, void **, size_t, void *);
int __hipPushCallConfiguration(dim3, dim3, size_t = 0, void * = 0);
int printf(const char *, ...);
void exit(int);
}

static inline void check(int error) {
  if (error) {
    printf("%s\n", hipGetErrorName(error));
    exit(1);
  }
}

static inline void finish() {
  check(hipGetLastError());
  check(hipDeviceSynchronize());
}

// Memory that both sides can use.
template <class T> static T *mapped(size_t count) {
  T *memory;
  check(hipHostMalloc((void **)&memory, count * sizeof(T), 0));
  return memory;
}

static inline __device__ void barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
