/* Registers OpenMP device images with libomptarget. */
#include "registration.h"

struct image {
  const void *start, *end;
  struct entry *entries_begin, *entries_end;
};
struct descriptor {
  u32 image_count;
  struct image *images;
  struct entry *entries_begin, *entries_end;
};

void __tgt_register_lib(struct descriptor *);
void __tgt_unregister_lib(struct descriptor *);

extern const struct plan __pylinkwrap_openmp HIDDEN;
static struct descriptor descriptor;

/* Each image gets entries under its own names, and none of another runtime's: they are paired by position. */
static void copy_entries(const struct plan *plan, u64 number, struct image *image) {
  struct entry *copy = image->entries_begin = plan->copies + number * plan->capacity;
  for (struct entry *each = plan->begin; each < plan->end; each++) {
    const char *name = IS_OF_KIND(each, 1) ? device_name(plan, number, each->name) : 0;
    if (!name || copy == image->entries_begin + plan->capacity)
      continue;
    __builtin_memcpy_inline(copy, each, sizeof *each);
    copy++->name = name;
  }
  image->entries_end = copy;
}

static void unregister_images(void) { __tgt_unregister_lib(&descriptor); }

static void register_images(void) {
  const struct plan *plan = &__pylinkwrap_openmp;
  struct image *images = plan->payload;
  for (u64 number = 0; number < plan->image_count; number++) {
    images[number].entries_begin = plan->begin;
    images[number].entries_end = plan->end;
    if (plan->copies)
      copy_entries(plan, number, &images[number]);
  }
  descriptor.image_count = (u32)plan->image_count;
  descriptor.images = images;
  descriptor.entries_begin = images[0].entries_begin;
  descriptor.entries_end = images[0].entries_end;
  __tgt_register_lib(&descriptor);
  AT_EXIT(unregister_images);
}

AT_START(register_images);
