/* Gives each object that registers its own OpenMP image only the entries that belong to that image.

   Such an object, as rustc's std::offload writes it, hands libomptarget the whole link's entries. libomptarget fails
   if an image lacks one of them. The link wraps the two functions below, so that we can pass on a shorter list. */
#include "registration.h"
#include "openmp_descriptor.h"

/* linking/register/self_registering.py writes these. */
struct known_image {
  const char *sample; /* bytes that only this image has near its start */
  u64 sample_size, search_size;
  const char *const *names; /* the names of its entries */
  u64 name_count;
};
extern const struct {
  struct entry *entries;
  u64 count;
  struct known_image images[];
} __pylinkwrap_own_entries HIDDEN;
#define KNOWN __pylinkwrap_own_entries
#define KIND 1 /* LLVM's offload kind for OpenMP */

/* A descriptor with fewer entries. Its images and its entries follow it in memory. */
struct copy {
  struct descriptor descriptor;
  const struct descriptor *original;
  struct copy *next;
};
static struct copy *copies;

void __real___tgt_register_lib(struct descriptor *);
void __real___tgt_unregister_lib(struct descriptor *);
void *malloc(u64);

/* Tells whether the image has the known image's sample. A container's header may come first, so we search for it. */
static int has_sample(const struct image *image, const struct known_image *known) {
  const char *start = image->start;
  u64 size = (const char *)image->end - start;
  for (u64 at = 0; at < known->search_size && at + known->sample_size <= size; at++) {
    u64 equal = 0;
    while (equal < known->sample_size && start[at + equal] == known->sample[equal])
      equal++;
    if (equal == known->sample_size)
      return 1;
  }
  return 0;
}

/* Returns the known image that a descriptor registers, or null if the descriptor is not for one of ours. */
static const struct known_image *find_image(const struct descriptor *descriptor) {
  if (!descriptor || !descriptor->image_count || descriptor->entries_begin != KNOWN.entries)
    return 0;
  for (u64 number = 0; number < KNOWN.count; number++)
    if (has_sample(&descriptor->images[0], &KNOWN.images[number]))
      return &KNOWN.images[number];
  return 0;
}

/* Tells whether the image must get the entry. An entry without an address holds the flags of `omp requires`, which
   apply to every image. */
static int belongs_to(const struct entry *entry, const struct known_image *known) {
  if (!IS_OF_KIND(entry, KIND))
    return 0;
  if (!entry->address)
    return 1;
  for (u64 number = 0; number < known->name_count; number++)
    if (compare_strings(entry->name, known->names[number]) == 0)
      return 1;
  return 0;
}

/* Returns a copy of the descriptor that has only the image's own entries.
   The copy stays until the process ends, since libomptarget may still read it after the module is closed. */
static struct descriptor *copy_with_own_entries(struct descriptor *original, const struct known_image *known) {
  u64 most_entries = original->entries_end - original->entries_begin + 1;
  u64 size = sizeof(struct copy) + original->image_count * sizeof(struct image) + most_entries * sizeof(struct entry);
  struct copy *copy = malloc(size);
  if (!copy)
    return original;
  struct image *images = (struct image *)(copy + 1);
  struct entry *begin = (struct entry *)(images + original->image_count);

  struct entry *end = begin;
  for (struct entry *entry = original->entries_begin; entry < original->entries_end; entry++)
    if (belongs_to(entry, known))
      __builtin_memcpy_inline(end++, entry, sizeof *entry);

  for (u32 number = 0; number < original->image_count; number++)
    images[number] = (struct image){original->images[number].start, original->images[number].end, begin, end};
  copy->descriptor = (struct descriptor){original->image_count, images, begin, end};
  copy->original = original;
  copy->next = copies;
  copies = copy;
  return &copy->descriptor;
}

/* Registers a copy with fewer entries if the descriptor is for a known image, and otherwise the descriptor itself. */
HIDDEN void __wrap___tgt_register_lib(struct descriptor *descriptor) {
  const struct known_image *known = find_image(descriptor);
  __real___tgt_register_lib(known ? copy_with_own_entries(descriptor, known) : descriptor);
}

/* Unregisters whichever descriptor was registered in the place of this one. */
HIDDEN void __wrap___tgt_unregister_lib(struct descriptor *descriptor) {
  struct copy *copy = copies;
  while (copy && copy->original != descriptor)
    copy = copy->next;
  __real___tgt_unregister_lib(copy ? &copy->descriptor : descriptor);
}
