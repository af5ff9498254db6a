#include <stdint.h>
#include <stdio.h>

extern const char triple; // the launch handle, which --kernel=triple defines

// libomptarget's launch interface, version 3.
struct kernel_arguments {
  uint32_t version, count;
  void **bases, **pointers;
  int64_t *sizes, *map_types;
  void **names, **mappers;
  uint64_t trip_count, flags;
  uint32_t teams[3], threads[3], dynamic_memory;
};
int __tgt_target_kernel(void *location, int64_t device, int32_t teams, int32_t threads, const void *handle,
                        struct kernel_arguments *arguments);
enum { COPY_IN = 1, COPY_OUT = 2, PARAMETER = 0x20, DEFAULT_DEVICE = -1 };

int main(void) {
  int value = 14;
  void *pointer = &value;
  int64_t size = sizeof value, map_type = COPY_IN | COPY_OUT | PARAMETER;
  struct kernel_arguments arguments = {3, 1, &pointer, &pointer, &size, &map_type, .teams = {1}, .threads = {1}};
  if (__tgt_target_kernel(0, DEFAULT_DEVICE, 1, 1, &triple, &arguments) != 0)
    return 1;
  printf("%d\n", value);
}
