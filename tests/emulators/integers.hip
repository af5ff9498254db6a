// The same integer code on the host and on the GPU. Prints each case that differs, then how many were compared.
#define BOTH __host__ __device__ static
typedef unsigned long long u64;
typedef long long i64;
enum { GROUPS = 2, ITEMS = THREADS * GROUPS };

template <class T> BOTH u64 arithmetic(T a, T b) {
  u64 x = a, y = b;
  T divisor = b == 0 || b == T(-1) ? 7 : b;
  return T(x + y) + 3 * u64(T(x - y)) + 5 * u64(T(x * y)) + 7 * u64(a / divisor) + 11 * u64(a % divisor) + a / 10;
}

template <class T> BOTH u64 logic(T a, T b) {
  int shift = b & (8 * sizeof(T) - 1);
  return u64(T(u64(a) << shift)) ^ 3 * u64(a >> shift) ^ 5 * u64(a & ~b) ^ 7 * u64(a | b) ^ 9 * u64(a >> 3 & 15);
}

template <class T> BOTH u64 order(T a, T b) {
  return (a < b) + 2 * (a <= b) + 4 * (a == b) + 8 * u64(a < b ? a : b) + 16 * u64(a > 5 ? a : 5);
}

template <class T> BOTH __noinline__ u64 of_type(u64 a, u64 b) {
  return arithmetic<T>(a, b) ^ 13 * logic<T>(a, b) ^ 17 * order<T>(a, b);
}

BOTH u64 bits(u64 a, u64 b) {
  unsigned low = a, carried;
  u64 counts = __builtin_popcountll(a) + 64 * __builtin_clzll(a | 1) + 4096 * __builtin_ctzll(b | 1ULL << 63);
  // Not bswap64, of which LLVM 22 loses 16 bits for gfx11 at -O0.
  u64 moved = __builtin_bswap32(a) ^ __builtin_bitreverse32(low) ^ __builtin_rotateleft32(low, b);
  return counts ^ moved ^ __builtin_add_overflow(low, unsigned(b), &carried) ^ u64((unsigned __int128)a * b >> 64);
}

BOTH u64 branches(u64 a, u64 b) {
  u64 sum = 0;
  for (unsigned n = a % 23 + 1; n != 1 && sum < 500; n = n & 1 ? 3 * n + 1 : n / 2)
    switch (n % 4) {
    case 0: sum += b & 7; break;
    case 1: sum += 2; continue;
    default: sum ^= n;
    }
  return sum;
}

BOTH __noinline__ u64 recursion(unsigned depth, u64 b) { return depth ? recursion(depth - 1, b * 3) * 5 ^ b : b; }

template <class T, int N> BOTH u64 local_array(u64 a, u64 b) {
  T table[N];
  for (int i = 0; i < N; i++)
    table[i] = a >> i;
  table[a % N] ^= b;
  return u64(table[b % N]) + table[(a + 1) % N];
}

enum { CASES = 16 };
BOTH void compute(u64 a, u64 b, u64 uniform, u64 *out) {
  *out++ = of_type<signed char>(a, b);
  *out++ = of_type<unsigned char>(a, b);
  *out++ = of_type<short>(a, b);
  *out++ = of_type<unsigned short>(a, b);
  *out++ = of_type<int>(a, b);
  *out++ = of_type<unsigned>(a, b);
  *out++ = of_type<i64>(a, b);
  *out++ = of_type<u64>(a, b);
  *out++ = bits(a, b);
  *out++ = branches(a, b);
  *out++ = recursion(a % 4, b);
  *out++ = local_array<short, 40>(a, b);
  *out++ = local_array<int, 12>(a, b);
  // What is the same in all lanes is computed by scalar instructions.
  *out++ = arithmetic<int>(uniform, uniform >> 45) ^ logic<int>(uniform, uniform >> 9) ^ order<int>(uniform, 77);
  *out++ = arithmetic<i64>(uniform, uniform >> 29) ^ logic<u64>(uniform, uniform >> 9) ^ order<i64>(uniform, 77);
  *out++ = bits(uniform, uniform >> 7) ^ branches(uniform, uniform >> 3);
}

struct Totals {
  u64 sum;
  int least;
  unsigned most, flipped, swapped;
};

BOTH void accumulate(Totals *totals, u64 value) {
  __atomic_fetch_add(&totals->sum, value, __ATOMIC_RELAXED);
  __atomic_fetch_min(&totals->least, int(value), __ATOMIC_RELAXED);
  __atomic_fetch_max(&totals->most, unsigned(value), __ATOMIC_RELAXED);
  __atomic_fetch_xor(&totals->flipped, unsigned(value), __ATOMIC_RELAXED);
  unsigned zero = 0;
  __atomic_compare_exchange_n(&totals->swapped, &zero, 9, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}

// Each thread's second operand comes from another thread, in another wave for some, through LDS.
__global__ void kernel(const u64 *in, u64 uniform, u64 *out, Totals *totals) {
  __shared__ u64 exchange[THREADS];
  __shared__ Totals of_group;
  int item = GROUP * THREADS + THREAD;
  exchange[THREAD] = in[item];
  if (THREAD == 0)
    of_group = {};
  barrier();
  compute(in[item], exchange[THREADS - 1 - THREAD], uniform, out + item * CASES);
  accumulate(&of_group, in[item]);
  accumulate(&totals[GROUPS], in[item]);
  barrier();
  if (THREAD == 0)
    totals[GROUP] = of_group;
}

int main() {
  u64 *in = mapped<u64>(ITEMS), *out = mapped<u64>(ITEMS * CASES), seed = 1, compared = 0;
  const u64 edges[] = {0, 1, ~0ULL, 1ULL << 63, 1ULL << 31, 0xffffffff, 0x8000, 0x80};
  for (int item = 0; item < ITEMS; item++) {
    seed = seed * 6364136223846793005 + 1442695040888963407;
    in[item] = item < 8 ? edges[item] : seed >> seed % 3 * 20;
  }
  Totals *totals = mapped<Totals>(GROUPS + 1), expected_totals[GROUPS + 1] = {};
  totals[GROUPS] = {};
  kernel<<<GROUPS, THREADS>>>(in, seed, out, totals);
  finish();
  for (int item = 0; item < ITEMS; item++) {
    u64 expected[CASES];
    int group = item / THREADS;
    compute(in[item], in[group * THREADS + THREADS - 1 - item % THREADS], seed, expected);
    accumulate(&expected_totals[group], in[item]);
    accumulate(&expected_totals[GROUPS], in[item]);
    for (int at = 0; at < CASES; at++, compared++)
      if (out[item * CASES + at] != expected[at])
        printf("case %d of item %d: %llx, not %llx\n", at, item, out[item * CASES + at], expected[at]);
  }
  if (__builtin_memcmp(totals, expected_totals, sizeof expected_totals) != 0)
    printf("the atomics differ\n");
  printf("%llu compared\n", compared);
}
