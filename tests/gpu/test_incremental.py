"""--device-lto=incremental: the programs run on the emulator as under full LTO, and an edit redoes little."""

import os
import random
import re

import pytest
from emulator_harness import DEVICE_LIBRARIES, HIP_FLAGS, HIP_RUNTIME, hip_object, link_hip
from gpu_harness import AMDGPU, CUDA, cuda, images, recorder
from harness import UNPACKED, need

INCREMENTAL = "--device-lto=incremental"
INLINE = "inline __device__ __noinline__"


def kernel(name, expression, before=""):
    """`int name()` runs the kernel on four threads, with dynamic LDS, and gives the sum of their results."""
    return f"""
    __global__ void {name}_kernel(int *out) {{ int t = THREAD; {before}; out[t] = {expression}; }}
    int {name}() {{ int *out = mapped<int>(4); {name}_kernel<<<1, 4, 64>>>(out); finish();
                    return out[0] + out[1] + out[2] + out[3]; }}"""


def main(*names):
    declarations, calls = "".join(f"int {name}();" for name in set(names)), ""
    for name in names:
        calls += f'printf("%d ", {name}());'
    return f"{declarations} int main() {{ {calls} }}"


TEMPLATES = f"""template <class T> {INLINE} T &cell() {{ static T value = 5; return value; }}
template <class T> __global__ void turn(T *out) {{ __shared__ T ring[4]; ring[THREAD] = THREAD; barrier();
  out[THREAD] = ring[(THREAD + 1) % 4] * cell<T>(); }}
static int turned() {{ int *out = mapped<int>(4); turn<<<1, 4>>>(out); finish(); return out[0] + 10 * out[1]; }}"""
SHAPE = """struct Shape { __device__ virtual int area(int) = 0; }; extern __device__ Shape *shape;
inline __device__ void *operator new(size_t, void *place) { return place; }"""
HEADER_STATIC = f"static __device__ int ticks; {INLINE} int tick() {{ return ++ticks; }}"
MIRROR = f"{INLINE} int mirror(int v) {{ __shared__ int all[4]; all[v] = v; barrier(); return all[3 - v]; }}"
ONE_THREAD = "t ? 0 : "
# The files, the order of the calls, what the program prints, and the files that have to be optimised together.
CASES = {
    "shared functions and recursion": (
        {
            "a": "__device__ int even(int), twice(int);" + kernel("a", "even(t + 3) + twice(t)"),
            "b": "__device__ int odd(int); __device__ int even(int n) { return n ? 2 * odd(n - 1) + n : 1; }",
            "c": "__device__ int even(int); __device__ __noinline__ int twice(int n) { return 2 * n; }"
            "__device__ __noinline__ int odd(int n) { return n ? even(n - 1) : 0; }" + kernel("c", "odd(t)"),
        },
        "ac", "74 6", [],
    ),
    "static and dynamic LDS": (
        {
            "a": "__device__ int swap(int), spill(int); extern __shared__ int room[];"
            + kernel("a", "swap(t) + spill(t) + own[t] + room[t]", "__shared__ int own[4]; own[3 - t] = t; barrier()"),
            "b": """__shared__ int named[4]; extern __shared__ int room[];
            __device__ __noinline__ int swap(int v) { __shared__ int cells[4]; cells[THREAD] = 10 * v;
              named[THREAD] = v; barrier(); return cells[THREAD ^ 1] + named[0]; }
            __device__ __noinline__ int spill(int v) { room[THREAD] = 100 * v; barrier(); return room[3]; }"""
            + kernel("b", "swap(t + 1)"),
        },
        "ab", "1866 104", [],
    ),
    "globals": (
        {
            "a": "extern __device__ int total, *where; extern __constant__ int table[4];"
            + kernel("a", ONE_THREAD + "(*where += table[2], total)"),
            "b": "__device__ int total = 1, *where = &total; __constant__ int table[4] = {1, 2, 30};"
            + kernel("b", ONE_THREAD + "total++"),
            "c": "extern __device__ int total; int c() { int n; hipMemcpyFromSymbol(&n, &total, 4, 0, 2); return n; }",
        },
        "abac", "31 31 62 62", [],
    ),
    "templates": (
        {
            "a": TEMPLATES + kernel("a", ONE_THREAD + "cell<int>()++") + "int c() { return turned(); }",
            "b": TEMPLATES + kernel("b", ONE_THREAD + "cell<int>()++") + "int d() { return turned(); }",
        },
        "acbd", "5 126 6 147", [],
    ),
    "an inline function that stays a call": (
        {name: MIRROR + kernel(name, "mirror(t) + own[t]", f"__shared__ int own[{size}]; own[t] = 1")
         for name, size in (("a", 4), ("b", 64))},
        "ab", "10 10", [],
    ),
    "weak functions": (
        {
            "b": "__attribute__((weak)) __device__ int pick() { return 2; }" + kernel("b", "pick()"),
            "a": "__attribute__((weak)) __device__ int pick() { return 1; }" + kernel("a", "pick()"),
            "c": "__attribute__((weak)) __device__ int level = 3;" + kernel("c", "level"),
            "d": "__device__ int level = 4;",
        },
        "abc", "8 8 16", [],
    ),
    "function pointers": (
        {
            "a": "extern __device__ int (*chosen)(int);" + kernel("a", "chosen(t)"),
            "b": """static __device__ int mirror(int v) { __shared__ int cells[4]; cells[v] = 7 * v; barrier();
                                                         return cells[3 - v]; }
            __device__ int (*chosen)(int);""" + kernel("b", "0", "chosen = mirror"),
            "c": kernel("c", "t"),
        },
        "bac", "0 42 6", ["a.o, b.o"],
    ),
    "virtual calls": (
        {
            "a": SHAPE + kernel("a", "shape->area(t)"),
            "b": SHAPE + """struct Square : Shape { __device__ int area(int side) override { return side * side; } };
            __device__ Shape *shape; __device__ long room[2];""" + kernel("b", "0", "shape = new (room) Square"),
            "c": kernel("c", "1"),
        },
        "bac", "0 14 4", ["a.o, b.o"],
    ),
    "a static variable behind a shared function": (
        {
            "a": "__device__ int next();" + kernel("a", ONE_THREAD + "next()"),
            "b": "__device__ int next() { static int last; return ++last; } __device__ int pure() { return 9; }",
            "c": "__device__ int next();" + kernel("c", ONE_THREAD + "next()"),
            "d": "__device__ int pure();" + kernel("d", "pure()"),
        },
        "acad", "1 2 3 36", [],
    ),
    "an inline function over a static variable": (
        {name: HEADER_STATIC + kernel(name, ONE_THREAD + "tick()") for name in "ab"} | {"c": kernel("c", "2")},
        "abac", "1 2 3 8", [],
    ),
    "a function that is marked as used": (
        {
            "a": "__device__ int kept(int);" + kernel("a", "kept(t)"),
            "b": "__attribute__((used)) __device__ __noinline__ int kept(int v) { return v + 1; }"
            "__device__ int pure() { return 9; }",
            "c": "__device__ int pure();" + kernel("c", "pure()"),
        },
        "ac", "10 36", [],
    ),
}  # fmt: skip


