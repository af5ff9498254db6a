"""The emulator itself: it computes what the host does, and faults where a GPU would go wrong."""

import signal
from pathlib import Path

import lief
import pytest
from emulator_harness import ARCHS, DEVICE_LIBRARIES, hip_object, link_hip
from gpu_harness import images

INTEGERS = (Path(__file__).parent / "integers.hip").read_text()
HUNGRY = """
__global__ void hungry(int *values) {
  __shared__ volatile int lds[64];
  volatile int scratch[64];
  lds[*values] = scratch[*values] = 5;
  asm volatile("v_mov_b32 v40, 0\\ns_mov_b32 s60, 0" ::: "v40", "s60");
  *values = lds[*values] + scratch[*values];
}
int main() {
  int *values = mapped<int>(1);
  *values = 60;
  hungry<<<1, 1>>>(values);
  finish();
  printf("%d\\n", *values);
}
"""
ONE_STATEMENT = """
__global__ void kernel(int *nowhere) { STATEMENT; }
int main() { kernel<<<1, 1>>>((int *)8); finish(); }
"""
LDS_SIZE, SCRATCH_SIZE, RESOURCES = 0, 4, 48  # in a descriptor
IN_THE_NOTE = {LDS_SIZE: b".group_segment_fixed_size\xcd", SCRATCH_SIZE: b".private_segment_fixed_size\xcd"}


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize(("level", "threads"), [("-O2", 70), ("-O0", 6)])  # a full wave and a part; -O0 is slow
def test_integer_kernels_give_the_hosts_results(project, emulator, arch, level, threads):
    compiled = hip_object(project, "integers", INTEGERS, level, f"-DTHREADS={threads}", arch=arch)
    link_hip(project, compiled, f"--device-compiler={level}")
    assert emulator.output(project, arch=arch) == f"{2 * threads * 16} compared"


@pytest.mark.parametrize("arch", ARCHS)
def test_shuffles(project, emulator, arch):
    link_hip(project, hip_object(project, "shuffles", (Path(__file__).parent / "shuffles.hip").read_text(), arch=arch))
    assert emulator.output(project, arch=arch) == "0 wrong"


@pytest.mark.parametrize("arch", ARCHS)
def test_division_remainders_and_square_roots(project, emulator, arch):
    compiled = hip_object(project, "floats", (Path(__file__).parent / "floats.hip").read_text(), arch=arch)
    link_hip(project, compiled, f"--rocm-path={DEVICE_LIBRARIES}", "-lm")
    assert emulator.output(project, arch=arch) == "0 0 wrong"


def assert_faults(result, *words):
    assert result.status == -signal.SIGABRT and "GPU fault" in result.err, result
    assert [word for word in words if word not in result.err] == []


def edit_descriptor(project, offset, edit):
    (image,) = images(project)
    binary = lief.ELF.parse(image)
    symbol = binary.get_dynamic_symbol("_Z6hungryPi.kd")
    program = bytearray((project / "app").read_bytes())
    at = program.index(image) + binary.virtual_address_to_offset(symbol.value) + offset
    value = edit(int.from_bytes(program[at : at + 4], "little"))
    program[at : at + 4] = value.to_bytes(4, "little")
    if offset in IN_THE_NOTE:  # HIP reads this copy
        at = program.index(IN_THE_NOTE[offset]) + len(IN_THE_NOTE[offset])
        program[at : at + 2] = value.to_bytes(2, "big")
    (project / "app").write_bytes(program)


@pytest.mark.parametrize(
    ("offset", "edit", "message"),
    [
        (LDS_SIZE, lambda size: 128, "LDS address 0xf0 is beyond the kernel's 128 bytes"),
        (SCRATCH_SIZE, lambda size: 128, "is beyond the kernel's 128 bytes"),
        (RESOURCES, lambda word: word - 2, "register v40 is beyond the kernel's 32"),
        (RESOURCES, lambda word: word & ~(15 << 6) | 3 << 6, "register s60 is beyond the kernel's 32"),
    ],
    ids=["LDS", "scratch", "vector registers", "scalar registers"],
)
def test_a_descriptor_that_asks_for_too_little(project, emulator, offset, edit, message):
    link_hip(project, hip_object(project, "hungry", HUNGRY))
    assert emulator.output(project) == "10"
    edit_descriptor(project, offset, edit)
    assert_faults(emulator.attempt(project), message)


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ('asm volatile("v_cubeid_f32 v0, v0, v0, v0")', ["does not know", "v_cubeid_f32 v0, v0, v0, v0"]),
        ('asm volatile("v_add_f32_e64 v0, v0, v0 mul:2")', ["does not know", "mul:2"]),
        ("*nowhere = 1", ["write to the unmapped address 0x8", "global_store_dword"]),
        ("__builtin_trap()", ["trapped"]),
    ],
)
def test_what_cannot_be_carried_out_aborts_with_its_text(project, emulator, statement, words):
    link_hip(project, hip_object(project, "k", ONE_STATEMENT.replace("STATEMENT", statement)))
    assert_faults(emulator.attempt(project), *words)
