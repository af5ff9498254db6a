/* Registers one image that we have linked from nvcc's relocatable objects.

   The constructor of each object calls its registration function, and all of those lead to ARRIVE. An object passes its
   own fat binary, from which the driver can link for a GPU that has no image, and the function that registers its
   kernels. When the last object has arrived, the image and all kernels are registered.

   PLAN and ARRIVE are macros, because an output may have several images. IN_LIBRARY is defined for a shared library. */

#define HIDDEN __attribute__((visibility("hidden")))
typedef __UINT64_TYPE__ u64;

/* The fat binary wrapper that CUDA's runtime takes. For a linked image, `parts` lists the objects' fat binaries. */
struct wrapper {
  int magic, version;
  const void *fat_binary;
  const void **parts;
};
typedef void (*registrar)(void **); /* registers one object's kernels, given the runtime's handle */
typedef void (*registration_function)(registrar, const struct wrapper *, const char *id, void *);

/* registration.py writes these two. */
struct object {
  const char *name;               /* of its registration function */
  registration_function imported; /* the loader's choice for that name, if the output imports or exports it */
  const struct wrapper *wrapper;  /* makes the host link take the object */
  u64 flags;
};
enum { LOOKS_UP = 1, IS_EXTRA = 2, HAS_OWN_LINK = 4 };
extern const struct {
  struct wrapper *linked; /* its list of parts has room for `count` objects and a null pointer */
  registrar *registrars;  /* so has this list */
  u64 count;
  const struct object *objects;
} PLAN HIDDEN;

void **__cudaRegisterFatBinary(void *);
void __cudaRegisterFatBinaryEnd(void **);
void __cudaUnregisterFatBinary(void **);
int __cxa_atexit(void (*)(void *), void *, void *);
void __cxa_finalize(void *);

static void **handle;

/* Unregisters the image, at exit or when the library is closed. */
static void unregister_binary(void *unused) { __cudaUnregisterFatBinary(handle); }

/* Runs unregister_binary when a library is closed. The start files would do that, but a library may lack them. */
__attribute__((destructor(101))) static void at_end(void) { __cxa_finalize(&handle); }

/* Counts an object. `register_kernels` is null if another image has its kernels. The image is registered only if an
   object has arrived that `needs_image`. */
static void add_object(registrar register_kernels, const struct wrapper *own, int needs_image) {
  static u64 arrived, registrar_count;
  static int is_needed;
  if (arrived == PLAN.count) { /* Two modules have a copy of an object whose registration function we export. */
    if (handle && register_kernels)
      register_kernels(handle);
    return;
  }

  PLAN.linked->parts[arrived++] = own->fat_binary;
  if (register_kernels)
    PLAN.registrars[registrar_count++] = register_kernels;
  is_needed |= needs_image;
  if (arrived < PLAN.count || !is_needed)
    return;

  handle = __cudaRegisterFatBinary(PLAN.linked);
  __cxa_atexit(unregister_binary, 0, &handle);
  for (u64 number = 0; PLAN.registrars[number]; number++)
    PLAN.registrars[number](handle);
  __cudaRegisterFatBinaryEnd(handle);
}

#ifndef IN_LIBRARY

/* Counts the object whose constructor is running. */
HIDDEN void ARRIVE(registrar register_kernels, const struct wrapper *own) { add_object(register_kernels, own, 1); }

#else

#include "loaded_modules.h"

void *dlsym(void *, const char *) __attribute__((weak));
char *dlerror(void) __attribute__((weak));

/* An object's two symbols are named by these prefixes, followed by the object's id. */
static const char FUNCTION[] = "__cudaRegisterLinkedBinary";
static const char WRAPPER[] = "__fatbinwrap";

/* Returns the plan's object with this id, or null. */
static const struct object *object_with_id(const char *id) {
  for (u64 at = 0; at < PLAN.count; at++)
    if (is_named(PLAN.objects[at].name, FUNCTION, id))
      return &PLAN.objects[at];
  return 0;
}

/* Returns the definition of an object's registration function that the loader finds first, or null. */
static registration_function first_definition(const struct object *object) {
  if (!(object->flags & LOOKS_UP) || !dlsym)
    return object->imported;
  registration_function function = (registration_function)dlsym(0, object->name);
  if (!function)
    dlerror(); /* The program must not see our failed search. */
  return function;
}

/* Tells whether `function` belongs to a device link that was made for this library's copy of the object. The device
   link of a module that has its own copy expects only the call of that copy. */
static int serves_this_library(registration_function function, const char *id, const struct module *self) {
  struct module other;
  if (!function || contains(self, (void *)function) || !find_module((void *)function, &other))
    return 0;
  const struct wrapper *wrapper = imported_variable(&other, WRAPPER, id);
  return wrapper && contains(self, wrapper->fat_binary);
}

/* Passes the object whose constructor is running to the device link that has its kernels: another module's, an
   earlier one in this library, or ours. */
HIDDEN void ARRIVE(registrar register_kernels, const struct wrapper *own, const char *id, void *unused) {
  const struct object *object = object_with_id(id);
  struct module self;
  if (!object || !find_module(&handle, &self)) {
    add_object(register_kernels, own, 1);
    return;
  }

  /* The project's own device link wins. */
  registration_function function = first_definition(object);
  if (serves_this_library(function, id, &self)) {
    function(register_kernels, own, id, unused);
    add_object(0, own, 0);
    return;
  }

  /* The loader may have bound both of the object's symbols to another module's copy of the object. */
  if (!contains(&self, own->fat_binary)) {
    const struct wrapper *local_wrapper = own_definition(&self, WRAPPER, id);
    if (local_wrapper)
      own = local_wrapper;
  }
  if (object->flags & HAS_OWN_LINK) {
    if (!contains(&self, (void *)function)) {
      const void *local_function = own_definition(&self, FUNCTION, id);
      if (local_function)
        function = (registration_function)local_function;
    }
    function(register_kernels, own, id, unused);
    return;
  }
  add_object(register_kernels, own, !(object->flags & IS_EXTRA));
}

#endif
