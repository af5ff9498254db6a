"""Being called as a linker: decide which kind of link this is, and leave nothing behind if it fails."""

from __future__ import annotations

import os

from pylinkwrap.cmdline.invocation import WRAPPER, Invocation, read_invocation
from pylinkwrap.cmdline.line import CC, RELOCATABLE, Additions, all_words
from pylinkwrap.cmdline.response import Argument
from pylinkwrap.errors import DeviceLinkFailed, ToolFailed
from pylinkwrap.formats.object_file import COFF
from pylinkwrap.host.output import check_output, discard_output
from pylinkwrap.host.run import link_host, pass_through
from pylinkwrap.inputs.collect import Inputs, collect_inputs
from pylinkwrap.system import console, process
from pylinkwrap.system.places import program_name, user_cache
from pylinkwrap.system.recursion import NESTED, refuse_endless_nesting
from pylinkwrap.system.workspace import Workspace


def run_as_linker(argv: list[str]) -> None:
    refuse_endless_nesting()
    cache = user_cache()
    invocation = read_invocation(argv, cache)
    options = invocation.options
    if options.help:
        from pylinkwrap.cmdline.usage import usage

        return print(usage())
    keeps = options.save_temps or options.dry_run or options.prepare_only
    kept_in = _temps_folder(invocation.output) if keeps else ""
    with Workspace(
        cache, kept_in=kept_in, verbose=options.verbose or options.save_temps, dry_run=options.dry_run
    ) as workspace:
        has_inputs = invocation.line.requests or options.device_inputs or options.fatbin_only
        if invocation.line.only_asks or not has_inputs or os.environ.get(NESTED):
            return pass_through(invocation, workspace)
        try:
            _run(invocation, workspace)
        except BaseException as error:
            process.ignore_signals()
            if not isinstance(error, Exception):
                process.stop_children()  # before the output goes, or the linker could write it again
                process.allow_children()
            discard_output(invocation, cache)
            raise


def _run(invocation: Invocation, workspace: Workspace) -> None:
    options = invocation.options
    if invocation.dialect.name == CC and program_name(invocation.line.linker) == WRAPPER:
        return _let_clang_call_us(invocation, workspace)
    if options.reproduce:
        from pylinkwrap.reports.reproduce import write_reproduce_archive

        write_reproduce_archive(invocation, workspace.cache)
    inputs = collect_inputs(invocation, workspace.cache)
    is_coff_partial = invocation.line.output_kind == RELOCATABLE and invocation.line.container == COFF
    if (inputs.objects and not is_coff_partial) or options.device_inputs or options.kernels or options.fatbin_only:
        _link_offloading(invocation, inputs, workspace)
    else:
        if options.explain:
            console.tell("there is no device code to link; the line goes to the real linker as it is")
        link_host(invocation, inputs, Additions(), workspace)
        check_output(invocation, inputs, [])
    if options.time_trace:
        from pylinkwrap.reports.time_trace import write_time_trace

        write_time_trace(options.time_trace, workspace.timings, int(options.time_trace_granularity))


def _link_offloading(invocation: Invocation, inputs: Inputs, workspace: Workspace) -> None:
    from pylinkwrap.link import link  # a plain link does not pay for importing the pipeline

    if workspace.dry_run:
        workspace.show(
            _preparation(invocation), f"extracts the device code and writes the registration in {workspace.kept_in}"
        )
    try:
        link(invocation, inputs, workspace)
    except DeviceLinkFailed as failure:
        if invocation.is_wrapper or invocation.line.output_kind != RELOCATABLE or "ndefined" not in str(failure):
            raise
        # In a plain linker's place we must accept what it accepts: a part may refer to other parts.
        console.warn(f"{inputs.output}: its device code has undefined symbols, and stays embedded for the final link")
        link_host(invocation, inputs, Additions(), workspace)


def _temps_folder(output: str) -> str:
    is_special = os.path.exists(output) and not os.path.isfile(output)
    return os.path.abspath((os.path.basename(output) if is_special else output) + ".temps")


def _preparation(invocation: Invocation) -> list[str]:
    """The command that does what no other tool's command could."""
    ours = [
        word for word in invocation.options.spelled if word not in ("--dry-run", "--wrapper-verbose", "--save-temps")
    ]
    given = [word for each in invocation.arguments for word in ([each.given] if each.reusable else each.words)]
    return [invocation.argv[0], *given, *ours, "--wrapper-prepare"]


def _let_clang_call_us(invocation: Invocation, workspace: Workspace) -> None:
    """With offload flags clang runs a wrapper itself, and tells it the device options. It has to be ours."""
    from pylinkwrap.toolchain.shim_folder import install_shims

    ours = [word for word in invocation.options.spelled if not word.startswith(("--linker-path", "--link-style"))]
    words = [
        "-B" + install_shims(),
        *all_words(invocation.arguments),
        *(w for each in ours for w in ("-Xlinker", each)),
    ]
    argv = invocation._replace(arguments=[Argument("", words, False)]).command(
        Additions(), lambda: workspace.scratch("cc.rsp")
    )
    if status := process.run(argv, capture=False, variables={NESTED: ""}).exit_status:
        raise ToolFailed("", status)
