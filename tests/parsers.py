"""Each of our parsers, driven as far as a link would drive it. Only a `LinkError` may come out."""

import contextlib
import tempfile
from pathlib import Path

import pylinkwrap
from pylinkwrap.devices.table import parse_target, read_contents
from pylinkwrap.errors import LinkError
from pylinkwrap.formats import (
    amdgpu_metadata,
    archive,
    bitcode_tables,
    bundle,
    cubin,
    elf_edit,
    elf_layout,
    elf_references,
    fatbin,
    identify,
    intel_sections,
    line_tables,
    object_calls,
    offload,
    ptx,
    response,
    script,
    spirv,
    tile_ir,
    x86_calls,
)
from pylinkwrap.formats.binary import ByteRange, ObjectId, decode
from pylinkwrap.formats.compression import Compression
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.elf_peek import peek_section_names
from pylinkwrap.formats.host_calls import Signature
from pylinkwrap.formats.needed_names import needed_names
from pylinkwrap.formats.stored import device_names, kernel_table, rust_records, shared_units
from pylinkwrap.host.arguments import ld, linkexe, options, response_files
from pylinkwrap.host.linkers.elf_linker import Trace
from pylinkwrap.incremental import amdgpu_assembly
from pylinkwrap.incremental.calls import Calls, Separation
from pylinkwrap.incremental.parts import CannotDivide, divide
from pylinkwrap.incremental.program import BitcodeFile, WholeProgram
from pylinkwrap.ir import editing
from pylinkwrap.ir.graph_reader import read_graph
from pylinkwrap.ir.module import Module
from pylinkwrap.ir.partitioning import (
    apply_promotions,
    leave_to_other_partitions,
    needs_agprs,
    with_no_agprs,
    without_origin,
    without_paths,
)
from pylinkwrap.jobs.failures import read_complaints
from pylinkwrap.producers.intel.modules import unresolved_imports
from pylinkwrap.producers.rust.builds import builds_among
from pylinkwrap.runtimes.base import read_images
from pylinkwrap.runtimes.stored_images import stored_images
from pylinkwrap.runtimes.table import runtime_for
from pylinkwrap.symbols import mangling
from pylinkwrap.verification.files.linked import read_linked_file


def read_object(view):
    peek_section_names(view)
    if reader := identify.open_object(view):
        reader.mentions(b"offload")
        assert reader.machine is not None and reader.container
        reader.linker_requests()
        reader.symbols()
        reader.symbols_starting_with("__")
        reader.entries()
        reader.mutable_variables()
        rust_records.read_records(reader)
        for section in reader.embedded(".llvm.offloading"):
            offload.read_offload_binaries(section.content)
        if (private := reader.private_names()) and isinstance(reader, ElfFile):
            elf_edit.with_exported(reader, private)
        if isinstance(reader, ElfFile):
            reader.symbol_outline()
            elf_edit.with_local_groups_kept(reader)
            elf_edit.with_weak(reader, {"g", "elf"})
            elf_edit.with_references(reader, {"g": "h"}, {"elf"})
            elf_edit.with_names(reader, str.upper, {})
            for section in (each for each in reader.sections if each.name == ".hip_fatbin" and reader.content(each)):
                changed = memoryview(bytearray(view))
                elf_edit.clear_relocations(changed, reader, [(each, range(8)) for each in reader.sections])
                if not elf_references.refers_to_other_places(reader, section, {0, 8}):
                    elf_references.move_in_object(changed, section, {0: range(1), 8: range(1, 2)})
                    elf_layout.packed_object(reader, {section: b"12"})
            object_calls.ElfObjectCode(reader).calls_to({"__hipRegisterFunction": Signature(3, 5, 0)})
        if reader.is_bitcode:
            (reader.is_thin, reader.kernels(), bitcode_tables.llvm_version(view), bitcode_tables.for_full_lto(view))
            reader.source_file(), reader.inline_names()
    rust_records.read_marks(view)


def each_of(*steps):
    """A step that refuses the input must not hide the next one."""
    refusals = []
    for step in steps:
        try:
            step()
        except LinkError as error:
            refusals.append(error)
    if len(refusals) == len(steps):
        raise refusals[0]


def read_image(view):
    triples = "x86_64-linux", "amdgcn", "nvptx64", "spirv64", "powerpc64le"
    each_of(*(lambda triple=triple: read_contents(view, parse_target(triple, "gfx90a")) for triple in triples))
    if identify.is_elf(view):
        file, whole = ElfFile(view), ByteRange.of_view(view)
        each_of(
            lambda: (file.strong_imports(), list(file.dynamic_relocations()), file.dynamic_strings(1)),
            lambda: x86_calls.X86Code(file).calls_to({"__hipRegisterFunction": Signature(3, 5, 0)}),
            lambda: (file.has_entries(), file.defined_among({"first"}), needed_names(file)),
            lambda: (cubin.members_of_lists(file), cubin.kernels_in(whole), cubin.stripped(whole)),
            lambda: (cubin.virtual_architecture(file), cubin.variables_in(file), cubin.tool_options(file)),
            lambda: line_tables.with_current_file_times(whole),
            lambda: amdgpu_metadata.why_notes_clash(file),
            lambda: [
                amdgpu_metadata.with_kernels_renamed(note, {"first": "a"}) for note in file.sections_named(".note")
            ],
            lambda: elf_edit.with_sections_emptied(file, lambda name: "text" in name),
        )


