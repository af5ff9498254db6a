"""Objects that register a bare image by themselves, as those of rustc's `std::offload` do."""

import pytest
from gpu_harness import hip, images
from harness import CLANG, LINKERS, LLVM, VERSION

pytestmark = pytest.mark.any_llvm


HOST = """int printf(const char *, ...);
struct { long r; short v, k; int f; void *h; char *n; long s, d, a; } entry
  __attribute__((used, section("llvm_offload_entries"), aligned(8))) = {0, 1, 1, 0, &entry, "answer"};
struct arguments { int version, count; void **bases, **pointers; long *sizes, *types; long rest[8]; };
int __tgt_target_kernel(void *, long, int, int, void *, struct arguments *);
int own(void) {
  int result = 0; void *pointer = &result; long size = 4, type = 0x23;
  struct arguments arguments = {3, 1, &pointer, &pointer, &size, &type};
  __tgt_target_kernel(0, -1, 1, 1, &entry, &arguments);
  return result;
}"""
RUNTIME = (f"-L/usr/lib/llvm-{VERSION}/lib", "-lomptarget", f"-B/usr/lib/llvm-{VERSION}/bin")


def registering(project, image):
    """rustc calls the same function of LLVM as this tool does."""
    project.run(
        LLVM / "llvm-offload-wrapper", "--kind=openmp", "--triple=x86_64-unknown-linux-gnu", image, "-o", "w.bc"
    )
    project.run(CLANG, "-w", "-fPIC", "-c", "w.bc", "-o", "w.o")
    return "w.o"


def program(project, symbol):
    source = project.write(
        "k.c", f'void k(void *c, int *p) __asm__("{symbol}"); void k(void *c, int *p) {{ *p = 42; }}'
    )
    project.run(CLANG, "-shared", "-fPIC", source, "-o", "k.elf")
    return project.main("own"), project.compile("host", HOST), registering(project, "k.elf"), *RUNTIME


@pytest.mark.llvm_22
def test_it_passes_through_and_is_read(project):
    line = program(project, "answer")
    project.run("gcc", *line, "-o", "plain")
    assert not project.run("pylinkwrap", *line, "-o", "app").err
    assert (project / "app").read_bytes() == (project / "plain").read_bytes() and project.output() == "42"
    project.run("pylinkwrap", "verify", "app")
    assert [kernel["device_name"] for kernel in project.inspect()["images"][0]["kernels"]] == ["answer"]
    assert images(project) == [(project / "k.elf").read_bytes()]


@pytest.mark.parametrize("linker", LINKERS)
@pytest.mark.llvm_22
def test_a_kernel_under_a_mangled_name_is_bound(project, linker):
    line = f"-fuse-ld={linker}", *program(project, "_RNvCs1_4demo6answer")
    assert not project.run("pylinkwrap", *line, "-o", "app").err
    assert project.run("./app") == (0, "42\n", "")
    project.run("pylinkwrap", "verify", "app")
    assert project.inspect()["images"][0]["kernels"][0]["device_name"] == "_RNvCs1_4demo6answer"


@pytest.mark.parametrize("symbol", ["answer", "_RNvCs1_4demo6answer"])
@pytest.mark.llvm_22
def test_beside_fat_objects(project, symbol):
    line = program(project, symbol)
    project.main("own", "a")
    project.run("pylinkwrap", *line, project.kernel("a", 1), "-o", "app")
    assert project.output() == "43"
    project.run("pylinkwrap", "verify", "app")


def test_a_kernel_that_the_image_lacks(project):
    line = program(project, "answers")
    message = project.fails("pylinkwrap", *line, "-o", "app")
    assert "host.o: kernel answer has a host entry but is missing" in message and "\n  answers" in message
    project.run("gcc", *line, "-o", "plain")
    assert "kernel answer" in project.attempt("pylinkwrap", "verify", "plain").out


def test_an_image_for_a_gpu_tells_its_target(project):
    project.run("pylinkwrap", "-shared", hip(project, "g", 'extern "C" __global__ void answer() {}'), "-o", "g.so")
    image = project.write("g.elf", images(project, "g.so")[0])
    project.run(
        "pylinkwrap", project.main("own"), project.compile("host", HOST), registering(project, image), "-o", "app"
    )
    project.run("pylinkwrap", "verify", "--arch=gfx90a", "app")


def crate(project, function, value, entry=None, symbol=None):
    """An object with a launch, its entry and its own registration, as one crate with `std::offload` gives."""
    entry = entry or f"{function}_kernel"
    kernel = f'void k(void *c, int *p) __asm__("{symbol or entry}"); void k(void *c, int *p) {{ *p = {value}; }}'
    project.run(CLANG, "-shared", "-fPIC", project.write("k.c", kernel), "-o", "k.elf")
    host = HOST.replace("struct {", "static struct {").replace("answer", entry).replace("own(", f"{function}(")
    parts = project.compile("host", host), registering(project, "k.elf")
    project.run(LLVM / "llvm-objcopy", "--wildcard", "--localize-symbol=*omp_offloading*", parts[1])
    project.run("ld", "-r", *parts, "-o", f"{function}.o")
    return f"{function}.o"


@pytest.mark.parametrize("linker", LINKERS)
@pytest.mark.llvm_22
def test_several_objects_each_get_their_own_entries(project, linker):
    crates = crate(project, "x", 1), crate(project, "y", 20, symbol="_RNvCs1_4demo8y_kernel"), crate(project, "z", 300)
    line = f"-fuse-ld={linker}", project.main("x", "y", "z", "a"), crates[0], project.kernel("a", 4000), *RUNTIME
    library = project.archive("libcrates.a", *crates[1:])
    assert not project.run("pylinkwrap", *line, library, "-Wl,--gc-sections", "-o", "app").err
    assert project.run("./app") == (0, "4321\n", "")
    project.run("pylinkwrap", "verify", "app")


@pytest.mark.llvm_22
def test_two_registrations_in_one_merged_object_of_a_library(project):
    project.run("ld", "-r", crate(project, "x", 1), crate(project, "y", 20), "-o", "both.o")
    assert not project.run("pylinkwrap", "-shared", "both.o", *RUNTIME, "-o", "libboth.so").err
    project.run("gcc", project.main("x", "y"), "-L.", "-lboth", "-Wl,--allow-shlib-undefined", "-o", "app")
    assert project.output() == "21"


@pytest.mark.llvm_22
def test_two_objects_with_different_kernels_of_one_name_are_refused(project):
    line = project.main("x", "y"), crate(project, "x", 1, entry="same"), crate(project, "y", 20, entry="same")
    message = project.fails("pylinkwrap", *line, *RUNTIME, "-o", "app")
    assert "x.o and y.o each register their own kernel same" in message


@pytest.mark.parametrize("flags", [(), ("-foffload-lto",)])
@pytest.mark.parametrize("linker", ["ld", "pylinkwrap"])
@pytest.mark.llvm_22
def test_a_partial_link_with_a_fat_object(project, linker, flags):
    said = project.run(linker, "-r", crate(project, "x", 1), project.kernel("a", 20, "", *flags), "-o", "both.o").err
    assert ("x.o registers its own image" in said) == (linker == "pylinkwrap")
    assert not project.run("pylinkwrap", project.main("x", "a"), "both.o", *RUNTIME, "-o", "app").err
    assert project.run("./app") == (0, "21\n", "")
