/* Registration for modules that share device code. Version 1; modules from different releases meet in one process.

   A module that took in libraries has their code in its own images. Whichever constructor runs first finds the outermost
   such module, the owner, and has it register its images with the entries of all. The last one to end unregisters them.
   Modules find each other by an ELF note, which no version script hides and which needs no RTLD_GLOBAL.

   The including file defines KIND, PLAN, and the two functions below. */

/* formats/shared_units.py */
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
enum { HAS_STATE = 1, IS_REQUIRED = 2, IS_OFFERED = 4 };

struct member {
  const struct plan *plan;
  const struct units *units;
  void (*start)(void), (*stop)(void);
  struct member *owner;
  struct member *next; /* of those that the owner serves, after the owner itself */
  u64 users;
  void *binary; /* the runtime's handle */
  const char *path;
};

static void register_members(struct member *owner);
static void unregister_members(void);
static void start(void);

extern const struct units __pylinkwrap_units HIDDEN;
/* A weak reference to the module that took this one in. It makes the loader keep that one for as long as this one. */
extern const struct units *const __pylinkwrap_taker HIDDEN;
#define JOINED(one, other) one##other
#define NAMED(one, other) JOINED(one, other)
#define self NAMED(__pylinkwrap_member_, KIND)
HIDDEN __attribute__((used)) struct member self = {&PLAN, &__pylinkwrap_units, start, unregister_members};

#define NOTE_TYPE 0x504c0100 /* the last two bytes are the version and the kind */
struct __attribute__((packed, aligned(4))) note {
  u32 name_size, content_size, type;
  char name[12];
  long distance; /* from here to its member */
};
#define TEXT(word) #word
#define EXPANDED(word) TEXT(word)
__asm__(".pushsection .note.pylinkwrap, \"a\", %note\n.balign 4\n.long 11, 8, " EXPANDED(NOTE_TYPE + KIND) "\n"
        ".asciz \"pylinkwrap\"\n.balign 4\n.quad " EXPANDED(self) " - .\n.popsection");

struct segment {
  u32 type, flags;
  u64 offset, address, physical, file_size, size, alignment;
};
struct loaded {
  u64 base;
  const char *path;
  const struct segment *segments;
  u16 segment_count;
};
enum { NOTE_SEGMENT = 4, LAZY = 1, NO_LOAD = 4, NO_DELETE = 0x1000 };
int dl_iterate_phdr(int (*)(struct loaded *, u64, void *), void *);
void *dlopen(const char *, int) __attribute__((weak));
long write(int, const void *, u64);
_Noreturn void _exit(int);

/* Stops when `visit` returns true. */
struct search {
  int (*visit)(struct member *, struct search *);
  const struct unit *unit;
  const char *name;
  struct member *found;
};

/* Ours is looked for at every word, since mold puts notes with different paddings into one segment. */
static int visit_notes(struct loaded *module, u64 size, void *data) {
  struct search *search = data;
  for (u16 number = 0; number < module->segment_count; number++) {
    const struct segment *segment = &module->segments[number];
    for (u64 at = 0; segment->type == NOTE_SEGMENT && at + sizeof(struct note) <= segment->size; at += 4) {
      const struct note *note = (const struct note *)(module->base + segment->address + at);
      if (note->name_size != 11 || note->type != NOTE_TYPE + KIND || compare(note->name, "pylinkwrap"))
        continue;
      struct member *member = (struct member *)((const char *)&note->distance + note->distance);
      member->path = module->path;
      if (search->visit(member, search))
        return 1;
    }
  }
  return 0;
}

static int is_same(const struct unit *one, const struct unit *other) {
  for (u64 at = 0; at < sizeof one->id; at++)
    if (one->id[at] != other->id[at])
      return 0;
  return 1;
}

static const char *name_of(const struct member *member, const struct unit *unit) {
  return (const char *)member->units + unit->name;
}

static const char *title(const struct member *member) {
  return member->path && *member->path ? member->path : name_of(member, member->units->units);
}

static int find_outermost_taker(struct member *member, struct search *search) {
  for (u32 at = 1; at < member->units->count; at++)
    if (is_same(&member->units->units[at], search->unit) && member->units->count > search->found->units->count)
      search->found = member;
  return 0;
}

static int find_build(struct member *member, struct search *search) {
  return is_same(member->units->units, search->unit) && (search->found = member);
}

static int find_namesake(struct member *member, struct search *search) {
  const struct unit *own = member->units->units;
  return own->flags & IS_OFFERED && !compare(name_of(member, own), search->name) && (search->found = member);
}

static struct member *find(struct search search) {
  dl_iterate_phdr(visit_notes, &search);
  return search.found;
}

static _Noreturn void stop_with(const char *const *texts) {
  for (; *texts; texts++) {
    u64 length = 0;
    while ((*texts)[length])
      length++;
    write(2, *texts, length);
  }
  _exit(127);
}
#define STOP(...) stop_with((const char *const[]){"pylinkwrap: error: ", __VA_ARGS__, "\n", 0})

static _Noreturn void stop_for_two_copies(const struct member *first, const struct member *second, const char *name) {
  STOP(title(first), " and ", title(second), " each have a copy of the device globals of ", name,
       ". Link one program or plugin against both, with pylinkwrap, and load that first. Each library in between needs "
       "--export-device-code");
}

static void start(void) {
  struct member *last = self.owner = &self;
  for (u32 at = 1; at < self.units->count; at++) {
    const struct unit *unit = &self.units->units[at];
    const char *name = name_of(&self, unit);
    if (!(unit->kinds & 1 << KIND))
      continue;
    struct member *library = find((struct search){find_build, unit});
    if (!library && (unit->flags & IS_REQUIRED || find((struct search){find_namesake, unit, name})))
      STOP("the device code of ", name, " is not the one that ", title(&self), " was linked with. Link ", title(&self),
           " again, against a ", name, " that is linked with --export-device-code");
    if (library && library->owner && unit->flags & HAS_STATE)
      stop_for_two_copies(library->owner, &self, name);
    if (library && !library->owner) {
      library->owner = &self;
      last = last->next = library;
    }
  }
  register_members(&self);
}

static void leave(void) {
  if (--self.owner->users == 0)
    self.owner->stop();
}

static void join(void) {
  struct member *outer = &self, *inner = 0;
  while (!self.owner && outer != inner) {
    inner = outer;
    outer = find((struct search){find_outermost_taker, inner->units->units, 0, inner});
  }
  if (!self.owner && !outer->owner)
    outer->start();
  if (!self.owner && self.units->units->flags & HAS_STATE) /* that one had started before this one was loaded */
    stop_for_two_copies(outer, &self, name_of(&self, self.units->units));
  if (!self.owner)
    start();
  if (self.owner != &self && __pylinkwrap_taker != self.owner->units && *self.owner->path && dlopen)
    dlopen(self.owner->path, LAZY | NO_LOAD | NO_DELETE); /* a version script hid it from the weak reference */
  self.owner->users++;
  AT_EXIT(leave);
}
