"""Running the real linker."""

from __future__ import annotations

from pylinkwrap.cmdline.line import Additions
from pylinkwrap.cmdline.options import Options
from pylinkwrap.host_linker.real import RealLinker
from pylinkwrap.record import Record
from pylinkwrap.system.process import Finished


class HostLink(Record):
    additions: Additions
    finished: Finished  # with what it printed, if that has been held back


def link_host(linker: RealLinker, additions: Additions, options: Options) -> HostLink:
    if linker.invocation.advice:
        additions = additions._replace(advice=(*additions.advice, linker.invocation.advice))
    finished = linker.run(additions, capture=additions.is_tentative or options.device_leaks == "stub")
    return HostLink(additions, finished)
