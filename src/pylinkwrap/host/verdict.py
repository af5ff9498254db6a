"""What follows the real link."""

from __future__ import annotations

from pylinkwrap.context import Context
from pylinkwrap.host.dependency_file import correct_dependency_file
from pylinkwrap.host.leak_check import find_leaks, judge_host_link, relink_with_stubs
from pylinkwrap.host.output import check_output
from pylinkwrap.host.run import HostLink
from pylinkwrap.inputs.collect import Inputs
from pylinkwrap.linkers.real import RealLinker

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.registration.build import Registration


def check_host_link(
    host: HostLink, registration: Registration | None, inputs: Inputs, linker: RealLinker, context: Context
) -> None:
    leaks = find_leaks(host, inputs, linker, context)
    host, leaks = relink_with_stubs(host, leaks, inputs, linker, context)
    correct_dependency_file(inputs.line, context)
    judge_host_link(host, leaks, inputs, context)
    check_output(registration, inputs, context)
