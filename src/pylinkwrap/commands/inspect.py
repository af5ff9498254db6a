"""`pylinkwrap inspect`."""

from __future__ import annotations

from plumbum import cli

from pylinkwrap.binaries.units import Pairing, Unit, pair_entries, read_units
from pylinkwrap.commands.base import Command, paint, print_table, printable
from pylinkwrap.commands.schema import EntryInfo, FileInfo, GlobalInfo, ImageInfo, InspectReport, KernelInfo
from pylinkwrap.devices.images import Image
from pylinkwrap.formats.mangling import demangle, openmp_region
from pylinkwrap.inputs.scan import is_linked_image
from pylinkwrap.kernels.binding import Binding


class Inspect(Command):
    """List the device images, kernels and globals of objects, archives, programs and libraries."""

    DESCRIPTION_MORE = "\nExample:\n\n    pylinkwrap inspect app libkernels.a\n"
    json = cli.Flag("--json", help="Print JSON")

    def main(self, file: str, *files: str) -> int:
        found = {path: [describe(unit) for unit in read_units(path)] for path in (file, *files)}
        infos = []
        for path, units in found.items():  # of an archive, only the members that have something to show
            infos += [each for each in units if each.images or each.entries or each.path == path] or [
                FileInfo(path=path, type="object", images=[], entries=[])
            ]
        if self.json:
            print(InspectReport(files=infos).as_json())
        for info in [] if self.json else infos:
            _print_file(info)
        return 0


def describe(unit: Unit) -> FileInfo:
    pairings = pair_entries(unit)
    return FileInfo(
        path=unit.label,
        type="binary" if unit.is_binary else "object",
        images=[_describe_image(image, unit, _bindings(image, pairings)) for image in unit.images],
        entries=[
            EntryInfo(name=each.name, kind=each.kind, size=each.size)
            for each in unit.entries
            if each.needs_device_symbol
        ],
    )


def _bindings(image: Image, pairings: list[Pairing]) -> list[Binding]:
    bound = [each for pairing in pairings for each in pairing.bound]
    if exact := [each for each in bound if each.image is image]:
        return exact[0].bindings
    # One part of a merged image: it has some of the entries, and the other parts have the rest.
    merged = [
        each
        for each in pairings[-1].bound
        if (each.image.kinds, each.image.target.key) == (image.kinds, image.target.key)
    ]
    own = {*image.contents.kernels, *image.contents.variables}
    return [binding for each in merged for binding in each.bindings if binding.device in own]


def _describe_image(image: Image, unit: Unit, bindings: list[Binding]) -> ImageInfo:
    notes, sizes = {note.name: note for note in image.contents.notes}, {each.name: each.size for each in unit.entries}
    pairs: list[tuple[str | None, str]] = [(each.entry.name, each.device) for each in bindings if each.entry.is_kernel]
    unbound = sorted(image.contents.kernels.keys() - {device for _, device in pairs})
    pairs += [(None, name) for name in unbound if image.contents.marks_kernels or openmp_region(name)]
    kernels = []
    for host, device in pairs:
        note = notes.get(device)
        kernels.append(
            KernelInfo(
                host_name=host,
                device_name=device or None,
                demangled=_readable(device or host or ""),
                descriptor=image.contents.kernels.get(device) or None,
                vgprs=note.vgprs if note else None,
                sgprs=note.sgprs if note else None,
                lds_bytes=note.lds if note else None,
                scratch_bytes=note.scratch if note else None,
            )
        )
    head = bytes(image.content.view()[:2])
    return ImageInfo(
        kind=image.kinds[0],
        triple=image.target.triple,
        arch=image.target.arch,
        format="elf" if head == b"\x7fE" else "bitcode" if head == b"BC" else "ptx",
        size=image.content.size,
        linked=is_linked_image(image.content) or (unit.is_binary and head != b"\x7fE"),
        kernels=kernels,
        globals=[
            GlobalInfo(
                host_name=entry.name,
                device_name=each.device or None,
                demangled=demangle(entry.name),
                size=sizes.get(entry.name),
            )
            for each in bindings
            if not (entry := each.entry).is_kernel
        ],
    )


def _readable(symbol: str) -> str:
    region = openmp_region(symbol)
    return f"{demangle(region[0])}, line {region[1]}" if region else demangle(symbol)


def _print_file(info: FileInfo) -> None:
    print(paint(printable(info.path), "bold") + (":" if info.images else ": no device images"))
    if not info.images:
        print_table(["ENTRY", "KIND", "SIZE"], [(demangle(e.name), e.kind, e.size or None) for e in info.entries], "  ")
    for image in info.images:
        title = printable(f"{image.kind} {image.triple} {image.arch}".rstrip())
        state = "linked" if image.linked else "not linked"
        print(f"  {paint(title, 'cyan')}: {image.format}, {image.size} bytes, {state}")
        rows = [
            (
                k.demangled,
                k.host_name or "-",
                k.device_name or "(missing)",
                k.descriptor,
                k.vgprs,
                k.sgprs,
                k.lds_bytes,
                k.scratch_bytes,
            )
            for k in image.kernels
        ]
        print_table(
            ["KERNEL", "HOST NAME", "DEVICE NAME", "DESCRIPTOR", "VGPRS", "SGPRS", "LDS", "SCRATCH"], rows, "    "
        )
        variables = [(g.demangled, g.host_name, g.device_name or "(missing)", g.size) for g in image.globals]
        print_table(["GLOBAL", "HOST NAME", "DEVICE NAME", "SIZE"], variables, "    ")


COMMAND = Inspect
