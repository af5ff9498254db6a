"""If it links, it launches: the checks of the output, and registration as the real runtime needs it."""

import pytest
from gpu_harness import AMDGPU, hip, images, recorder
from harness import CLANG, CPU, CUDA, LINKERS, LLVM, OFFLOAD, VERSION, kernel_source, need

pytestmark = pytest.mark.any_llvm


GLOBAL_ONLY = "int g = 7; int f(void) { return g; }"
PRINTS_ITS_IMAGES = """
int printf(const char *, ...);
struct image { const unsigned char *start, *end; void *entries[2]; };
struct all { int count; struct image *images; };
void __tgt_register_lib(struct all *all) {
  for (int i = 0; i < all->count; i++) {
    const unsigned char *elf = all->images[i].start;
    printf("%d ", elf[18] == 190 && elf[8] >= 8 ? elf[49] : elf[48]); /* the processor, from the flags */
  }
}
void __tgt_unregister_lib(void *all) {}
int main(void) {}
"""


def test_entries_from_an_input_that_we_cannot_read(project):
    main, a, _ = project.two_kernels()
    project.run(CLANG, *OFFLOAD, "-fPIC", "-fno-addrsig", "-S", "b.c")
    line = ("pylinkwrap", f"--linker-path=clang-{VERSION}", main, a, "b.s", "-o", "app")
    message = project.fails(*line)
    assert "could not read" in message and "the target region in b," in message
    assert not (project / "app").exists()
    assert "warning" in project.run(*line, "--missing-kernels=warn").err
    assert "missing from every device image" in project.attempt("pylinkwrap", "verify", "app").out


def test_entries_that_a_script_discards(project):
    main, a, b = project.two_kernels()
    project.write("drop.ld", "SECTIONS { /DISCARD/ : { *b.o(llvm_offload_entries) } } INSERT AFTER .bss;")
    said = project.run(*project.clang(main, a, b, "-Wl,-T,drop.ld", "-o", "app")).err
    assert "dropped the entries of 1 kernels" in said and "of b.o" in said


def test_entries_that_we_cannot_see_in_the_output_are_not_called_lost(project):
    inputs = project.two_kernels()
    project.link("-fuse-ld=lld", "-Wl,--pack-dyn-relocs=android", *inputs)
    table = "__start_llvm_offload_entries = .; KEEP(*(llvm_offload_entries)) __stop_llvm_offload_entries = .;"
    project.write("own.ld", f"SECTIONS {{ .tables : ALIGN(8) {{ {table} }} }} INSERT AFTER .data;")
    project.link("-Wl,-T,own.ld", *inputs)
    assert project.output() == "21"


@pytest.mark.parametrize("linker", ["bfd", "lld"])
@pytest.mark.parametrize("how", ["-static", "-static-pie"])
def test_static_programs(project, linker, how):
    start = (CLANG, f"-B{project.shims}", f"-fuse-ld={linker}", how)
    assert not project.run(*start, project.main("f"), project.device_function("f", GLOBAL_ONLY), "-o", "app").err
    assert project.output() == "7"
    project.run("pylinkwrap", "verify", "app")
    message = project.fails(*start, *project.two_kernels(), "-o", "app")
    assert "is linked statically" in message and "of a.o" in message and "__tgt_register_lib" in message


def test_a_static_program_that_names_the_shared_runtime(project):
    runtime = ("-Wl,-Bdynamic", LLVM / "../lib/libomptarget.so", "-Wl,-Bstatic")
    line = project.raw_line("-static", *project.two_kernels(), *runtime, "-o", "app")
    assert "cannot start" in project.fails("pylinkwrap", "--linker-path=ld.lld", *line)
    project.run("pylinkwrap", "--linker-path=ld.lld", "--missing-kernels=ignore", *line)
    assert "cannot start" in project.attempt("pylinkwrap", "verify", "app").out


