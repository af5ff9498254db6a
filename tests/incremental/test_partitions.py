"""--device-lto=incremental: the programs run on the emulator as under full LTO, and an edit redoes little."""

import re

import pytest
from emulator_harness import DEVICE_LIBRARIES, HIP_FLAGS, HIP_RUNTIME, hip_object, link_hip
from gpu_harness import AMDGPU, OLD_CODE_OBJECTS, comgr, cuda, hip, images, recorder
from harness import CUDA, LLVM, UNPACKED, need

INCREMENTAL, OFF = "--device-lto=incremental", "--device-lto=off"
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
HUNGRY = """__device__ __noinline__ int hungry(int t) { volatile int stack[400]; stack[t] = stack[399 - t] = t + 1;
  asm volatile("v_mov_b32 v100, 0\\ns_mov_b32 s70, 0" ::: "v100", "s70"); int sum = 0;
  _Pragma("unroll") for (int i = 0; i < 60; i++) sum += stack[t] ^ i; return sum + stack[399 - t]; }"""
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
    "a string has one address": (
        {
            "a": "__device__ const char *first(); extern __device__ const char *cursor;"
            + kernel("a", "0", "cursor = first()"),
            "b": """static constexpr const char *names = "one, two"; __device__ const char *cursor;
            __device__ const char *first() { return names; } __device__ const char *last() { return names + 5; }""",
            "c": "__device__ const char *last(); extern __device__ const char *cursor;"
            + kernel("c", "last() - cursor"),
        },
        "ac", "0 20", [],
    ),
    "a large function that needs many registers and much stack": (
        {"a": "__device__ int hungry(int);" + kernel("a", "hungry(t)"), "b": HUNGRY + kernel("b", "hungry(0)")},
        "ab", "7106 7084", [],
    ),
    "weak functions that are the same code but for their strings": (
        {name: f'__attribute__((weak)) __device__ int letter(int at) {{ return "{text}"[at]; }}'
         + kernel(name, "letter(t)") for name, text in (("a", "aaaa"), ("b", "bbbb"), ("c", "aaaa"))},
        "abc", "388 388 388", [],
    ),
    "static kernels and variables of one name": (
        {name: f"static __device__ int own = {value}; int {name}_read() {{ int n;"
         "hipMemcpyFromSymbol(&n, &own, 4, 0, 2); return n; } static __global__ void k(int *p) { *p = own++; }"
         f"int {name}() {{ int *p = mapped<int>(1); k<<<1, 1>>>(p); finish(); return *p + {name}_read(); }}"
         for name, value in (("a", 1), ("b", 10))},
        "aba", "3 21 5", [],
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


def explained(project, *line, output="app", **options):
    return project.run("pylinkwrap", INCREMENTAL, *line, *HIP_RUNTIME, "--explain", "-o", output, **options).err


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
    assert "all files" not in explained(project, *objects, OFF, output="alone")
    assert [emulator.output(project, program) for program in ("./full", "./app", "./alone")] == [expected] * 3


@pytest.mark.parametrize(("major", "arch"), [(20, "gfx942"), (21, "gfx1100")])
def test_other_llvms_and_gpus(project, emulator, major, arch):
    clang = UNPACKED / f"llvm-{major}/bin/clang"
    need(clang)
    files = CASES["static and dynamic LDS"][0] | {"main": main(*"abc"), "d": HUNGRY}
    files["c"] = "__device__ int hungry(int);" + kernel("c", "hungry(0)")
    objects = [hip_object(project, name, source, "-g", arch=arch, clang=clang) for name, source in files.items()]
    said = explained(project, *objects, env={"CONDA_PREFIX": str(clang.parent.parent)})
    assert f"llvm-{major}/bin/ld.lld" in said and parts(said)[:2] == ["a.o", "b.o"]
    assert "functions from d.o" not in said and emulator.output(project, arch=arch) == "1866 104 7084"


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


@pytest.mark.parametrize("order", ["12", "21"])
def test_constructors_run_in_the_order_of_the_line(project, emulator, order):
    """HIP has none, but C for the GPU has."""
    line = [
        hip_object(
            project, "main", main("a") + 'extern "C" { __device__ int trail; }' + kernel("a", ONE_THREAD + "trail")
        )
    ]
    for digit in order:
        source = '__attribute__((visibility("default"))) extern volatile int trail;'
        source += f"__attribute__((constructor)) static void start(void) {{ trail = 10 * trail + {digit}; }}"
        flags = f"--target={AMDGPU}", "-mcpu=gfx90a", "-nogpulib", "-flto", "-O1"
        line.append(f"--device-input={AMDGPU}={project.compile(f'c{digit}', source, *flags)}")
    assert parts(explained(project, *line)) == [f"c{order[0]}.o, c{order[1]}.o", "main.o"]
    assert emulator.output(project) == order


def test_files_with_buffered_printf_stay_together_and_comgr_reads_the_notes(project, emulator):
    printing = 'extern "C" __device__ int printf(const char *, ...);'
    room = 'extern "C" __device__ __attribute__((address_space(1))) void *__printf_alloc(unsigned) { return 0; }'
    sources = {name: printing + kernel(name, f't == 77 ? printf("{name} %d", t) : 1') for name in "ab"}
    sources |= {"c": room + kernel("c", "2"), "main": main(*"abc")}
    flags = "-mprintf-kind=buffered", OLD_CODE_OBJECTS
    said = explained(project, *(hip_object(project, *named, *flags) for named in sources.items()))
    assert "a.o has !llvm.printf.fmts in its IR" in said and emulator.output(project) == "4 4 8"
    assert comgr(project, project.write("image", images(project)[0]), "_Z8a_kernelPi.kd") == f"{AMDGPU}--gfx90a"


def test_the_bounds_of_a_section_take_a_full_link(project, emulator):
    walker = (
        "extern __device__ int __start_rows[], __stop_rows[];" + kernel("a", "__stop_rows - __start_rows") + main("a")
    )
    rows = [hip_object(project, name, f'__attribute__((section("rows"))) __device__ int {name} = 1;') for name in "xy"]
    assert "optimised together: __start_rows bounds" in explained(project, hip_object(project, "a", walker), *rows)
    assert emulator.output(project) == "8"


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


def test_each_file_uses_its_own_copy_of_the_same_weak_function(project):
    project.env["PYLINKWRAP_CACHE_DIR"] = str(project / "cache")
    weak = '__attribute__((weak)) __device__ __noinline__ int stop(int at) { return "same"[at]; }'
    objects = [hip_object(project, name, weak + kernel(name, "stop(t)")) for name in "abc"]
    explained(project, "-shared", *objects)
    hip_object(project, "a", weak + kernel("a", "stop(t) + 1"))
    assert parts(explained(project, "-shared", *objects), "compiled") == ["a.o"]


def resources(project, name):
    kernels = project.inspect(name)["images"][0]["kernels"]
    return {each["demangled"]: (each["vgprs"], each["scratch_bytes"]) for each in kernels}


def test_a_large_function_is_compiled_once_and_its_callers_get_what_it_needs(project, emulator):
    project.env["PYLINKWRAP_CACHE_DIR"] = str(project / "cache")
    callers = [hip_object(project, name, "__device__ int hungry(int);" + kernel(name, "hungry(t)")) for name in "ab"]
    line = *callers, hip_object(project, "main", main("a")), hip_object(project, "library", HUNGRY)
    link_hip(project, *line, output="full")
    assert "with functions" not in explained(project, *line, "--wrapper-time-trace=trace.json")
    assert resources(project, "app") == resources(project, "full")
    assert (
        b"hidden_hostcall_buffer" not in images(project)[0]
        and "ld.lld: library.o" in (project / "trace.json").read_text()
    )
    hip_object(project, "library", HUNGRY.replace("v100", "v120").replace("400", "900"))
    said = explained(project, *line)
    assert parts(said, "compiled") == ["library.o"] and re.search(r"3 reused, which is \d% of the work", said)
    assert resources(project, "app")["a_kernel(int*)"][0] == 121 and emulator.output(project) == "7106"


def test_off_is_advised_where_one_kernel_reaches_everything(project, emulator):
    def compile_file(number, constant=1):
        body = "".join(f"v = v * v + {constant} + (v >> {shift});" for shift in range(9))
        return hip_object(
            project, f"f{number}", f"__device__ unsigned f{number}(unsigned v) {{ {body} return v & 7; }}"
        )

    project.env["PYLINKWRAP_CACHE_DIR"] = str(project / "cache")
    caller = "__device__ unsigned f0(unsigned), f1(unsigned), f2(unsigned);" + kernel("a", "f0(t) + f1(t) + f2(t)")
    line = hip_object(project, "a", caller + main("a")), *map(compile_file, range(3))
    assert "an edit of any of 4 files compiles it again. With --device-lto=off" in explained(project, *line)
    explained(project, *line, OFF)
    compile_file(1, constant=2)
    assert parts(explained(project, *line, OFF), "compiled") == ["f1.o"]
    link_hip(project, *line, output="full")
    assert emulator.output(project) == emulator.output(project, "./full")


@pytest.mark.parametrize("driver", [HIP_FLAGS, HIP_FLAGS[1:]], ids=["new driver", "default driver"])
def test_another_checkout_and_other_options_compile_nothing(project, emulator, driver):
    project.env["PYLINKWRAP_CACHE_DIR"] = str(project / "cache")
    files = CASES["static kernels and variables of one name"][0] | {"main": main(*"abc")}
    files["d"] = "__device__ const char *where() { return __FILE__; }"
    files["c"] = "__device__ const char *where();" + kernel("c", ONE_THREAD + "n", "int n = 0; while (where()[n]) n++")
    for folder, compiled in (("one", 5), ("another", 0)):
        flags = *driver, "-fgpu-rdc", "--offload-arch=gfx90a", "-O2", f"-D{folder}"
        objects = [
            project.compile(str(project / folder / name), text, *flags, suffix=".hip") for name, text in files.items()
        ]
        assert len(parts(explained(project, *objects), "compiled")) == compiled
        assert emulator.output(project) == f"3 21 {len(str(project / folder / 'd.hip'))}"


def test_a_path_in_an_inline_function_has_one_address(project, emulator):
    tag = 'inline __device__ const char *tag() { return "/usr/share/name"; } __device__ const char *other();'
    files = {"a": tag + kernel("a", ONE_THREAD + "tag() == other()"), "main": main("a")}
    files["b"] = tag + "__device__ const char *other() { return tag(); }"
    assert parts(explained(project, *(hip_object(project, *file) for file in files.items())), "compiled")
    assert emulator.output(project) == "1"


def test_with_debug_information_an_edit_of_host_code_compiles_nothing(project):
    project.env["PYLINKWRAP_CACHE_DIR"] = str(project / "cache")
    other = hip_object(project, "b", HUNGRY, "-g")
    for number, compiled in ((1, 2), (2, 0)):
        source = "__device__ int hungry(int);" + kernel("a", "hungry(t)") + f"\nint host() {{ return {number}; }}"
        assert (
            len(parts(explained(project, "-shared", hip_object(project, "a", source, "-g"), other), "compiled"))
            == compiled
        )
    lines = project.run(LLVM / "llvm-dwarfdump", "--debug-line", project.write("image", images(project)[0])).out
    assert "a.hip" in lines and "b.hip" in lines and "md5" not in lines
    project.run(LLVM / "llvm-dwarfdump", "--verify", "image")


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


def test_a_cuda_part_that_does_not_fit_its_kernels_launch_bounds_takes_a_full_link(project):
    each = '_Pragma("unroll") for (int i = 0; i < 48; i++)'
    mix = f"""__device__ void mix(double *p) {{ double v[48]; {each} v[i] = p[i];
    _Pragma("nounroll") for (int r = 0; r < p[99]; r++) {each} v[i] = v[i] * v[(i + 7) % 48] + v[(i + 13) % 48];
    {each} p[i] = v[i]; }}"""
    caller = (
        "__device__ void mix(double *); __global__ __attribute__((launch_bounds(1024))) void k(double *p) { mix(p); }"
    )
    objects = cuda(project, "k", caller, "-foffload-lto"), cuda(project, "mix", mix, "-foffload-lto")
    assert (
        "its partitions do not fit together"
        in project.run("pylinkwrap", "-shared", *objects, INCREMENTAL, "--explain").err
    )


def test_many_tiny_files_share_parts_whatever_their_order(project):
    project.env["PYLINKWRAP_CACHE_DIR"] = str(project / "cache")
    *objects, added = (hip(project, f"t{n}", f"__global__ void k{n}(int *p) {{ *p = {n}; }}") for n in range(21))
    first = explained(project, "-shared", *objects)
    assert 3 <= len(parts(first)) <= 8 and "(small files)" in first
    (compiled,) = parts(explained(project, "-shared", added, *reversed(objects)), "compiled")
    assert "t20.o" in compiled and len(project.inspect()["images"][0]["kernels"]) == 21
