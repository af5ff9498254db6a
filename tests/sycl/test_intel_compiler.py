"""Objects from Intel's compiler, linked without it and run on Intel's CPU runtime."""

import shutil

import pytest
from harness import CLANGXX, LINKERS, LLVM, RUST, UNPACKED, need

pytestmark = pytest.mark.intel
INTEL = UNPACKED / "intel"
ICPX, ICX = INTEL / "bin/icpx", INTEL / "bin/icx"
FOLDER = f"-L{INTEL / 'lib'}", f"-Wl,-rpath,{INTEL / 'lib'}"
NEW, AOT, OPENMP = "--offload-new-driver", "-fsycl-targets=spir64_x86_64", ("-fiopenmp", "-fopenmp-targets=spir64")
KERNEL = """#include <sycl/sycl.hpp>
#include <cmath>
SYCL_EXTERNAL int twice(int);
extern "C" int run(int value) {
  sycl::queue queue;
  int *out = sycl::malloc_shared<int>(1, queue);
  queue.single_task<class Fill>([=] { *out = twice(value) + (int)std::sin((float)value); }).wait();
  return *out;
}
extern "C" void sines(double *values, int count) {
  for (int at = 0; at < count; at++) values[at] = std::sin(values[at]);
}
"""
HELPER = "__attribute__((sycl_device)) int twice(int value) { return 2 * value; } int on_the_host() { return EDIT; }"
MAIN = 'int printf(const char *, ...), run(int); int main(void) { printf("%d", run(21)); }'
REGION = """int printf(const char *, ...), omp_is_initial_device(void);
#pragma omp declare target
int zero;
static int another_zero;
#pragma omp end declare target
int main(void) { int is_host = 5;
#pragma omp target update to(zero, another_zero)
#pragma omp target map(is_host)
  is_host = omp_is_initial_device() + zero + another_zero;
  printf("%d", is_host); }"""


@pytest.fixture(scope="module")
def objects(shared_project):
    need(ICPX)
    for suffix, flags in ("", ()), ("-new", (NEW,)), ("-aot", (AOT,)):
        for name, source in ("k", KERNEL), ("h", HELPER):
            shared_project.compile(name + suffix, source, "-fsycl", "-DEDIT=0", *flags, suffix=".cpp", clang=ICPX)
    shared_project.compile("main", MAIN, clang="gcc")
    return shared_project.folder


@pytest.fixture
def intel(project, objects):
    for path in objects.glob("*.o"):
        shutil.copy(path, project.folder)
    (project / "bin").mkdir()
    (project / "bin/icpx").symlink_to(ICPX)
    project.env |= {
        "PATH": f"{project.env['PATH']}:{project / 'bin'}",
        "OCL_ICD_VENDORS": str(INTEL / "etc/OpenCL/vendors"),
    }
    return project


def link(project, *arguments):
    return project.run("g++", f"-B{project.shims}", *arguments).err


def check(project, *arguments):
    assert link(project, "main.o", *arguments, "-o", "app") == ""
    assert project.output() == "42"
    assert project.verdict("app") == "ok"


def kernels(project, name):
    return [kernel["device_name"] for image in project.inspect(name)["images"] for kernel in image["kernels"]]


@pytest.mark.parametrize("linker", LINKERS)
@pytest.mark.parametrize("driver", ["", "-new"])
def test_each_driver_under_each_linker(intel, driver, linker):
    check(intel, f"k{driver}.o", f"h{driver}.o", f"-B{LLVM}", f"-fuse-ld={linker}", "-Wl,--gc-sections")
    assert kernels(intel, "app") == kernels(intel, f"k{driver}.o") == ["_ZTSZ3runE4Fill"]


def test_archives_a_partial_link_both_drivers_together_and_ahead_of_time(intel):
    check(intel, intel.archive("libk.a", "h-new.o", "k.o", "k-aot.o"))
    intel.run("ld", "-r", "k.o", "h.o", "-o", "merged.o")
    check(intel, "merged.o")
    check(intel, "k-aot.o", "h-aot.o")
    assert intel.inspect()["images"][0]["triple"].startswith("spir64_x86_64")


