"""The steps of `link.py` that only a link with device code takes, so that they can be imported at once, and late."""

from pylinkwrap.devices.images import link_images
from pylinkwrap.devices.plan import plan_images
from pylinkwrap.host.additions import host_additions
from pylinkwrap.host.relocatable import leave_for_the_final_link, seal_relocatable
from pylinkwrap.host.second_thoughts import has_misjudged_members
from pylinkwrap.kernels.binding import bind_entries
from pylinkwrap.kernels.created import with_created_globals
from pylinkwrap.kernels.resolution import follow_the_host
from pylinkwrap.kernels.roots import take_wanted_code, trim_libraries
from pylinkwrap.kernels.share import our_share
from pylinkwrap.kernels.static import fit_to_static_program
from pylinkwrap.kernels.verdict import check_kernels
from pylinkwrap.producers.selection import gather_device_code, select_objects
from pylinkwrap.producers.unbundling import with_bundles_opened
from pylinkwrap.registration.build import build_registration
from pylinkwrap.reports.explain import explain_images, explain_inputs
from pylinkwrap.runtimes.assignment import assign_runtimes, emit_fat_binary

__all__ = [
    "assign_runtimes",
    "bind_entries",
    "build_registration",
    "check_kernels",
    "emit_fat_binary",
    "explain_images",
    "explain_inputs",
    "fit_to_static_program",
    "follow_the_host",
    "gather_device_code",
    "has_misjudged_members",
    "host_additions",
    "leave_for_the_final_link",
    "link_images",
    "our_share",
    "plan_images",
    "seal_relocatable",
    "select_objects",
    "take_wanted_code",
    "trim_libraries",
    "with_bundles_opened",
    "with_created_globals",
]
