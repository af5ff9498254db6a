// One source for OpenMP and HIP: DEVICE(declarations), KERNEL(name, expression), READ(global) and WRITE(global, value).
#ifdef _OPENMP
extern "C" int printf(const char *, ...);
#define __device__
#define __host__
#define DEVICE(...) _Pragma("omp begin declare target") __VA_ARGS__ _Pragma("omp end declare target")
#define KERNEL(name, ...)                                                                                              \
  extern "C" int name() {                                                                                              \
    int result = -1;                                                                                                   \
    _Pragma("omp target map(from : result)") result = (__VA_ARGS__);                                                   \
    return result;                                                                                                     \
  }
#define PRAGMA(text) _Pragma(#text)
#define READ(global) ({ global = -1; PRAGMA(omp target update from(global)) global; })
#define WRITE(global, value) ({ global = value; PRAGMA(omp target update to(global)) global = -1; })
#else
#define DEVICE(...) __VA_ARGS__
#define KERNEL(name, ...)                                                                                              \
  __global__ void name##_kernel(int *result) { *result = (__VA_ARGS__); }                                              \
  extern "C" int name() {                                                                                              \
    int *result = mapped<int>(1);                                                                                      \
    name##_kernel<<<1, 1>>>(result);                                                                                   \
    finish();                                                                                                          \
    return *result;                                                                                                    \
  }
#define READ(global) ({ int copy; check(hipMemcpyFromSymbol(&copy, &global, 4, 0, hipMemcpyDeviceToHost)); copy; })
#define WRITE(global, value) ({ int copy = value; check(hipMemcpyToSymbol(&global, &copy, 4, 0, hipMemcpyHostToDevice)); })
#endif
