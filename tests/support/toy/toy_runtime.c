#include "registration.h"

struct image {
  const void *bytes;
  u64 size;
};
void toy_register(const void *image, u64 size, const void *handle, const char *name);
extern const struct plan __pylinkwrap_toy HIDDEN;

static void register_kernels(void) {
  const struct plan *plan = &__pylinkwrap_toy;
  const struct image *image = plan->payload;
  for (struct entry *entry = plan->begin; entry < plan->end; entry++)
    if (entry->kind == 64)
      toy_register(image->bytes, image->size, entry->address, device_name(plan, 0, entry->name));
}

AT_START(register_kernels);
