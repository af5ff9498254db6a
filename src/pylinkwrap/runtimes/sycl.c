/* Registers SYCL images. The plan's payload lists the calls. A runtime for LLVM 22 ignores their second argument. */
#include "registration.h"

struct call {
  void *argument;
  unsigned long long size;
};

void __sycl_register_lib(void *argument, unsigned long long size);
void __sycl_unregister_lib(void *argument, unsigned long long size);

extern const struct plan __pylinkwrap_sycl HIDDEN;

static void for_each_call(void (*function)(void *, unsigned long long)) {
  for (const struct call *call = __pylinkwrap_sycl.payload; call->argument; call++)
    function(call->argument, call->size);
}

#ifdef _WIN32
static void unregister_images(void) { for_each_call(__sycl_unregister_lib); }

static void register_images(void) {
  for_each_call(__sycl_register_lib);
  AT_EXIT(unregister_images);
}

AT_START(register_images);
#else
/* Before and after all of the program's own, as under LLVM's wrapper. */
__attribute__((constructor(1))) static void register_images(void) { for_each_call(__sycl_register_lib); }
__attribute__((destructor(1))) static void unregister_images(void) { for_each_call(__sycl_unregister_lib); }
#endif
