/* Registers the images of programs and libraries that share device code. This is version 1 of the protocol, and its
   structures must stay as they are, because modules from different releases meet in one process.

   A module that imports a library's device code has that code in its own images. The *owner* is the outermost module
   that imports the code. Whichever constructor runs first finds the owner. The owner then registers its images with the
   entries of all modules whose code it imported. The last of those modules to end unregisters the images.

   Modules find each other by an ELF note, which no version script hides and which needs no RTLD_GLOBAL.

   The including file defines KIND, PLAN, register_members and unregister_members. */

/* A unit is the device code of one module. A module lists its own unit first, and then those that it imported.
   formats/stored/shared_units.py describes these structures. */
struct unit {
  char id[20];
  u32 flags, kinds, name;
  u64 details, details_size;
};
struct units {
  char magic[8];
  u32 version, count;
  u64 size;
  struct unit units[];
};
enum { HAS_STATE = 1, IS_REQUIRED = 2, IS_EXPORTED = 4, HAS_TRAILER = 8 };
/* The summary of one device symbol: whether a module defines it, and whether it refers to it. */
struct summary {
  u64 key, origin;
  u32 title;
  u16 definitions, references;
};
enum { UNLESS_A_PLUGIN = 4 }; /* a bit of `definitions` and `references` */
/* The end of a module's units. The summaries come just before it, sorted by key. */
struct trailer {
  u64 texts;
  u32 summary_count, undefined_symbol;
};

/* The state of one module at run time, for one runtime. It is a member of the group of modules that an owner serves. */
struct member {
  const struct plan *plan;
  const struct units *units;
  void (*start)(void), (*stop)(void);
  struct member *owner;
  struct member *next; /* the next module that the owner serves; the list starts at the owner */
  u64 users; /* in the owner: how many loaded modules use its images */
  void *binary; /* the runtime's handle */
  const char *path; /* empty for the program */
  /* Only in a module whose units have a trailer: */
  const char *scope; /* the same for modules whose host symbols replace each other */
  u64 marker;                  /* MARKER; with `itself`, it identifies this structure in a search of memory */
  const struct member *itself; /* its own address */
};

static void register_members(struct member *owner);
static void unregister_members(void);
static void start_as_owner(void);

extern const struct units __pylinkwrap_units HIDDEN;
/* A weak reference to the module that imported this one's code. It makes the loader keep the importer loaded for as
   long as this module is. */
extern const struct units *const __pylinkwrap_taker HIDDEN;
#define PASTE(first, second) first##second
#define EXPAND_AND_PASTE(first, second) PASTE(first, second)
/* This module's member. */
#define self EXPAND_AND_PASTE(__pylinkwrap_member_, KIND)
#define MARKER (0x7265626d656d4c00 + KIND)
__attribute__((weak, visibility("default"))) char __pylinkwrap_scope;
HIDDEN __attribute__((used)) struct member self = {
    .plan = &PLAN,
    .units = &__pylinkwrap_units,
    .start = start_as_owner,
    .stop = unregister_members,
    .path = "",
    .scope = &__pylinkwrap_scope,
    .marker = MARKER,
    .itself = &self,
};

#define NOTE_TYPE 0x504c0100 /* the last two bytes are the version and the kind */
struct __attribute__((packed, aligned(4))) note {
  u32 name_size, content_size, type;
  char name[12];
  long distance; /* from here to its member */
};
#define QUOTE(word) #word
#define EXPANDED(word) QUOTE(word)
/* patchelf moves the first sections of a file to make room for program headers. We put a note of padding first,
   so that patchelf moves that note and not ours. */
__asm__(".pushsection .note.padding.pylinkwrap, \"a\", %note\n.balign 4\n.long 4, 1008, 0\n.asciz \"pad\"\n.zero 1008\n"
        ".popsection");
__asm__(".pushsection .note.pylinkwrap, \"a\", %note\n.balign 4\n.long 11, 8, " EXPANDED(NOTE_TYPE + KIND) "\n"
        ".asciz \"pylinkwrap\"\n.balign 4\n.quad " EXPANDED(self) " - .\n.popsection");