def test_a_static_program_with_a_static_runtime(project):
    need(CUDA)
    kernel = project.write("k.ptx", ".version 8.0\n.target sm_80\n.address_size 64\n.visible .entry k() { ret; }\n")
    runtime = project.compile("runtime", PRINTS_ITS_IMAGES)
    project.run(
        "pylinkwrap", "-static", runtime, f"--device-input=nvptx64-nvidia-cuda={kernel}", "--kernel=k", "-o", "app"
    )
    assert project.output() == "80"


@pytest.mark.parametrize("triple", [AMDGPU, CPU])
def test_a_linked_image_with_an_undefined_symbol(project, triple):
    attributes = "amdgpu_kernel, " if triple == AMDGPU else ""
    source = (
        f'int absent(void); __attribute__(({attributes}visibility("protected"))) void k(int *p) {{ *p = absent(); }}'
    )
    flags = ("-mcpu=gfx90a", "-nogpulib", "-fvisibility=default") if triple == AMDGPU else ()
    project.run(LLVM / "ld.lld", "-shared", project.compile("k", source, f"--target={triple}", *flags), "-o", "k.elf")
    main = project.compile("main", "int main(void) {}")
    line = ("pylinkwrap", main, f"--device-input={triple}=k.elf", "--kernel=k", "-o", "app")
    assert "undefined symbols:\n  absent" in project.fails(*line)
    project.run(*line, "--missing-kernels=warn")
    verdict = project.attempt("pylinkwrap", "verify", "app")
    assert verdict.status == 1 and "absent" in verdict.out


def test_a_linked_cpu_image_may_use_the_programs_libraries(project):
    source = 'int puts(const char *); void k(void) { puts("k"); }'
    project.run(LLVM / "ld.lld", "-shared", project.compile("k", source), "-o", "k.so")
    main = project.compile("main", "int main(void) {}")
    assert not project.run("pylinkwrap", main, f"--device-input={CPU}=k.so", "--kernel=k", "-o", "app").err
    project.run("pylinkwrap", "verify", "app")


def test_a_library_that_was_linked_without_a_wrapper(project):
    main, a, b = project.two_kernels()
    project.run(CLANG, "-shared", "-fopenmp", b, "-o", "libb.so")
    assert "libb.so has 1 openmp entry" in project.link_error(main, a, "-L.", "-lb")
    project.link(project.main("a"), a, "-L.", "-Wl,--as-needed", "-lb")
    plain = (CLANG, f"-B{project.shims}", project.main("b"), "-L.", "-lb", "-Wl,--allow-shlib-undefined")
    assert "warning: ./libb.so has 1 openmp entry" in project.run(*plain, "-o", "app").err
    verdict = project.attempt("pylinkwrap", "verify", "app")
    assert verdict.status == 1 and "libb.so has 1 openmp entry" in verdict.out


@pytest.mark.parametrize("way", ["shims", "behind LLVM's wrapper", "-r"])
def test_hip_entries_ahead_of_openmp_ones(project, way):
    _, a, b = project.two_kernels()
    inputs = (hip(project, "h", "__global__ void h() {} __device__ int counter;"), a, b)
    rest = (project.compile("main", 'int printf(const char *, ...), a(void); int main() { printf("%d", a()); }'),)
    rest += (*recorder(project), "-Wl,--allow-shlib-undefined")
    runtime = LLVM / "../lib/libomptarget.so"  # ahead of the recorder's
    if way == "shims":
        project.link(*inputs, runtime, *rest)
    elif way == "-r":
        project.link(project.link("-r", *inputs, output="part.o"), runtime, *rest)
    else:
        project.run(CLANG, *OFFLOAD, "--ld-path=ld.pylinkwrap", *inputs, runtime, *rest, "-o", "app")
    assert "1" in project.output().replace("1hip", "1\nhip").split("\n")
    project.run("pylinkwrap", "verify", "app")


