/* Registers a fat binary and its entries with the HIP runtime, or with CUDA's if FOR_CUDA is defined. */
#include "registration.h"

#ifdef FOR_CUDA
#define RUNTIME(name) __cuda##name
#define PLAN __pylinkwrap_cuda
#define KIND 2 /* LLVM's offload kind for CUDA */
#define IS_OURS(entry) IS_OF_KIND(entry, KIND)
#else
#define RUNTIME(name) __hip##name
#define PLAN __pylinkwrap_hip
#define KIND 4 /* LLVM's offload kind for HIP */
#define KIND_IN_LLVM_20 3
#define IS_OURS(entry) (IS_OF_KIND(entry, KIND) || IS_OF_KIND(entry, KIND_IN_LLVM_20))
#endif

typedef const char *string;
void **RUNTIME(RegisterFatBinary)(void *wrapper);
void RUNTIME(RegisterFatBinaryEnd)(void **);
void RUNTIME(UnregisterFatBinary)(void **);
int RUNTIME(RegisterFunction)(void **, void *, string, string, int limit, void *, void *, void *, void *, void *);
void RUNTIME(RegisterVar)(void **, void *, string, string, int external, u64 size, int constant, int global);
void __hipRegisterManagedVar(void **, void *pointer, void *initial, string, u64 size, u32 alignment);
void __cudaRegisterManagedVar(void **, void *pointer, string, string, int external, u64 size, int constant, int global);
char __cudaInitModule(void **);
void RUNTIME(RegisterSurface)(void **, void *, string, string, int type, int external);
void RUNTIME(RegisterTexture)(void **, void *, string, string, int type, int normalized, int external);

/* The `flags` of an entry: its type in the low bits, and then its properties. */
enum { VARIABLE, MANAGED, SURFACE, TEXTURE, TYPE_MASK = 7, EXTERNAL = 8, CONSTANT = 16, NORMALIZED = 32 };

extern const struct plan PLAN HIDDEN;
/* The objects of HIP's default driver use the same handle. Whichever code unregisters the fat binary clears it. */
struct payload {
  void *wrapper;
  void **shared_handle;
};
#define PAYLOAD ((struct payload *)PLAN.payload)
#define handle (PAYLOAD->shared_handle)

/* The objects of HIP's default driver register every kernel, including those that --gc-kernels dropped. The link wraps
   their calls, so that we can skip the dropped kernels. */
#ifdef SKIPS_KERNELS
int __real___hipRegisterFunction(void **, void *, string, string, int, void *, void *, void *, void *, void *);
HIDDEN int __wrap___hipRegisterFunction(void **binary, void *kernel, string device, string name, int limit,
                                        void *thread, void *block, void *block_size, void *grid_size, void *warp_size) {
  if (binary == handle && !device_name(&PLAN, 0, name))
    return 0;
  return __real___hipRegisterFunction(binary, kernel, device, name, limit, thread, block, block_size, grid_size,
                                      warp_size);
}
#define __hipRegisterFunction __real___hipRegisterFunction
#endif

/* Registers one kernel, variable, surface or texture under its device name. */
static void register_entry(const struct entry *entry, string name) {
  int type = entry->flags & TYPE_MASK;
  int external = (entry->flags & EXTERNAL) != 0;
  int constant = (entry->flags & CONSTANT) != 0;

  if (entry->size == 0) /* a kernel */
    RUNTIME(RegisterFunction)(handle, entry->address, name, name, -1, 0, 0, 0, 0, 0);
  else if (type == VARIABLE)
    RUNTIME(RegisterVar)(handle, entry->address, name, name, external, entry->size, constant, 0);
#ifndef NARROW_ENTRIES /* LLVM 19's entries do not say where a managed variable's pointer is */
  else if (type == MANAGED)
#ifdef FOR_CUDA
    __cudaRegisterManagedVar(handle, entry->aux, name, name, external, entry->size, constant, 0);
#else
    __hipRegisterManagedVar(handle, entry->aux, entry->address, name, entry->size, (u32)entry->data);
#endif
#endif
#ifndef FOR_CUDA /* CUDA 12 removed surface and texture references */
  else if (type == SURFACE)
    RUNTIME(RegisterSurface)(handle, entry->address, name, name, (int)entry->data, external);
  else if (type == TEXTURE)
    RUNTIME(RegisterTexture)(handle, entry->address, name, name, (int)entry->data,
                             (entry->flags & NORMALIZED) != 0, external);
#endif
}

/* Registers those of a module's entries that belong to this runtime. */
static void register_entries(const struct plan *plan) {
  for (const struct entry *entry = plan->begin; entry < plan->end; entry++) {
    if (!IS_OURS(entry))
      continue;
    string name = device_name(plan, 0, entry->name);
    if (name)
      register_entry(entry, name);
  }
}

/* Makes the calls that CUDA needs after the last entry. */
static void finish_registering(void) {
#ifdef FOR_CUDA
  RUNTIME(RegisterFatBinaryEnd)(handle);
#endif
#ifdef HAS_MANAGED
  __cudaInitModule(handle); /* fills in the pointers to the managed variables */
#endif
}

#ifndef SHARES /* SHARES is defined if this module exports or imports device code */

/* Unregisters the fat binary, unless an object of HIP's default driver has done so already. */
static void unregister_binary(void) {
  if (handle)
    RUNTIME(UnregisterFatBinary)(handle);
  handle = 0;
}

/* Registers the fat binary and this module's entries, when the module is loaded. */
static void register_binary(void) {
  handle = RUNTIME(RegisterFatBinary)(PAYLOAD->wrapper);
  register_entries(&PLAN);
  finish_registering();
  AT_EXIT(unregister_binary);
}

#else
#include "sharing.h"

/* The objects of HIP's default driver unregister the fat binary when their module ends, but other modules may still
   use it. The link wraps their calls, so that only the last user unregisters it. */
#ifdef HAS_SELF_REGISTERING_OBJECTS
void __real___hipUnregisterFatBinary(void **);
HIDDEN void __wrap___hipUnregisterFatBinary(void **binary) {
  if (binary != self.owner->binary)
    __real___hipUnregisterFatBinary(binary);
}
#define __hipUnregisterFatBinary __real___hipUnregisterFatBinary
#endif

/* Registers this module's fat binary with the entries of every module that it serves. */
static void register_members(struct member *owner) {
  handle = RUNTIME(RegisterFatBinary)(PAYLOAD->wrapper);
  owner->binary = handle;
  for (struct member *member = owner; member; member = member->next)
    register_entries(member->plan);
  finish_registering();
}

/* Unregisters this module's fat binary, after the last module that uses it has ended. */
static void unregister_members(void) { RUNTIME(UnregisterFatBinary)(self.binary); }

/* Makes sure that this module's owner has registered its fat binary, and takes over the owner's handle. */
static void register_binary(void) {
  join_owner();
  handle = self.owner->binary;
}

#endif

AT_START(register_binary);
