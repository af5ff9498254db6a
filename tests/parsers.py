"""Each of our parsers, driven as far as a link would drive it. Only a `LinkError` may come out."""

import contextlib

from pylinkwrap.binaries.finished import read_finished
from pylinkwrap.cmdline import ld, linkexe, options, response_files
from pylinkwrap.devices.table import parse_target, read_contents
from pylinkwrap.formats import (
    archive,
    bitcode_tables,
    bundle,
    device_names,
    fatbin,
    identify,
    ir_text,
    kernel_table,
    mangling,
    offload,
    ptx,
    response,
    script,
    shared_units,
    spirv,
)
from pylinkwrap.formats.binary import Extent, Place, decode
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.elf_edit import with_exported, with_local_groups_kept
from pylinkwrap.formats.elf_peek import peek_section_names
from pylinkwrap.formats.ir_graph import read_graph
from pylinkwrap.formats.ir_sharing import as_its_graph_says, with_previews, without_origin, without_paths
from pylinkwrap.incremental.calls import ALL, Calls
from pylinkwrap.incremental.parts import CannotDivide, divide
from pylinkwrap.incremental.program import File, Program
from pylinkwrap.jobs.failures import read_complaints
from pylinkwrap.linkers.elf_linker import Trace
from pylinkwrap.runtimes.table import stored_images


def read_object(view):
    peek_section_names(view)
    if reader := identify.open_object(view):
        reader.mentions(b"offload")
        assert reader.machine is not None and reader.container
        reader.linker_requests()
        reader.symbols()
        reader.entries()
        reader.mutable_variables()
        for section in reader.embedded(".llvm.offloading"):
            offload.read_offload_binaries(section.content)
        if (private := reader.private_names()) and isinstance(reader, ElfFile):
            with_exported(reader, private)
        if isinstance(reader, ElfFile):
            reader.symbol_outline()
            with_local_groups_kept(reader)
        if reader.is_bitcode:
            (reader.is_thin, reader.kernels(), bitcode_tables.llvm_version(view), bitcode_tables.for_full_lto(view))


def read_image(view):
    for triple in ("x86_64-linux", "amdgcn", "nvptx64", "spirv64", "powerpc64le"):
        read_contents(view, parse_target(triple, "gfx90a"))
    if identify.is_elf(view):
        file = ElfFile(view)
        (
            file.strong_imports(),
            list(file.dynamic_relocations()),
            file.dynamic_strings(1),
            file.has_entries(),
            file.defined_among({"first"}),
        )


def read_ir(view):
    text = bytes(view)
    modules = [
        without_paths(without_origin(part, {".static.1": ".static.0"}), "")[0]
        for part in text.split(b"; ModuleID")[-4:]
    ]
    graphs = list(map(read_graph, modules))
    program = Program([File(graph, "a.o", (0, str(at), "")) for at, graph in enumerate(graphs)])
    with contextlib.suppress(CannotDivide):
        divide(program, Calls(program, ALL), [""] * len(graphs))
    with_previews(as_its_graph_says(modules[0], graphs[0]), {"plain"})
    ir_text.without_metadata(ir_text.with_exported(ir_text.with_declared(text, {"plain"}), {"first"}))
    ir_text.with_names(text, {"first": "second"})


def read_messages(view):
    read_complaints(decode(view))
    place = Place("/", 8, 1, "/", "a.o")
    trace = Trace(decode(view).replace("\0", ""), [place])
    trace.loaded_at(place), trace.defined_at(place, ["main"])


def read_spirv(view):
    module = spirv.Spirv(view)
    module.symbols(), module.variables(), module.mutable_variables(), module.imported_by_kernels()
    offload.read_offload_binaries(view)


def read_finished_file(view):
    file = read_finished(view)
    file.entries_with_one_address()
    stored_images(file.sections_named)


def read_arguments(view):
    for syntax, dialect in ((response.GNU, ld), (response.WINDOWS, linkexe)):
        words = response.split(bytes(view).replace(b"\0", b" "), syntax)
        dialect.read("ld", words)
        options.take_options(
            [response_files.Argument(word, [word]) for word in words], dialect.takes_value, owns_mllvm=True
        )


PARSERS = {
    "object": read_object,
    "image": read_image,
    "finished": read_finished_file,
    "archive": lambda view: (list(archive.read_members(view)), archive.indexed_symbols(view)),
    "offload": offload.read_offload_binaries,
    "bundle": bundle.read_bundles,
    "fatbin": fatbin.read_fatbins,
    "table": kernel_table.read_kernel_tables,
    "ptx": lambda view: (ptx.Ptx(view).symbols(), ptx.Ptx(view).target, ptx.Ptx(view).mutable_variables()),
    "units": lambda view: shared_units.read_units(Extent.of_bytes(bytes(view))),
    "spirv": read_spirv,
    "ir": read_ir,
    "messages": read_messages,
    "device names": device_names.read_names,
    "script": lambda view: list(script.read_script(bytes(view))) + list(script.read_script(b" " * 70_000 + view)),
    "arguments": read_arguments,
    "name": lambda view: mangling.parse_name(decode(view)),
}
