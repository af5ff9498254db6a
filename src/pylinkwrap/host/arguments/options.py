"""Our own options, LLVM's wrapper's among them, and taking them off a link line."""

from __future__ import annotations

from pylinkwrap.errors import UsageError
from pylinkwrap.formats.binary import pattern
from pylinkwrap.host.arguments.response_files import Argument
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence


class Options(Record):
    linker_path: str = ""
    link_style: str = ""
    toolchain: str = ""
    host_triple: str = ""
    cuda_path: str = ""
    rocm_path: str = ""
    device_compiler: tuple[str, ...] = ()  # each is [TRIPLE[:ARCH]=]ARGUMENT
    device_linker: tuple[str, ...] = ()
    device_inputs: tuple[str, ...] = ()
    device_archs: tuple[str, ...] = ()
    offload_archs: tuple[str, ...] = ()
    kept_kernels: tuple[str, ...] = ()
    bitcode_libraries: tuple[str, ...] = ()
    override_images: tuple[str, ...] = ()
    llvm_options: tuple[str, ...] = ()
    ptxas_options: tuple[str, ...] = ()
    kernels: tuple[str, ...] = ()
    kernel_runtime: str = ""
    missing_kernels: str = ""
    device_leaks: str = "warn"
    device_lto: str = ""  # empty is full, without the user having said so
    device_workers: str = ""
    jobs: str = ""
    compression_level: str = ""
    reproduce: str = ""
    time_trace: str = ""
    time_trace_granularity: str = "0"
    export_device_code: bool = False
    gc_kernels: bool = False
    as_hip_link: bool = False
    compress: bool = False
    embed_bitcode: bool = False
    clang_backend: bool = False
    fatbin_only: bool = False
    prepare_only: bool = False
    dry_run: bool = False
    verbose: bool = False
    save_temps: bool = False
    explain: bool = False
    no_runtime_rpath: bool = False
    help: bool = False
    spelled: tuple[str, ...] = ()  # all of the above, one word each

    @property
    def ask_for_device_work(self) -> bool:
        """Whether there is some even if no object holds device code."""
        return bool(self.device_inputs or self.override_images or self.kernels or self.fatbin_only)

    @property
    def device_input_paths(self) -> list[str]:
        return [value.partition("=")[2] for value in self.device_inputs]

    @property
    def rocm_paths(self) -> list[str]:
        """clang passes its own option on as one for the device compiler."""
        passed_on = (flag.partition("--rocm-path=")[2] for flag in self.device_compiler)
        return list(filter(None, (self.rocm_path, *passed_on)))

    @property
    def job_limit(self) -> int:
        """0 if the cores and the jobserver decide."""
        return int(self.jobs) if self.jobs.isdecimal() else 0


class Option(Record):
    field: str  # of Options; empty if the option is accepted and needs nothing done
    value: str  # its placeholder, or its choices as a|b; empty for a flag
    help: str
    stored: str = "{}"  # how the value is spelled in the field


