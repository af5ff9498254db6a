/* Renames entries in place, before an object that registers its own image passes them to the runtime.
   That is needed where the image has a kernel under another name than the host has. */
#include "registration.h"

extern const struct plan __pylinkwrap_renaming HIDDEN;
#define PLAN __pylinkwrap_renaming

/* Gives each entry its device name. The priority puts this before the constructors that register the images. */
__attribute__((constructor(100))) static void rename_entries(void) {
  for (struct entry *entry = PLAN.begin; entry < PLAN.end; entry++)
    for (u64 image = 0; image < PLAN.image_count; image++)
      entry->name = device_name(&PLAN, image, entry->name);
}