def explained(project, *line, **options):
    return project.run("pylinkwrap", *line, *HIP_RUNTIME, INCREMENTAL, "--explain", "-o", "app", **options).err


def parts(said, how="compiled|reused"):
    return sorted(re.findall(rf"  (?:{how}): (.*?)(?:, with functions from.*)?$", said, re.MULTILINE))


@pytest.mark.parametrize(
    ("case", "flags"),
    [*((case, "-O2") for case in CASES), ("static and dynamic LDS", "-O0 -g"), ("templates", "-foffload-lto=thin")],
)
def test_a_program_runs_as_under_full_lto(project, emulator, case, flags):
    files, calls, expected, together = CASES[case]
    objects = [hip_object(project, name, source, *flags.split()) for name, source in files.items()]
    objects.append(hip_object(project, "main", main(*calls)))
    link_hip(project, *objects, output="full")
    said = explained(project, *objects)
    assert [part for part in parts(said) if "," in part] == together and len(parts(said)) > 1
    assert said.count("together because") >= len(together) and "all files" not in said
    assert [emulator.output(project, program) for program in ("./full", "./app")] == [expected] * 2


@pytest.mark.parametrize(("major", "arch"), [(20, "gfx90a"), (21, "gfx1100")])
def test_other_llvms_and_gpus(project, emulator, major, arch):
    clang = UNPACKED / f"llvm-{major}/bin/clang"
    need(clang)
    files = CASES["static and dynamic LDS"][0] | {"main": main(*"ab")}
    objects = [hip_object(project, name, source, "-g", arch=arch, clang=clang) for name, source in files.items()]
    said = explained(project, *objects, env={"CONDA_PREFIX": str(clang.parent.parent)})
    assert f"llvm-{major}/bin/ld.lld" in said and parts(said)[:2] == ["a.o", "b.o"]
    assert emulator.output(project, arch=arch) == "1866 104"


