"""Decides whether a device link is done in partitions, and hints at that option after a slow full link."""

from __future__ import annotations

import os

from pylinkwrap.device_link.compiler_flags import compiler_flags
from pylinkwrap.device_link.linker_flags import LinkerFlags
from pylinkwrap.device_link.request import DeviceLink
from pylinkwrap.errors import FormatError, JobFailed, Undefined
from pylinkwrap.jobs.cache import DoNotStore, Slot
from pylinkwrap.jobs.job import Outcome

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from pylinkwrap.jobs.job import Job, Recipe


# The values of --device-lto that ask for partitions.
INCREMENTAL = "incremental"
OFF = "off"

NO_KERNELS = "none has a kernel"  # a reason for a full link that deserves no warning
_LINKS_TO_SKIP = 10  # By then, an edit may have removed the cause of a failure.

_SLOW_SECONDS = 5
_VERY_SLOW_SECONDS = 60


def goes_in_parts(link: DeviceLink, linker: LinkerFlags) -> bool:
    """Tell whether the user asked for partitions, and the link's code and options allow them."""
    is_asked = link.parent.options.device_lto in (INCREMENTAL, OFF)
    if not is_asked or not any(device_object.is_bitcode for device_object in link.plan.required):
        return False
    obstacle = _obstacle(link, linker)
    if obstacle:
        report_full_link(link, obstacle)
    return not obstacle


def _obstacle(link: DeviceLink, linker: LinkerFlags) -> str | None:
    """Return the reason why the link's options rule out partitions, or None if they do not."""
    compiler = compiler_flags(link)
    plan = link.plan
    if link.keeps_bitcode:
        return "--embed-bitcode asks for one module"
    if link.parent.options.keeps_ptx and link.target.machine == "nvptx64":
        return "the PTX for later GPUs has to be one module"
    if compiler.needs_clang or not compiler.is_understood or not linker.cacheable:
        return "a device option may read or write files that the cache cannot track"
    if plan.host_options:
        return f"{plan.host_options[0]} changes how its symbols resolve"
    return None


def mention_incremental(links: list[DeviceLink], seconds: float) -> None:
    """Suggest `--device-lto=incremental` after a slow full link of several bitcode files."""

    def advice() -> str | None:
        for link in links:
            files = [code for code in link.plan.required if code.is_bitcode]
            if link.target.traits.can_link_in_parts and len(files) > 1:
                return (
                    "With --device-lto=incremental, or PYLINKWRAP_DEVICE_LTO=incremental, a relink compiles only the"
                    " files that an edit affects. If one kernel calls into most files, use --device-lto=off instead"
                )
        return None

    if links and not links[0].parent.options.device_lto:
        hint_once(links[0], seconds, INCREMENTAL, advice)


def hint_once(link: DeviceLink, seconds: float, topic: str, advice: Callable[[], str | None]) -> None:
    """Print advice about a slow device link, once for each output and topic.

    Without a terminal, the link has to be much slower before the advice is printed.
    """
    parent = link.parent
    threshold = _SLOW_SECONDS if parent.diagnostics.terminal_width else _VERY_SLOW_SECONDS
    if seconds < threshold:
        return

    def tell() -> bool:
        text = advice()
        if not text:
            raise DoNotStore(False)
        parent.diagnostics.tell(f"note: the device link took {seconds:.0f} s. {text}")
        return True

    parent.cache.memo("advice was given", [topic, os.path.abspath(link.inputs.output)], [], tell)


def report_full_link(link: DeviceLink, reason: str) -> None:
    """Say why the link is a full one: always under `--explain`, and in a warning once for each output."""
    parent = link.parent
    parent.explanation.summarise(f"all files for {link.target} are optimised together: {reason}")
    if reason != NO_KERNELS:
        problem = f"{link.inputs.output} gets a full device link in spite of --device-lto={parent.options.device_lto}"
        warn_once(link, f"{problem}: {reason}", reason.split()[:3])


def warn_once(link: DeviceLink, warning: str, topic: list[str]) -> None:
    """Give a warning, unless an earlier link of the same output has given one on this topic."""
    parent = link.parent

    def warn() -> bool:
        parent.diagnostics.warn(warning)
        if not parent.runner.writes_output:
            raise DoNotStore(True)
        return True

    same_warning = [os.path.abspath(link.inputs.output), parent.options.device_lto, topic]
    parent.cache.memo("warning was given", same_warning, [], warn)


def in_parts_or_whole(in_parts: Recipe, whole: Recipe, link: DeviceLink) -> Recipe:
    """Run the recipe that links in partitions. If anything goes wrong, run the recipe for the full link instead.

    The full link either works, or reports the fault as it always would. If the partitions were compiled and then
    discarded, the next few links of the same files do not try them.
    """
    from pylinkwrap.incremental.parts import CannotDivide  # few links come here

    last_failure = _failure_slot(link)
    reason, links_to_skip = last_failure.load() or ("", 0)
    if links_to_skip:
        outcome = yield from whole
        last_failure.save((reason, links_to_skip - (not outcome.cached)))
        report_full_link(link, f"{reason}. An earlier link has found that, so the partitions were not tried")
        return outcome

    jobs: list[Job] = []
    try:
        return (yield from _noting_jobs(in_parts, jobs))
    except CannotDivide as obstacle:
        reason = str(obstacle)
    except Undefined as failure:  # if the full link works, it has found that symbol unused
        reason = f"its partitions do not fit together: they use the undefined symbol {failure.symbols[0]}"
    except (JobFailed, FormatError) as failure:
        reason = f"its partitions do not fit together: {failure.message}"

    outcome = yield from whole
    if link.parent.runner.writes_output and any(job.is_partition for job in jobs):
        last_failure.save((reason, _LINKS_TO_SKIP))
    report_full_link(link, reason)
    return outcome


def _failure_slot(link: DeviceLink) -> Slot:
    """Return the place in the cache for why the partitions failed, and for how many more links they are not tried."""
    plan = link.plan
    labels = [device_object.label for device_object in plan.required]
    options = [link.parent.options.device_lto, *plan.compiler_arguments, *plan.linker_arguments]
    same_link = [os.path.abspath(link.inputs.output), str(link.target), labels, options]
    return link.parent.runner.slot("failure of partitions", same_link, [link.parent.toolchain.program("clang")])


def _noting_jobs(recipe: Recipe, jobs: list[Job]) -> Recipe:
    """Run a recipe that lets the failures of its jobs pass, and add those jobs to `jobs`."""
    try:
        batch = next(recipe)
        while True:
            jobs += batch
            batch = recipe.send((yield batch))
    except StopIteration as end:
        outcome: Outcome = end.value
        return outcome
