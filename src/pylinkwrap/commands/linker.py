"""Runs pylinkwrap as a linker: reads the command line, links, and cleans up after a failure."""

from __future__ import annotations

import os

from pylinkwrap.commands.names import refuse_mistyped_command
from pylinkwrap.errors import Interrupted, LinkError, ToolFailed, several
from pylinkwrap.formats.response import GNU
from pylinkwrap.host.arguments.calling_driver import (
    driver_words,
    is_called_by_clang,
    journal_path,
    named_gpus,
    options_not_passed_on,
)
from pylinkwrap.host.arguments.invocation import WRAPPER, Invocation, read_invocation
from pylinkwrap.host.arguments.line import CC, Additions, for_linker
from pylinkwrap.host.arguments.options import BUILD_OPTION, BUILD_VARIABLE, build_options_in
from pylinkwrap.host.arguments.origin import compiler_of, prefixes_named
from pylinkwrap.host.arguments.pipes import with_pipes_copied
from pylinkwrap.host.arguments.response_files import Argument, ResponseFiles, all_words, as_given
from pylinkwrap.host.finding import find_real_linker
from pylinkwrap.host.real import RealLinker
from pylinkwrap.jobs.cache import Cache, user_cache
from pylinkwrap.jobs.runner import Runner
from pylinkwrap.linking.start import read_inputs, run_link
from pylinkwrap.model.explanation import Explanation
from pylinkwrap.model.link import Link
from pylinkwrap.system import signals
from pylinkwrap.system.diagnostics import Diagnostics, as_comment
from pylinkwrap.system.identity import file_identity
from pylinkwrap.system.places import BY_HAND, beside, program_name
from pylinkwrap.system.process import Children
from pylinkwrap.system.recursion import NESTED, refuse_endless_nesting
from pylinkwrap.system.workspace import Workspace
from pylinkwrap.toolchain.resolved import Toolchains

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.jobs.cluster import Cluster
    from pylinkwrap.jobs.job import Job

_SHOWING_OPTIONS = ("--dry-run", "--wrapper-verbose", "--save-temps")


def run_as_linker(argv: list[str], diagnostics: Diagnostics) -> str:
    """Perform the link that `argv` asks for. Return the output's path, or "" if the command line asks for no link."""
    refuse_endless_nesting()
    if program_name(argv[0]) == WRAPPER and (other := _intel_wrapper_path(argv)):
        from pylinkwrap.commands.other_wrapper import run_other_wrapper

        run_other_wrapper(other, argv)
        return ""
    argv = _with_build_options(argv)
    if is_called_by_clang() and not os.environ.get(NESTED):
        argv = _with_clangs_device_options(argv)

    cache = user_cache()
    children = Children(dict(os.environ))
    toolchains = Toolchains(cache)
    try:
        invocation = read_invocation(argv, lambda wanted: find_real_linker(wanted, toolchains), children, cache)
    except Interrupted:
        children.stop()
        raise
    if invocation.options.help:
        from pylinkwrap.commands.usage import all_options

        print(all_options())
        return ""
    if program_name(argv[0]) in BY_HAND and not invocation.command.names_output:
        refuse_mistyped_command(invocation)

    is_zig_linking = invocation.command.is_by_zig and _is_a_link(invocation, children.environment)
    if is_zig_linking and (lld_argv := _argv_for_zigs_lld(invocation, children, diagnostics)):
        return run_as_linker(lld_argv, diagnostics)

    default_output_before = file_identity(invocation.command.default_output)
    toolchains.compiler = compiler_of(invocation)
    toolchains.prefixes = prefixes_named(invocation)
    with Workspace(children.environment, _kept_folder(invocation)) as workspace:
        is_a_link = _is_a_link(invocation, children.environment)
        if is_a_link and not invocation.options.dry_run:
            invocation = with_pipes_copied(invocation, workspace, children)
        runner = _choose_runner(invocation, workspace, cache, children, diagnostics)
        if invocation.options.dry_run:
            diagnostics = diagnostics.rewriting(as_comment)  # so that they can be pasted with the commands
        linker = RealLinker(invocation, runner)
        try:
            if not is_a_link:
                return _pass_through(linker)
            return _link(linker, diagnostics.rewriting(workspace.with_origins), toolchains)
        except BaseException as error:
            signals.ignore_signals()
            if isinstance(error, LinkError):
                error.message = workspace.with_origins(error.message)
            else:
                children.stop()  # before the output goes, or the linker could write it again
            children.resume()
            if type(error) is ToolFailed:  # the real linker has failed, and not a device job
                from pylinkwrap.commands.mistyped_options import suggest_options

                error.message = several([*filter(None, [error.message]), *suggest_options(linker)])
            if is_a_link:
                from pylinkwrap.commands.discard import discard_output

                discard_output(linker, default_output_before)
            raise
        finally:
            runner.finish()
            if cache.may_be_too_large:
                from pylinkwrap.jobs.eviction import keep_within_limit

                keep_within_limit(cache)


