"""Links that have to edit an object's bitcode."""

from emulator_harness import HIP_RUNTIME, hip_object
from gpu_harness import images
from harness import VERSION, need
from sharing_harness import Modules, printing


def test_a_program_replaces_a_constructor_and_a_destructor_from_a_librarys_archive(project, emulator):
    """clang emits each of the two as a function and an alias."""
    modules = Modules(project, emulator, "hip")
    box = "struct Box { int *out; __device__ Box(int *); __device__ ~Box(); };"
    members = "__device__ Box::Box(int *p) : out(p) {{ *out = {0}; }} __device__ Box::~Box() {{ *out *= {0}; }}"
    use = "static __device__ int boxed() { int value; { Box box(&value); } return value; }"

    archive = project.archive("libbox.a", modules.compile("box", box + members.format(2)))
    whole_archive = "-Wl,--whole-archive", archive, "-Wl,--no-whole-archive"
    modules.library("base", box + use + "KERNEL(in_base, boxed())", *whole_archive)
    modules.program(box + members.format(3) + use + "KERNEL(own, boxed())" + printing("own()", "in_base()"), "-lbase")
    assert modules.output() == "9 9"


def test_gc_kernels_does_not_reuse_the_bitcode_that_another_llvm_wrote(project):
    need("clang-19", "ld.lld-19")
    source = """__global__ void launched() {} __global__ void forgotten() {}
    int main() { launched<<<1, 1>>>(); }"""
    code = hip_object(project, "main", source, "-ffunction-sections", "-fdata-sections", clang="clang-19")
    project.env["PYLINKWRAP_CACHE_DIR"] = str(project / "cache")

    def link(llvm, output, **variables):
        options = f"-Wl,--gc-kernels,--toolchain=llvm-{llvm}"
        project.run("pylinkwrap", options, code, *HIP_RUNTIME, "-o", output, env=variables)
        return images(project, output)

    link(VERSION, "newer")
    assert link(19, "warm") == link(19, "reference", PYLINKWRAP_CACHE="off")
    assert b"forgotten" not in bytes(images(project, "warm")[0])
