/* Registers SYCL images. The plan's payload lists the calls. A runtime for LLVM 22 ignores their second argument. */
#include "registration.h"

/* The arguments of one call to the runtime. A null `argument` ends the list. */
struct call {
  void *argument;
  unsigned long long size;
};

void __sycl_register_lib(void *argument, unsigned long long size);
void __sycl_unregister_lib(void *argument, unsigned long long size);

extern const struct plan __pylinkwrap_sycl HIDDEN;

/* Calls the function once with each pair of arguments in the plan. */
static void for_each_call(void (*function)(void *, unsigned long long)) {
  for (const struct call *call = __pylinkwrap_sycl.payload; call->argument; call++)
    function(call->argument, call->size);
}

#ifdef _WIN32
/* Unregisters the images when the module ends. */
static void unregister_images(void) { for_each_call(__sycl_unregister_lib); }

/* Registers the images when the module is loaded. */
static void register_images(void) {
  for_each_call(__sycl_register_lib);
  AT_EXIT(unregister_images);
}

AT_START(register_images);
#else
/* Register the images before all of the program's constructors, and unregister them after all of its destructors.
   LLVM's wrapper uses the same priority. */
__attribute__((constructor(1))) static void register_images(void) { for_each_call(__sycl_register_lib); }
__attribute__((destructor(1))) static void unregister_images(void) { for_each_call(__sycl_unregister_lib); }
#endif