def test_an_edit_of_host_code_reuses_the_device_link(intel):
    link(intel, "main.o", "k.o", "h.o")
    intel.compile("h", HELPER, "-fsycl", "-DEDIT=1", suffix=".cpp", clang=ICPX)
    assert "SYCL code of k.o, h.o: cache hit" in link(intel, "main.o", "k.o", "h.o", "-Wl,--explain")


def test_from_python_and_rust(intel):
    link(intel, "-shared", "k.o", "h.o", "-o", "libk.so")
    assert intel.run("python", "-c", "import ctypes; print(ctypes.CDLL('./libk.so').run(21))").out == "42\n"
    source = intel.write(
        "m.rs", 'extern "C" { fn run(value: i32) -> i32; } fn main() { print!("{}", unsafe { run(21) }) }'
    )
    intel.archive("libkernels.a", "k.o", "h.o")
    intel.run(RUST / "bin/rustc", source, "-Clinker=pylinkwrap", "-L.", "-lstatic=kernels", "-lstdc++", "-o", "app")
    assert intel.output() == "42"


def test_an_undefined_function_is_an_error_unless_a_library_offers_it(intel):
    link(intel, "-shared", "h.o", "-o", "libh.so")
    line = "k.o", "-Wl,--no-as-needed,-rpath,$ORIGIN", "-L.", "-lh"
    said = intel.fails("g++", f"-B{intel.shims}", "main.o", *line)
    assert "the SYCL code of k.o calls twice(int)" in said and "--export-device-code" in said
    link(intel, "-shared", "h.o", "-Wl,--export-device-code", "-o", "libh.so")
    check(intel, *line)


@pytest.mark.parametrize("flags", [(), (NEW,)])
def test_icpx_itself_links_through_us(intel, flags):
    suffix = "-new" * bool(flags)
    archive = intel.archive("libk.a", f"k{suffix}.o")
    line = "-fsycl", *flags, "main.o", archive, f"h{suffix}.o", f"-Wl,-rpath,{INTEL / 'lib'}", "-o", "app"
    intel.run(ICPX, f"-B{intel.shims}", *line)
    assert intel.output() == "42" and kernels(intel, "app") == ["_ZTSZ3runE4Fill"]


def test_finished_objects_are_not_linked_again(intel):
    intel.run(ICPX, "-fsycl", "-fsycl-link", "-fPIC", "k.o", "h.o", "-o", "device.o")
    intel.run(ICPX, "-fsycl", "-r", "-fPIC", "k.o", "h.o", "-o", "all.o")
    for line in ("k.o", "h.o", "device.o"), ("all.o",):
        check(intel, *line)
        assert kernels(intel, "app") == ["_ZTSZ3runE4Fill"]


def test_a_plain_link_fails_verify_and_one_without_icpx_says_so(intel, environment):
    intel.run("g++", "main.o", "k.o", "h.o", *FOLDER, "-lsycl", "-lsvml", "-lintlc", "-o", "plain")
    assert "has no image with the SYCL kernel" in intel.attempt("pylinkwrap", "verify", "plain").out
    without = {"PATH": environment["PATH"]}
    assert "k.o has SYCL code" in intel.fails("pylinkwrap", "main.o", "k.o", "h.o", env=without)
    intel.run("g++", f"-B{intel.shims}", "main.o", "k.o", "h.o", *FOLDER, "-lsycl", "-o", "app", env=without)
    assert intel.output() == "42"
    whole = intel.compile("lto", HELPER, "-fsycl", "-DEDIT=0", "-flto", suffix=".cpp", clang=ICPX)
    assert "compile without -flto" in intel.fails("pylinkwrap", "main.o", "k.o", whole)