def test_archives_the_default_driver_and_the_math_library(project, emulator):
    sine = """extern "C" __device__ float __ocml_sin_f32(float);
    __device__ int wave(int t) { return 100 * __ocml_sin_f32(t); }"""
    members = [hip_object(project, "wave", sine), hip_object(project, "b", kernel("b", "t"))]
    members.append(hip_object(project, "unused", "__device__ int nowhere();" + kernel("unused", "nowhere()")))
    flags = *HIP_FLAGS[1:], "-fgpu-rdc", "--offload-arch=gfx90a", "-O2"
    old = project.compile("a", "__device__ int wave(int);" + kernel("a", "wave(t)"), *flags, suffix=".hip")
    line = hip_object(project, "main", main(*"ab")), old, project.archive("libk.a", *members)
    said = explained(project, *line, f"--rocm-path={DEVICE_LIBRARIES}")
    assert parts(said) == ["a.o", "libk.a(b.o)", "libk.a(wave.o)", "main.o"]
    assert emulator.output(project) == "188 6"


def test_one_kernel_runs_the_constructors_of_all_files(project, emulator):
    """HIP has none, but C for the GPU has."""
    line = [hip_object(project, "main", main("a") + 'extern "C" __device__ int x, y;' + kernel("a", "x + y"))]
    for name in "xy":
        source = f"volatile int {name}; __attribute__((constructor)) static void start(void) {{ {name} = 3; }}"
        flags = f"--target={AMDGPU}", "-mcpu=gfx90a", "-nogpulib", "-flto", "-O1"
        line.append(f"--device-input={AMDGPU}={project.compile(name, source, *flags)}")
    assert parts(explained(project, *line)) == ["main.o", "x.o, y.o"]
    assert emulator.output(project) == "24"


def chain(project, count, arch="gfx90a"):
    """Each file's kernel calls a function of the next."""

    def source(number, constant=1):
        own = f"__device__ int step{number}(int v) {{ return v + {constant}; }}"
        return f"__device__ int step{number + 1}(int); {own}" + kernel(f"k{number}", f"step{(number + 1) % count}(t)")

    def compile_file(number, constant=1):
        return hip_object(project, f"f{number}", f"__device__ int step0(int); {source(number, constant)}", arch=arch)

    return [hip_object(project, "main", main("k0", "k1"), arch=arch), *map(compile_file, range(count))], compile_file


def test_an_edit_redoes_only_what_it_reaches_and_the_cache_changes_no_byte(project, emulator):
    project.env["PYLINKWRAP_CACHE_DIR"] = str(project / "cache")
    objects, compile_file = chain(project, 5)
    assert len(parts(explained(project, *objects), "compiled")) == 6
    compile_file(2, constant=10)
    assert parts(explained(project, *objects), "compiled") == ["f1.o", "f2.o"]
    assert emulator.output(project) == "10 46"
    warm = (project / "app").read_bytes()
    explained(project, *objects, "--wrapper-jobs=1", env={"PYLINKWRAP_CACHE": "0"})
    assert (project / "app").read_bytes() == warm
    added = hip_object(project, "added", "__device__ int step3(int);" + kernel("added", "step3(t)"))
    assert parts(explained(project, added, *reversed(objects)), "compiled") == ["added.o"]
    assert parts(explained(project, *objects[2:], *objects[:2]), "compiled") == []


def test_the_variable_and_the_default(project):
    objects, _ = chain(project, 2, arch="gfx90a,gfx1100")
    outputs = {}
    for name, options, variable in (("default", [], ""), ("full", ["--device-lto=full"], "incremental"),
                                    ("option", [INCREMENTAL], ""), ("variable", [], "incremental")):  # fmt: skip
        link_hip(project, *objects, *options, env={"PYLINKWRAP_DEVICE_LTO": variable})
        outputs[name] = (project / "app").read_bytes()
    assert outputs["default"] == outputs["full"] != outputs["option"] == outputs["variable"]
    said = project.fails("pylinkwrap", *objects, env={"PYLINKWRAP_DEVICE_LTO": "thin"})
    assert "PYLINKWRAP_DEVICE_LTO=thin: the value must be one of full, incremental" in said


def test_a_dry_run_can_be_pasted(project, emulator):
    objects, _ = chain(project, 2)
    commands = project.run("pylinkwrap", *objects, *HIP_RUNTIME, INCREMENTAL, "--dry-run", "-o", "app").err
    project.run("sh", "-e", project.write("link.sh", commands))
    assert emulator.output(project) == "10 10"


