/* Gives a CPU image the new names of its libraries, just before the image is loaded.

   A tool such as auditwheel renames the libraries that a module needs, but cannot see the CPU images in that module.
   Under the old names, an image would load a second copy of each library, or find none. */

/* One library that an image needs. linking/register/data.py writes a list of these, which a null name ends.
   formats/needed_names.py explains the offsets. */
struct library {
  const char *name, *symbol; /* its old name, and a symbol that no other library of the link had */
  u64 image, in_entry, in_version_need, strings, room;
};
enum { ROOM_SIZE = 512, IF_LOADED = 1 | 4 /* RTLD_LAZY | RTLD_NOLOAD */ };
#define AFTER_THIS_MODULE ((void *)-1) /* RTLD_NEXT */

struct address_info {
  const char *path, *base, *symbol, *address;
};
/* All are weak: an older C library has some in libdl, which only libomptarget loads, and a static program needs none. */
#define WEAK __attribute__((weak))
WEAK void *dlopen(const char *, int), *dlsym(void *, const char *), *malloc(u64);
WEAK int dlclose(void *), dladdr(const void *, struct address_info *), memfd_create(const char *, unsigned);
WEAK int snprintf(char *, u64, const char *, ...);
WEAK char *dlerror(void);
WEAK long write(int, const void *, u64);

/* Returns the file name of the loaded library that defines the symbol.
   Returns null if a library is loaded under the old name, or if no library has the symbol. */
static const char *new_name_of(const char *old_name, const char *symbol, struct address_info *info) {
  void *loaded = dlopen(old_name, IF_LOADED), *address = loaded ? 0 : dlsym(AFTER_THIS_MODULE, symbol);
  if (loaded)
    dlclose(loaded);
  dlerror(); /* so that the program does not find our failures there */
  if (!address || !dladdr(address, info))
    return 0;
  const char *name = info->path;
  for (const char *letter = name; *letter; letter++)
    if (*letter == '/')
      name = letter + 1;
  return name;
}

/* Loads an empty library named "libomp.so" that needs the renamed libomp.
   libomptarget opens that name for its tools. It would otherwise find the system's libomp, and a second libomp aborts. */
static void stand_in_for_libomp(void) {
  struct address_info info;
  const char *name = dlopen && memfd_create ? new_name_of("libomp.so.5", "ompt_libomp_connect", &info) : 0;
  if (!name || !new_name_of("libomp.so", "ompt_libomp_connect", &info))
    return;
  static struct stand_in {
    u64 header[8];
    struct {
      u32 type, flags;
      u64 offset, address, physical, file_size, size, alignment;
    } segments[3];
    u64 dynamic[7][2], null_symbol[3];
    u32 hash[4];
    char strings[11 + 256];
  } file = {
#define AT(field) __builtin_offsetof(struct stand_in, field)
      .segments = {{1 /* load */, 6, 0, 0, 0, sizeof file, sizeof file, 1 << 16},
                   {2 /* dynamic */, 6, AT(dynamic), AT(dynamic), 0, sizeof file.dynamic, sizeof file.dynamic, 8},
                   {0x6474e551 /* a stack that is not executable */, 6}},
      .dynamic = {{14 /* its name */, 1}, {1 /* needed */, 11}, {4, AT(hash)}, {5, AT(strings)}, {6, AT(null_symbol)},
                  {10, sizeof file.strings}},
      .hash = {1, 1},
      .strings = "\0libomp.so"};
  __builtin_memcpy_inline(file.header, info.base, sizeof file.header); /* for the machine and its flags */
  file.header[4] = AT(segments), file.header[5] = 0, file.header[7] = 3; /* it has three segments and no sections */
  snprintf(file.strings + 11, sizeof file.strings - 11, "%s", name);
  /* The descriptor stays open, or the loader would take the next file with its number for this one. */
  int descriptor = memfd_create("libomp.so", 1 /* closed on exec */);
  char path[32];
  snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
  if (descriptor >= 0 && write(descriptor, &file, sizeof file) == sizeof file && !dlopen(path, 1))
    dlerror();
}

/* Returns a copy of the image with the new names of its libraries, or null if no name has changed. */
static char *with_renamed_libraries(const struct library *library, u64 image, const char *start, u64 size) {
  char *copy = 0;
  for (u64 used = 0; library->name && dlopen; library++) {
    struct address_info info;
    const char *name = library->image == image ? new_name_of(library->name, library->symbol, &info) : 0;
    u64 length = 0;
    while (name && name[length])
      length++;
    if (!length || used + length >= ROOM_SIZE)
      continue;
    if (!copy && !(copy = malloc(size)))
      return 0;
    for (u64 at = 0; !used && at < size; at++)
      copy[at] = start[at];
    for (u64 at = 0; at <= length; at++)
      copy[library->room + used + at] = name[at];
    *(u64 *)(copy + library->in_entry) = library->room + used - library->strings;
    if (library->in_version_need)
      *(u32 *)(copy + library->in_version_need) = (u32)(library->room + used - library->strings);
    used += length + 1;
  }
  return copy;
}
