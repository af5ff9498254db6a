"""Makes device code smaller, in two ways.

`--gc-kernels` removes the kernels that nothing launches, before the device link. The pipeline calls the two phases
below, and only a link with that option imports the modules behind them.

`rewriter.py` prunes and compresses fat binaries that are already linked. `link_inputs.py` applies it to the inputs of a
link, and `commands/file_shrinker.py` to the finished files that `pylinkwrap shrink` is given.
"""

from __future__ import annotations

from pylinkwrap.model.imported_code import ImportedCode
from pylinkwrap.model.link import Link, Restart
from pylinkwrap.model.plan import Plan
from pylinkwrap.model.selection import Selection

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.host.arguments.line import Additions
    from pylinkwrap.shrinking.trial import KernelTrial


def remove_dead_kernels(
    link: Link, selection: Selection, imported: ImportedCode, plans: list[Plan]
) -> tuple[list[Plan], Selection, KernelTrial | None]:
    """Return the plans and the selection without the kernels that nothing uses, and the trial link that found those."""
    if not link.options.gc_kernels:
        return plans, selection, None
    from pylinkwrap.shrinking.kernels import without_dead_kernels

    return without_dead_kernels(link, selection, imported, plans)


def confirm_dead_kernels(link: Link, selection: Selection, trial: KernelTrial | None, additions: Additions) -> None:
    """Raise Restart if what we add to the host link brings code that can launch a removed kernel."""
    if trial is None or not selection.dead_kernels:
        return
    if used := trial.used_after_all(selection.dead_kernels, additions):
        lessons = link.lessons._replace(used_kernels=link.lessons.used_kernels | used)
        raise Restart(link._replace(lessons=lessons), "an added archive member launches a dropped kernel")