def _with_clangs_device_options(argv: list[str]) -> list[str]:
    """Return the arguments, completed with the device options that clang does not pass to a host linker.

    clang does not say which GPUs the user named, so we read those from clang's own command line. Under `--hip-link`
    it also runs the device link itself. Our shims have recorded those commands in a journal instead of running them,
    and here they are translated to our options.
    """
    words = driver_words()
    journal = journal_path()
    if not os.path.isfile(journal) or os.stat(journal).st_uid != os.getuid():
        gpus = [f"--device-arch={arch}" for arch in named_gpus(words)]
        return [argv[0], *options_not_passed_on(words), *argv[1:], *gpus]
    from pylinkwrap.host.arguments.hip_link import as_our_command_line, take_calls

    calls = take_calls(journal)
    linker_words = all_words(ResponseFiles().expand(argv[1:], GNU))
    return [argv[0], *options_not_passed_on(words), *as_our_command_line(linker_words, calls, words)]


def _argv_for_zigs_lld(invocation: Invocation, children: Children, diagnostics: Diagnostics) -> list[str] | None:
    """Return our command line for the link that `zig cc` would give to its lld, or None if it would run no ld.lld."""
    from pylinkwrap.host.zig import lld_command_of

    command = lld_command_of(invocation, children, diagnostics)
    if command is None:
        return None
    lld, *words = command
    return ["ld.lld", f"--linker-path={lld}", *words, *_options_to_pass_on(invocation)]


def _options_to_pass_on(invocation: Invocation) -> list[str]:
    """Return our options for a second call of pylinkwrap, which has another real linker."""
    return [word for word in invocation.options.spelled if not word.startswith(("--linker-path", "--link-style"))]


def _with_build_options(argv: list[str]) -> list[str]:
    """Append the options that `pylinkwrap run` has set for the whole build, unless the arguments have them already."""
    words = [f"{BUILD_OPTION}={word}" for word in build_options_in(dict(os.environ))]
    return argv if os.environ.get(NESTED) or set(words) <= set(argv) else [*argv, *words]


def _is_a_link(invocation: Invocation, environment: dict[str, str]) -> bool:
    """Tell whether we should link.

    We only pass on a question such as `--version`, or a call by one of our own tools.
    """
    options = invocation.options
    command = invocation.command
    has_inputs = bool(command.requests or options.device_inputs or options.fatbin_only)
    return has_inputs and not command.only_asks and not environment.get(NESTED)


def _link(linker: RealLinker, diagnostics: Diagnostics, toolchains: Toolchains) -> str:
    """Perform the link, and return the path of its output."""
    invocation = linker.invocation
    runner = linker.runner
    options = invocation.options
    if invocation.dialect.name == CC and _links_device_code_itself(invocation):
        return _run_driver_with_shims(invocation, runner)
    if options.reproduce:
        from pylinkwrap.commands.reproduce import write_reproduce_archive

        write_reproduce_archive(linker, options.reproduce, runner.children.environment)
    explanation = Explanation(is_wanted=options.explain, lists_all=options.verbose)
    link = Link(options, linker, read_inputs(linker), runner, diagnostics, toolchains, explanation)
    try:
        run_link(link)
    finally:
        explanation.print(link.inputs.output, diagnostics)
    if options.time_trace:
        from pylinkwrap.commands.time_trace import write_time_trace

        write_time_trace(options.time_trace, runner, int(options.time_trace_granularity))
    return link.inputs.output


def _links_device_code_itself(driver: Invocation) -> bool:
    """Tell whether a compiler driver would link the device code by itself, with a linker wrapper or HIP's tools."""
    words = all_words(driver.arguments)
    is_for_hip = "--hip-link" in words or program_name(driver.linker) == "hipcc"
    return program_name(driver.command.linker) == WRAPPER or (is_for_hip and "-fgpu-rdc" in words)


