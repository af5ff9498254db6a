// Stands in for libcuda. Device memory is the program's own, and every call is synchronous.
// NVIDIA_EMULATOR_FOLDER is what machine.py made.
#define _GNU_SOURCE
#include "driver.h"
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define ROOM_FOR_MODULES (1ULL << 32)

// The GPU's process

static int to_gpu = -1, from_gpu = -1;

static void give_up(const char *what) {
  fprintf(stderr, "emulator: %s\n", what);
  abort();
}

// It gets a pipe each way as its descriptors 0 and 4, our memory as 3, and the address of room for what it loads.
static void start_gpu(void) {
  int requests[2], replies[2], memory = open("/proc/self/mem", O_RDWR | O_CLOEXEC);
  void *room = mmap(0, ROOM_FOR_MODULES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory < 0 || room == MAP_FAILED || pipe2(requests, O_CLOEXEC) != 0 || pipe2(replies, O_CLOEXEC) != 0)
    give_up("cannot connect the GPU");
  int given[] = {requests[0], memory, replies[1]}, numbers[] = {0, 3, 4};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int at = 0; at < 3; at++) {
    int moved = fcntl(given[at], F_DUPFD_CLOEXEC, 10); // out of the way of the numbers
    close(given[at]);
    posix_spawn_file_actions_adddup2(&actions, given[at] = moved, numbers[at]);
  }
  char program[PATH_MAX], *arguments[] = {program, NULL}, *no_variables[] = {NULL};
  snprintf(program, sizeof program, "%s/gpu", getenv("NVIDIA_EMULATOR_FOLDER"));
  pid_t gpu;
  if (posix_spawn(&gpu, program, &actions, NULL, arguments, no_variables) != 0)
    give_up("cannot start the GPU");
  posix_spawn_file_actions_destroy(&actions);
  for (int at = 0; at < 3; at++)
    close(given[at]);
  to_gpu = requests[1];
  from_gpu = replies[0];
  dprintf(to_gpu, "%lu\n", (uintptr_t)room);
}

struct reply {
  uint64_t first, second;
};

// A request is a line: the name of a method of gpu.py's, and its arguments.
static struct reply ask(const char *format, ...) {
  static pthread_mutex_t one_at_a_time = PTHREAD_MUTEX_INITIALIZER;
  struct reply reply;
  va_list arguments;
  va_start(arguments, format);
  pthread_mutex_lock(&one_at_a_time);
  if (to_gpu < 0)
    start_gpu();
  if (vdprintf(to_gpu, format, arguments) < 0 || read(from_gpu, &reply, sizeof reply) != sizeof reply)
    abort(); // the GPU has said why
  pthread_mutex_unlock(&one_at_a_time);
  va_end(arguments);
  return reply;
}

// Modules and launches

int cuModuleLoadData(handle *module, const void *image) {
  return (*module = ask("load %lu\n", (uintptr_t)image).first) ? 0 : NO_BINARY_FOR_GPU;
}

int cuModuleLoadDataEx(handle *module, const void *image) { return cuModuleLoadData(module, image); }

int cuModuleGetFunction(handle *kernel, handle module, const char *name) {
  return (*kernel = ask("kernel %lu %s\n", module, name).first) ? 0 : NOT_FOUND;
}

int cuModuleGetGlobal_v2(void **address, size_t *size, handle module, const char *name) {
  struct reply variable = ask("variable %lu %s\n", module, name);
  if (address)
    *address = (void *)variable.first;
  if (size)
    *size = variable.second;
  return variable.first ? 0 : NOT_FOUND;
}

int cuFuncGetParamInfo(handle kernel, size_t number, size_t *offset, size_t *size) {
  struct reply parameter = ask("parameter %lu %zu\n", kernel, number);
  *offset = parameter.first;
  *size = parameter.second;
  return *size ? 0 : INVALID_VALUE;
}

int cuFuncGetAttribute(int *value, int which, handle kernel) {
  *value = ask("attribute %lu %d\n", kernel, which).first;
  return 0;
}

// `extra` is the mark of a buffer, the buffer, the mark of its size, and the address of that.
int cuLaunchKernel(handle kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned x, unsigned y, unsigned z,
                   unsigned shared, void *stream, void **arguments, void **extra) {
  fflush(stdout); // a kernel may print
  return ask("launch %lu %lu %lu %u %u %u %u %u %u %u\n", kernel, (uintptr_t)arguments, extra ? (uintptr_t)extra[1] : 0,
             shared, grid_x, grid_y, grid_z, x, y, z)
      .first;
}

int cuCtxSetLimit(int which, size_t value) { return which == 0 ? ask("limit_stack %zu\n", value).first : 0; }

int cuLaunchHostFunc(void *stream, void (*function)(void *), void *data) {
  function(data);
  return 0;
}

// Memory

int cuMemAlloc_v2(void **address, size_t size) {
  if (posix_memalign(address, 256, size + 16) != 0) // the widest load may go past the end, as on a GPU
    give_up("the device's memory is used up");
  memset(*address, 0xcd, size);
  return 0;
}

