"""Decides whether a device link is done in partitions, and hints at that option after a slow full link."""

from __future__ import annotations

import os

from pylinkwrap.device_link.compiler_flags import compiler_flags
from pylinkwrap.device_link.linker_flags import LinkerFlags
from pylinkwrap.device_link.request import DeviceLink
from pylinkwrap.errors import FormatError, JobFailed
from pylinkwrap.jobs.cache import DoNotStore
from pylinkwrap.jobs.job import Outcome

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator

    from pylinkwrap.jobs.job import Job, Recipe


# The values of --device-lto that ask for partitions.
INCREMENTAL = "incremental"
OFF = "off"

_SLOW_SECONDS = 5
_VERY_SLOW_SECONDS = 60


def goes_in_parts(link: DeviceLink, linker: LinkerFlags) -> bool:
    """Tell whether the user asked for partitions, and the link's code and options allow them."""
    is_asked = link.parent.options.device_lto in (INCREMENTAL, OFF)
    if not is_asked or not any(device_object.is_bitcode for device_object in link.plan.required):
        return False
    obstacle = _obstacle(link, linker)
    if obstacle:
        explain_whole(link, obstacle)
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


def explain_whole(link: DeviceLink, reason: str) -> None:
    """Under `--explain`, say why the link is a full one."""
    link.parent.explanation.summarise(f"all files for {link.target} are optimised together: {reason}")


def in_parts_or_none(recipe: Recipe, link: DeviceLink) -> Generator[list[Job], list[Outcome], Outcome | None]:
    """Run a recipe that links in partitions, and return None if anything goes wrong.

    The caller then does a full link, which either works or reports the fault as it always would.
    """
    from pylinkwrap.incremental.parts import CannotDivide  # few links come here

    try:
        return (yield from recipe)
    except CannotDivide as obstacle:
        explain_whole(link, str(obstacle))
    except (JobFailed, FormatError) as failure:
        explain_whole(link, f"its partitions do not fit together: {failure.message}")
    return None
