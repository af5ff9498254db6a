/* Stands in for the OpenMP, HIP and CUDA runtimes, and prints what it is given. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT
#endif
#define RECORD(...) (printf(__VA_ARGS__), fflush(stdout))

struct entry { uint64_t reserved; uint16_t version, kind; uint32_t flags; void *address; char *name; uint64_t size, data; void *aux; };
struct image { char *start, *end; struct entry *begin, *stop; };
struct descriptor { int count; struct image *images; struct entry *begin, *stop; };
struct wrapper { unsigned magic, version; char *binary; void *unused; };

static int holds(struct image *image, const char *name) {
  for (char *at = image->start; at + strlen(name) < image->end; at++)
    if (!memcmp(at, name, strlen(name) + 1))
      return 1;
  return 0;
}

EXPORT void __tgt_register_lib(struct descriptor *all) {
  RECORD("register %d\n", all->count);
  for (struct image *image = all->images; image < all->images + all->count; image++)
    for (struct entry *each = image->begin; each < image->stop; each++)
      RECORD("entry %s %s\n", each->name, holds(image, each->name) ? "present" : "ABSENT");
}
EXPORT void __tgt_unregister_lib(struct descriptor *all) { RECORD("unregister %d\n", all->count); }
EXPORT int __tgt_target_kernel(void) { return 1; } /* the host copy runs instead */
EXPORT void say(const char *text) { RECORD("%s\n", text); }

#define RUNTIME(p)                                                                                             \
  static void *p##_handle;                                                                                     \
  EXPORT void **__##p##RegisterFatBinary(struct wrapper *w) {                                                  \
    RECORD(#p " binary %x %u %x %d\n", w->magic, w->version, *(unsigned *)w->binary, w->unused == 0);          \
    return &p##_handle;                                                                                        \
  }                                                                                                            \
  EXPORT void __##p##RegisterFatBinaryEnd(void **h) { RECORD(#p " end %d\n", h == &p##_handle); }              \
  EXPORT void __##p##UnregisterFatBinary(void **h) { RECORD(#p " unregister %d\n", h == &p##_handle); }        \
  EXPORT int __##p##RegisterFunction(void **h, void *stub, char *name, char *again, int limit, void *a,        \
                                     void *b, void *c, void *d, void *e) {                                     \
    return RECORD(#p " function %s %s %d %d\n", name, again, limit, stub && !a && !b && !c && !d && !e);       \
  }                                                                                                            \
  EXPORT void __##p##RegisterVar(void **h, void *v, char *name, char *again, int ext, size_t size, int constant, \
                                 int global) {                                                                 \
    RECORD(#p " variable %s %s %d %d %d %d\n", name, again, ext, (int)size, constant, global);                 \
  }                                                                                                            \
  EXPORT void __##p##RegisterSurface(void **h, void *v, char *name, char *again, int type, int ext) {          \
    RECORD(#p " surface %s %d %d\n", name, type, ext);                                                         \
  }                                                                                                            \
  EXPORT void __##p##RegisterTexture(void **h, void *v, char *name, char *again, int type, int norm, int ext) { \
    RECORD(#p " texture %s %d %d %d\n", name, type, norm, ext);                                                \
  }                                                                                                            \
  EXPORT int __##p##PopCallConfiguration(void) { return 0; }                                                   \
  EXPORT int p##LaunchKernel(void) { return 0; }
RUNTIME(hip)
RUNTIME(cuda)
EXPORT int cudaSetupArgument(void) { return 0; }
EXPORT int cudaLaunch(void) { return 0; }

EXPORT void __hipRegisterManagedVar(void **h, void **pointer, int *initial, char *name, size_t size, unsigned alignment) {
  RECORD("hip managed %s %d %d %d %u\n", name, *(int *)pointer, *initial, (int)size, alignment);
}
EXPORT void __cudaRegisterManagedVar(void **h, void **pointer, char *name, char *again, int ext, size_t size,
                                     int constant, int global) {
  RECORD("cuda managed %s %s %d %d %d %d\n", name, again, ext, (int)size, constant, global);
}
EXPORT char __cudaInitModule(void **h) { return RECORD("cuda init %d\n", h == &cuda_handle); }
