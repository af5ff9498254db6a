"""The NVIDIA emulator itself: it computes what the host does, and faults where a link has gone wrong."""

import signal
import struct
from pathlib import Path

import lief
import pytest
from gpu_harness import images
from harness import CUDA
from nvidia_harness import NvidiaGpu, clang_cuda

HERE = Path(__file__).parent
HUNGRY = """
__device__ int counter;
__device__ __noinline__ int hungry(int at) {
  __shared__ volatile int room[64];
  volatile int stack[64];
  room[at] = stack[at] = 5;
  return room[at] + stack[at] + counter;
}
__global__ void kernel(int *values) {
  *values = hungry(*values);
  if (*values == 11) asm volatile("pmevent 1;");
  if (*values == 12) __trap();
  if (*values == 13) *(int *)8 = 1;
}
int main(int count, char **) {
  int *values = mapped<int>(1), added = count - 1;
  *values = 60;
  check(cudaMemcpyToSymbol(counter, &added, 4));
  kernel<<<1, 1>>>(values);
  finish();
  printf("%d", *values);
}
"""


@pytest.fixture(scope="module")
def emulated(tmp_path_factory):
    return NvidiaGpu(tmp_path_factory.mktemp("emulated"), is_real=False)


def link(project, *objects):
    project.run("pylinkwrap", f"--cuda-path={CUDA}", *objects, "-lstdc++", "-lm", "-o", "app")


@pytest.mark.parametrize(("level", "threads"), [("-O2", 70), ("-O0", 6)])
def test_integer_kernels_give_the_hosts_results(project, nvidia, level, threads):
    source = (HERE / "integers.hip").read_text()
    link(project, clang_cuda(project, "integers", source, nvidia.arch, level, f"-DTHREADS={threads}"))
    assert nvidia.output(project) == f"{2 * threads * 16} compared"


def test_floats_shuffles_votes_and_a_lock(project, nvidia, toolkit):
    link(project, toolkit.compile(project, "warps", (HERE / "warps.cu").read_text(), f"-arch={nvidia.arch}"))
    assert nvidia.output(project) == "1120 compared"


@pytest.fixture(scope="module")
def hungry(shared_project, emulated):
    link(shared_project, clang_cuda(shared_project, "hungry", HUNGRY, emulated.arch))
    assert emulated.output(shared_project) == "10"
    return (shared_project / "app").read_bytes(), images(shared_project)[0]


def with_attribute(cubin, attribute, value):
    """In .nv.info, for the kernel."""
    binary = lief.ELF.parse(cubin)
    number = [symbol.name for symbol in binary.symtab_symbols].index("_Z6kernelPi")
    at = cubin.index(struct.pack("<BBHI", 4, attribute, 8, number), binary.get_section(".nv.info").offset) + 8
    return cubin[:at] + struct.pack("<I", value) + cubin[at + 4 :]


def with_less_shared_memory(cubin):
    binary = lief.ELF.parse(cubin)
    number = [section.name for section in binary.sections].index(".nv.shared._Z6kernelPi")
    at = binary.header.section_header_offset + 64 * number + 32
    return cubin[:at] + struct.pack("<Q", 128) + cubin[at + 8 :]


def with_an_undefined_function(cubin):
    binary = lief.ELF.parse(cubin)
    number = [symbol.name for symbol in binary.symtab_symbols].index("_Z6hungryi")
    at = binary.get_section(".symtab").offset + 24 * number + 6
    return cubin[:at] + bytes(2) + cubin[at + 2 :]


def assert_faults(result, *words):
    assert result.status == -signal.SIGABRT and "GPU fault" in result.err, result
    assert [word for word in words if word not in result.err] == []


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda cubin: with_attribute(cubin, 0x2F, 8), "is beyond the kernel's 8"),
        (lambda cubin: with_attribute(cubin, 0x12, 8), "bytes is beyond the kernel's 8"),
        (with_less_shared_memory, "shared memory address 0xf0 is beyond the kernel's 128 bytes"),
        (with_an_undefined_function, "a relocation against _Z6hungryi is unresolved"),
    ],
    ids=["registers", "stack", "shared memory", "relocation"],
)
def test_an_image_that_a_link_got_wrong(project, emulated, hungry, edit, message):
    program, cubin = hungry
    project.write("app", program.replace(cubin, edit(cubin)), executable=True)
    assert_faults(emulated.attempt(project), message)


@pytest.mark.parametrize(
    ("count", "words"),
    [(1, ["does not know this instruction: ", "PMTRIG"]), (2, ["trapped"]), (3, ["unmapped address 0x8"])],
)
def test_what_cannot_be_carried_out_aborts_with_its_text(project, emulated, hungry, count, words):
    project.write("app", hungry[0], executable=True)
    assert_faults(emulated.attempt(project, "./app", *["x"] * count), *words)
