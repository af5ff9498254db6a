"""Random HIP programs give the same values after a full link, an incremental one, and one with each file alone."""

import os
import random

import pytest
from emulator_harness import HIP_FLAGS, HIP_RUNTIME, WITH_HEADERS

FILES, FUNCTIONS = 4, 9
PROGRAMS = int(os.environ.get("PYLINKWRAP_RANDOM_PROGRAMS", 0))
REAL_HEADERS = """#include <hip/hip_runtime.h>
#include <cassert>
#define THREAD threadIdx.x
template <class T> T *mapped(int count) { T *all; hipHostMalloc((void **)&all, count * sizeof(T), 0); return all; }
static void finish() { if (hipGetLastError() || hipDeviceSynchronize()) exit(1); }
"""
OWN_HEADERS = """extern "C" __device__ int printf(const char *, ...);
#define assert(condition) (condition ? void() : __builtin_trap())
#define __launch_bounds__(threads) __attribute__((amdgpu_flat_work_group_size(1, threads)))
"""
SHARED = """
extern __device__ int (*slot)(int), started; extern __device__ const char *cursor; __device__ const char *text(int);
template <int K> __device__ int tally = K;
template <int K> __device__ __noinline__ int step(int v) { static int total; return v + (total += K) + f8(v); }
inline __device__ __noinline__ int through_lds(int v) { __shared__ volatile int cell; cell = v; return cell + 1; }
static __device__ int ticks;
inline __device__ __noinline__ int tick() { return ++ticks; }
"""
OWN = """
__device__ int global{n} = {n}; static __device__ int mine; static __device__ const int table[] = {{1, {n}}};
__attribute__((weak)) __device__ int pick(int v) {{ return "{letters}"[v & 1]; }}
__attribute__((weak)) __device__ int level = {level};
"""
ONCE = """__device__ int (*slot)(int) = {pointer}, started = 1; __device__ const char *cursor;
__device__ const char *text(int at) {{ return "0123456789" + (at & 7); }}
extern "C" __device__ __attribute__((address_space(1), weak)) void *__printf_alloc(unsigned) {{ return 0; }}"""
# Each may be added to a file, with the term that then uses it.
EXTRAS = [
    ('extern "C" __device__ int real{n}(int v) {{ return v + mine++; }}'
     'extern "C" __device__ int other{n}(int) __attribute__((alias("real{n}")));', "other{n}(v)"),
    ("__attribute__((used)) __device__ __noinline__ int kept{n}(int v) {{ return v ^ mine++; }}", "kept{n}(v)"),
    ("__attribute__((used)) static __device__ int quiet{n}(int v) {{ return v + 3; }}", "quiet{n}(v)"),
    ("__attribute__((used)) static __device__ int idle{n} = 4;", "idle{n}++"),
    ('__attribute__((section("rows"))) __device__ int row{n} = 6;', "row{n}++"),
    ('static __device__ int moved(int v) {{ asm volatile("v_add_u32 %0, 2, %0" : "+v"(v)); return v; }}', "moved(v)"),
    ('static __device__ int wide(int v) {{ asm volatile("v_mov_b32 v{registers}, 0" ::: "v{registers}");'
     "return v; }}", "wide(v)"),
    ('static __device__ int jumps(int v) {{ asm volatile("s_branch over%=\\nover%=:" :::); return v; }}', "jumps(v)"),
    ("", '(v == -77 ? printf("{n} %d", v) : 1)'),
]  # fmt: skip
CONSTRUCTOR = """__attribute__((visibility("default"))) extern volatile int started;
__attribute__((constructor)) static void start(void) {{ started = 5 * started + {}; }}"""


