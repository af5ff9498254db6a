/* Registers the image of nvcc's objects in a module that shares device code. runtimes/sharing.h finds the owner, whose
   image has the code of several modules.

   The constructor of each object calls its registration function, and all of those lead to ARRIVE. The owner runs the
   constructors of all its modules at once, so that the image is complete before any module's own code starts. When the
   loader runs a constructor again, nothing happens.

   The structures here belong to version 1 of the protocol, because modules from different releases meet in one process.
   registration.py writes IMAGE. */
#include "registration.h"

/* The fat binary wrapper that CUDA's runtime takes. For a linked image, `parts` lists the objects' fat binaries. */
struct wrapper {
  int magic, version;
  const void *fat_binary;
  const void **parts;
};
typedef void (*registrar)(void **); /* registers one object's kernels, given the runtime's handle */

struct object {
  void (*constructor)(void);
  const struct wrapper *wrapper; /* makes the host link take the object */
  u64 is_device_runtime;         /* an importer has its own copy of that */
  registrar register_kernels;    /* the constructor tells us this */
};
struct image {
  struct wrapper *linked; /* its list of parts has those of imported code, and then room for the module's own */
  struct object *arriving; /* the object whose constructor the owner is running */
  u64 count;
  struct object *objects;
};
extern struct image IMAGE HIDDEN;

void **__cudaRegisterFatBinary(void *);
void __cudaRegisterFatBinaryEnd(void **);
void __cudaUnregisterFatBinary(void **);

static const struct plan PLAN = {.payload = &IMAGE};
#include "sharing.h"

/* Notes the function that registers an object's kernels, if it is the owner that runs the object's constructor. */
HIDDEN void ARRIVE(registrar register_kernels) {
  if (IMAGE.arriving)
    IMAGE.arriving->register_kernels = register_kernels;
}

/* Registers the kernels and the variables of one module's objects with the owner's image. */
static void register_objects(struct image *image, void **handle) {
  for (struct object *object = image->objects; object < image->objects + image->count; object++) {
    if (object->is_device_runtime && image != &IMAGE)
      continue;
    image->arriving = object;
    object->constructor();
    image->arriving = 0;
    object->register_kernels(handle);
  }
}

/* Registers this module's image with the objects of every module that it serves. */
static void register_members(struct member *owner) {
  const void **part = IMAGE.linked->parts;
  while (*part)
    part++;
  for (u64 number = 0; number < IMAGE.count; number++)
    *part++ = IMAGE.objects[number].wrapper->fat_binary;

  owner->binary = __cudaRegisterFatBinary(IMAGE.linked);
  for (struct member *member = owner; member; member = member->next)
    register_objects(member->plan->payload, owner->binary);
  __cudaRegisterFatBinaryEnd(owner->binary);
}

/* Unregisters this module's image, after the last module that uses it has ended. */
static void unregister_members(void) { __cudaUnregisterFatBinary(self.binary); }

AT_START(join_owner);