OFFLOAD_ARCH = "--offload-arch"
OPTIONS = {
    "--linker-path": Option("linker_path", "PATH", "The real linker or compiler driver."),
    "--link-style": Option("link_style", "STYLE", "How to read the other arguments: ld, cc, link or other."),
    "--toolchain": Option("toolchain", "NAME", "The toolchain profile: a name or a .toml file."),
    "--device-input": Option("device_inputs", "TRIPLE[:ARCH]=FILE", "Device code that is not embedded."),
    "--device-arch": Option("device_archs", "GPU", "Of that vendor's GPUs, link only for those so named."),
    OFFLOAD_ARCH: Option("offload_archs", "GPU[,GPU]", "Ship code for just these GPUs, in finished fat binaries too."),
    "--gc-kernels": Option("gc_kernels", "", "Drop the kernels that no host code can launch."),
    "--keep-kernel": Option("kept_kernels", "PATTERN", "Keep these kernels in spite of --gc-kernels."),
    "--as-hip-link": Option("as_hip_link", "", "Accept and resolve device code as clang --hip-link does."),
    "--kernel": Option("kernels", "HOST[=DEVICE]", "Bind a host entry to a kernel or global; create it if need be."),
    "--kernel-runtime": Option(
        "kernel_runtime", "openmp|hip|cuda", "The runtime of the entries that --kernel creates."
    ),
    "--missing-kernels": Option("missing_kernels", "error|warn|ignore", "For entries that would not launch rightly."),
    "--device-leaks": Option("device_leaks", "warn|error|stub|ignore", "For device symbols in host code."),
    "--device-lto": Option(
        "device_lto", "full|incremental|off", "Optimise a GPU's code as a whole, in parts, or each file alone."
    ),
    "--device-workers": Option("device_workers", "ADDRESS", "Send the files' jobs to that Dask scheduler."),
    "--export-device-code": Option("export_device_code", "", "Let later links use this shared library's device code."),
    "--no-runtime-rpath": Option("no_runtime_rpath", "", "Add no rpath for a runtime library that we add."),
    "--explain": Option("explain", "", "Say where device code came from and how names were bound."),
    "--dry-run": Option("dry_run", "", "Print the commands instead of running them."),
    "--wrapper-verbose": Option("verbose", "", "Print each command."),
    "--save-temps": Option("save_temps", "", "Keep intermediate files in OUTPUT.temps."),
    "--wrapper-prepare": Option("prepare_only", "", "Fill OUTPUT.temps and stop before the host link."),
    "--wrapper-reproduce": Option("reproduce", "FILE.tar", "Archive the link's inputs and command."),
    "--wrapper-jobs": Option("jobs", "N", "Run at most N device jobs at once; also 'jobserver'."),
    "--wrapper-time-trace": Option("time_trace", "FILE", "Write the tools' times as a Chrome trace."),
    "--wrapper-time-trace-granularity": Option("time_trace_granularity", "N", "Omit events under N microseconds."),
    "--device-compiler": Option("device_compiler", "[TRIPLE[:ARCH]=]ARG", "A compiler option for the device link."),
    "--device-linker": Option("device_linker", "[TRIPLE[:ARCH]=]ARG", "A linker option for the device link."),
    "--compiler-arg": Option("device_compiler", "ARG", "As --device-compiler, for every target."),
    "--linker-arg": Option("device_linker", "ARG", "As --device-linker, for every target."),
    "--offload-opt": Option("llvm_options", "ARG", "An LLVM option for device LTO; -mllvm ARG is the same."),
    "--opt-level": Option("device_compiler", "O0|O1|O2|O3", "The level of device LTO.", "-{}"),
    "--device-debug": Option("device_compiler", "", "As --device-compiler=-g.", "-g"),
    "--pass-remarks": Option("device_compiler", "REGEX", "As --device-compiler=-Rpass=.", "-Rpass={}"),
    "--pass-remarks-missed": Option("device_compiler", "REGEX", "Likewise -Rpass-missed=.", "-Rpass-missed={}"),
    "--pass-remarks-analysis": Option("device_compiler", "REGEX", "Likewise -Rpass-analysis=.", "-Rpass-analysis={}"),
    "--ptxas-arg": Option("ptxas_options", "ARG", "An option for ptxas."),
    "--cuda-path": Option("cuda_path", "DIR", "The CUDA installation."),
    "--rocm-path": Option("rocm_path", "DIR", "The ROCm installation."),
    "--bitcode-library": Option("bitcode_libraries", "KIND-TRIPLE-ARCH=FILE", "Device bitcode, used as needed."),
    "--builtin-bitcode": Option("bitcode_libraries", "TRIPLE=FILE", "The same for every processor."),
    "--override-image": Option("override_images", "KIND=FILE", "Register FILE instead of linking; may be repeated."),
    "--embed-bitcode": Option("embed_bitcode", "", "Register linked bitcode, for the OpenMP JIT."),
    "--clang-backend": Option("clang_backend", "", "Let clang drive the device links."),
    "--compress": Option("compress", "", "Compress HIP and CUDA fat binaries."),
    "--compression-level": Option("compression_level", "N", "The level for HIP's."),
    "--emit-fatbin-only": Option("fatbin_only", "", "Write the fat binary as the output; no host link."),
    "--host-triple": Option("host_triple", "TRIPLE", "The host's target."),
    "--should-extract": Option("", "ARCH", "Accepted. Device code follows the host's archive members anyway."),
    "--whole-program": Option("", "", "Accepted. A device link always sees all of its code."),
    "--no-canonical-prefixes": Option("", "", "Accepted. Tools are started by the paths at which they are found."),
    "--help-hidden": Option("help", "", "Show this text."),
}
SAVE_TEMPS = "--save-temps"
_ALSO_VARIABLES = ("--toolchain", "--device-lto", "--device-workers")
_ONE_DASH = "-offload-opt"  # LLVM's other spelling of --offload-opt
REFUSED = {
    "--arch": "each input names its own processor; for plain files use --device-input=TRIPLE:ARCH=FILE",
    "--triple": "each input names its own target; for plain files use --device-input=TRIPLE[:ARCH]=FILE",
    "--print-wrapped-module": "registration is not made from LLVM IR; see --save-temps or `pylinkwrap inspect`",
}


def take_options(
    arguments: list[Argument],
    takes_value: Callable[[str], bool],
    *,
    owns_mllvm: bool,
    shared: Sequence[str] = (),
    of_the_driver: Sequence[str] = (),
) -> tuple[Options, list[Argument]]:
    """Our options, and the arguments that remain. `takes_value` tells which of those own the next word.

    The `shared` options mean something to the real linker too, and so stay on its line. Those `of_the_driver` are
    ours only where they are addressed to the linker.
    """
    words = [word for argument in arguments for word in argument.words]
    found: list[tuple[str, str | None]] = []
    kept = _sieve(words, takes_value, owns_mllvm, shared, found, of_the_driver)
    remaining, start = [], 0
    for argument in arguments:
        survivors = kept[start : start + len(argument.words)]
        start += len(argument.words)
        if survivors == argument.words:
            remaining.append(argument)
        elif left := [word for word in survivors if word is not None]:
            remaining.append(Argument(argument.given, left, False))
    return _collect(found), remaining


