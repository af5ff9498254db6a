/* The start-up code that an MSVC-style link would get from Microsoft's C runtime, for a program or a DLL. */
typedef void (*Function)(void);

__attribute__((section(".CRT$XCA"), used)) static const Function first_constructor = 0;
__attribute__((section(".CRT$XCZ"), used)) static const Function last_constructor = 0;
static Function at_exit[16];
static int pending;

int atexit(Function function) { return at_exit[pending++] = function, 0; }

static void construct(void) {
  const Function *volatile start = &first_constructor, *volatile end = &last_constructor;
  for (const Function *each = start; each != end; each++)
    if (*each)
      (*each)();
}

static void destruct(void) {
  while (pending)
    at_exit[--pending]();
}

#ifdef DLL
int _DllMainCRTStartup(void *module, unsigned reason, void *reserved) {
  if (reason <= 1)
    (reason ? construct : destruct)();
  return 1;
}
#else
int main(void);
int mainCRTStartup(void) {
  construct();
  int status = main();
  destruct();
  return status;
}
#endif
