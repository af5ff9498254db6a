"""Linking every planned image."""

from __future__ import annotations

import os

from pylinkwrap.devices.backends import Contents, backend_for, read_contents
from pylinkwrap.devices.job import DeviceLink, Outcome
from pylinkwrap.devices.plan import Plan
from pylinkwrap.devices.target import Target
from pylinkwrap.devices.undefined import explain_undefined
from pylinkwrap.errors import DeviceLinkFailed, FormatError, LinkError
from pylinkwrap.formats.binary import Extent
from pylinkwrap.formats.entries import KIND_NUMBERS
from pylinkwrap.inputs.scan import is_linked_image
from pylinkwrap.record import Record
from pylinkwrap.system import console

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from pylinkwrap.cmdline.invocation import Invocation
    from pylinkwrap.inputs.collect import Inputs
    from pylinkwrap.system.workspace import Workspace
    from pylinkwrap.toolchain.resolved import Toolchain


class Image(Record):
    target: Target
    kinds: tuple[str, ...]
    content: Extent
    contents: Contents
    cached: bool = False
    file_name: str = ""  # in the workspace


def link_images(
    plans: list[Plan], invocation: Invocation, inputs: Inputs, toolchain: Toolchain, workspace: Workspace
) -> list[Image]:
    links = [
        DeviceLink(plan, _file_name(plan.target, plans), invocation, inputs, toolchain, workspace) for plan in plans
    ]
    pending = [plan.target.arch or plan.target.triple for plan in plans]

    def task(link: DeviceLink) -> Callable[[], Outcome]:
        def run() -> Outcome:
            outcome = _link_one(link)
            pending.remove(link.plan.target.arch or link.plan.target.triple)
            return outcome

        return run

    tasks = [task(link) for link in links]
    if links and os.isatty(2) and not workspace.verbose:
        from pylinkwrap.system.progress import Progress

        with Progress(pending):
            outcomes = _run(tasks, invocation, workspace)
    else:
        outcomes = _run(tasks, invocation, workspace)
    for outcome in outcomes:
        console.write(outcome.printed)
    return [_image(link, outcome) for link, outcome in zip(links, outcomes, strict=True)]


def _file_name(target: Target, plans: list[Plan]) -> str:
    """Readable, safe on every file system, and the same whichever other targets the link has."""

    def spell(each: Target) -> str:
        features = (feature[:-1] + ("on" if feature.endswith("+") else "off") for feature in each.features)
        name = "-".join(filter(None, (each.machine, each.processor, *features)))
        return "".join(c if c.isascii() and (c.isalnum() or c == "-") else "_" for c in name)[:80]

    namesakes = [plan.target for plan in plans if spell(plan.target) == spell(target)]
    return spell(target) + "_" * namesakes.index(target)


def _run(tasks: list[Callable[[], Outcome]], invocation: Invocation, workspace: Workspace) -> list[Outcome]:
    jobs = invocation.options.jobs
    limit = int(jobs) if jobs.isdecimal() else 0
    if len(tasks) < 2 or limit == 1 or workspace.verbose:  # printed commands must come in a usable order
        return [task() for task in tasks]
    from pylinkwrap.system.parallel import run_all

    return run_all(tasks, limit)


def _link_one(link: DeviceLink) -> Outcome:
    for override in link.invocation.options.override_images:
        kind, _, path = override.partition("=")
        if kind not in KIND_NUMBERS or not os.path.isfile(path):
            raise LinkError(f"--override-image={override}: write it as openmp=FILE, hip=FILE or cuda=FILE")
        if kind in link.plan.kinds:
            return Outcome(Extent.of_file(path))
    first = link.plan.taken[0]
    if len(link.plan.taken) == 1 and is_linked_image(first.content):
        return Outcome(first.content)
    try:
        return backend_for(link.plan.target).link(link)
    except DeviceLinkFailed as failure:
        notes = explain_undefined(failure.output, link)
        notes += [f"the input {name} was not found" for name in link.inputs.missing[:3]]
        lines = [str(failure), *(f"note: {note}" for note in notes)]
        raise DeviceLinkFailed("\n".join(lines), failure.status, "") from None
    except FormatError as error:
        for code in link.plan.taken + link.plan.lazy:
            code.symbols()  # names the damaged file, if it can
        raise LinkError(f"{first.label}: damaged device code for {link.plan.target}: {error}") from None


def _image(link: DeviceLink, outcome: Outcome) -> Image:
    plan, workspace = link.plan, link.workspace
    try:
        contents = (
            Contents({}, frozenset()) if workspace.dry_run else read_contents(outcome.content.view(), plan.target)
        )
    except FormatError as error:
        raise LinkError(f"the image for {plan.target}, from {plan.taken[0].label}, is unusable: {error}") from None
    return Image(plan.target, plan.kinds, outcome.content, contents, outcome.cached, link.name + ".img")