def with_variables(options: Options, environment: dict[str, str]) -> Options:
    """Those that stand for options which the line does not give."""
    for name in _ALSO_VARIABLES:
        variable, option = "PYLINKWRAP_" + name[2:].upper().replace("-", "_"), OPTIONS[name]
        if (value := environment.get(variable)) and not getattr(options, option.field):
            _check(variable, option, value)
            options = options._replace(**{option.field: value})  # type: ignore[arg-type]
    return options._replace(device_lto="incremental") if options.device_workers and not options.device_lto else options


def _sieve(
    words: list[str],
    takes_value: Callable[[str], bool],
    owns_mllvm: bool,
    shared: Sequence[str],
    found: list[tuple[str, str | None]],
    of_the_driver: Sequence[str] = (),
) -> list[str | None]:
    """The words, with None in place of those that moved to `found`."""
    kept: list[str | None] = list(words)
    at = 0
    while at < len(words):
        word, start = words[at], at
        at += 1
        if not word.startswith("-") or (of_the_driver and word.partition("=")[0] in of_the_driver):
            continue
        if word == "-Xlinker" and _is_ours("".join(words[at : at + 1])):
            word = words[at]
            at += 1
        name, equals, value = word.partition("=")
        if name == _ONE_DASH or (owns_mllvm and name in ("-mllvm", "--mllvm")):
            name = "--offload-opt"
        if _is_ours(name + equals):
            if not equals and name in OPTIONS and OPTIONS[name].value and at < len(words):
                if words[at] == "-Xlinker" and at + 1 < len(words):
                    at += 1
                equals, value, at = "=", words[at], at + 1
            while name == OFFLOAD_ARCH and _is_a_gpu("".join(words[at : at + 1])):  # -Wl, has split the list
                value, at = f"{value},{words[at]}", at + 1
            found.append((name, value if equals else None))
            if name not in shared:
                kept[start:at] = [None] * (at - start)
        elif word.startswith("-Wl,"):
            parts = [
                part for part in _sieve(word.split(",")[1:], takes_value, False, shared, found) if part is not None
            ]
            kept[start] = ",".join(["-Wl", *parts]) if parts else None
        elif word in ("--", "--v"):  # LLVM's wrapper's separator, and its short form of --version
            kept[start] = None if word == "--" else "--version"
        elif takes_value(word):
            at += 1
    return kept


def _is_a_gpu(word: str) -> bool:
    return (
        pattern(r"gfx\d[\da-f]+(:[a-z]+[-+])*|gfx[-\d]+generic(:[a-z]+[-+])*|sm_\d+[af]?").fullmatch(word) is not None
    )


def _is_ours(word: str) -> bool:
    if word.startswith(SAVE_TEMPS + "="):  # ld.lld's, with a stage, or a compiler driver's
        return False
    name = word.partition("=")[0]
    return name in OPTIONS or name in REFUSED or name == _ONE_DASH


def _collect(found: list[tuple[str, str | None]]) -> Options:
    values: dict[str, str | bool | tuple[str, ...]] = {}
    lists: dict[str, list[str]] = {}
    defaults = Options()
    for name, value in found:
        if name in REFUSED:
            raise UsageError(f"{name} is not supported: {REFUSED[name]}")
        option = OPTIONS[name]
        _check(name, option, value)
        if isinstance(getattr(defaults, option.field, None), tuple):
            text = option.stored.format(value)
            lists.setdefault(option.field, []).extend(text.split(",") if name == OFFLOAD_ARCH else [text])
        elif option.field:
            values[option.field] = True if value is None else value
    values.update({field: tuple(items) for field, items in lists.items()})
    values["spelled"] = tuple(name if value is None else f"{name}={value}" for name, value in found)
    return defaults._replace(**values)  # type: ignore[arg-type]


def _check(name: str, option: Option, value: str | None) -> None:
    if not option.value:
        if value is not None:
            raise UsageError(f"{name} takes no value")
    elif value is None:
        raise UsageError(f"{name} needs a value: {name}={option.value}")
    elif "|" in option.value and value not in option.value.split("|"):
        raise UsageError(f"{name}={value}: the value must be one of {option.value.replace('|', ', ')}")
    elif option.field == "jobs" and value != "jobserver" and not (value.isdecimal() and int(value) > 0):
        raise UsageError(f"{name}={value}: the value must be a positive number or 'jobserver'")
    elif option.value == "N" and option.field != "jobs" and not value.removeprefix("-").isdecimal():
        raise UsageError(f"{name}={value}: the value must be a number")
