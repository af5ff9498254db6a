/* Registers SYCL images. The plan's payload is the whole descriptor. */
#include "registration.h"

void __sycl_register_lib(void *descriptor);
void __sycl_unregister_lib(void *descriptor);

extern const struct plan __pylinkwrap_sycl HIDDEN;

#ifdef _WIN32
static void unregister_images(void) { __sycl_unregister_lib(__pylinkwrap_sycl.payload); }

static void register_images(void) {
  __sycl_register_lib(__pylinkwrap_sycl.payload);
  AT_EXIT(unregister_images);
}

AT_START(register_images);
#else
/* Before and after all of the program's own, as under LLVM's wrapper. */
__attribute__((constructor(1))) static void register_images(void) { __sycl_register_lib(__pylinkwrap_sycl.payload); }
__attribute__((destructor(1))) static void unregister_images(void) { __sycl_unregister_lib(__pylinkwrap_sycl.payload); }
#endif
