import pytest
from unit_values import entry, host_object, image, link_in

from pylinkwrap.formats import entries
from pylinkwrap.formats.binary import ObjectId
from pylinkwrap.formats.entries import Entry
from pylinkwrap.formats.object_file import COFF, ELF
from pylinkwrap.formats.stored import kernel_table
from pylinkwrap.linking.register.data import RegistrationData
from pylinkwrap.model.binding import bind_entries
from pylinkwrap.model.imported_code import ImportedCode
from pylinkwrap.model.registration import Registration
from pylinkwrap.model.selection import Selection


def content(section):
    return memoryview(b"".join(chunk for part in section.parts for chunk in part.chunks()))


def sections_for(tmp_path, container, device_name, layout=entries.CURRENT):
    wanted = [Entry("k", runtime="openmp", origin=ObjectId.named("a.o"))]
    selection = Selection([host_object("a.o", entry("k"))], [], layout)
    data = RegistrationData(container, Registration(selection, ImportedCode([], layout, 0), wanted), link_in(tmp_path))
    data.add_entry(Entry("made", runtime="openmp", origin=ObjectId.named("the command line")), defines_handle=True)
    data.add_runtime("openmp", bind_entries(wanted, [image([device_name])]), link_in(tmp_path))
    return {section.name: section for section in data.sections()}


def test_the_table_has_the_bound_name_and_its_descriptor(tmp_path):
    ((rows,),) = kernel_table.read_kernel_tables(content(sections_for(tmp_path, ELF, "_ZN1n1kEv")[".pylinkwrap"]))
    assert rows == (
        "openmp",
        "amdgcn-amd-amdhsa",
        "gfx90a",
        (("k", "_ZN1n1kEv", "_ZN1n1kEv.kd", True, False, False),),
        True,
    )


@pytest.mark.parametrize(
    ("layout", "section"),
    [
        (entries.CURRENT, "llvm_offload_entries"),
        (entries.LLVM_20, "omp_offloading_entries"),
        (entries.LLVM_19, "omp_offloading_entries"),
    ],
)
def test_a_created_entry_reads_back_in_each_layout(tmp_path, layout, section):
    table = sections_for(tmp_path, ELF, "k", layout)[section]
    pointers = {pointer.offset: pointer.symbol for pointer in table.pointers}
    (found,) = entries.read_entries(section, content(table), pointers.get)
    assert (found.layout, found.is_kernel, pointers[layout.address_offset]) == (layout, True, "made")


def test_windows_gets_markers_around_the_entries(tmp_path):
    sections = sections_for(tmp_path, COFF, "k")
    assert [sections[f"llvm_offload_entries$O{order}"].size for order in "AEZ"] == [56, 56, 56]
