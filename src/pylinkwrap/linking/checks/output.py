"""Checks the file that the linker wrote against what we registered, without relying on our prediction of the link."""

from __future__ import annotations

import os

from pylinkwrap.devices.table import parse_target
from pylinkwrap.errors import InputError
from pylinkwrap.formats import identify
from pylinkwrap.formats.binary import contains, read_file
from pylinkwrap.formats.entries import SHARED_SECTION, Entry, is_entry_section, is_finalised_section
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.host.inputs.index import open_elf, unless_damaged
from pylinkwrap.host.inputs.loader import Loader, loader_name, needed_by
from pylinkwrap.host.inputs.search import SCRIPT
from pylinkwrap.model.findings import ERROR, IGNORE, WARN, Finding, report
from pylinkwrap.model.link import Link
from pylinkwrap.model.registration import Registration
from pylinkwrap.runtimes.openmp import unfit_version
from pylinkwrap.runtimes.table import OPENMP, EntryRuntimes
from pylinkwrap.symbols.mangling import describe, is_target_region
from pylinkwrap.toolchain.toolchain import OLDEST_LLVM
from pylinkwrap.verification.checks.bindings import check_bindings
from pylinkwrap.verification.checks.loading import Compiled, Subject, check_file
from pylinkwrap.verification.files.linked import LinkedFile, read_linked_file

_MOST_NAMED = 5


def check_launch(registration: Registration | None, libraries: list[str], link: Link) -> None:
    """Report whatever would keep the output from loading or from launching its kernels.

    `libraries` are the link's shared libraries that have entries. If the link itself offloads nothing, the plain linker
    would accept it. Then an error becomes a warning, unless the program would run and give wrong results.
    """
    subject = _subject(registration, libraries, link.inputs)
    try:
        findings = _check_entries(subject.file, registration, link.inputs) if subject.file else []
    except InputError:
        findings = []  # the user may ask for an output that we cannot read
    if registration:
        for check in registration.selection.extra_inputs.checks:
            findings += [Finding(ERROR, message, is_silent=True) for message in check(link.inputs.output)]
    findings += check_file(subject)

    offloads = bool(registration and registration.objects)
    for position, finding in enumerate(findings):
        if finding.severity == ERROR:
            default = ERROR if finding.is_silent or offloads else WARN
            findings[position] = finding._replace(severity=link.options.missing_kernels or default)
    report(findings, link.diagnostics)


def _subject(registration: Registration | None, libraries: list[str], inputs: Inputs) -> Subject:
    """Return the output, with what the link knows about it, as the checks of `verification/` take it."""
    file = open_elf(inputs.output)
    needed = set(map(os.path.basename, needed_by(file)))
    images = list(registration.images) if registration else []

    runtimes: set[str] = set()
    for image in images:
        runtimes.update(image.runtimes)
    if registration:
        runtimes.update(entry.runtime for entry in registration.selection.self_registered)

    shared = [input_file.path for input_file in inputs.files if input_file.file_type == identify.SHARED]
    archives = [input_file.path for input_file in inputs.files if input_file.file_type == identify.ARCHIVE]

    if not images:
        lacking_a_loader = IGNORE
    elif inputs.command.is_static_program or inputs.command.asks_for_static:
        lacking_a_loader = ERROR
    else:
        lacking_a_loader = WARN
    return Subject(
        inputs.output,
        unless_damaged(lambda: _finished(inputs.output), None),
        file,
        images,
        runtimes,
        Loader([*shared, *inputs.sharing_libraries]),
        [path for path in libraries if loader_name(path) in needed],
        _compilers(registration, needed) if registration and images else [],
        archives=tuple(archives),
        may_share_code=bool(inputs.sharing_libraries),
        may_have_other_images=any(host_object.has_own_linker for host_object in inputs.objects),
        lacking_a_loader=lacking_a_loader,
    )


def _finished(path: str) -> LinkedFile | None:
    """Read the output if it is a program or a shared library."""
    view = read_file(path)
    return read_linked_file(view) if identify.identify(bytes(view[: identify.HEAD_SIZE])) == identify.SHARED else None