struct segment { /* Elf64_Phdr */
  u32 type, flags;
  u64 offset, address, physical, file_size, size, alignment;
};
struct loaded_module { /* the start of dl_phdr_info */
  u64 base;
  const char *path;
  const struct segment *segments;
  u16 segment_count;
};
enum { PT_LOAD = 1, PT_NOTE = 4, PF_W = 2, PF_R = 4 };
enum { RTLD_LAZY = 1, RTLD_NOLOAD = 4, RTLD_NODELETE = 0x1000 };
enum { STDERR_FILENO = 2, LOADER_FAILURE_STATUS = 127 };
int dl_iterate_phdr(int (*)(struct loaded_module *, u64, void *), void *);
void *dlopen(const char *, int) __attribute__((weak));
long write(int, const void *, u64);
_Noreturn void _exit(int);

/* A search that calls `visit` on the member of each loaded module, until `visit` returns true. */
struct search {
  int (*visit)(struct member *, struct search *);
  const struct unit *unit;
  struct member *found;
};

/* Tells whether `size` bytes at an aligned address are in a loaded segment of the module that has this access. */
static int is_mapped(const struct loaded_module *module, const void *address, u64 size, u32 access) {
  for (u16 number = 0; number < module->segment_count; number++) {
    const struct segment *segment = &module->segments[number];
    if (segment->type != PT_LOAD || !(segment->flags & access))
      continue;
    u64 offset = (u64)address - module->base - segment->address; /* wraps around if the address is lower */
    if (offset < segment->size && size <= segment->size - offset)
      return (u64)address % 8 == 0;
  }
  return 0;
}

/* Tells whether the address is that of a valid member in the module. */
static int is_member(const struct loaded_module *module, const struct member *member) {
  return is_mapped(module, member, __builtin_offsetof(struct member, scope), PF_W) &&
         is_mapped(module, member->units, sizeof(struct units), PF_R) &&
         *(const u64 *)member->units->magic == *(const u64 *)self.units->magic;
}

/* Returns the member that a module's note points at. If a tool has moved the note, its distance is wrong, and we search
   the module's writable data for the member's marker instead. */
static struct member *member_of(const struct loaded_module *module, const struct note *note) {
  struct member *member = (struct member *)((const char *)&note->distance + note->distance);
  if (is_member(module, member))
    return member;

  for (u16 number = 0; number < module->segment_count; number++) {
    const struct segment *segment = &module->segments[number];
    if (segment->type != PT_LOAD || !(segment->flags & PF_W))
      continue;
    u64 start = module->base + segment->address;
    u64 end = start + segment->file_size;
    u64 aligned_start = (start + 7) / 8 * 8;
    for (u64 at = aligned_start; at + sizeof self <= end; at += 8) {
      member = (struct member *)at;
      if (member->marker == MARKER && member->itself == member)
        return member;
    }
  }
  return 0;
}

/* Tells whether these bytes are our note for this runtime and this version of the protocol. */
static int is_our_note(const struct note *note) {
  return note->name_size == sizeof "pylinkwrap" && note->type == NOTE_TYPE + KIND &&
         compare_strings(note->name, "pylinkwrap") == 0;
}

/* Visits the member of one loaded module. We look for our note at every word, because mold puts notes with different
   paddings into one segment. */
static int visit_notes(struct loaded_module *module, u64 size, void *data) {
  struct search *search = data;
  for (u16 number = 0; number < module->segment_count; number++) {
    const struct segment *segment = &module->segments[number];
    if (segment->type != PT_NOTE)
      continue;
    for (u64 at = 0; at + sizeof(struct note) <= segment->size; at += 4) {
      const struct note *note = (const struct note *)(module->base + segment->address + at);
      if (!is_our_note(note))
        continue;
      struct member *member = member_of(module, note);
      if (!member)
        continue;
      member->path = module->path;
      if (search->visit(member, search))
        return 1;
    }
  }
  return 0;
}

/* Tells whether two units have the same id. */
static int has_same_id(const struct unit *one, const struct unit *other) {
  for (u64 at = 0; at < sizeof one->id; at++)
    if (one->id[at] != other->id[at])
      return 0;
  return 1;
}

/* Returns the name of the module from which one of a member's units comes. */
static const char *unit_name(const struct member *member, const struct unit *unit) {
  return (const char *)member->units + unit->name;
}