def read_archive(view):
    members = list(archive.read_members(view))
    archive.indexed_symbols(view)
    if members and not archive.is_thin(view):
        with saved(view, "lib.a") as path:
            archive.with_members_replaced(
                ByteRange.of_file(str(path)), {members[-1].offset: b"1"}, have_no_symbols=True
            )


def read_ptx(view):
    module = ptx.Ptx(view)
    module.target, module.mutable_variables()
    module.with_weak({symbol.name for symbol in module.symbols()})


def read_bundles(view):
    for stored in runtime_for("hip").fat_binaries_in(view):
        first_image = [0] if stored.images else []
        runtime_for("hip").rewritten(stored, first_image, Compression(level=1))
    each_of(lambda: bundle.ids_in(view), lambda: bundle.read_fat_object(view))


def read_fatbins(view):
    for binary in fatbin.split_fatbins(view):
        fatbin.compressed(memoryview(fatbin.with_entries_of(binary, [0, 2])), Compression("lz4", 1))


def read_assembly(view):
    kernels = {name: each for name, each in amdgpu_assembly.read_functions(bytes(view)).items() if each.is_kernel}
    demands = {name: amdgpu_assembly.KernelResources(each.own, False, False) for name, each in kernels.items()}
    amdgpu_assembly.with_kernel_resources(bytes(view), demands)


@contextlib.contextmanager
def saved(view, name):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(view)
        yield path


def run_commands(view):
    with saved(view, "file") as path:
        each_of(
            lambda: pylinkwrap.inspect(path),
            lambda: pylinkwrap.verify(path, archs=["gfx90a", "sm_80"]),
            lambda: pylinkwrap.size(path, baseline=path, max_growth=1),
            lambda: pylinkwrap.shrink(path, path.with_name("out"), archs=["gfx90a", "sm_80"], compression_level=1),
        )


def read_build(view):
    with saved(view, "pylinkwrap-kernels/build") as path:
        (build,) = builds_among([str(path.parent)])
        return build.setting, build.crates


def read_ir(view):
    text = bytes(view)
    modules = [
        without_paths(without_origin(Module(part), {".static.1": ".static.0"}), "")[0]
        for part in text.split(b"; ModuleID")[-4:]
    ]
    graphs = list(map(read_graph, modules))
    program = WholeProgram([BitcodeFile(graph, "a.o", (0, str(at), "")) for at, graph in enumerate(graphs)])
    with contextlib.suppress(CannotDivide):
        divide(program, Calls(program, Separation.ALL), [""] * len(graphs))
    leave_to_other_partitions(apply_promotions(modules[0], graphs[0]), {"plain"})
    module = modules[0]
    needs_agprs(module), with_no_agprs(module.text)
    editing.strip_metadata(editing.export(editing.declare(module, {"plain"}), {"first"}).text)
    editing.rename(module, {"first": "second"})
    editing.remove_kernels(module, {"first"} - editing.names_in_use(module))


def read_messages(view):
    read_complaints(decode(view))
    place = ObjectId("/", 8, 1, "/", "a.o")
    trace = Trace(decode(view).replace("\0", ""), [place])
    trace.loaded_at(place), trace.defined_at(place, ["main"])


def read_spirv(view):
    module = spirv.SpirvModule(view)
    module.symbols(), module.variables(), module.mutable_variables(), module.imported_by_kernels()
    offload.read_offload_binaries(view)


def read_intels(view):
    file = ElfFile(view)
    each_of(
        lambda: list(intel_sections.unlinked_modules(file)),
        lambda: list(intel_sections.finished_modules(file)),
        lambda: intel_sections.named_kernels(file),
        lambda: unresolved_imports(file, {}),
    )


def read_finished_file(view):
    file = read_linked_file(view)
    file.entries_with_one_address()
    read_images(stored_images(file, unlinked=True))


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
    "archive": read_archive,
    "offload": offload.read_offload_binaries,
    "bundle": read_bundles,
    "fatbin": read_fatbins,
    "assembly": read_assembly,
    "commands": run_commands,
    "intel": read_intels,
    "build": read_build,
    "table": kernel_table.read_kernel_tables,
    "ptx": read_ptx,
    "line tables": lambda view: line_tables.with_checksums_replaced(view, {b"ab" * 16: b"cd" * 16}),
    "units": lambda view: shared_units.read_units(ByteRange.of_bytes(bytes(view))),
    "spirv": read_spirv,
    "tile": tile_ir.kernel_names,
    "ir": read_ir,
    "messages": read_messages,
    "device names": device_names.read_names,
    "script": lambda view: list(script.read_script(bytes(view))) + list(script.read_script(b" " * 70_000 + view)),
    "arguments": read_arguments,
    "name": lambda view: (mangling.parse_name(decode(view)), mangling.without_file_prefix(decode(view))),
}
