/* Declares what the registration code of all runtimes shares.

   That code is freestanding, so it compiles for any host without a sysroot. It is also the same for every link.
   All that varies is in a `struct plan`, which linking/register/data.py writes. */

typedef __UINT16_TYPE__ u16;
typedef __UINT32_TYPE__ u32;
typedef __UINT64_TYPE__ u64;

#ifndef __clang__
#define __builtin_memcpy_inline __builtin_memcpy
#endif

/* An offload entry, as formats/entries.py describes it. NARROW_ENTRIES selects the layout of LLVM 19. */
#ifdef NARROW_ENTRIES
struct entry {
  void *address;
  const char *name;
  u64 size;
  u32 flags, data;
};
#define IS_OF_KIND(entry, number) 1
#else
struct entry {
  u64 reserved;
  u16 version, kind;
  u32 flags;
  void *address;
  const char *name;
  u64 size, data;
  void *aux;
};
#define IS_OF_KIND(entry, number) ((entry)->kind == (number))
#endif

/* The kernel table, which maps each host name to an image's name. formats/stored/kernel_table.py describes it. */
struct row {
  u32 host, device, descriptor, flags;
};
struct table {
  char magic[8];
  u32 version, size, image_count, reserved;
  struct {
    u32 kind, triple, arch, flags, rows, row_count;
  } images[];
};
enum { IMAGE_CHANGES_ENTRIES = 1, ROW_IS_FOREIGN = 2 };

/* Everything that one link tells the registration code of one runtime. */
struct plan {
  struct entry *begin, *end; /* the link's entries */
  const struct table *table;
  u64 first_image, image_count; /* this runtime's images in the table */
  void *payload;                /* OpenMP: the device images. HIP, CUDA: the wrapper and the handle. */
  struct entry *copies;         /* room for `capacity` entries per image, or null if none is needed */
  u64 capacity;
  const struct library *libraries; /* the libraries that CPU images need; see renamed_libraries.h */
};

#ifdef _WIN32
#define HIDDEN
int atexit(void (*)(void));
#define AT_EXIT(function) atexit(function)
/* The C runtime calls .CRT$XC* in order; users' constructors start at .CRT$XCA00101. */
#define AT_START(function) \
  __attribute__((section(".CRT$XCA00100"), used)) static void (*const at_start)(void) = function
#else
#define HIDDEN __attribute__((visibility("hidden")))
/* We avoid atexit for two reasons. Its object in libc may lack the notes for control-flow protection. It also relies on
   the start files to run the function when a library is closed, and a plugin may have no start files. So we call
   __cxa_atexit with a handle of our own, and finalise that handle in a destructor. */
int __cxa_atexit(void (*)(void), void *, void *);
void __cxa_finalize(void *);
__attribute__((unused)) static char exit_handle;
#define AT_EXIT(function) __cxa_atexit(function, 0, &exit_handle)
#define AT_START(function) \
  __attribute__((destructor(101))) static void at_end(void) { __cxa_finalize(&exit_handle); } \
  __attribute__((constructor(101))) static void at_start(void) { function(); }
#endif

/* Compares two strings as strcmp does. */
static int compare_strings(const char *left, const char *right) {
  while (*left && *left == *right) {
    left++;
    right++;
  }
  return (unsigned char)*left - (unsigned char)*right;
}

/* Returns the name by which an image knows a host entry, or null if we must not register that entry.
   An image's rows are sorted by host name. The fields of a row are offsets from the start of the table. */
static const char *device_name(const struct plan *plan, u64 image, const char *host) {
  const char *base = (const char *)plan->table;
  image += plan->first_image;
  if (!host || !(plan->table->images[image].flags & IMAGE_CHANGES_ENTRIES))
    return host;

  const struct row *rows = (const struct row *)(base + plan->table->images[image].rows);
  u32 low = 0;
  u32 high = plan->table->images[image].row_count;
  while (low < high) {
    u32 middle = low + (high - low) / 2;
    const struct row *row = &rows[middle];
    int order = compare_strings(host, base + row->host);
    if (order == 0) {
      if (row->flags & ROW_IS_FOREIGN)
        return 0;
      const char *device = base + row->device;
      return *device ? device : host;
    }
    if (order < 0)
      high = middle;
    else
      low = middle + 1;
  }
  return host;
}
