"""OpenMP for GPUs, linked in parts with LLVM 22's device runtime."""

import re

from gpu_harness import images, openmp_for
from harness import CLANG

HEADER = """
int printf(const char *, ...), omp_get_thread_num(void), reduce(void), nested(void), keep(void), fetch(void);
int second(void);
#pragma omp begin declare target
extern int total, *kept;
int square(int);
void spread(int *);
void *malloc(unsigned long);
#pragma omp end declare target
"""
FILES = {
    "library": """#pragma omp begin declare target
        int total = 100, *kept;
        int square(int value) { return value * value + total; }
        void spread(int *out) {
        #pragma omp parallel num_threads(4)
          out[omp_get_thread_num()] = ++(int){omp_get_thread_num()};
        }
        #pragma omp end declare target""",
    "reduce": """int reduce(void) { int sum = 0;
        #pragma omp target teams distribute parallel for reduction(+ : sum) num_teams(2) thread_limit(64)
        for (int i = 0; i < 10; i++) sum += square(i);
        return sum; }
        static int linked[2] = {5, 6};
        #pragma omp declare target link(linked)
        int second(void) { int value;
        #pragma omp target map(from : value) map(to : linked)
        value = linked[1];
        return value; }""",
    "nested": """int nested(void) { int out[4] = {0};
        #pragma omp target teams num_teams(1) thread_limit(64) map(out)
        { total += 1; spread(out); }
        return out[0] + 10 * out[3]; }
        int keep(void) {
        #pragma omp target
        *(kept = malloc(4)) = 7;
        return 0; }""",
    "main": """int fetch(void) { int value;
        #pragma omp target map(from : value)
        { int *own = malloc(4); *own = 1; value = *kept + (own != kept); }
        return value; }
        int main(void) { printf("%d ", nested()); printf("%d ", reduce()); keep();
        printf("%d", fetch() + second()); }""",
}
RIGHT = "41 1295 14"


def check_parts(project, arch, run):
    project.env["PYLINKWRAP_CACHE_DIR"] = str(project / "cache")
    compiling, linking = openmp_for(arch)

    def link(folder, files, mode="incremental"):
        objects = [project.compile(f"{folder}/{name}", HEADER + text, *compiling) for name, text in files.items()]
        line = CLANG, f"-B{project.shims}", *linking, *objects, f"-Wl,--device-lto={mode},--explain", "-o", "app"
        said = project.run(*line).err
        assert "all files" not in said, said
        return sorted(re.findall(r"compiled: \w+/(\w+)", said))

    assert link("one", FILES) == sorted(FILES) and run() == RIGHT
    first = images(project)
    assert link("another", FILES) == [] and images(project) == first and run() == RIGHT
    assert "reduce, line 11" in [kernel["demangled"] for kernel in project.inspect()["images"][0]["kernels"]]
    assert project.run("pylinkwrap", "verify", "app").err == ""
    assert link("one", FILES | {"reduce": FILES["reduce"].replace("< 10", "< 11")}) == ["reduce"]
    assert run() == "41 1496 14"
    link("one", FILES, "off")
    assert run() == RIGHT


def test_for_amd(project, emulator):
    check_parts(project, "gfx90a", lambda: emulator.output(project))


def test_for_nvidia(project, nvidia):
    check_parts(project, nvidia.arch, lambda: nvidia.output(project))


def test_for_nvidia_a_static_variable_is_not_copied_with_a_function_of_its_file(project, nvidia):
    compiling, linking = openmp_for(nvidia.arch)
    owner = """#pragma omp begin declare target
        static int state = 10;
        int square(int value) { return value + state; }
        void spread(int *out) {
        #pragma omp parallel for
          for (int at = 0; at < 4; at++) out[at] = at;
        }
        #pragma omp end declare target
        int keep(void) {
        #pragma omp target
        state = 20;
        return 0; }"""
    user = """int main(void) { int value = keep(), out[4];
        #pragma omp target map(value, out)
        { spread(out); value = square(value); }
        printf("%d", value); }"""
    objects = [project.compile(name, HEADER + text, *compiling) for name, text in (("owner", owner), ("user", user))]
    line = CLANG, f"-B{project.shims}", *linking, *objects, "-Wl,--device-lto=off,--explain", "-o", "app"
    assert "all files" not in project.run(*line).err and nvidia.output(project) == "20"


def test_the_runtime_may_share_a_part_with_tiny_files(project, emulator):
    compiling, linking = openmp_for("gfx90a")
    source = """int NAME(void) { int values[4] = {0};
        #pragma omp target teams distribute parallel for map(values) num_teams(1) thread_limit(64)
        for (int at = 0; at < 4; at++) values[at] = at;
        return values[3]; }"""
    names = [f"k{number}" for number in range(16)]
    objects = [project.compile(name, source, f"-DNAME={name}", *compiling) for name in names]
    line = *linking, project.main(*names), *objects, "-Wl,--device-lto=incremental,--explain", "-o", "app"
    assert " partitions for amdgcn" in project.run(CLANG, f"-B{project.shims}", *line).err
    assert emulator.output(project) == "48"
    in_parts = project.inspect()["images"][0]["kernels"]
    project.run(CLANG, f"-B{project.shims}", *line, "-Wl,--device-lto=full")
    (whole,) = {kernel["sgprs"] for kernel in project.inspect()["images"][0]["kernels"]}
    assert {kernel["sgprs"] for kernel in in_parts} == {whole}  # the runtime's assertions are gone from both
