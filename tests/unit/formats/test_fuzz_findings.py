"""Damage that the fuzzer has shown to matter."""

import pytest
from gpu_harness import CALLEE, hip, images

from pylinkwrap.errors import FormatError
from pylinkwrap.formats import amdgpu_metadata, elf_edit
from pylinkwrap.formats.binary import read_file
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.elf_symbols import SYMBOL
from pylinkwrap.formats.host_calls import Signature
from pylinkwrap.formats.object_calls import ElfObjectCode
from pylinkwrap.formats.stored.rust_records import read_records
from pylinkwrap.incremental import amdgpu_assembly


def test_an_object_without_symbols_cannot_be_edited(project):
    project.run("strip", project.compile("a", "int value;"))
    with pytest.raises(FormatError, match="one symbol table"):
        elf_edit.with_weak(ElfFile(read_file(str(project / "a.o"))), {"value"})


def test_a_note_whose_key_is_no_text(project):
    (image,) = images(project, hip(project, "a", CALLEE, "-fno-gpu-rdc"))
    file = ElfFile(memoryview(image.replace(b"\xaeamdhsa.kernels", b"\x01amdhsa.kernels")))
    assert amdgpu_metadata.why_notes_clash(file) == "a note is damaged"
    with pytest.raises(FormatError, match="damaged"):
        amdgpu_metadata.with_kernels_renamed(file.sections_named(".note")[0], {})


@pytest.mark.parametrize("lost", [b".end_amdhsa_kernel", b".max_flat_workgroup_size"])
def test_assembly_that_describes_half_a_kernel(project, lost):
    text = (project / hip(project, "a", CALLEE, "-fno-gpu-rdc", "--offload-device-only", "-S")).read_bytes()
    demands = {"_Z6secondPi": amdgpu_assembly.KernelResources(amdgpu_assembly.ResourceUsage(1, 0, 1, 0), False, False)}
    with pytest.raises(FormatError, match="does not describe all"):
        amdgpu_assembly.with_kernel_resources(text.replace(lost, b".other"), demands)


def test_a_rust_record_that_ends_within_a_parameter(project):
    text = "\\037".join(("1", "kernel", "1", "2", "fill", "value", "u32", ""))
    source = f'int target; __attribute__((section("pylinkwrap_rust"))) void *record[] = {{"{text}", &target}};'
    with pytest.raises(FormatError, match="damaged"):
        read_records(ElfFile(read_file(str(project / project.compile("a", source)))))


def registered_names(file):
    return [call.name for call in ElfObjectCode(file).calls_to({"__hipRegisterFunction": Signature(name=3)})]


def test_a_registered_name_that_lies_far_outside_its_section(project):
    whole = hip(project, "a", CALLEE, "-fno-gpu-rdc", "--no-offload-new-driver")
    data = bytearray((project / whole).read_bytes())
    file = ElfFile(memoryview(bytes(data)))
    assert registered_names(file) == ["_Z6secondPi"]
    (table,) = (section for section in file.sections if section.name == ".symtab")
    for row in range(table.offset, table.offset + table.size, SYMBOL.size):
        data[row + 8 : row + 16] = b"\xff" * 8  # the symbol's value
    assert "_Z6secondPi" not in registered_names(ElfFile(memoryview(data)))
