"""This module defines our options, which include those of LLVM's wrapper, and removes them from a command line."""

from __future__ import annotations

from pylinkwrap.errors import UsageError
from pylinkwrap.formats.binary import pattern
from pylinkwrap.host.arguments.response_files import Argument, all_words
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence


class Options(Record):
    """The values of our options. `OPTIONS` says which option sets each field, and what it means."""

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
    device_order: tuple[str, ...] = ()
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
    device_lto: str = ""  # empty if the user chose no mode, which means full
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
    spelled: tuple[str, ...] = ()  # every option that was given, each as one word: NAME or NAME=VALUE

    @property
    def ask_for_device_work(self) -> bool:
        """Tell whether the options ask for device work even if no object holds device code."""
        return bool(self.device_inputs or self.override_images or self.kernels or self.fatbin_only)

    @property
    def device_input_paths(self) -> list[str]:
        """Return the files that --device-input names."""
        return [value.partition("=")[2] for value in self.device_inputs]

    @property
    def rocm_paths(self) -> list[str]:
        """Return each value of --rocm-path. clang passes its own on as an option for the device compiler."""
        passed_on = (flag.partition("--rocm-path=")[2] for flag in self.device_compiler)
        return list(filter(None, (self.rocm_path, *passed_on)))

    @property
    def job_limit(self) -> int:
        """Return the most device jobs that may run at once, or 0 if the cores and the jobserver decide."""
        return int(self.jobs) if self.jobs.isdecimal() else 0


class Option(Record):
    """The description of one of our options."""

    field: str  # the field of `Options` that it sets; empty if the option is accepted and needs nothing done
    value: str  # the value's placeholder, or its choices as a|b; empty for a flag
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
    "--device-order": Option("device_order", "FILE", "With --as-hip-link, link device code in the order of these."),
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
_OPTIONS_WITH_VARIABLES = ("--toolchain", "--device-lto", "--device-workers")
_ONE_DASH = "-offload-opt"  # LLVM's other spelling of --offload-opt
# The options of LLVM's wrapper that we do not support, each with the reason.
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
    """Return our options, and the arguments that remain for the real linker.

    `takes_value` tells which of the linker's options take the next word. The `shared` options mean something to the
    real linker too, and so stay on its command line. The options `of_the_driver` are ours only where they are
    addressed to the linker.
    """
    words = all_words(arguments)
    our_options: list[tuple[str, str | None]] = []
    kept = _separate_options(words, takes_value, owns_mllvm, shared, our_options, of_the_driver)

    remaining = []
    start = 0
    for argument in arguments:
        survivors = kept[start : start + len(argument.words)]
        start += len(argument.words)
        if survivors == argument.words:
            remaining.append(argument)
        elif kept_words := [word for word in survivors if word is not None]:
            remaining.append(Argument(argument.given, kept_words, False))
    return _parse_values(our_options), remaining


def with_variables(options: Options, environment: dict[str, str]) -> Options:
    """Fill in the options that the command line omits from the `PYLINKWRAP_*` variables."""
    for name in _OPTIONS_WITH_VARIABLES:
        variable = "PYLINKWRAP_" + name[2:].upper().replace("-", "_")
        option = OPTIONS[name]
        if (value := environment.get(variable)) and not getattr(options, option.field):
            _check_value(variable, option, value)
            options = options._replace(**{option.field: value})  # type: ignore[arg-type]
    if options.device_workers and not options.device_lto:
        return options._replace(device_lto="incremental")
    return options


def _separate_options(
    words: list[str],
    takes_value: Callable[[str], bool],
    owns_mllvm: bool,
    shared: Sequence[str],
    our_options: list[tuple[str, str | None]],
    of_the_driver: Sequence[str] = (),
) -> list[str | None]:
    """Append our options to `our_options`, and return the words with None in place of each that was removed."""
    kept: list[str | None] = list(words)
    at = 0
    while at < len(words):
        word = words[at]
        start = at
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
                equals = "="
                value = words[at]
                at += 1
            while name == OFFLOAD_ARCH and _is_a_gpu("".join(words[at : at + 1])):  # -Wl, has split the list
                value = f"{value},{words[at]}"
                at += 1
            our_options.append((name, value if equals else None))
            if name not in shared:
                kept[start:at] = [None] * (at - start)
        elif word.startswith("-Wl,"):
            kept_parts = _separate_options(word.split(",")[1:], takes_value, False, shared, our_options)
            parts = [part for part in kept_parts if part is not None]
            kept[start] = ",".join(["-Wl", *parts]) if parts else None
        elif word in ("--", "--v"):  # LLVM's wrapper's separator, and its short form of --version
            kept[start] = None if word == "--" else "--version"
        elif takes_value(word):
            at += 1
    return kept


def _is_a_gpu(word: str) -> bool:
    """Tell whether a word has the form of a GPU's name, such as `gfx90a:xnack+`, `gfx11-generic` or `sm_90a`."""
    gpu_name = pattern(r"gfx\d[\da-f]+(:[a-z]+[-+])*|gfx[-\d]+generic(:[a-z]+[-+])*|sm_\d+[af]?")
    return gpu_name.fullmatch(word) is not None


def _is_ours(word: str) -> bool:
    """Tell whether a word is one of our options, including those that we know only to refuse them."""
    if word.startswith(SAVE_TEMPS + "="):  # with a value, the option is ld.lld's or a compiler driver's
        return False
    name = word.partition("=")[0]
    return name in OPTIONS or name in REFUSED or name == _ONE_DASH


def _parse_values(our_options: list[tuple[str, str | None]]) -> Options:
    """Check each option's value, and return the `Options` that they make."""
    values: dict[str, str | bool | tuple[str, ...]] = {}
    lists: dict[str, list[str]] = {}
    spelled = []
    defaults = Options()
    for name, value in our_options:
        if name in REFUSED:
            raise UsageError(f"{name} is not supported: {REFUSED[name]}")
        option = OPTIONS[name]
        _check_value(name, option, value)
        if isinstance(getattr(defaults, option.field, None), tuple):
            text = option.stored.format(value)
            lists.setdefault(option.field, []).extend(text.split(",") if name == OFFLOAD_ARCH else [text])
        elif option.field:
            values[option.field] = True if value is None else value
        spelled.append(name if value is None else f"{name}={value}")

    values.update({field: tuple(items) for field, items in lists.items()})
    values["spelled"] = tuple(spelled)
    return defaults._replace(**values)  # type: ignore[arg-type]


def _check_value(name: str, option: Option, value: str | None) -> None:
    """Raise UsageError if the option does not accept this value. None means that no value was given."""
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
