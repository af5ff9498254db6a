// Stands in for libcudart, which accepts only NVIDIA's own driver. As there, a module is loaded when it is first used,
// and the first registration of a host address counts.
#include "driver.h"
#include <stdlib.h>
#include <string.h>

enum { INVALID_SYMBOL = 13, INVALID_DEVICE_FUNCTION = 98 };
typedef struct {
  unsigned x, y, z;
} dim3;

struct binary {
  const void *image;
  handle module;
};
static struct entity {
  struct entity *next;
  struct binary *binary;
  const void *host;
  const char *name;
  int is_managed;
} *entities;

static __thread int last_error;
static int noted(int error) { return error ? last_error = error : 0; }

static int load(struct binary *binary) { return binary->module ? 0 : cuModuleLoadData(&binary->module, binary->image); }

static struct entity *entity_at(const void *host) {
  struct entity *first = 0;
  for (struct entity *each = entities; each; each = each->next)
    if (each->host == host && each->binary->image)
      first = each;
  return first;
}

static int find_kernel(handle *kernel, const void *host) {
  struct entity *entity = entity_at(host);
  return noted(!entity ? INVALID_DEVICE_FUNCTION
                       : load(entity->binary) ?: cuModuleGetFunction(kernel, entity->binary->module, entity->name));
}

static int find_variable(void **address, size_t *size, const void *host) {
  struct entity *entity = entity_at(host);
  return noted(!entity ? INVALID_SYMBOL
                       : load(entity->binary) ?: cuModuleGetGlobal_v2(address, size, entity->binary->module, entity->name));
}

// Registration

struct binary *__cudaRegisterFatBinary(const void **wrapper) {
  struct binary *binary = calloc(1, sizeof *binary);
  binary->image = wrapper[1];
  return binary;
}

void __cudaRegisterFatBinaryEnd(struct binary *binary) {}
void __cudaUnregisterFatBinary(struct binary *binary) { binary->image = 0; }

void __cudaRegisterVar(struct binary *binary, const void *host, const char *unused, const char *name) {
  struct entity *entity = malloc(sizeof *entity);
  *entity = (struct entity){entities, binary, host, name};
  entities = entity;
}

void __cudaRegisterFunction(struct binary *binary, const void *host, const char *unused, const char *name) {
  __cudaRegisterVar(binary, host, unused, name);
}

void __cudaRegisterManagedVar(struct binary *binary, void **pointer, const char *unused, const char *name) {
  __cudaRegisterVar(binary, pointer, unused, name);
  entities->is_managed = 1;
}

char __cudaInitModule(struct binary *binary) {
  for (struct entity *each = entities; each; each = each->next)
    if (each->binary == binary && each->is_managed)
      find_variable((void **)each->host, 0, each->host);
  return 1;
}

// Launches

static __thread struct configuration {
  dim3 grid, block;
  size_t shared;
} configurations[8], *configured;

int __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared) {
  configured = configured ?: configurations;
  *configured++ = (struct configuration){grid, block, shared};
  return 0;
}

int __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, void **stream) {
  configured--;
  *grid = configured->grid, *block = configured->block, *shared = configured->shared, *stream = 0;
  return 0;
}

int __cudaGetKernel(const void **kernel, const void *host) {
  *kernel = host;
  return 0;
}

int cudaLaunchKernel(const void *host, dim3 grid, dim3 block, void **arguments, size_t shared) {
  handle kernel;
  return find_kernel(&kernel, host)
             ?: noted(cuLaunchKernel(kernel, grid.x, grid.y, grid.z, block.x, block.y, block.z, shared, 0, arguments, 0));
}

int cudaFuncGetAttributes(void *answer, const void *host) {
  struct {
    size_t shared, constant, local;
    int most_threads, registers, ptx_version, binary_version;
  } *attributes = answer;
  handle kernel;
  int error = find_kernel(&kernel, host);
  *attributes = (__typeof__(*attributes)){.most_threads = 1024, .ptx_version = 80, .binary_version = 80};
  return error ?: cuFuncGetAttribute(&attributes->registers, 4, kernel);
}

// Memory

int cudaMalloc(void **address, size_t size) { return cuMemAlloc_v2(address, size); }
int cudaFree(void *address) { return cuMemFree_v2(address); }
int cudaGetSymbolAddress(void **address, const void *host) { return find_variable(address, 0, host); }

int cudaMemcpy(void *to, const void *from, size_t size) {
  memmove(to, from, size);
  return 0;
}

int cudaMemset(void *to, int byte, size_t size) {
  memset(to, byte, size);
  return 0;
}

static int find_part(char **part, const void *host, size_t size, size_t offset) {
  size_t whole;
  int error = find_variable((void **)part, &whole, host);
  *part += offset;
  return error ?: noted(offset + size > whole ? INVALID_VALUE : 0);
}

int cudaMemcpyFromSymbol(void *to, const void *host, size_t size, size_t offset) {
  char *part = 0;
  return find_part(&part, host, size, offset) ?: cudaMemcpy(to, part, size);
}

int cudaMemcpyToSymbol(const void *host, const void *from, size_t size, size_t offset) {
  char *part = 0;
  return find_part(&part, host, size, offset) ?: cudaMemcpy(part, from, size);
}

// The device, and errors

int cudaDeviceGetAttribute(int *value, int which, int device) { return cuDeviceGetAttribute(value, which, device); }
int cudaSetDevice(int device) { return noted(device ? 101 : 0); }
int cudaPeekAtLastError(void) { return last_error; }
int cudaDeviceSynchronize(void) { return 0; }

int cudaGetLastError(void) {
  int error = last_error;
  last_error = 0;
  return error;
}

int cudaGetDevice(int *device) { return *device = 0; }

int cudaGetDeviceCount(int *count) {
  *count = 1;
  return 0;
}

const char *cudaGetErrorString(int error) {
  switch (error) {
  case 0: return "no error";
  case INVALID_SYMBOL: return "invalid device symbol";
  case INVALID_DEVICE_FUNCTION: return "invalid device function";
  case NO_BINARY_FOR_GPU: return "no kernel image is available for execution on the device";
  case NOT_FOUND: return "named symbol not found";
  default: return "invalid argument";
  }
}

#define SAME(name, function) __typeof__(function) name __attribute__((alias(#function)));
SAME(__cudaLaunchKernel, cudaLaunchKernel)
SAME(cudaMallocManaged, cudaMalloc)
SAME(cudaMallocHost, cudaMalloc)
SAME(cudaFreeHost, cudaFree)
SAME(cudaMemcpyAsync, cudaMemcpy)
SAME(cudaMemsetAsync, cudaMemset)
SAME(cudaStreamSynchronize, cudaDeviceSynchronize)
SAME(cudaGetErrorName, cudaGetErrorString)

static int one_block(int *blocks) { return cudaGetDeviceCount(blocks); }
SAME(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, one_block)
