"""The checks of a link's kernels, before its host link."""

from __future__ import annotations

from pylinkwrap.context import Context
from pylinkwrap.devices.plan import Plan
from pylinkwrap.kernels.binding import BoundImage
from pylinkwrap.kernels.checks import check_bindings
from pylinkwrap.kernels.duplicates import check_duplicates
from pylinkwrap.kernels.findings import report
from pylinkwrap.kernels.share import Share


def check_kernels(share: Share, plans: list[Plan], bound: list[BoundImage], context: Context) -> None:
    if all(bound_image.image.is_real for bound_image in bound):
        report(check_duplicates(share.selection, plans, context), context.diagnostics)
        report(check_bindings(share.entries, bound, context.options.missing_kernels), context.diagnostics)
