// The part of NVIDIA's driver API that runtime.c uses. Every handle and address is a 64-bit number.
#include <stddef.h>
#include <stdint.h>

typedef uint64_t handle;
enum { INVALID_VALUE = 1, NO_BINARY_FOR_GPU = 209, NOT_FOUND = 500, NOT_SUPPORTED = 801 };

int cuMemAlloc_v2(void **, size_t);
int cuMemFree_v2(void *);
int cuDeviceGetAttribute(int *, int which, int device);
int cuFuncGetAttribute(int *, int which, handle);
int cuModuleLoadData(handle *, const void *image);
int cuModuleGetFunction(handle *, handle module, const char *name);
int cuModuleGetGlobal_v2(void **, size_t *, handle module, const char *name);
int cuLaunchKernel(handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned shared, void *stream,
                   void **arguments, void **extra);
