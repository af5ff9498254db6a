"""Device code across shared libraries: what a link takes in, and what it offers.

Most links share nothing, and do not load the rest of this folder.
"""

from __future__ import annotations

from pylinkwrap.context import Context
from pylinkwrap.errors import Undefined
from pylinkwrap.formats.binary import Extent
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.model.code import DeviceCode
from pylinkwrap.model.image import OPAQUE, Image
from pylinkwrap.model.intake import Intake
from pylinkwrap.model.plan import Plan
from pylinkwrap.model.selection import Selection

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from pylinkwrap.formats.stored.shared_units import SharedUnit


def take_in_libraries(code: list[DeviceCode], selection: Selection, inputs: Inputs, context: Context) -> Intake:
    if not inputs.sharing:
        return Intake(code, selection.layout, selection.llvm)
    from pylinkwrap.shared_libraries.intake import take_in

    return take_in(code, selection, inputs, context)


def offer_device_code(
    plans: list[Plan], intake: Intake, selection: Selection, inputs: Inputs, context: Context
) -> tuple[SharedUnit, ...]:
    """What the output says of itself and of the libraries that it took in."""
    if not inputs.sharing and not context.options.export_device_code:
        return ()
    from pylinkwrap.shared_libraries.offer import units_to_record

    return units_to_record(plans, intake, selection, inputs, context)


def unless_left_to_others(
    link_images: Callable[[], list[Image]], plans: list[Plan], units: tuple[SharedUnit, ...], inputs: Inputs
) -> tuple[list[Image], tuple[SharedUnit, ...]]:
    """A library that offers its code may use what only its program defines. Its images are then empty."""
    try:
        return link_images(), units
    except Undefined as failure:
        if not units or not units[0].is_offered or inputs.line.refuses_undefined:
            raise
        from pylinkwrap.shared_libraries.offer import hook_among

        if not (hook := hook_among(failure.symbols, plans, inputs)):
            raise
    images = [Image(plan.target, plan.kinds, Extent.of_bytes(b""), OPAQUE) for plan in plans]
    return images, (units[0]._replace(lacks=hook), *units[1:])