def test_openmp_is_refused_with_advice_that_works(intel):
    runtime = *FOLDER, "-liomp5", "-lomptarget"
    intel.env |= {"LIBOMPTARGET_PLUGIN": "opencl", "LIBOMPTARGET_DEVICETYPE": "cpu"}
    for flags in (NEW,), ():
        code = intel.compile("region", REGION, *OPENMP, *flags, clang=ICX)
        advice = intel.fails("pylinkwrap", code, *runtime).split("`")[1]
    intel.run(ICX, *advice.replace("OBJECTS", code).split()[1:])
    for command in (
        ("pylinkwrap", "all.o", *runtime),
        ("pylinkwrap", "all.o"),
        ("g++", f"-B{intel.shims}", "all.o", "k.o", "h.o"),
        (ICX, f"-B{intel.shims}", *OPENMP, code, *runtime),
    ):
        assert intel.run(*command, "-o", "app").err == ""
        assert intel.output() == "0"
        assert intel.verdict("app") == "ok, but not fully checked"  # icx's image does not list its symbols
    another = intel.compile("another", "void f(void) {\n#pragma omp target\n;}", *OPENMP, clang=ICX)
    intel.run("ld", "-r", "all.o", another, "-o", "merged.o")
    assert "merged.o: only icx can link" in intel.fails("pylinkwrap", "merged.o")
    assert "another-" in intel.fails(ICPX, "-fsycl", f"-B{intel.shims}", "main.o", "k.o", "h.o", another, *runtime)


def test_clangs_objects_are_refused_with_intels_runtime(intel):
    source = """template <class Name, class Body> [[clang::sycl_kernel_entry_point(Name)]] void task(Body body) {
      body(); }
    struct Own; int main() { task<Own>([] {}); }"""
    code = intel.compile("own", source, "-fsycl", suffix=".cpp", clang=CLANGXX)
    said = intel.fails("g++", f"-B{intel.shims}", code, *FOLDER, "-lsycl")
    assert "libsycl.so.8 is Intel's" in said


def test_what_icpx_leaves_unlinked_is_linked_or_refused(intel):
    line = ICPX, "-fsycl", f"-B{intel.shims}", *FOLDER, "main.o", "-o", "app"
    intel.run(*line, "k-new.o", "h-new.o")
    assert intel.output() == "42"
    assert "app has no image with the SYCL kernel run::Fill" in intel.fails(*line, "k-aot.o", "h-aot.o")
    intel.run("g++", "main.o", "k-new.o", "h-new.o", *FOLDER, "-lsycl", "-lsvml", "-lintlc", "-o", "plain")
    assert "has no image with the SYCL kernel" in intel.attempt("pylinkwrap", "verify", "plain").out


def test_our_partial_link_is_finished_and_a_plain_one_hides_nothing(intel):
    intel.run("pylinkwrap", "-r", "k.o", "h.o", "-o", "all.o")
    intel.run("g++", "main.o", "all.o", *FOLDER, "-lsycl", "-lsvml", "-lintlc", "-o", "app")
    assert intel.output() == "42"
    check(intel, "all.o")
    assert kernels(intel, "app") == ["_ZTSZ3runE4Fill"]
    other = KERNEL.replace("run(", "run_too(").replace("sines", "sines_too")
    intel.run("ld", "-r", "all.o", intel.compile("o", other, "-fsycl", suffix=".cpp", clang=ICPX), "-o", "merged.o")
    check(intel, "merged.o")
    assert "_ZTSZ7run_tooE4Fill" in kernels(intel, "app")


def helper(intel, name, source, *flags):
    return intel.compile(name, source, "-fsycl", "-DEDIT=0", *flags, suffix=".cpp", clang=ICPX)


