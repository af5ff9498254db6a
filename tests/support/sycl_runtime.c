/* Stands in for a SYCL runtime: prints what is registered, and runs a kernel through OpenCL. */
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

struct entry {
  uint64_t reserved;
  uint16_t version, kind;
  uint32_t flags;
  void *address;
  const char *name;
  uint64_t size, data;
  void *aux;
};
struct image {
  uint16_t version;
  uint8_t kind, format;
  const char *triple, *compile_options, *link_options, *start, *end;
  struct entry *entries, *entries_end;
  void *properties, *properties_end;
};
struct descriptor {
  uint16_t version, count;
  struct image *images;
  void *entries, *entries_end;
};

static struct descriptor *registered;

void __sycl_register_lib(struct descriptor *all) {
  registered = all;
  printf("register %d %d %p %p\n", all->version, all->count, all->entries, all->entries_end);
  for (struct image *image = all->images; image < all->images + all->count; image++) {
    printf("image %d %d %d %s '%s' '%s' %td %p %p\n", image->version, image->kind, image->format, image->triple,
           image->compile_options, image->link_options, image->end - image->start, image->properties,
           image->properties_end);
    for (struct entry *entry = image->entries; entry < image->entries_end; entry++)
      printf("entry %s %d %d %u %p %lu %lu %p\n", entry->name, entry->version, entry->kind, entry->flags, entry->address,
             entry->size, entry->data, entry->aux);
  }
}

void __sycl_unregister_lib(struct descriptor *all) { printf("unregister %d\n", all == registered); }

static cl_int status;

static void *checked(void *result, const char *step) {
  if (status) {
    printf("%s failed with %d\n", step, status);
    exit(1);
  }
  return result;
}

/* The kernel's one argument is a lambda that holds a pointer to the value. */
int run_kernel(const char *name, int value) {
  struct image *image = registered->images;
  cl_platform_id platform;
  cl_device_id device;
  status = clGetPlatformIDs(1, &platform, NULL) || clGetDeviceIDs(platform, CL_DEVICE_TYPE_CPU, 1, &device, NULL);
  checked(NULL, "finding PoCL");
  cl_context context = checked(clCreateContext(NULL, 1, &device, NULL, NULL, &status), "the context");
  cl_program program = checked(clCreateProgramWithIL(context, image->start, image->end - image->start, &status), "loading");
  status = clBuildProgram(program, 1, &device, image->compile_options, NULL, NULL);
  checked(NULL, "building");
  cl_kernel kernel = checked(clCreateKernel(program, name, &status), name);
  cl_command_queue queue = checked(clCreateCommandQueueWithProperties(context, device, NULL, &status), "the queue");
  int *shared = clSVMAlloc(context, CL_MEM_READ_WRITE | CL_MEM_SVM_FINE_GRAIN_BUFFER, sizeof value, 0);
  size_t one = 1;
  *shared = value;
  status = clSetKernelArg(kernel, 0, sizeof shared, &shared) ||
           clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &one, NULL, 0, NULL, NULL) || clFinish(queue);
  return *(int *)checked(shared, "running");
}
