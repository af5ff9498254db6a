/* Gives a CPU image the new names of its libraries, just before the image is loaded.

   A tool such as auditwheel renames the libraries that a module needs, but cannot see the CPU images in that module.
   Under the old names, an image would load a second copy of each library, or find none. */

/* One library that an image needs. linking/register/data.py writes a list of these, which a null name ends.
   formats/needed_names.py explains the offsets. */
struct library {
  const char *name, *symbol; /* its old name, and a symbol that no other library of the link had */
  u64 image, in_entry, in_version_need, strings, room;
};
enum { ROOM_SIZE = 512 }; /* the bytes that an image has for all new names */
enum { OPEN_LAZILY = 1 /* RTLD_LAZY */, IF_LOADED = 1 | 4 /* RTLD_LAZY | RTLD_NOLOAD */, MFD_CLOEXEC = 1 };
#define AFTER_THIS_MODULE ((void *)-1) /* RTLD_NEXT */

struct address_info { /* Dl_info */
  const char *path, *base, *symbol, *address;
};
/* These functions are all weak. An older C library has some of them in libdl, which only libomptarget loads, and a
   static program needs none. */
#define WEAK __attribute__((weak))
WEAK void *dlopen(const char *, int);
WEAK void *dlsym(void *, const char *);
WEAK void *malloc(u64);
WEAK int dlclose(void *);
WEAK int dladdr(const void *, struct address_info *);
WEAK int memfd_create(const char *, unsigned);
WEAK int snprintf(char *, u64, const char *, ...);
WEAK char *dlerror(void);
WEAK long write(int, const void *, u64);

/* Returns the file name of the loaded library that defines the symbol.
   Returns null if a library is loaded under the old name, or if no library has the symbol. */
static const char *new_name_of(const char *old_name, const char *symbol, struct address_info *info) {
  void *address = 0;
  void *loaded = dlopen(old_name, IF_LOADED);
  if (loaded)
    dlclose(loaded);
  else
    address = dlsym(AFTER_THIS_MODULE, symbol);
  dlerror(); /* so that the program does not find our failures there */
  if (!address || !dladdr(address, info))
    return 0;

  const char *name = info->path;
  for (const char *letter = name; *letter; letter++)
    if (*letter == '/')
      name = letter + 1;
  return name;
}

/* The whole file of a shared library that has nothing but its own name and the name of one library that it needs. */
#define STAND_IN_STRINGS "\0libomp.so" /* the needed library's name follows */
enum { SONAME_OFFSET = 1, NEEDED_OFFSET = sizeof STAND_IN_STRINGS, LONGEST_FILE_NAME = 255 };
struct stand_in {
  u64 header[8]; /* Elf64_Ehdr */
  struct {
    u32 type, flags;
    u64 offset, address, physical, file_size, size, alignment;
  } segments[3];
  u64 dynamic[7][2]; /* tags with their values */
  u64 null_symbol[3];
  u32 hash[4];
  char strings[NEEDED_OFFSET + LONGEST_FILE_NAME + 1];
};
#define AT(field) __builtin_offsetof(struct stand_in, field)
/* The words of the header that hold e_phoff, e_shoff, and e_phnum with the three fields that describe the sections. */
enum { SEGMENTS_OFFSET_WORD = 4, SECTIONS_OFFSET_WORD = 5, COUNTS_WORD = 7 };
enum { LOAD_SEGMENT = 1, DYNAMIC_SEGMENT = 2, GNU_STACK_SEGMENT = 0x6474e551, READ_WRITE = 6, LARGEST_PAGE = 1 << 16 };
enum { DT_NEEDED = 1, DT_HASH = 4, DT_STRTAB = 5, DT_SYMTAB = 6, DT_STRSZ = 10, DT_SONAME = 14 };

/* Loads an empty library named "libomp.so" that needs the renamed libomp. libomptarget opens that name for its tools.
   It would otherwise find the system's libomp, and a second libomp aborts. */
static void stand_in_for_libomp(void) {
  if (!dlopen || !memfd_create)
    return;
  struct address_info info;
  const char *name = new_name_of("libomp.so.5", "ompt_libomp_connect", &info);
  if (!name || !new_name_of("libomp.so", "ompt_libomp_connect", &info))
    return;

  static struct stand_in file = {
      .segments = {{LOAD_SEGMENT, READ_WRITE, 0, 0, 0, sizeof file, sizeof file, LARGEST_PAGE},
                   {DYNAMIC_SEGMENT, READ_WRITE, AT(dynamic), AT(dynamic), 0, sizeof file.dynamic, sizeof file.dynamic,
                    8},
                   {GNU_STACK_SEGMENT, READ_WRITE}}, /* so that the stack does not become executable */
      .dynamic = {{DT_SONAME, SONAME_OFFSET},
                  {DT_NEEDED, NEEDED_OFFSET},
                  {DT_HASH, AT(hash)},
                  {DT_STRTAB, AT(strings)},
                  {DT_SYMTAB, AT(null_symbol)},
                  {DT_STRSZ, sizeof file.strings}},
      .hash = {1, 1}, /* one bucket and one chain, both empty */
      .strings = STAND_IN_STRINGS};
  __builtin_memcpy_inline(file.header, info.base, sizeof file.header); /* libomp's, for the machine and its flags */
  file.header[SEGMENTS_OFFSET_WORD] = AT(segments);
  file.header[SECTIONS_OFFSET_WORD] = 0;
  file.header[COUNTS_WORD] = 3; /* three segments and no sections */
  snprintf(file.strings + NEEDED_OFFSET, sizeof file.strings - NEEDED_OFFSET, "%s", name);

  /* The descriptor stays open, or the loader would take the next file with its number for this one. */
  int descriptor = memfd_create("libomp.so", MFD_CLOEXEC);
  char path[32];
  snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
  if (descriptor < 0 || write(descriptor, &file, sizeof file) != sizeof file)
    return;
  if (!dlopen(path, OPEN_LAZILY))
    dlerror(); /* so that the program does not find our failure there */
}

/* Returns a copy of the image with the new names of its libraries, or null if no name has changed. */
static char *with_renamed_libraries(const struct library *library, u64 image, const char *start, u64 size) {
  char *copy = 0;
  u64 room_used = 0;
  for (; library->name && dlopen; library++) {
    if (library->image != image)
      continue;
    struct address_info info;
    const char *name = new_name_of(library->name, library->symbol, &info);
    u64 length = 0;
    while (name && name[length])
      length++;
    if (!length || room_used + length >= ROOM_SIZE)
      continue;

    if (!copy) {
      copy = malloc(size);
      if (!copy)
        return 0;
      for (u64 at = 0; at < size; at++)
        copy[at] = start[at];
    }

    /* Store the name, and point the DT_NEEDED entry and the version need at it. */
    u64 name_offset = library->room + room_used;
    for (u64 at = 0; at <= length; at++)
      copy[name_offset + at] = name[at];
    u64 string_index = name_offset - library->strings;
    *(u64 *)(copy + library->in_entry) = string_index;
    if (library->in_version_need)
      *(u32 *)(copy + library->in_version_need) = (u32)string_index;
    room_used += length + 1;
  }
  return copy;
}
