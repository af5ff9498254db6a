"""The commands that --dry-run prints perform the link, also where a first attempt would have failed."""

import pytest
from emulator_harness import HIP_RUNTIME, hip_object
from harness import CLANG, OFFLOAD, VERSION, kernel_source

pytestmark = pytest.mark.any_llvm


REDUCTION = """int printf(const char *, ...);
int main(void) {
  int sum = 0;
#pragma omp target teams distribute parallel for reduction(+ : sum)
  for (int number = 0; number < 7; number++)
    sum += number;
  printf("%d", sum);
}
"""


def paste(project, *arguments, output="app"):
    """Run all that a dry run prints as a script, and return it."""
    before = set(project.folder.iterdir())
    script = project.run("pylinkwrap", *arguments, "-o", output, "--dry-run").err
    assert set(project.folder.iterdir()) == before
    project.run("sh", "-ec", script)
    return script


def test_an_image_that_needs_libraries_which_the_line_lacks(project):
    script = paste(project, project.compile("main", REDUCTION, *OFFLOAD))
    assert project.output() == "21" and script.count("/ld.lld") == 1


def test_messages_are_comments_and_device_options_write_nothing(project):
    script = paste(project, *project.two_kernels(), "--explain", "--device-linker=-Map=device.map")
    assert "# pylinkwrap: " in script and project.output() == "21" and (project / "device.map").exists()


def test_a_library_that_leaves_a_device_function_to_its_program(project):
    library = project.kernel("a", "hook()", "int hook(void);")
    paste(project, "-shared", library, "--export-device-code", output="liba.so")
    hook = project.device_function("hook", "int hook(void) { return 21; }")
    paste(project, project.main("a"), hook, "-L.", "-la")
    assert project.output() == "21"


def test_a_host_link_that_needs_stubs(project):
    source = "int __nv_abs(int); int main(int count, char **) { return count > 5 ? __nv_abs(count) : 0; }"
    paste(project, project.compile("main", source, "-std=c23"), "--device-leaks=stub")
    assert project.output() == ""


def test_a_member_that_only_the_lto_plugin_loads(project):
    start = '__attribute__((constructor)) static void start(void) { printf("%d ", b()); }'
    unused = project.compile("b", kernel_source("b", 2).replace("int b(", "static int b(") + start, *OFFLOAD, "-flto")
    project.archive("libk.a", unused, project.kernel("a", 1, "", "-flto"))
    line = f"--linker-path={CLANG}", "-fuse-ld=bfd", "-flto", project.main("a"), "-L.", "-lk"
    project.run("pylinkwrap", *line, f"-L/usr/lib/llvm-{VERSION}/lib", "-o", "real")
    paste(project, *line)
    assert project.output() == project.output("real")


def test_two_relocatable_objects_keep_their_entries_apart(project):
    main, a, b = project.two_kernels()
    paste(project, "-r", a, output="first.o")
    paste(project, "-r", b, output="second.o")
    project.link(main, "first.o", "second.o")
    assert project.output() == "21"


def test_an_incremental_link_that_is_not_in_the_cache(project, emulator):
    project.env["PYLINKWRAP_CACHE_DIR"] = str(project / "tmp/cache")
    main = 'int other(); __global__ void one(int *out) { *out = 1; } int main() { printf("%d", other()); }'
    other = "__global__ void two(int *out) { *out = 2; }"
    other += "int other() { int *out = mapped<int>(1); two<<<1, 1>>>(out); finish(); return *out; }"
    objects = hip_object(project, "main", main), hip_object(project, "other", other)
    script = paste(project, *objects, *HIP_RUNTIME, "--device-lto=incremental")
    assert "-part0" in script and emulator.output(project) == "2"
