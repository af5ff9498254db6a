void kernel(void *context, int *result) __asm__("_ZN4demo6kernelEPvPi"); void kernel(void *context, int *result) { *result = 7; }