def test_verify_sees_the_shifted_entries_of_llvms_wrapper(project):
    main, a, b = project.two_kernels()
    project.run(CLANG, *OFFLOAD, hip(project, "h", "__global__ void h() {}"), main, a, b, *recorder(project))
    assert "will therefore run the wrong kernels" in project.attempt("pylinkwrap", "verify", "a.out").out


@pytest.mark.parametrize(
    ("clang", "archs", "order"),
    [
        (CLANG, "sm_80,sm_89,sm_86", "89 86 80"),
        (CLANG, "gfx11-generic,gfx1100", "65 84"),
        ("clang-19", "sm_80,sm_89,sm_86", "80 86 89"),  # its runtime takes the last that fits
    ],
)
def test_the_most_specific_image_wins(project, clang, archs, order):
    need(CUDA, clang)
    flags = (
        "-fopenmp",
        f"--offload-arch={archs}",
        "-nogpulib",
        "-nogpuinc",
        f"--cuda-path={CUDA}",
        "-foffload-lto",
        "-w",
    )
    source = "#pragma omp begin declare target\nint g = 1;\n#pragma omp end declare target\n"
    fat = project.compile("g", source, *flags, "--cuda-feature=+ptx80", clang=clang)
    project.run("pylinkwrap", fat, project.compile("runtime", PRINTS_ITS_IMAGES), "-o", "app")
    assert project.output() == order


def test_cpu_objects_for_different_processors_give_one_image(project):
    a, b = project.kernel("a", "f()", "int f(void);", "-march=x86-64"), project.kernel("b", 20, "", "-march=x86-64-v2")
    f = project.device_function("f", "int f(void) { return 1; }", "-march=nehalem")
    project.link(project.main("a", "b"), a, b, project.archive("libf.a", f))
    assert project.output() == "21" and len(project.inspect()["images"]) == 1


def test_a_managed_variable_gets_cudas_own_arguments(project):
    need(CUDA)
    project.write(
        "k.ptx", ".version 8.0\n.target sm_80\n.address_size 64\n.visible .global .attribute(.managed) .b8 m[40];"
    )
    source = """static char initial[40], *pointer;
    __attribute__((section("llvm_offload_entries"), used, aligned(8))) struct {
      long zero; short version, kind; int flags; void *address; const char *name; long size, data; void *aux;
    } entry = {0, 1, 2, 1, initial, "m", 40, 8, &pointer};
    int main(void) {}"""
    project.run(
        "pylinkwrap", project.compile("m", source), "--device-input=nvptx64=k.ptx", *recorder(project), "-o", "app"
    )
    assert "cuda managed m m 0 40 0 0\ncuda end 1\ncuda init 1" in project.output()


def test_same_named_kernels_are_found_in_any_target(project):
    source = kernel_source("scaled", "FACTOR").replace("int scaled", "static int scaled")
    project.write("k.c", source + "int NAME(void) { return scaled(); }")
    for name, factor in (("a", 1), ("b", 20)):
        project.run(CLANG, *OFFLOAD, "-fPIC", "-c", "k.c", f"-DNAME={name}", f"-DFACTOR={factor}", "-o", f"{name}.o")
    gpu = hip(project, "h", "__global__ void h() {}")
    said = project.run("pylinkwrap", "-shared", "a.o", "b.o", gpu, "-o", "libk.so").err
    assert said.count("a.o and b.o have different kernels under one name") == 1