def _compilers(registration: Registration, needed: set[str]) -> list[Compiled]:
    """Return one OpenMP object of each compiler version, if the output's libomptarget may not suit every version."""
    may_be_unfit = False
    for llvm in (OLDEST_LLVM, registration.selection.llvm):
        if any(unfit_version(name, llvm, on_cpu=True) for name in needed):
            may_be_unfit = True
    if not may_be_unfit or not any(entry.is_kernel and entry.runtime == OPENMP for entry in registration.entries):
        return []

    by_version: dict[int, Compiled] = {}
    for host_object in registration.selection.extracted:
        targets = [parse_target(code.triple, code.arch) for code in host_object.code if code.runtime == OPENMP]
        launches = any(entry.is_kernel and is_target_region(entry.name) for entry in host_object.entries)
        on_cpu = launches and not all(target.traits.is_gpu for target in targets)
        earlier = by_version.get(host_object.llvm)
        if targets and (earlier is None or (on_cpu and not earlier.on_cpu)):
            by_version[host_object.llvm] = Compiled(host_object.llvm, host_object.label, on_cpu)
    return sorted(by_version.values())


def _check_entries(file: LinkedFile, registration: Registration | None, inputs: Inputs) -> list[Finding]:
    """Report entries that the output has and we did not expect, and those that we expected and it lacks."""
    present = _entries_of(file)
    if registration is None:
        return _unserved(inputs.output, present)
    selection = registration.selection
    expected = {
        (entry.runtime, entry.name) for entry in (*registration.entries, *selection.self_registered, *selection.unused)
    }
    findings = _unserved(inputs.output, present - expected)

    # A kernel that its own object registers needs no entry in the output.
    self_registered: set[str] = set()
    for host_object in selection.extracted:
        self_registered.update(host_object.registered_kernels)
    kernels = [entry for entry in registration.entries if entry.is_kernel and entry.name not in self_registered]
    lost = [entry for entry in kernels if (entry.runtime, entry.name) not in present]
    if lost and (present or not _may_hide_entries(file, inputs)):
        findings += _lost(inputs.output, lost, has_others=bool(present))
    return findings


def _may_hide_entries(file: LinkedFile, inputs: Inputs) -> bool:
    """Tell whether the output may have entries that we cannot see.

    Their names may be behind relocations that we cannot read, or a script may have put them into another section.
    """
    scripts = (read_file(script.path) for script in inputs.files if script.file_type == SCRIPT)
    has_unread_table = any(is_entry_section(section.name) and any(section.content) for section in file.sections)
    return has_unread_table or any(contains(text, b"__start_" + SHARED_SECTION.encode()) for text in scripts)


def _lost(output: str, lost: list[Entry], *, has_others: bool) -> list[Finding]:
    """Report kernel entries that the linker dropped.

    Their host code may have been dropped with them, so this is an error only if a launch is sure to fail.
    """
    # An ordinary link does not get here, and so need not import the readers of images.
    from pylinkwrap.verification.checks.entries import check_entries
    from pylinkwrap.verification.files.inspected import read_for_inspection

    is_fatal = not has_others and any(map(check_entries, read_for_inspection(output)))
    message = (
        f"the linker dropped the entries of {len(lost)} kernels from {output}, such as {describe(lost[0].name)} of"
        f" {lost[0].label}, so they cannot be launched. A linker script may discard their section"
    )
    return [Finding(ERROR if is_fatal else WARN, message)]


def _entries_of(file: LinkedFile) -> set[tuple[str, str]]:
    """Return the runtime and the name of each entry that names a device symbol.

    The entries of `-r` objects are left out, because their own link has checked them.
    """
    runtimes = EntryRuntimes()
    entries = set()
    for entry in file.entries:
        if not is_finalised_section(entry.section) and (runtime := runtimes.runtime_if_bound(entry)):
            entries.add((runtime, entry.name))
    return entries


def _unserved(output: str, unexpected: set[tuple[str, str]]) -> list[Finding]:
    """Report the output's entries that we did not see in the inputs, unless an input has registered them itself."""
    if not unexpected:
        return []

    from pylinkwrap.verification.files.inspected import read_for_inspection
    from pylinkwrap.verification.files.pairing import pair_entries

    (inspected,) = read_for_inspection(output)
    inspected = inspected._replace(
        entries=[entry for entry in inspected.entries if (entry.runtime, entry.name) in unexpected]
    )
    rest = pair_entries(inspected).rest
    if inspected.needs_no_image or not check_bindings(rest.entries, rest.bound, ERROR):
        return []
    names = "".join(f"\n  {describe(name)}" for _, name in sorted(unexpected)[:_MOST_NAMED])
    problem = f"{output} has offload entries from an input that pylinkwrap could not read, such as a source file or a"
    return [Finding(ERROR, f"{problem} damaged archive; their kernels are not registered:{names}")]
