"""Our object readers, held against lief and LLVM's own tools."""

import lief
import pytest
from harness import LLVM
from windows_harness import kernel

from pylinkwrap.formats import offload
from pylinkwrap.formats.binary import read_file, write_ranges
from pylinkwrap.formats.coff_writer import write_coff
from pylinkwrap.formats.data_object import EXPORTED, DataSection
from pylinkwrap.formats.elf_writer import write_elf
from pylinkwrap.formats.entries import CURRENT, LLVM_19
from pylinkwrap.formats.identify import open_object

DECLARATIONS = (
    "long counter = 1; __attribute__((weak)) int soft(void) { return 0; } int elsewhere(void); static int own;"
)


def ours(project, name):
    return open_object(read_file(str(project / name)))


@pytest.mark.parametrize("flags", [(), ("-O2", "-g", "-ffunction-sections", "-fdata-sections")])
def test_elf_against_lief(project, flags):
    name = project.kernel("k", "counter + soft() + elsewhere() + own", DECLARATIONS, *flags)
    reader, reference = ours(project, name), lief.ELF.parse(project / name)
    assert [(s.name, s.offset, s.size) for s in reader.sections] == [
        (s.name, s.offset, s.size) for s in reference.sections
    ]
    assert [(s.name, s.value, s.size) for s in reader.symbol_table() if s.type != 3] == [
        (s.name, s.value, s.size) for s in reference.symtab_symbols if s.type != lief.ELF.Symbol.TYPE.SECTION
    ]
    relocations = [(section.name, row[0], row[3]) for section in reader.sections for row in reader.relocations(section)]
    assert sorted(relocations) == sorted(
        (each.section.name, each.address, each.addend) for each in reference.relocations
    )


def test_coff_against_lief(project):
    name = kernel(project, "k", body="counter + elsewhere()", declarations=DECLARATIONS)
    reader, reference = ours(project, name), lief.COFF.parse(str(project / name))
    assert reader.section_names(b"") == [s.coff_string.string if s.coff_string else s.name for s in reference.sections]
    public = (lief.COFF.Symbol.STORAGE_CLASS.EXTERNAL, lief.COFF.Symbol.STORAGE_CLASS.WEAK_EXTERNAL)
    assert [s.name for s in reader.symbols()] == [s.name for s in reference.symbols if s.storage_class in public]


@pytest.mark.parametrize("clang", ["clang-22", "clang-19"])
@pytest.mark.parametrize("flag", ["-flto=full", "-flto=thin", "-emit-llvm"])
def test_bitcode_says_what_the_compiled_object_says(project, flag, clang):
    def summary(*flags):
        reader = ours(project, project.kernel("k", "counter + soft() + elsewhere()", DECLARATIONS, *flags, clang=clang))
        (image,) = offload.read_offload_binaries(reader.embedded(".llvm.offloading")[0].content)
        symbols = {(s.name, s.defined, s.weak) for s in reader.symbols() if not s.name.startswith(("llvm.", "_GLOBAL"))}
        return reader.entries(), symbols, (image.kind_number, image.triple), reader.machine

    layout = LLVM_19 if clang == "clang-19" else CURRENT
    entries, *_ = compiled = summary()
    assert summary(flag) == compiled
    assert sorted((each.size, each.layout) for each in entries) == [(0, layout), (8, layout)]


def test_compact_relocations_equal_plain_ones(project):
    def relocations(*flags):
        reader = ours(project, project.kernel("k", "counter + elsewhere()", DECLARATIONS, "-g", *flags))
        return {section.name: rows for section in reader.sections if (rows := list(reader.relocations(section)))}

    assert relocations("-Wa,--crel,--allow-experimental-crel") == relocations()


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
@pytest.mark.parametrize("write", [write_elf, write_coff])
@pytest.mark.parametrize("count", [2, 70_000])
def test_written_objects_are_read_by_llvm(project, write, machine, count):
    section = DataSection("a_long_section_name", writable=True)
    section.label("handle", EXPORTED)
    for _ in range(count):
        section.add_pointer("external")
    write_ranges(str(project / "data.o"), write(machine, [section]))
    assert [line.split()[-2:] for line in project.run(LLVM / "llvm-nm", "data.o").out.splitlines()] == [
        ["U", "external"],
        ["D", "handle"],
    ]
    assert project.run(LLVM / "llvm-objdump", "-r", "data.o").out.count("64  ") >= count
