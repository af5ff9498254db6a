/* What libomptarget is given: an array of images, each with its own entries. */

struct image {
  const void *start, *end;
  struct entry *entries_begin, *entries_end;
};
struct descriptor {
  u32 image_count;
  struct image *images;
  struct entry *entries_begin, *entries_end;
};