def test_a_library_has_to_offer_that_function_for_that_target(intel):
    namesake = helper(intel, "two", HELPER.replace("int value", "int value, int") + "int twice(int) { return 0; }")
    for code in "h-aot.o", namesake:
        link(intel, "-shared", code, "-Wl,--export-device-code", "-o", "libh.so")
        assert "calls twice(int)" in intel.fails("g++", f"-B{intel.shims}", "main.o", "k.o", "./libh.so")
    link(intel, "-shared", "k.o", "-Wl,--export-device-code", "-o", "libk.so")
    link(intel, "-shared", "h.o", "-o", "libh.so")
    link(intel, "main.o", "./libk.so", "./libh.so", "-o", "app")
    assert "libk.so for spir64 uses twice(int)" in intel.attempt("pylinkwrap", "verify", "app").out
    check(intel, "./libk.so", "h.o")


def test_an_undefined_device_global(intel):
    declared = "extern SYCL_EXTERNAL sycl::ext::oneapi::experimental::device_global<int> count;\nSYCL_EXTERNAL"
    user = helper(intel, "user", KERNEL.replace("SYCL_EXTERNAL", declared).replace("twice(value)", "count"))
    host_copy = intel.compile("copy", "long count[4];")
    assert "uses count, which no module" in intel.fails("g++", f"-B{intel.shims}", "main.o", user, host_copy)


def test_a_target_that_a_helper_lacks(intel):
    check(intel, helper(intel, "both", KERNEL, "-fsycl-targets=spir64,spir64_x86_64"), "h.o")
    assert "compiled only for other targets" in intel.fails("g++", f"-B{intel.shims}", "main.o", "k-aot.o", "h.o")


def test_wrapping_a_device_function_is_refused(intel):
    wrapper = helper(intel, "w", 'extern "C" __attribute__((sycl_device)) int __wrap__Z5twicei(int) { return 1; }')
    assert "cannot apply --wrap" in intel.fails("pylinkwrap", "main.o", "k.o", "h.o", wrapper, "-Wl,--wrap=_Z5twicei")


def test_clangs_openmp_keeps_its_own_runtime(intel):
    main = intel.compile("both", MAIN.replace("run(21)", "run(21) + a()").replace("run(int)", "run(int), a(void)"))
    region = intel.kernel("a", "100 * omp_get_num_threads()", "int omp_get_num_threads(void);")
    assert link(intel, main, region, "k.o", "h.o", "-o", "app") == ""
    assert intel.output() == "142"


def test_clangs_openmp_behind_intels_wrapper(intel):
    main = intel.compile("both", MAIN.replace("run(21)", "run(21) + a()").replace("run(int)", "run(int), a(void)"))
    region = intel.kernel("a", 100)
    runtime = [LLVM.parent / "lib" / name for name in ("libomptarget.so", "libomp.so")]
    folders = f"-Wl,-rpath,{INTEL / 'lib'}:{LLVM.parent / 'lib'}"
    line = ICPX, "-fsycl", NEW, main, "k-new.o", "h-new.o", *runtime, folders, "-o", "app"

    intel.run(*line, region, "-s")
    assert "with an empty table of entries" in intel.attempt("pylinkwrap", "verify", "app").out

    for linker in (), (f"--ld-path={shutil.which('ld.bfd')}",):
        assert intel.run(*line, region, f"-B{intel.shims}", *linker).err == ""
        assert intel.output() == "142"
        assert intel.verdict("app") == "ok"

    flags = "-fopenmp", "--offload-arch=gfx90a", "-nogpulib"
    for_a_gpu = intel.compile("gpu", "int a(void) {\n#pragma omp target\n;return 0; }", *flags)
    assert "Link with g++ or clang++" in intel.fails(*line, for_a_gpu, f"-B{intel.shims}")


def test_compressed_images_are_read(intel):
    check(intel, "k.o", "h.o", "-Wl,--device-compiler=--offload-compress")
    (image,) = intel.inspect()["images"]
    assert [kernel["demangled"] for kernel in image["kernels"]] == ["run::Fill"]


def test_the_devices_sanitizer_is_linked_in(intel):
    flags = "-Xarch_device", "-fsanitize=address"
    check(intel, helper(intel, "ks", KERNEL, *flags), helper(intel, "hs", HELPER, *flags))
