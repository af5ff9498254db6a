/* Declares what libomptarget is given: an array of images, each with its own entries.
   libomptarget calls these structures __tgt_device_image and __tgt_bin_desc. */

struct image {
  const void *start, *end;
  struct entry *entries_begin, *entries_end;
};
struct descriptor {
  u32 image_count;
  struct image *images;
  struct entry *entries_begin, *entries_end;
};
