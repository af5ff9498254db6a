/* What the constructors of nvcc's relocatable objects call. Each brings its own fat binary, from which the driver can
   link for a GPU that has no image, and the function that registers its kernels. The last to arrive registers all. */

#define HIDDEN __attribute__((visibility("hidden")))

struct wrapper {
  int magic, version;
  const void *fat_binary;
  const void **parts;
};
typedef void (*registrar)(void **);

/* registration.py writes this. Both lists have room for `count` objects and a null pointer. */
extern const struct {
  struct wrapper *linked;
  registrar *registrars;
  __UINT64_TYPE__ count;
} __pylinkwrap_nvcc HIDDEN;
#define PLAN __pylinkwrap_nvcc

void **__cudaRegisterFatBinary(void *);
void __cudaRegisterFatBinaryEnd(void **);
void __cudaUnregisterFatBinary(void **);
int __cxa_atexit(void (*)(void *), void *, void *);
void __cxa_finalize(void *);

static void **handle;

static void unregister_binary(void *unused) { __cudaUnregisterFatBinary(handle); }

/* A library that is closed has to unregister then, and may lack the start files that would see to it. */
__attribute__((destructor(101))) static void at_end(void) { __cxa_finalize(&handle); }

HIDDEN void __pylinkwrap_nvcc_arrive(registrar register_kernels, const struct wrapper *own) {
  static __UINT64_TYPE__ arrived;
  if (arrived == PLAN.count) { /* Another module has a copy of the object, and the loader has bound its call to us. */
    register_kernels(handle);
    return;
  }
  PLAN.linked->parts[arrived] = own->fat_binary;
  PLAN.registrars[arrived++] = register_kernels;
  if (arrived < PLAN.count)
    return;
  handle = __cudaRegisterFatBinary(PLAN.linked);
  __cxa_atexit(unregister_binary, 0, &handle);
  for (registrar *each = PLAN.registrars; *each; each++)
    (*each)(handle);
  __cudaRegisterFatBinaryEnd(handle);
}
