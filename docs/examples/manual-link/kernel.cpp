// Plain device code: no pragmas, no packager. On the CPU device a kernel gets one extra pointer first.
namespace math {
void triple(void *, int *value) { *value *= 3; }
} // namespace math
