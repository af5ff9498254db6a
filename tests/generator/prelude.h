// Lets one source be compiled as OpenMP, HIP or CUDA.
//
// KERNEL(head, name, expression) defines a kernel that takes the number `shape` and computes the expression.
// RUN(name) launches that kernel with the caller's `shape`, and gives the result.

#if defined(_OPENMP)

#ifdef __cplusplus
extern "C"
#endif
int printf(const char *, ...);
#define __device__
#define __constant__
#define KERNEL(head, name, ...)                                                                                        \
  head long name(long shape) {                                                                                         \
    _Pragma("omp target map(shape)") shape = (__VA_ARGS__);                                                            \
    return shape;                                                                                                      \
  }
#define RUN(...) __VA_ARGS__(shape)

#else

#if defined(WITH_AMD_HEADERS)
#include <cassert>
#include <hip/hip_runtime.h>
template <class T> static T *mapped(int count) {
  T *memory;
  hipHostMalloc((void **)&memory, count * sizeof(T), 0);
  return memory;
}
static void finish() {
  if (hipGetLastError() || hipDeviceSynchronize())
    exit(1);
}
#elif defined(__HIP__)
#include "../support/hip.h"
extern "C" __device__ int printf(const char *, ...);
#define __launch_bounds__(threads) __attribute__((amdgpu_flat_work_group_size(1, threads)))
#elif defined(WITH_NVIDIA_HEADERS)
#include "../support/nvidia.h"
#elif !defined(__NVCC__) // The harness gives nvcc that header on the command line.
#include "small_cuda.h"
#endif

#define KERNEL(head, name, ...)                                                                                        \
  head __global__ void name(long *cell) {                                                                              \
    long shape = *cell;                                                                                                \
    *cell = (__VA_ARGS__);                                                                                             \
  }
#define RUN(...)                                                                                                       \
  ({                                                                                                                   \
    long *cell = mapped<long>(1);                                                                                      \
    *cell = shape;                                                                                                     \
    __VA_ARGS__<<<1, 1>>>(cell);                                                                                       \
    finish();                                                                                                          \
    *cell;                                                                                                             \
  })

#endif

#define WEAK __attribute__((weak))
#define USED __attribute__((used))
#define NOINLINE __attribute__((noinline))
#ifndef WITH_AMD_HEADERS
#undef assert
#define assert(condition) ((condition) ? void() : trap())
#endif
#ifdef __NVCC__
#define trap() __trap()
#define UNMANGLED extern "C++" // nvcc cannot register a variable that has C linkage and is in a namespace.
#else
#define UNMANGLED extern "C"
#define trap() __builtin_trap()
#endif

#ifdef __cplusplus
// Constructs an object in a given place, without the standard library.
struct Place {
  void *address;
};
#pragma omp begin declare target
inline __device__ void *operator new(__SIZE_TYPE__, Place place) { return place.address; }
#pragma omp end declare target
#endif
