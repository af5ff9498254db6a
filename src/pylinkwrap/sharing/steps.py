"""The two steps that sharing adds to a link. Most links share nothing, and do not load the rest of this folder."""

from __future__ import annotations

from pylinkwrap.context import Context
from pylinkwrap.inputs.collect import Inputs
from pylinkwrap.kernels.share import Share
from pylinkwrap.model.code import DeviceCode
from pylinkwrap.model.plan import Plan


def take_in_libraries(
    code: list[DeviceCode], share: Share, inputs: Inputs, context: Context
) -> tuple[list[DeviceCode], Share, Context]:
    if not inputs.sharing:
        return code, share, context
    from pylinkwrap.sharing.intake import libraries_to_take_in
    from pylinkwrap.sharing.pieces import with_library_code, with_library_settings

    units, needed = libraries_to_take_in(code, inputs, context)
    selection, context = with_library_settings(share.selection, units, context)
    share = share._replace(selection=selection, units=units, needed_libraries=needed)
    return with_library_code(code, units, context), share, context


def offer_device_code(plans: list[Plan], share: Share, inputs: Inputs, context: Context) -> Share:
    if not share.units and not context.options.export_device_code:
        return share
    from pylinkwrap.sharing.offer import units_to_record

    return share._replace(units=units_to_record(plans, share.units, share, inputs, context))
