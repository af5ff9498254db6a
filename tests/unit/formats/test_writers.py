"""lief, an independent reader, reads back what our ELF and COFF writers and editors produce."""

import lief
import pytest
from harness import LLVM

from pylinkwrap.formats import archive, elf_edit, elf_relocations
from pylinkwrap.formats.binary import ByteRange, read_file, write_ranges
from pylinkwrap.formats.coff_writer import write_coff
from pylinkwrap.formats.data_object import EXPORTED, HIDDEN, DataSection
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.elf_layout import packed_object
from pylinkwrap.formats.elf_references import move_in_object, refers_to_other_places
from pylinkwrap.formats.elf_writer import write_elf

BINDING, VISIBILITY = lief.ELF.Symbol.BINDING, lief.ELF.Symbol.VISIBILITY
CREL = "-Wa,--crel,--allow-experimental-crel"
SOURCE = """
extern int first, second, third;
static int private_value = 1;
__attribute__((visibility("hidden"))) int hidden_value = 2;
int public_value = 3;
__attribute__((section("pointers"))) int *table[] = {&first, &second, &third, &private_value};
__attribute__((section("blobs"), used)) static const char one[16] = "one", two[16] = "two";
const char *const *blobs_table = (const char *const[]){one, two};
"""


def compiled(project, *flags):
    project.write("edited.c", SOURCE)
    project.run(LLVM / "clang", "-c", "-g", *flags, "edited.c")
    return ElfFile(memoryview(bytes(read_file(str(project / "edited.o")))))


def read_back(project, content):
    (project / "result.o").write_bytes(content)
    return lief.ELF.parse(project / "result.o")


def symbols_named(parsed, name):
    return [symbol for symbol in parsed.symtab_symbols if symbol.name == name]


def relocations_of(parsed, section):
    """Return the offset, the symbol and the addend of each relocation that does something."""
    return [
        (relocation.address, relocation.symbol.name, relocation.addend)
        for relocation in parsed.relocations
        if relocation.section.name == section and relocation.info
    ]


def section_named(file, name):
    return next(section for section in file.sections if section.name == name)


def data_sections():
    table = DataSection("a_long_section_name", 16, writable=True)
    table.label("table", EXPORTED)
    table.add_words(7)
    table.label("inner", HIDDEN)
    table.add_pointer("external", 24)
    table.add_pointer("text")
    texts = DataSection(".rodata")
    texts.label("text")
    texts.add(b"hello\0")
    return [table, texts]


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_a_written_elf_object(project, machine):
    write_ranges(str(project / "data.o"), write_elf(machine, data_sections()))
    parsed = lief.ELF.parse(project / "data.o")

    assert parsed.header.machine_type.name.lower() == machine
    table = parsed.get_section("a_long_section_name")
    assert (table.alignment, table.size, bytes(table.content)[0]) == (16, 24, 7)
    assert bytes(parsed.get_section(".rodata").content) == b"hello\0"
    symbols = {each.name: (each.binding, each.visibility, each.value, each.shndx) for each in parsed.symtab_symbols}
    assert symbols["table"] == (BINDING.GLOBAL, VISIBILITY.DEFAULT, 0, 1)
    assert symbols["inner"] == (BINDING.GLOBAL, VISIBILITY.HIDDEN, 8, 1)
    assert symbols["text"] == (BINDING.LOCAL, VISIBILITY.DEFAULT, 0, 2)
    assert symbols["external"] == (BINDING.GLOBAL, VISIBILITY.DEFAULT, 0, 0)
    assert relocations_of(parsed, "a_long_section_name") == [(8, "external", 24), (16, "text", 0)]


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_a_written_coff_object(project, machine):
    write_ranges(str(project / "data.obj"), write_coff(machine, data_sections()))
    parsed = lief.COFF.parse(str(project / "data.obj"))

    assert parsed.header.machine.name == {"x86_64": "AMD64", "aarch64": "ARM64"}[machine]
    table, texts = parsed.sections
    assert table.coff_string.string == "a_long_section_name"
    assert bytes(table.content) == b"".join(word.to_bytes(8, "little") for word in (7, 24, 0))
    assert bytes(texts.content) == b"hello\0"
    assert [(each.name, each.value, each.section_idx, each.storage_class.name) for each in parsed.symbols] == [
        ("table", 0, 1, "EXTERNAL"),
        ("inner", 8, 1, "EXTERNAL"),
        ("text", 0, 2, "STATIC"),
        ("external", 0, 0, "EXTERNAL"),
    ]
    assert [(each.address, each.symbol.name) for each in table.relocations] == [(8, "external"), (16, "text")]


def test_exporting_symbols(project):
    parsed = read_back(project, elf_edit.with_exported(compiled(project), {"private_value", "hidden_value"}))
    local, exported = symbols_named(parsed, "private_value")
    assert (local.binding, exported.binding) == (BINDING.LOCAL, BINDING.GLOBAL)
    assert (local.shndx, local.value) == (exported.shndx, exported.value)
    assert symbols_named(parsed, "hidden_value")[0].visibility == VISIBILITY.DEFAULT


def test_adding_markers(project):
    file = compiled(project)
    pointers = section_named(file, "pointers")
    markers = [elf_edit.Marker("inside", pointers.number, 8), elf_edit.Marker("absolute", elf_edit.ABSOLUTE, 5)]
    parsed = read_back(project, elf_edit.with_markers(file, markers))

    (inside,), (absolute,) = symbols_named(parsed, "inside"), symbols_named(parsed, "absolute")
    assert (inside.section.name, inside.value) == ("pointers", 8)
    assert (inside.binding, inside.visibility) == (BINDING.WEAK, VISIBILITY.HIDDEN)
    assert (absolute.shndx, absolute.value) == (0xFFF1, 5)


