// Plain device code: no pragmas, no packager. libomptarget passes every kernel a context pointer first.
namespace math {
void triple(void *, int *value) { *value *= 3; }
} // namespace math