@pytest.mark.parametrize(
    ("second", "message"),
    [("", "helper() is used by the device code of a.o; no input defines it"),
     ("__device__ int helper() { return 1; } __device__ int twin;", "duplicate symbol: twin")],
)  # fmt: skip
def test_faults_are_reported_as_by_a_full_link(project, second, message):
    first = hip_object(project, "a", "__device__ int twin, helper();" + kernel("a", "helper()"))
    assert message in project.fails("pylinkwrap", first, hip_object(project, "b", second), INCREMENTAL, "-shared")


def test_what_cannot_be_divided_is_linked_whole_and_says_why(project):
    objects, _ = chain(project, 2)
    link_hip(project, *objects, "--device-linker=-Bsymbolic")
    whole = images(project)
    assert "optimised together: -Bsymbolic may change" in explained(project, *objects, "--device-linker=-Bsymbolic")
    assert images(project) == whole


def test_cuda_bitcode_is_compiled_file_by_file(project):
    def compile_file(number, constant=1):
        source = f"""__device__ int step0(int), step1(int), step2(int); extern __device__ int total;
        {"__device__ int total;" * (number == 0)}
        template <class T> __global__ void same(T *p) {{ *p = 1; }} template __global__ void same(int *);
        __device__ int step{number}(int v) {{ return v + {constant} + total; }}
        __global__ void k{number}(int *p) {{ *p = step{(number + 1) % 3}(*p); }} {"int main() {}" * (number == 0)}"""
        return cuda(project, f"f{number}", source, "-foffload-lto")

    project.env["PYLINKWRAP_CACHE_DIR"] = str(project / "cache")
    line = "pylinkwrap", *map(compile_file, range(3)), *recorder(project), INCREMENTAL, "--explain", "-o", "app"
    project.run(*line)
    compile_file(1, constant=2)
    assert parts(project.run(*line).err, "compiled") == ["f1.o"]
    assert project.run(CUDA / "bin/cuobjdump", "-symbols", "app").out.count("ENTRY ") == 4
    warm = images(project)
    project.run(*line, env={"PYLINKWRAP_CACHE": "0"})
    assert images(project) == warm


def random_files(seed, files=5, functions=10):
    """Functions that call later ones, over globals, statics, templates, LDS and, for odd seeds, a function pointer."""
    chance = random.Random(seed)
    header = "".join(f"__device__ int f{number}(int);" for number in range(functions))
    header += "".join(f"extern __device__ int global{number};" for number in range(files))
    header += """extern __device__ int (*slot)(int); template <int K> __device__ int tally = K;
    template <int K> __device__ __noinline__ int step(int v) { static int total; __shared__ int cell; cell = v;
                                                               return cell + (total += K) + f9(v); }"""
    own = (
        "__device__ int global{0} = {0}; static __device__ int mine; static __device__ const int table[] = {{1, {0}}};"
    )
    sources = [header + own.format(number) for number in range(files)]
    sources[0] += f"__device__ int (*slot)(int) = {'f9' if seed % 2 else '0'};"

    def body(first_callee):
        terms = [f"global{chance.randrange(files)}++", "table[v & 1]", f"tally<{chance.randrange(2)}>++"]
        terms += ["mine++"] * (chance.random() < 0.25)
        if first_callee < functions:
            terms += [f"f{chance.randrange(first_callee, functions)}(v + 1)"] * 4 + [f"step<{chance.randrange(2)}>(v)"]
            terms += ["slot(v)"] * (seed % 2 and chance.random() < 0.3)
        through_lds = "__shared__ volatile int room[5]; room[1] = x; x = room[1] + 1;" * (chance.random() < 0.4)
        return (
            f"{{ int x = {chance.choice(terms)}; x = 3 * x + {chance.choice(terms)}; {through_lds} return x & 1023; }}"
        )

    for number in range(functions):
        inlining = chance.choice(["", "__noinline__"])
        sources[chance.randrange(files)] += f"__device__ {inlining} int f{number}(int v) {body(number + 1)}"
    for number in range(files):
        sources[number] += f"static __device__ int start(int v) {body(0)}" + kernel(
            f"k{number}", ONE_THREAD + "start(2)"
        )
    return {f"s{number}": source for number, source in enumerate(sources)}


@pytest.mark.parametrize("seed", range(int(os.environ.get("PYLINKWRAP_RANDOM_PROGRAMS", 3))))
def test_a_random_program_runs_as_under_full_lto(project, emulator, seed):
    files = random_files(seed)
    objects = [hip_object(project, name, source, f"-O{2 - seed % 3}") for name, source in files.items()]
    objects.append(hip_object(project, "main", main(*[name.replace("s", "k") for name in files] * 2)))
    link_hip(project, *objects, output="full")
    assert "all files" not in explained(project, *objects)
    assert emulator.output(project) == emulator.output(project, "./full")