def _pass_through(linker: RealLinker) -> str:
    """Run the real linker on the user's arguments, with nothing added and nothing checked."""
    finished = linker.run(Additions(), capture=False)
    if finished.status:
        raise ToolFailed("", finished.status)
    return "" if linker.command.only_asks else linker.command.output


def _run_driver_with_shims(invocation: Invocation, runner: Runner) -> str:
    """Run the compiler driver with `-B` and our shims, and return the output's path.

    The driver passes its device options only to its device tools, so it has to call us in their place.
    """
    from pylinkwrap.toolchain.shim_folder import install_shims_anywhere

    words = [
        "-B" + install_shims_anywhere(),
        *all_words(invocation.arguments),
        *for_linker(_options_to_pass_on(invocation)),
    ]
    argv = invocation._replace(arguments=[Argument("", words, False)]).argv_with(
        Additions(), lambda text: runner.workspace.write_scratch("cc.rsp", text)
    )
    if status := runner.children.run(argv, capture=False, variables={NESTED: "", BUILD_VARIABLE: None}).exit_status:
        raise ToolFailed("", status)
    return invocation.command.output or invocation.command.default_output


def _temps_folder(invocation: Invocation) -> str:
    """Return the folder OUTPUT.temps, in which the user can ask us to keep the intermediate files."""
    return os.path.abspath(beside(invocation.command.output or invocation.command.default_output) + ".temps")


def _kept_folder(invocation: Invocation) -> str | None:
    """Return the folder that keeps the intermediate files, or None if the user has not asked to keep them."""
    options = invocation.options
    keeps_files = (options.save_temps or options.prepare_only) and not options.dry_run
    return _temps_folder(invocation) if keeps_files else None


def _choose_runner(
    invocation: Invocation, workspace: Workspace, cache: Cache, children: Children, diagnostics: Diagnostics
) -> Runner:
    """Return the runner that the options ask for."""
    options = invocation.options
    if options.dry_run:
        return _dry_runner(invocation, workspace, cache, children, diagnostics)
    echo = diagnostics if options.verbose or options.save_temps else None
    if options.prepare_only:
        from pylinkwrap.jobs.partial import PreparingRunner

        return PreparingRunner(workspace, cache, children, echo)
    if options.device_workers and not workspace.kept_in:
        from pylinkwrap.jobs.distributed import DistributedRunner

        distributed = DistributedRunner(workspace, cache, children, echo)
        distributed.open_cluster = lambda: _cluster(options.device_workers, diagnostics)
        return distributed
    plain = Runner(workspace, cache, children, echo)
    plain.shows_plain_links = "--wrapper-verbose" in options.spelled  # --save-temps may be meant for ld.lld alone
    return plain


def _dry_runner(
    invocation: Invocation, workspace: Workspace, cache: Cache, children: Children, diagnostics: Diagnostics
) -> Runner:
    """Return the runner for `--dry-run`, which prints the commands and writes none of the user's files."""
    from pylinkwrap.host.arguments.side_files import driver_words_without_side_files, linker_words_without_side_files
    from pylinkwrap.jobs.partial import DryRun, DryRunner

    def without_side_files(job: Job, argv: list[str]) -> list[str]:
        program, *words = argv
        if job.program.role == "lld":
            words = linker_words_without_side_files(words, workspace.scratch())
        elif job.program.role == "clang":
            words = driver_words_without_side_files(words, workspace.scratch())
        return [program, *words]

    our_options = [word for word in invocation.options.spelled if word not in _SHOWING_OPTIONS]
    preparation = [invocation.argv[0], *as_given(invocation.arguments), *our_options, "--wrapper-prepare"]
    dry_run = DryRun(_temps_folder(invocation), preparation, without_side_files)
    return DryRunner(workspace, cache, children, diagnostics, dry_run)


def _cluster(address: str, diagnostics: Diagnostics) -> Cluster:
    """Return the Dask cluster at an address. Its imports are slow, so only a link that has partitions calls this."""
    from pylinkwrap.commands.worker import work
    from pylinkwrap.jobs.cluster import Cluster

    return Cluster(address, work, diagnostics)


def _intel_wrapper_path(argv: list[str]) -> str | None:
    """Return the path of Intel's clang-linker-wrapper if the caller is icpx, and otherwise None.

    icpx passes options that only its own wrapper understands.
    """
    for argument in argv:
        if argument.startswith("-sycl-device-library-location="):
            return os.path.join(argument.partition("=")[2], os.pardir, "bin", "compiler", "clang-linker-wrapper")
    return None