int cuMemFree_v2(void *address) {
  free(address);
  return 0;
}

static int copy(void *to, const void *from, size_t size) {
  memmove(to, from, size);
  return 0;
}

#define SAME(name, function) int name() __attribute__((alias(#function)));
#define SAME_WITH_V2(name, function) SAME(name, function) SAME(name##_v2, function)
SAME(cuModuleGetGlobal, cuModuleGetGlobal_v2)
SAME(cuMemAlloc, cuMemAlloc_v2)
SAME(cuMemAllocAsync, cuMemAlloc_v2)
SAME(cuMemAllocManaged, cuMemAlloc_v2)
SAME_WITH_V2(cuMemAllocHost, cuMemAlloc_v2)
SAME(cuMemFree, cuMemFree_v2)
SAME(cuMemFreeAsync, cuMemFree_v2)
SAME(cuMemFreeHost, cuMemFree_v2)
SAME_WITH_V2(cuMemcpyHtoD, copy)
SAME_WITH_V2(cuMemcpyDtoH, copy)
SAME_WITH_V2(cuMemcpyHtoDAsync, copy)
SAME_WITH_V2(cuMemcpyDtoHAsync, copy)
SAME_WITH_V2(cuMemcpyDtoDAsync, copy)

// The device

int cuDeviceGetAttribute(int *value, int which, int device) {
  enum { SHARED_PER_BLOCK = 8, WARP = 10, PROCESSORS = 16, PER_PROCESSOR = 39, MAJOR = 75, MINOR = 76, OPT_IN = 97 };
  switch (which) {
  case 5 ... 7: *value = 65535; break; // the grid's sizes
  case SHARED_PER_BLOCK:
  case OPT_IN: *value = 48 << 10; break;
  case WARP: *value = 32; break;
  case PROCESSORS: *value = 1; break;
  case PER_PROCESSOR: *value = 2048; break;
  case MAJOR: *value = 8; break;
  case MINOR: *value = 0; break;
  default: *value = 1024;
  }
  return 0;
}

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) { return *flags = *is_active = 0; }

int cuGetErrorString(int error, const char **text) {
  *text = error == NOT_FOUND ? "named symbol not found" : error == NO_BINARY_FOR_GPU ? "no kernel image" : "error";
  return 0;
}

#define GIVES(name, type, value) \
  int name(type *answer) { \
    *answer = value; \
    return 0; \
  }
GIVES(cuDriverGetVersion, int, 13000)
GIVES(cuDeviceGetCount, int, 1)
GIVES(cuDeviceGet, int, 0)
GIVES(cuCtxGetDevice, int, 0)
GIVES(cuDeviceGetName, char, 0)
GIVES(cuDeviceTotalMem_v2, size_t, 1 << 30)
SAME(cuDeviceTotalMem, cuDeviceTotalMem_v2)
GIVES(cuCtxGetLimit, size_t, 1024)
GIVES(cuDevicePrimaryCtxRetain, handle, 1)
GIVES(cuStreamCreate, handle, 1)
GIVES(cuEventCreate, handle, 1)

// libomptarget shows no device if it misses any one function.

static int succeed(void) { return 0; }
static int refuse(void) { return NOT_SUPPORTED; }
SAME(cuInit, succeed)
SAME(cuCtxSetCurrent, succeed)
SAME(cuDeviceGetUuid, succeed)
SAME(cuEventDestroy, succeed)
SAME(cuEventQuery, succeed)
SAME(cuEventRecord, succeed)
SAME(cuEventSynchronize, succeed)
SAME(cuFuncSetAttribute, succeed)
SAME(cuModuleUnload, succeed)
SAME(cuStreamDestroy, succeed)
SAME(cuStreamQuery, succeed)
SAME(cuStreamSynchronize, succeed)
SAME(cuStreamWaitEvent, succeed)
SAME_WITH_V2(cuDevicePrimaryCtxRelease, succeed)
SAME_WITH_V2(cuDevicePrimaryCtxSetFlags, succeed)
SAME_WITH_V2(cuMemGetInfo, refuse)
SAME(cuCtxEnablePeerAccess, refuse)
SAME(cuDeviceCanAccessPeer, refuse)
SAME(cuMemAddressFree, refuse)
SAME(cuMemAddressReserve, refuse)
SAME(cuMemCreate, refuse)
SAME(cuMemGetAllocationGranularity, refuse)
SAME(cuMemMap, refuse)
SAME(cuMemRelease, refuse)
SAME(cuMemSetAccess, refuse)
SAME(cuMemUnmap, refuse)
SAME(cuMemcpyPeerAsync, refuse)
SAME(cuMemsetD16Async, refuse)
SAME(cuMemsetD2D16Async, refuse)
SAME(cuMemsetD2D32Async, refuse)
SAME(cuMemsetD2D8Async, refuse)
SAME(cuMemsetD32Async, refuse)
SAME(cuMemsetD8Async, refuse)
SAME(cuOccupancyMaxPotentialBlockSize, refuse)
SAME(cuStreamAddCallback, refuse)