/* Tells whether a member belongs to the program, and not to a shared library. */
static int is_program(const struct member *member) { return !*member->path; }

/* Returns a module's name for messages. */
static const char *module_name(const struct member *member) {
  return is_program(member) ? unit_name(member, member->units->units) : member->path;
}

/* Remembers the module with the most units among those that imported the wanted unit. */
static int find_outermost_importer(struct member *member, struct search *search) {
  for (u32 at = 1; at < member->units->count; at++)
    if (has_same_id(&member->units->units[at], search->unit) && member->units->count > search->found->units->count)
      search->found = member;
  return 0;
}

/* Runs the search over all loaded modules, and returns what it found. */
static struct member *search_modules(struct search search) {
  dl_iterate_phdr(visit_notes, &search);
  return search.found;
}

/* Prints the texts, up to a null, and ends the process. */
static _Noreturn void stop_with(const char *const *texts) {
  for (; *texts; texts++) {
    u64 length = 0;
    while ((*texts)[length])
      length++;
    write(STDERR_FILENO, *texts, length);
  }
  _exit(LOADER_FAILURE_STATUS);
}
#define STOP(...) stop_with((const char *const[]){"pylinkwrap: error: ", __VA_ARGS__, "\n", 0})

/* Ends the process with a message about two modules that need one image, and says how to link them. */
static _Noreturn void stop_for_two_images(const struct member *first, const struct member *second, const char *problem,
                                          const char *name) {
  if (is_program(first) || is_program(second)) {
    const struct member *program = is_program(first) ? first : second;
    const struct member *library = is_program(first) ? second : first;
    STOP(module_name(first), " and ", module_name(second), problem, name, ". Link ", module_name(program), " against ",
         module_name(library), ", with pylinkwrap. Each library in between needs --export-device-code");
  }
  STOP(module_name(first), " and ", module_name(second), problem, name,
       ". Link one program or plugin against both, and load that first. For Python modules: pylinkwrap -shared ",
       module_name(first), " ", module_name(second),
       " -o libjoined.so. Both, and each library in between, need --export-device-code");
}
#define TWO_COPIES " each have a copy of the device variables of "

/* Returns the trailer after a module's units, or null if the release that linked the module wrote none. */
static const struct trailer *trailer_of(const struct member *member) {
  const struct units *units = member->units;
  if (!(units->units[0].flags & HAS_TRAILER))
    return 0;
  const char *end = (const char *)units + units->size;
  return (const struct trailer *)(end - sizeof(struct trailer));
}

/* Returns the string at this offset among the texts that a module's trailer points at. */
static const char *text_of(const struct member *member, u32 offset) {
  return (const char *)member->units + trailer_of(member)->texts + offset;
}

/* Tells whether the first module imported any unit that the other module lists. */
static int has_imported_from(const struct member *importer, const struct member *other) {
  for (u32 at = 1; at < importer->units->count; at++)
    for (u32 number = 0; number < other->units->count; number++)
      if (has_same_id(&importer->units->units[at], &other->units->units[number]))
        return 1;
  return 0;
}

/* Tells whether another module may share device symbols with this one. Two plugins that share neither a library nor
   host symbols count as separate programs. */
static int is_related(const struct member *other) {
  return is_program(&self) || is_program(other) || other->scope == self.scope || has_imported_from(&self, other) ||
         has_imported_from(other, &self);
}

/* Ends the process if two owners have separate images, and one refers to a device symbol that the other defines.
   shared_libraries/symbol_summaries.py has the rule. Only the bits in `mask` count. */
static void compare_summaries(const struct member *one, const struct member *other, u16 mask) {
  const struct trailer *left_trailer = trailer_of(one);
  const struct trailer *right_trailer = trailer_of(other);
  if (one == other || one->owner != one || other->owner != other || !left_trailer || !right_trailer)
    return;

  /* Both lists are sorted by key, and end at their trailers. */
  const struct summary *left_end = (const struct summary *)left_trailer;
  const struct summary *right_end = (const struct summary *)right_trailer;
  const struct summary *left = left_end - left_trailer->summary_count;
  const struct summary *right = right_end - right_trailer->summary_count;
  while (left < left_end && right < right_end) {
    int crossing_references = (left->references & right->definitions) | (right->references & left->definitions);
    int has_same_origin = left->origin && left->origin == right->origin;
    if (left->key == right->key && (crossing_references & mask) && !has_same_origin)
      stop_for_two_images(other, one, " have separate device images, and need one for ", text_of(one, left->title));
    if (left->key < right->key)
      left++;
    else
      right++;
  }
}

