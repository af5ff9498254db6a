/* An object that registers its own image hands the runtime the link's entries as they are. Where that image has a
   kernel under another name, this changes the entry's name first. */
#include "registration.h"

extern const struct plan __pylinkwrap_renaming HIDDEN;
#define PLAN __pylinkwrap_renaming

__attribute__((constructor(100))) static void rename_entries(void) {
  for (struct entry *entry = PLAN.begin; entry < PLAN.end; entry++)
    for (u64 image = 0; image < PLAN.image_count; image++)
      entry->name = device_name(&PLAN, image, entry->name);
}
