/* Registers OpenMP device images with libomptarget. */
#include "registration.h"
#include "openmp_descriptor.h"

void __tgt_register_lib(struct descriptor *);
void __tgt_unregister_lib(struct descriptor *);

#define PLAN __pylinkwrap_openmp
#define KIND 1 /* LLVM's offload kind for OpenMP */
extern const struct plan PLAN HIDDEN;
static struct descriptor descriptor;

/* Copies the OpenMP entries under the names that one image has for them, and returns the end of the copies.
   Other runtimes' entries are left out, because libomptarget pairs entries by position. */
static struct entry *copy_entries(const struct plan *plan, u64 image, struct entry *copy, u64 capacity) {
  for (struct entry *entry = plan->begin; entry < plan->end && capacity; entry++) {
    if (!IS_OF_KIND(entry, KIND))
      continue;
    const char *name = device_name(plan, image, entry->name);
    if (!name)
      continue;
    __builtin_memcpy_inline(copy, entry, sizeof *entry);
    copy->name = name;
    copy++;
    capacity--;
  }
  return copy;
}

#if defined __linux__ && defined __LITTLE_ENDIAN__
#include "renamed_libraries.h"

/* Replaces each CPU image whose libraries were renamed by a copy that has the new names.
   A copy stays until the process ends, since libomptarget may still read it after the module is closed. */
static void apply_library_renames(struct image *images) {
  stand_in_for_libomp();
  for (u64 number = 0; number < PLAN.image_count; number++) {
    u64 size = (const char *)images[number].end - (const char *)images[number].start;
    char *copy = with_renamed_libraries(PLAN.libraries, number, images[number].start, size);
    if (copy) {
      images[number].start = copy;
      images[number].end = copy + size;
    }
  }
}
#else
#define apply_library_renames(images)
#endif

/* Gives the images to libomptarget. Their tables of entries must be filled in already. */
static void register_descriptor(void) {
  struct image *images = PLAN.payload;
  apply_library_renames(images);
  descriptor.image_count = (u32)PLAN.image_count;
  descriptor.images = images;
  descriptor.entries_begin = images[0].entries_begin;
  descriptor.entries_end = images[0].entries_end;
  __tgt_register_lib(&descriptor);
}

#ifndef SHARES /* SHARES is defined if this module exports or imports device code */

/* Takes the images back from libomptarget, when the module ends. */
static void unregister_images(void) { __tgt_unregister_lib(&descriptor); }

/* Gives each image its table of entries, and registers the images. Without room for copies, all images share the
   link's own table. */
static void register_images(void) {
  struct image *images = PLAN.payload;
  for (u64 number = 0; number < PLAN.image_count; number++) {
    if (PLAN.copies) {
      struct entry *copies = PLAN.copies + number * PLAN.capacity;
      images[number].entries_begin = copies;
      images[number].entries_end = copy_entries(&PLAN, number, copies, PLAN.capacity);
    } else {
      images[number].entries_begin = PLAN.begin;
      images[number].entries_end = PLAN.end;
    }
  }
  register_descriptor();
  AT_EXIT(unregister_images);
}

AT_START(register_images);

#else
#include "sharing.h"

void *malloc(u64);
void free(void *);

/* Registers this module's images with the entries of every module that it serves.
   A library that exports its code has no renamed entries, so the names in its first image serve for all images. */
static void register_members(struct member *owner) {
  struct image *images = PLAN.payload;
  u64 capacity = 1;
  for (struct member *member = owner; member; member = member->next)
    capacity += member->plan->end - member->plan->begin;

  struct entry *copies = malloc(PLAN.image_count * capacity * sizeof *copies);
  if (!copies)
    STOP("there is no memory for the offload entries of ", module_name(owner));

  for (u64 number = 0; number < PLAN.image_count; number++) {
    struct entry *end = copies + number * capacity;
    images[number].entries_begin = end;
    for (struct member *member = owner; member; member = member->next)
      end = copy_entries(member->plan, member == owner ? number : 0, end, capacity);
    images[number].entries_end = end;
  }
  register_descriptor();
}

/* Unregisters this module's images and frees their entries, after the last module that uses them has ended. */
static void unregister_members(void) {
  __tgt_unregister_lib(&descriptor);
  free(descriptor.entries_begin);
}

AT_START(join_owner);

#endif
