"""Each of our parsers, driven as far as a link would drive it. Only a `LinkError` may come out."""

from pylinkwrap.cmdline import ld, linkexe, options, response
from pylinkwrap.devices.backends import read_contents
from pylinkwrap.devices.target import parse_target
from pylinkwrap.formats import archive, bundle, fatbin, identify, kernel_table, mangling, offload, ptx, script
from pylinkwrap.formats.binary import decode
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.elf_export import unexported_symbols, with_exported


def read_object(view):
    if reader := identify.open_object(view):
        reader.mentions(b"offload")
        assert reader.machine is not None and reader.container
        reader.linker_requests()
        reader.symbols()
        reader.entries()
        for section in reader.embedded(".llvm.offloading"):
            offload.read_offload_binaries(section.content)
        if isinstance(reader, ElfFile) and reader.type == 1 and (private := unexported_symbols(reader)):
            with_exported(reader, {each.name for each in private})


def read_image(view):
    for triple in ("x86_64-linux", "amdgcn", "nvptx64"):
        read_contents(view, parse_target(triple, "gfx90a"))
    if identify.is_elf(view):
        file = ElfFile(view)
        file.strong_imports(), file.dynamically_relocated(), file.has_soname()


def read_arguments(view):
    for syntax, dialect in ((response.GNU, ld), (response.WINDOWS, linkexe)):
        words = response.split(bytes(view).replace(b"\0", b" "), syntax)
        dialect.read("ld", words)
        options.take_options([response.Argument(word, [word]) for word in words], dialect.takes_value, owns_mllvm=True)


PARSERS = {
    "object": read_object,
    "image": read_image,
    "archive": lambda view: list(archive.read_members(view)),
    "offload": offload.read_offload_binaries,
    "bundle": bundle.read_bundles,
    "fatbin": fatbin.read_fatbins,
    "table": kernel_table.read_kernel_tables,
    "ptx": ptx.ptx_symbols,
    "script": lambda view: script.read_script(decode(view)),
    "arguments": read_arguments,
    "name": lambda view: mangling.parse_name(decode(view)),
}
