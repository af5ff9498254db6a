/* Finds out how the loader has bound a module's symbols. dlopen and dlsym cannot be used for that, because in a
   constructor dlopen would run the constructors of other libraries too early. */

struct segment { /* Elf64_Phdr */
  unsigned type, flags;
  u64 offset, address, physical, file_size, size, alignment;
};
struct module { /* the start of dl_phdr_info */
  u64 base;
  const char *path;
  const struct segment *segments;
  unsigned short segment_count;
};
struct symbol { /* Elf64_Sym */
  unsigned name;
  unsigned char info, other;
  unsigned short section;
  u64 value, size;
};
struct relocation { /* Elf64_Rela, little-endian */
  u64 address;
  unsigned type, symbol;
  u64 addend;
};
struct dynamic_entry { /* Elf64_Dyn */
  u64 tag, value;
};
enum { PT_LOAD = 1, PT_DYNAMIC = 2, DT_STRTAB = 5, DT_SYMTAB = 6, DT_RELA = 7, DT_RELASZ = 8 };
#ifdef __aarch64__
enum { R_COPY = 1024 };
#else
enum { R_COPY = 5 };
#endif

int dl_iterate_phdr(int (*)(struct module *, u64, void *), void *);

/* Tells whether the address is in one of the module's loaded segments. */
static int contains(const struct module *module, const void *address) {
  for (int at = 0; at < module->segment_count; at++) {
    const struct segment *segment = &module->segments[at];
    u64 offset = (u64)address - module->base - segment->address; /* wraps around if the address is lower */
    if (segment->type == PT_LOAD && offset < segment->size)
      return 1;
  }
  return 0;
}

struct module_search {
  const void *address;
  struct module *result;
};

/* Stores the module in the search's result and ends dl_iterate_phdr, if the module contains the address. */
static int visit_module(struct module *module, u64 size, void *data) {
  struct module_search *search = data;
  if (!contains(module, search->address))
    return 0;
  search->result->base = module->base;
  search->result->segments = module->segments;
  search->result->segment_count = module->segment_count;
  return 1;
}

/* Stores the module that contains an address in `result`. Returns zero if there is none. */
static int find_module(const void *address, struct module *result) {
  struct module_search search = {address, result};
  return dl_iterate_phdr(visit_module, &search);
}

/* Returns the value of a tag in the module's dynamic section, or zero if it has no such tag. */
static u64 dynamic_value(const struct module *module, u64 tag) {
  for (int at = 0; at < module->segment_count; at++) {
    if (module->segments[at].type != PT_DYNAMIC)
      continue;
    const struct dynamic_entry *entry = (const struct dynamic_entry *)(module->base + module->segments[at].address);
    for (; entry->tag; entry++)
      if (entry->tag == tag)
        return entry->value;
  }
  return 0;
}

/* Returns the table that a tag of the dynamic section points at. Most loaders have added the module's base already. */
static const void *dynamic_table(const struct module *module, u64 tag) {
  u64 address = dynamic_value(module, tag);
  return (const void *)(address < module->base ? module->base + address : address);
}

/* Tells whether `name` consists of `prefix` and `rest`. */
static int is_named(const char *name, const char *prefix, const char *rest) {
  while (*prefix)
    if (*name++ != *prefix++)
      return 0;
  while (*rest)
    if (*name++ != *rest++)
      return 0;
  return !*name;
}

/* Returns a relocation of the module that refers to the named symbol, or null. */
static const struct relocation *find_reference(const struct module *module, const char *prefix, const char *rest) {
  const struct relocation *relocations = dynamic_table(module, DT_RELA);
  const struct symbol *symbols = dynamic_table(module, DT_SYMTAB);
  const char *names = dynamic_table(module, DT_STRTAB);
  u64 count = dynamic_value(module, DT_RELASZ) / sizeof *relocations;
  for (u64 at = 0; at < count; at++)
    if (relocations[at].symbol && is_named(names + symbols[relocations[at].symbol].name, prefix, rest))
      return &relocations[at];
  return 0;
}

/* Returns the dynamic symbol that a relocation refers to. */
static const struct symbol *symbol_of(const struct module *module, const struct relocation *relocation) {
  return (const struct symbol *)dynamic_table(module, DT_SYMTAB) + relocation->symbol;
}

/* Returns the variable that a module takes from another module, or null if it has its own or uses none. */
static const void *imported_variable(const struct module *module, const char *prefix, const char *rest) {
  const struct relocation *reference = find_reference(module, prefix, rest);
  if (!reference)
    return 0;
  const void **target = (const void **)(module->base + reference->address);
  if (reference->type == R_COPY)
    return target;
  if (!symbol_of(module, reference)->section)
    return *target;

  /* A program may have other relocations against a variable that it has copied. */
  const struct relocation *end = dynamic_table(module, DT_RELA);
  end += dynamic_value(module, DT_RELASZ) / sizeof *end;
  for (const struct relocation *later = reference; later < end; later++)
    if (later->symbol == reference->symbol && later->type == R_COPY)
      return *target;
  return 0;
}

/* Returns the module's own definition of a symbol that another module may have preempted, or null. */
static const void *own_definition(const struct module *module, const char *prefix, const char *rest) {
  const struct relocation *reference = find_reference(module, prefix, rest);
  if (!reference || !symbol_of(module, reference)->section)
    return 0;
  return (const void *)(module->base + symbol_of(module, reference)->value);
}
