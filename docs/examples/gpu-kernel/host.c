// Launches the kernels of kernels.rs through libomptarget, and checks what they store.
#include <stdint.h>
#include <stdio.h>
#include <string.h>

extern const char answer, store_f32, store_i64; // the launch handles, which --kernel= defines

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
int omp_get_num_devices(void);
enum { COPY_OUT = 2, PARAMETER = 0x20, BY_VALUE = 0x100, DEFAULT_DEVICE = -1 };

// The kernel gets `out`, and then `*value` if there is one.
static int launch(const void *kernel, void *out, const void *value, int64_t size) {
  void *pointers[2] = {out};
  if (value)
    memcpy(&pointers[1], value, size);
  int64_t sizes[] = {size, size}, map_types[] = {COPY_OUT | PARAMETER, BY_VALUE | PARAMETER};
  struct kernel_arguments arguments = {3, value ? 2 : 1, pointers, pointers, sizes, map_types, .teams = {1}, .threads = {1}};
  return __tgt_target_kernel(0, DEFAULT_DEVICE, 1, 1, kernel, &arguments);
}

int main(void) {
  if (omp_get_num_devices() == 0) {
    printf("no GPU: the kernels were registered, but not run\n");
    return 0;
  }
  int32_t integer = 0;
  float real = 0;
  int64_t wide = 0;
  if (launch(&answer, &integer, NULL, sizeof integer) || launch(&store_f32, &real, &(float){2.5}, sizeof real) ||
      launch(&store_i64, &wide, &(int64_t){-5000000000}, sizeof wide))
    return 1;
  int right = integer == 42 && real == 2.5 && wide == -5000000000;
  printf("%d, %g and %lld are %s\n", integer, real, (long long)wide, right ? "right" : "wrong");
  return !right;
}
