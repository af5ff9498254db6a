"""Handles objects with the records of the crate pylinkwrap-launch: makes their entries, and finds their device code."""

from __future__ import annotations

from pylinkwrap.errors import FormatError, InputError, LaunchError, several
from pylinkwrap.formats.binary import ObjectId
from pylinkwrap.formats.entries import Entry
from pylinkwrap.formats.object_file import ObjectFile
from pylinkwrap.formats.stored.rust_records import SECTION, Records, read_records
from pylinkwrap.host.inputs.index import reader_of
from pylinkwrap.host.inputs.objects import HostObject, OffloadInfo
from pylinkwrap.model.link import Link
from pylinkwrap.model.selection import ExtraInputs
from pylinkwrap.producers.base import Producer
from pylinkwrap.producers.rust import agreement
from pylinkwrap.producers.rust.builds import builds_among
from pylinkwrap.producers.rust.device_code import LoadedBuild, choose, code_of, load
from pylinkwrap.producers.rust.features import with_host_features
from pylinkwrap.producers.rust.table import CONTROL, RustTableRow, write_table
from pylinkwrap.symbols.mangling import demangle


class Rust(Producer):
    """The producer of kernels that are written with the crate pylinkwrap-launch."""

    def scan(self, place: ObjectId, reader: ObjectFile) -> OffloadInfo | None:
        return OffloadInfo() if SECTION in reader.section_names(SECTION.encode()) else None

    def extra_inputs(self, objects: list[HostObject], link: Link) -> ExtraInputs:
        """Return the device code, the entries and the table for the Rust kernels of this link.

        rustc makes the linker extract every member that has a record. A program that opens no device gets nothing.
        """
        host = _records_of(objects)
        if not host.control_sizes:
            return ExtraInputs()
        builds = [load(with_host_features(build, link), link) for build in builds_among(link.inputs.search_dirs)]
        if not builds:
            raise LaunchError(
                f"{link.inputs.output} opens a device, and none of its crates has device code. The build.rs of the"
                " library with the kernels has to call pylinkwrap_build::Kernels::build. To link a staticlib or a Rust"
                " dylib, add -L with the folder `pylinkwrap-kernels` in that script's OUT_DIR"
            )

        wanted = {instance.place for instance in host.instances}
        chosen = choose(builds, wanted, link.environment.get("CARGO_PKG_NAME", ""))
        errors = agreement.check_signatures(host, chosen) or agreement.check_statics(chosen)
        if errors:
            raise LaunchError(several(errors))

        runtime = chosen[0].build.runtime
        entries, rows = _entries_and_rows(host, chosen)
        origin = ObjectId.named(f"the Rust kernels of {chosen[0].build.script}")
        return ExtraInputs(
            tuple(code_of(chosen, link)),
            tuple(
                entry._replace(runtime=runtime, origin=origin, is_paired=False, is_created=True) for entry in entries
            ),
            (write_table(runtime, rows, objects[0].container),),
            (lambda output: agreement.check_launches(output, host, chosen, builds, link.inputs),),
        )


def _records_of(objects: list[HostObject]) -> Records:
    """Read the records of all these host objects into one Records."""
    records = Records([], {}, [], [])
    for host_object in objects:
        try:
            if reader := reader_of(host_object.id.byte_range.view()):
                read_records(reader, records)
        except FormatError as error:
            raise InputError(f"{host_object.label}: {error}") from None
    return records


def _entries_and_rows(host: Records, chosen: list[LoadedBuild]) -> tuple[list[Entry], list[RustTableRow]]:
    """Return an entry for each device symbol, and a row of the table for each kernel instance and static."""
    entries = {CONTROL: Entry(CONTROL, size=max(host.control_sizes))}
    names = {CONTROL}
    rows: dict[tuple[str, int], RustTableRow] = {}

    def entry_for(symbol: str, name: str, size: int) -> str:
        """Add the symbol's entry if it is new, and return the entry's name, which need only be readable and unique."""
        if symbol not in entries:
            if name in names:
                name = f"{name} {len(names)}"
            names.add(name)
            entries[symbol] = Entry(name, size=size, device_name=symbol)
        return entries[symbol].name

    for loaded in chosen:
        for instance in loaded.instances[0]:
            key = (instance.name, instance.id)
            if key not in rows:
                rows[key] = RustTableRow(*key, entry_for(instance.symbol, instance.name, 0))

    for static in host.statics:
        row = RustTableRow(static.spelled, static.place, entry_for(static.symbol, demangle(static.symbol), static.size))
        if rows.setdefault((static.spelled, static.place), row) != row:
            raise LaunchError(f"one macro call uses `global!` on several statics as {static.spelled}; spell them apart")
    return list(entries.values()), list(rows.values())


PRODUCER = Rust()