def random_files(chance, *, has_real_headers):
    """Functions that call later ones, and a kernel in each file."""
    has_pointers, is_odd = chance.random() < 0.3, chance.random() < 0.5
    header = (REAL_HEADERS if has_real_headers else OWN_HEADERS) + "".join(
        f"__device__ int f{n}(int);" for n in range(FUNCTIONS)
    )
    header += "".join(f"extern __device__ int global{n};" for n in range(FILES)) + SHARED
    sources, extras = [], []
    for n in range(FILES):
        own = [extra for extra in EXTRAS if chance.random() < (0.2 if is_odd else 0.04)]
        text = header + OWN.format(n=n, letters=chance.choice(["ab", "ab", "cd"]), level=chance.choice([1, 1, 2]))
        sources.append(text + "".join(source.format(n=n, registers=chance.randrange(50, 64)) for source, _ in own))
        extras.append([term.format(n=n) for _, term in own])
    sources[chance.randrange(FILES)] += ONCE.format(pointer=f"f{FUNCTIONS - 1}" if has_pointers else "0")

    def body(file, first_callee):
        terms = [f"global{chance.randrange(FILES)}++", "table[v & 1]", f"tally<{chance.randrange(2)}>++", "mine++"]
        terms += ["pick(v)", "level++", "tick()", "started", "(cursor = text(v), 0)", "(cursor ? text(3) - cursor : 0)"]
        terms += extras[file] * 3 + ["through_lds(v)"] * (chance.random() < 0.5)
        if first_callee < FUNCTIONS:
            terms += [f"f{chance.randrange(first_callee, FUNCTIONS)}(v + 1)"] * 14 + [f"step<{chance.randrange(2)}>(v)"]
            terms += ["slot(v)"] * has_pointers + [f"(v < 3 ? f{max(first_callee - 1, 0)}(v + 9) : 0)"]
        filling = "".join(f"x = x * 3 + (x >> {shift % 7});" for shift in range(chance.choice([0, 0, 30])))
        stack = f"volatile int room[{chance.randrange(8, 40)}]; room[v & 7] = x; x += room[v & 7];" * (
            chance.random() < 0.3
        )
        first, second = chance.choice(terms), chance.choice(terms)
        start = f"assert(v != -5); unsigned x = {first}; x = 3 * x; x += {second};"
        return f"{{ {start} {filling} {stack} return x & 1023; }}\n"

    for number in range(FUNCTIONS):
        file, inlining = chance.randrange(FILES), chance.choice(["", "__noinline__"])
        sources[file] += f"__device__ {inlining} int f{number}(int v) {body(file, number + 1)}"
    for n in range(FILES):
        kind, name = chance.choice([("", f"kernel{n}"), ("static", "kernel")])
        bounds = chance.choice(["", "__launch_bounds__(64)"])
        sources[n] += f"""static __device__ int start(int v) {body(n, 0)}
        {kind} __global__ {bounds} void {name}(int *out) {{ *out = start(2); }}
        int run{n}() {{ int *out = mapped<int>(1); {name}<<<1, 1>>>(out); finish(); return *out; }}"""
    calls = "".join(f'int run{n}(); printf("%d ", run{n}());' for n in range(FILES))
    sources[0] += f"int main() {{ {calls * 2} }}"
    return sources


@pytest.mark.parametrize("seed", range(PROGRAMS) or (0, 1, 9))
def test_a_random_program_runs_as_after_a_full_link(project, emulator, seed):
    chance, has_real_headers = random.Random(seed), seed % 10 == 9
    flags = [*(WITH_HEADERS if has_real_headers else HIP_FLAGS[seed % 2 :]), "-fgpu-rdc", "--offload-arch=gfx90a", "-w"]
    flags += ["-mprintf-kind=buffered", f"-O{chance.choice('22130')}", *["-g"] * (chance.random() < 0.2)]
    files = enumerate(random_files(chance, has_real_headers=has_real_headers))
    line = [project.compile(f"s{number}", source, *flags, suffix=".hip") for number, source in files]
    for number in range(chance.choice([0, 0, 2])):
        for_the_gpu = "--target=amdgcn-amd-amdhsa", "-mcpu=gfx90a", "-nogpulib", "-flto", "-O1"
        line.append(
            "--device-input=amdgcn-amd-amdhsa="
            + project.compile(f"c{number}", CONSTRUCTOR.format(number), *for_the_gpu)
        )
    chance.shuffle(line)
    values = {}
    for mode in ("full", "incremental", "off"):
        said = project.run("pylinkwrap", *line, *HIP_RUNTIME, f"--device-lto={mode}", "--explain", "-o", mode).err
        assert "do not fit" not in said and "not sound" not in said and "foresee" not in said, said
        values[mode] = emulator.output(project, f"./{mode}")
    assert values["incremental"] == values["off"] == values["full"]