def test_changing_references(project):
    parsed = read_back(project, elf_edit.with_references(compiled(project), {"second": "other"}, {"public_value"}))
    assert [name for _, name, _ in relocations_of(parsed, "pointers")[:3]] == ["first", "other", "third"]
    assert symbols_named(parsed, "public_value")[0].shndx == 0


def test_weakening_symbols(project):
    parsed = read_back(project, elf_edit.with_weak(compiled(project), {"first", "public_value"}))
    weak = {symbol.name for symbol in parsed.symtab_symbols if symbol.binding == BINDING.WEAK}
    assert weak == {"first", "public_value"}


def test_renaming_symbols_and_sections(project):
    file = compiled(project)
    edited = elf_edit.with_names(
        file, lambda name: name.replace("blobs", "renamed"), {section_named(file, "blobs"): b"longer" * 9}
    )
    parsed = read_back(project, edited)
    assert bytes(parsed.get_section("renamed").content) == b"longer" * 9
    assert (len(symbols_named(parsed, "renamed_table")), symbols_named(parsed, "blobs_table")) == (1, [])


def test_emptying_sections(project):
    file = compiled(project, "-fdebug-macro", "-include", "stdio.h")
    edited = elf_edit.with_sections_emptied(file, lambda name: "debug" in name)
    parsed = read_back(project, edited)

    assert len(edited) < len(file.view) / 2
    assert {section.size for section in parsed.sections if "empty" in section.name} == {0}
    assert bytes(parsed.get_section("blobs").content) == bytes(file.sections_named("blobs")[0])
    assert [name for _, name, _ in relocations_of(parsed, "pointers")[:3]] == ["first", "second", "third"]


@pytest.mark.parametrize("flags", [(), (CREL,)])
def test_clearing_relocations(project, flags):
    file = compiled(project, *flags)
    content = memoryview(bytearray(file.view))
    elf_edit.clear_relocations(content, file, [(section_named(file, "pointers"), range(8, 16))])

    (project / "cleared.o").write_bytes(content)
    listed = project.run(LLVM / "llvm-objdump", "-r", "cleared.o").out.partition("[pointers]")[2]
    rows = [line.split() for line in listed.splitlines() if "R_X86_64_64" in line]
    assert [(int(offset, 16), name) for offset, _, name in rows[:2]] == [(0, "first"), (16, "third")]
    if not flags:  # lief does not read CREL
        assert relocations_of(read_back(project, content), "pointers")[:2] == [(0, "first", 0), (16, "third", 0)]


@pytest.mark.parametrize("flags", [(), (CREL,)])
def test_shrinking_a_section(project, flags):
    file = compiled(project, *flags)
    content = memoryview(bytearray(file.view))
    section = section_named(file, "blobs")
    assert refers_to_other_places(file, section, {0}) and not refers_to_other_places(file, section, {0, 16})
    move_in_object(content, section, {0: range(4), 16: range(4, 8)})
    parsed = read_back(project, packed_object(ElfFile(content), {section: b"one\0two\0"}))

    assert bytes(parsed.get_section("blobs").content) == b"one\0two\0"
    assert [(each.value, each.size) for name in ("one", "two") for each in symbols_named(parsed, name)] == [
        (0, 4),
        (4, 4),
    ]
    listed = project.run(LLVM / "llvm-objdump", "-r", "result.o").out
    assert "blobs+0x4\n" in listed
    assert "blobs+0x10\n" not in listed


def test_keeping_local_groups(project):
    project.write("grouped.s", '.section .text.own,"axG",@progbits,own,comdat\nown: ret\n')
    project.run(LLVM / "clang", "-c", "grouped.s")
    file = ElfFile(read_file(str(project / "grouped.o")))
    parsed = read_back(project, elf_edit.with_local_groups_kept(file))
    assert bytes(parsed.get_section(".group").content) == bytes(4) + bytes(file.sections_named(".group")[0][4:])


def test_replacing_an_archive_member(project):
    file = compiled(project)
    project.write("after.c", "int after = 4;")
    project.run(LLVM / "clang", "-c", "after.c")
    project.run("ar", "rcs", "old.a", "edited.o", "after.o")
    whole = ByteRange.of_file(str(project / "old.a"))
    first, _ = archive.read_members(whole.view())
    longer = elf_edit.with_markers(file, [elf_edit.Marker("added", elf_edit.ABSOLUTE, 1)])
    write_ranges(str(project / "new.a"), archive.with_members_replaced(whole, {first.offset: longer}))

    assert "after in after.o" in project.run(LLVM / "llvm-nm", "--print-armap", "new.a").out
    (project / "edited.o").unlink()
    project.run("ar", "x", "new.a")
    assert symbols_named(lief.ELF.parse(project / "edited.o"), "added")


@pytest.mark.parametrize("table_type", elf_relocations.TABLE_TYPES)
def test_every_encoding_of_relocations_is_read_as_it_was_written(table_type):
    addends = (0, 0, 0) if table_type == elf_relocations.SHT_REL else (-64, 2**40, 63)
    rows = [(2**33, 1, 70_000, addends[0]), (8, 300, 2, addends[1]), (9, 300, 2, addends[2])]
    written = elf_relocations.write_table(table_type, rows)
    assert list(elf_relocations.read_table(table_type, memoryview(written))) == rows