@pytest.mark.parametrize("arch", ["gfx90a", "sm_80"])
@pytest.mark.parametrize("factor", [1, 20])
def test_same_named_kernels_for_a_gpu(project, arch, factor):
    need(CUDA)
    project.write(
        "k.c",
        kernel_source("scaled", "FACTOR").replace("int scaled", "static int scaled")
        + "int NAME(void) { return scaled(); }",
    )
    flags = ("-fopenmp", f"--offload-arch={arch}", "-nogpulib", "-nogpuinc", f"--cuda-path={CUDA}", "-w", "-fPIC", "-c")
    for name, value in (("a", 1), ("b", factor)):
        project.run(CLANG, *flags, "k.c", f"-DNAME={name}", f"-DFACTOR={value}", "-o", f"{name}.o")
    stubs = "int __kmpc_target_init(void *a, void *b) { return -1; } void __kmpc_target_deinit(void) {}"
    project.write("runtime.c", f"#pragma omp begin declare target\n{stubs}\n#pragma omp end declare target\n")
    project.run(CLANG, *flags, "runtime.c")
    status, _, said = project.attempt("pylinkwrap", "-shared", "a.o", "b.o", "runtime.o", "-o", "libk.so")
    assert (status, "have different kernels under one name" in said) == (0, factor != 1)
    assert len(project.inspect("libk.so")["images"][0]["kernels"]) == (1 if factor == 1 else 2)


@pytest.mark.parametrize("suffix", ["", "a", "f"])
def test_a_cubin_keeps_the_suffix_of_its_processor(project, suffix):
    need(CUDA)
    project.write("k.ptx", f".version 8.8\n.target sm_100{suffix}\n.address_size 64\n.visible .entry k() {{ ret; }}\n")
    project.run(CUDA / "bin/ptxas", "-c", "-arch", f"sm_100{suffix}", "k.ptx", "-o", "k.cubin")
    project.run("pylinkwrap", "-shared", "--device-input=nvptx64=k.cubin", "--kernel=k", "-o", "app")
    assert [image["arch"] for image in project.inspect()["images"]] == [f"sm_100{suffix}"]


def test_override_images_need_no_device_code(project):
    main, a = project.main("a"), project.kernel("a", 7)
    (image,) = images(project, project.link(main, a, output="first"))
    project.write("image.so", image)
    project.run(LLVM / "llvm-objcopy", "--remove-section=.llvm.offloading", a)
    project.link(main, a, "-Wl,--override-image=openmp=image.so")
    assert project.output() == "7"
    assert "a.o: it is unusable as an image" in project.link_error(main, a, "-Wl,--override-image=openmp=a.o")


@pytest.mark.parametrize("linker", LINKERS)
def test_a_very_large_image_does_not_part_code_from_its_data(project, linker):
    """With the limit lowered; the real one takes gigabytes of disk."""
    script = "import pylinkwrap.linking.register.objects as o, pylinkwrap.main as m; o.LARGE_SECTION = 1000; m.main()"
    throwing = 'extern "C" int c() { try { throw 300; } catch (int value) { return value; } }'
    _, *kernels = project.two_kernels()
    inputs = project.main("a", "b", "c"), *kernels, project.compile("c", throwing, suffix=".cc"), "-lstdc++"
    project.run("python", "-c", script, f"--linker-path=ld.{linker}", *project.raw_line(*inputs, "-o", "app"))
    assert project.output() == "321"
    rows = [row.partition("]")[2].split() for row in project.run(LLVM / "llvm-readelf", "-S", "app").out.splitlines()]
    addresses = {row[0]: int(row[2], 16) for row in rows if row and row[0] in (".text", ".bss", ".llvm.offloading")}
    assert not addresses[".text"] < addresses[".llvm.offloading"] < addresses[".bss"]
    project.run("pylinkwrap", "verify", "app")


def test_an_unreadable_library_hides_no_other_finding(project):
    project.run(CLANG, "-shared", project.kernel("b", 20), "-o", "libb.so")
    project.link("-shared", project.kernel("a", 1), "-Wl,--export-device-code", output="liba.so")
    project.write("liba.so", (project / "liba.so").read_bytes().replace(b"PLWSHARE\1", b"PLWSHARE\7"))
    line = project.main("a", "b"), "./liba.so", "./libb.so", "-Wl,--allow-shlib-undefined"
    said = project.run("pylinkwrap", *line, "-o", "app").err
    assert "libb.so has 1 openmp entry" in said and "liba.so: its shared device code has version 7" in said