/* Compares a related module with this one, by the symbols that count even between plugins. */
static int compare_with_self(struct member *other, struct search *search) {
  if (is_related(other))
    compare_summaries(&self, other, (u16)~UNLESS_A_PLUGIN);
  return 0;
}

/* Compares a module with the one in `search->found`, by the symbols that count only outside plugins. */
static int compare_with_found(struct member *other, struct search *search) {
  compare_summaries(search->found, other, UNLESS_A_PLUGIN);
  return 0;
}

/* Compares a module with all others by the symbols that count only outside plugins. The program does this when it
   starts, because no plugin is loaded by then. */
static int compare_with_all(struct member *member, struct search *search) {
  search_modules((struct search){.visit = compare_with_found, .found = member});
  return 0;
}

/* Makes this module the owner of a library that has the wanted unit. The search goes on afterwards, because several
   libraries may have the same device code, and so the same id. */
static int adopt_library(struct member *library, struct search *search) {
  if (!has_same_id(library->units->units, search->unit))
    return 0;
  search->found = library;
  if (library->owner && search->unit->flags & HAS_STATE)
    stop_for_two_images(library->owner, &self, TWO_COPIES, unit_name(&self, search->unit));
  if (!library->owner) {
    struct member *last = &self;
    while (last->next)
      last = last->next;
    last->next = library;
    library->owner = &self;
  }
  return 0;
}

/* Makes this module an owner: adopts the libraries whose code it imported, checks for conflicts, and registers. */
static void start_as_owner(void) {
  self.owner = &self;
  u32 undefined_symbol = trailer_of(&self)->undefined_symbol;
  if (undefined_symbol)
    STOP("the device code of ", module_name(&self), " uses ", text_of(&self, undefined_symbol),
         ", and no module has both. Link the program or plugin that defines it against ", module_name(&self),
         ", with pylinkwrap");

  for (u32 at = 1; at < self.units->count; at++) {
    const struct unit *unit = &self.units->units[at];
    if (!(unit->kinds & (1 << KIND)))
      continue; /* it has no code for this runtime */
    const char *name = unit_name(&self, unit);
    if (!search_modules((struct search){.visit = adopt_library, .unit = unit}))
      STOP("the device code of ", name, " is not the one that ", module_name(&self), " was linked with. Link ",
           module_name(&self), " again, against a ", name, " that is linked with --export-device-code");
  }

  search_modules((struct search){.visit = compare_with_self});
  if (is_program(&self))
    search_modules((struct search){.visit = compare_with_all});
  register_members(&self);
}

/* Unregisters the owner's images if this module is their last user. */
static void leave_owner(void) {
  self.owner->users--;
  if (self.owner->users == 0)
    self.owner->stop();
}

/* Finds this module's owner, starts the owner if necessary, and counts this module among its users. */
static void join_owner(void) {
  /* Follow the importers outwards, until we reach a module that nobody has imported. */
  struct member *outer = &self;
  struct member *inner = 0;
  while (!self.owner && outer != inner) {
    inner = outer;
    struct search search = {.visit = find_outermost_importer, .unit = inner->units->units, .found = inner};
    outer = search_modules(search);
  }

  /* Starting the outermost importer makes it our owner. */
  if (!self.owner && !outer->owner)
    outer->start();
  if (!self.owner && self.units->units->flags & HAS_STATE) /* the importer started before this module was loaded */
    stop_for_two_images(outer, &self, TWO_COPIES, unit_name(&self, self.units->units));
  if (!self.owner)
    start_as_owner();

  /* If a version script hid the owner from our weak reference, keep the owner loaded by other means. */
  if (self.owner != &self && __pylinkwrap_taker != self.owner->units && !is_program(self.owner) && dlopen)
    dlopen(self.owner->path, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);

  self.owner->users++;
  AT_EXIT(leave_owner);
}
