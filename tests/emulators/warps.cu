// Floats, warps and divergence against the host. Prints each case that differs, then how many were compared.
#include <math.h>
enum { THREADS = 70, CASES = 16 };
__constant__ double factors[3] = {0.5, -3, 7.25};
static const double host_factors[3] = {0.5, -3, 7.25};

__host__ __device__ __noinline__ void floats(int t, const double *factor, double *out) {
  float x = t * 0.37f - 9, y = t + 0.5f;
  out[0] = x / y + sqrtf(y);
  out[1] = double(x) / (y + *factor + 0.1) + sqrt(double(y));
  out[2] = sinf(x) + expf(x / 8) + logf(y);
  out[3] = int(x) + floorf(x) + fminf(x, 2) + fabsf(x) + (long long)(y * 1e10) % 999;
  out[4] = cos(double(x)) + exp(y / 30.0) + fmin(*factor, double(x)) + fmax(*factor, double(y));
  out[5] = x < 0 ? float(t % 7) : unsigned(y);
}

__device__ __noinline__ int through(int *anywhere) { return atomicAdd(anywhere, 1) * 0 + 1; }

__global__ void kernel(double *all) {
  extern __shared__ int room[];
  __shared__ int lock, total;
  int t = THREAD;
  double *out = all + t * CASES;
  unsigned lanes = t < 64 ? ~0u : 63;
  if (t == 0)
    lock = total = 0;
  room[t] = t * t;
  out[6] = __syncthreads_count(t % 3 == 0);
  floats(t, &factors[t % 3], out);
  out[7] = __shfl_xor_sync(lanes, t, 1);
  out[8] = __shfl_up_sync(lanes, t, 2, 8);
  out[9] = __ballot_sync(lanes, t % 2);
  out[10] = __reduce_add_sync(lanes, t);
  out[11] = __match_any_sync(lanes, t / 4);
  out[12] = t % 2 ? __shfl_sync(lanes & 0xaaaaaaaa, t, 3) : room[THREADS - 1 - t];
  while (atomicCAS(&lock, 0, 1)) {
  }
  *(volatile int *)&total += t;
  atomicExch(&lock, 0);
  __syncthreads();
  out[13] = total;
  out[14] = through(t % 2 ? &lock : (int *)&out[15]);
  out[15] = __syncthreads_or(t == 69);
}

int main() {
  double *all = mapped<double>(THREADS * CASES);
  kernel<<<1, THREADS, THREADS * sizeof(int)>>>(all);
  finish();
  for (int t = 0; t < THREADS; t++) {
    int first = t / 32 * 32, count = t < 64 ? 32 : 6, other = THREADS - 1 - t;
    unsigned lanes = t < 64 ? ~0u : 63;
    double expected[CASES] = {0, 0, 0, 0, 0, 0, 24, double(t ^ 1), double(t % 8 < 2 ? t : t - 2), double(lanes & 0xaaaaaaaa),
                              count * (first + (count - 1) / 2.0), double(15u << t % 32 / 4 * 4 & lanes),
                              double(t % 2 ? first + 3 : other * other), 2415, 1, 1};
    floats(t, &host_factors[t % 3], expected);
    for (int at = 0; at < CASES; at++)
      if (!(fabs(all[t * CASES + at] - expected[at]) < 1e-4))
        printf("case %d of thread %d: %g, not %g\n", at, t, all[t * CASES + at], expected[at]);
  }
  printf("%d compared\n", THREADS * CASES);
}
