"""The phase that runs the device links, side by side, and turns their results into images."""

from __future__ import annotations

import time

from pylinkwrap.device_link.request import DeviceLink
from pylinkwrap.devices.table import CPU, device_for, device_name, read_contents
from pylinkwrap.errors import Duplicate, FormatError, InputError, JobFailed, Undefined, UsageError
from pylinkwrap.formats import trampolines
from pylinkwrap.formats.binary import ByteRange
from pylinkwrap.formats.identify import is_linked_elf
from pylinkwrap.incremental.choice import mention_incremental
from pylinkwrap.jobs.job import Outcome
from pylinkwrap.jobs.schedule import run_recipes
from pylinkwrap.linking.explain import explain_images
from pylinkwrap.linking.host.relocatable import may_defer_device_code, must_defer_device_code, warn_of_deferring
from pylinkwrap.model.image import NOTHING, OPAQUE, Image
from pylinkwrap.model.link import Link
from pylinkwrap.model.plan import Plan
from pylinkwrap.model.selection import Selection
from pylinkwrap.model.target import Target
from pylinkwrap.record import Record
from pylinkwrap.runtimes.table import runtime_for
from pylinkwrap.shared_libraries import leave_to_the_program
from pylinkwrap.system.progress import Progress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.jobs.job import Recipe

_LONGEST_TARGET_NAME = 80  # in the name of a file
_MOST_MISSING_NAMED = 3


class LinkedImages(Record):
    """The result of this phase."""

    images: list[Image]  # one for each plan
    undefined_symbol: str = ""  # a library leaves this symbol to its program, and so its images are left out


def link_images(link: Link, selection: Selection, plans: list[Plan]) -> LinkedImages | None:
    """Link an image for each plan. Return None if a `-r` link has to leave its device code to the final link."""
    if must_defer_device_code(link, selection, plans):
        return None
    try:
        images = _run_device_links(link, plans)
    except Undefined as failure:
        if may_defer_device_code(link):
            warn_of_deferring(link, "its device code has undefined symbols, and")
            return None
        if symbol := leave_to_the_program(link, failure, plans):
            empty = ByteRange.of_bytes(b"")
            images = [Image(plan.target, plan.runtimes, empty, OPAQUE, is_left_out=True) for plan in plans]
            link.explanation.summarise("no image: the device code has undefined symbols, so a program has to link it")
            return LinkedImages(images, symbol)
        raise
    explain_images(plans, images, link)
    return LinkedImages(images)


def _run_device_links(link: Link, plans: list[Plan]) -> list[Image]:
    """Link the image of each plan, showing the progress on a terminal."""
    device_links = [_device_link(link, plan, plans[:at]) for at, plan in enumerate(plans)]
    names = [plan.target.arch or plan.target.triple for plan in plans]
    width = 0 if link.runner.is_verbose else link.diagnostics.terminal_width
    start = time.monotonic()
    with Progress(names, link.diagnostics, width) as progress:
        outcomes = run_recipes(list(map(_link_one, device_links)), link.runner, link.options.job_limit, progress)
    for outcome in outcomes:
        link.diagnostics.write(outcome.printed)
    mention_incremental(device_links, time.monotonic() - start)
    return list(map(_image, device_links, outcomes))


def _device_link(link: Link, plan: Plan, earlier: list[Plan]) -> DeviceLink:
    """Return the request for one plan's link. `earlier` are the plans before it, whose file names it must not reuse."""
    name = _file_name(plan.target, earlier)
    shares_options = any(set(plan.linker_arguments).intersection(other.linker_arguments) for other in earlier)
    device_link = DeviceLink(plan, name, link, "." + name if shares_options else "")
    if _is_linked_already(plan) or device_name(plan.target) != CPU:
        return device_link
    from pylinkwrap.devices.cpu.device import with_imports

    return with_imports(device_link)


def _is_linked_already(plan: Plan) -> bool:
    """Tell whether the plan's only object is a finished image."""
    return plan.is_prelinked or (len(plan.required) == 1 and is_linked_elf(plan.required[0].content.view()))


