"""A trial link stops before LTO, which can still add or drop members. The output shows whether it did."""

from __future__ import annotations

from pylinkwrap.formats.binary import read_file
from pylinkwrap.host.run import HostLink
from pylinkwrap.inputs.collect import Inputs
from pylinkwrap.inputs.index import unless_damaged
from pylinkwrap.registration.build import Registration
from pylinkwrap.runtimes.finished import read_finished


def has_misjudged_members(host: HostLink | None, registration: Registration, inputs: Inputs) -> bool:
    selection = registration.share.selection
    if host is None or not selection.is_guess:
        return False
    if host.finished.status:
        return not registration.objects  # a member that we missed would lack its runtime
    present = unless_damaged(lambda: {entry.name for entry in read_finished(read_file(inputs.output)).entries}, None)
    if present is None:
        return False
    of_members = {entry.name for host in selection.taken if host.lazy for entry in host.entries}
    expected = {entry.name for host in selection.taken for entry in host.entries}
    strangers = {entry.name for host in selection.left for entry in host.entries} - expected
    return bool(of_members - present or strangers & present)
