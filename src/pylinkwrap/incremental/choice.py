"""Whether a link can be done in parts, and what `--explain` says about that."""

from __future__ import annotations

import os

from pylinkwrap.device_link.compiler_flags import compiler_flags
from pylinkwrap.device_link.linker_flags import LinkerFlags
from pylinkwrap.device_link.request import DeviceLink
from pylinkwrap.jobs.job import Outcome
from pylinkwrap.system.digests import make_key

INCREMENTAL = "incremental"
_SLOW_SECONDS, _VERY_SLOW_SECONDS = 5, 60


def goes_in_parts(link: DeviceLink, linker: LinkerFlags) -> bool:
    if link.context.options.device_lto != INCREMENTAL or not any(code.is_bitcode for code in link.plan.taken):
        return False
    obstacle = _obstacle(link, linker)
    if obstacle:
        explain_whole(link, obstacle)
    return not obstacle


def _obstacle(link: DeviceLink, linker: LinkerFlags) -> str:
    compiler, plan = compiler_flags(link), link.plan
    if plan.needs_whole_program:
        return plan.needs_whole_program
    if link.keeps_bitcode:
        return "--embed-bitcode asks for one module"
    if compiler.needs_clang or not compiler.is_understood or not linker.cacheable:
        return "we do not know all that its device options read and write"
    if plan.host_options:
        return f"{plan.host_options[0]} changes how its symbols resolve"
    return ""


def mention_incremental(links: list[DeviceLink], seconds: float) -> None:
    """Once for each output. A build that nobody watches is told only of a link that is slow by any measure."""
    if seconds < _SLOW_SECONDS or not links or links[0].context.options.device_lto:
        return
    context, output = links[0].context, os.path.abspath(links[0].inputs.output)
    plans = (link.plan for link in links if not link.plan.needs_whole_program and link.target.traits.can_link_in_parts)
    could_gain = any(sum(code.is_bitcode for code in plan.taken) > 1 for plan in plans)
    key = make_key("mentioned incremental", [("output", output)])
    is_heard = bool(context.diagnostics.terminal_width) or seconds >= _VERY_SLOW_SECONDS
    if could_gain and is_heard and not context.cache.recall(key):
        context.cache.remember(key, True)
        context.diagnostics.tell(
            f"note: the device link took {seconds:.0f} s. With --device-lto=incremental, or"
            " PYLINKWRAP_DEVICE_LTO=incremental, an edit redoes only the files that it reaches"
        )


def explain_whole(link: DeviceLink, reason: str) -> None:
    if link.context.options.explain:
        link.context.diagnostics.tell(f"all files for {link.target} are optimised together: {reason}")


def explain_parts(link: DeviceLink, titles: list[str], outcomes: list[Outcome]) -> None:
    if link.context.options.explain:
        tell = link.context.diagnostics.tell
        tell(f"{len(outcomes)} parts for {link.target}, {sum(outcome.cached for outcome in outcomes)} reused:")
        for title, outcome in zip(titles, outcomes, strict=True):
            how = "reused" if outcome.cached else f"compiled on {outcome.worker}" if outcome.worker else "compiled"
            tell(f"  {how}: {title}")