def _file_name(target: Target, earlier: list[Plan]) -> str:
    """Return the name for a target's intermediate files.

    It is readable, safe on every file system, and the same whichever other targets the link has.
    """
    return _spell(target) + "_" * sum(_spell(plan.target) == _spell(target) for plan in earlier)


def _spell(target: Target) -> str:
    """Return a target as a part of a file name, such as `amdgcn-gfx90a-xnackon`."""
    parts = [target.machine, target.processor]
    for feature in target.features:
        state = "on" if feature.endswith("+") else "off"
        parts.append(feature[:-1] + state)

    spelling = ""
    for letter in "-".join(filter(None, parts)):
        is_safe = letter.isascii() and (letter.isalnum() or letter == "-")
        spelling += letter if is_safe else "_"
    return spelling[:_LONGEST_TARGET_NAME]


def _link_one(link: DeviceLink) -> Recipe:
    """Return the recipe for one image. If a job fails, add notes to its error that explain the likely cause."""
    first = link.plan.required[0]
    if _is_linked_already(link.plan):
        if first.query(lambda reader: reader.mentions(trampolines.SECTION.encode()), False):
            raise InputError(
                f"{first.label}: this image uses static libraries of the program that it was taken from, and works only"
                " there. Link that program with those libraries after -Xoffload-linker too, and extract it again"
            )
        return Outcome(first.content)
    try:
        return (yield from device_for(link.target).link(link))
    except JobFailed as failure:
        from pylinkwrap.linking.failure_notes import explain_duplicates, explain_undefined, explain_unreadable_bitcode

        if isinstance(failure, Undefined):
            notes = explain_undefined(failure.symbols, link)
        elif isinstance(failure, Duplicate):
            notes = explain_duplicates(failure.symbols, link)
        else:
            notes = explain_unreadable_bitcode(link)
        for note in notes:
            failure.add_explanation(note)
        made_by = link.parent.llvm
        toolchain = link.parent.toolchain
        if made_by > toolchain.llvm > 0:
            failure.add_explanation(
                f"the objects are from LLVM {made_by}, and the linker is from LLVM {toolchain.llvm}, which cannot read"
                f" newer bitcode. Install lld {made_by}, or compile with -fno-offload-lto"
            )
        for name in link.inputs.missing[:_MOST_MISSING_NAMED]:
            failure.add_explanation(f"the input {name} was not found")
        raise
    except FormatError as error:
        for code in link.plan.symbols.objects:
            code.symbols()  # names the damaged file, if it can
        raise InputError(f"{first.label}: damaged device code for {link.target}: {error}") from None


def _image(link: DeviceLink, outcome: Outcome) -> Image:
    """Read the result of a device link, and return it as an image."""
    plan = link.plan
    is_complete = not (outcome.content is plan.required[0].content or link.plan.linker_arguments)
    is_complete = is_complete and not any(imported.is_thread_local for imported in link.imports)
    image = Image(
        plan.target,
        plan.runtimes,
        outcome.content,
        NOTHING,
        cached=outcome.cached,
        file_name=link.name + ".img",
        is_known_to_be_complete=is_complete,
        renamed=outcome.renamed,
        ptx=outcome.ptx,
    )
    try:
        if device_name(plan.target) == CPU:
            from pylinkwrap.devices.cpu.device import tied_to_the_program

            image = tied_to_the_program(image, link)
        return image._replace(contents=read_contents(image.content.view(), plan.target))
    except FormatError as error:
        raise InputError(f"the image for {plan.target}, from {plan.required[0].label}, is unusable: {error}") from None


def emit_fat_binary(link: Link, images: list[Image]) -> None:
    """Write the images as one fat binary, which clang asks for when it compiles HIP without -fgpu-rdc."""
    output = link.inputs.output
    runtimes: set[str] = set()
    for image in images:
        runtimes.update(image.runtimes)

    parts = runtime_for(runtimes.pop()).fat_binary(images, link) if len(runtimes) == 1 else None
    if parts is None:
        raise UsageError(f"{output}: --emit-fatbin-only needs HIP or CUDA device code, and only one of the two")
    link.runner.write_output(output, parts)
