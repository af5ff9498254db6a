// Compares the GPU's quotients, remainders and square roots with the host's.
template <class T> __host__ __device__ void compute(const T *in, T *out) {
  out[0] = in[0] / in[1];
  out[1] = __builtin_elementwise_sqrt(in[0] * in[0]);
}
extern "C" __device__ float __ocml_fmod_f32(float, float);
extern "C" __device__ double __ocml_fmod_f64(double, double);
__device__ float remainder_of(float a, float b) { return __ocml_fmod_f32(a, b); }
__device__ double remainder_of(double a, double b) { return __ocml_fmod_f64(a, b); }

template <class T> __global__ void kernel(const T *in, T *out) {
  compute(in + 2 * THREAD, out + 3 * THREAD);
  out[3 * THREAD + 2] = remainder_of(in[2 * THREAD], in[2 * THREAD + 1]);
}

template <class T> int wrong_results() {
  const T pairs[] = {1, 3, -7.5, 2, 1e15, 0.7, 1e-15, 3e10, 5, -0.1, 0, 9};
  T *in = mapped<T>(12), *out = mapped<T>(18);
  for (int at = 0; at < 12; at++) in[at] = pairs[at];
  kernel<<<1, 6>>>(in, out);
  finish();

  int wrong = 0;
  for (int pair = 0; pair < 6; pair++) {
    T expected[3];
    compute(in + 2 * pair, expected);
    expected[2] = __builtin_fmod(in[2 * pair], in[2 * pair + 1]);
    for (int at = 0; at < 3; at++) wrong += out[3 * pair + at] != expected[at];
  }
  return wrong;
}

int main() { printf("%d %d wrong", wrong_results<float>(), wrong_results<double>()); }
