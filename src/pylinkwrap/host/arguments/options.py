"""Defines our options, which include those of LLVM's wrapper, and removes them from a command line."""

from __future__ import annotations

from pylinkwrap.errors import UsageError
from pylinkwrap.formats.binary import pattern
from pylinkwrap.host.arguments.response_files import Argument, all_words
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from pylinkwrap.formats.compression import Compression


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
    offload_archs: tuple[str, ...] = ()  # the GPUs of --offload-arch
    ptx_archs: tuple[str, ...] = ()  # its names of the form compute_NN
    included_ptx: tuple[str, ...] = ()  # the GPUs of --cuda-include-ptx, or `all`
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
    compression_format: str = ""  # empty if the user has named none
    compression_level: str = ""
    reproduce: str = ""
    time_trace: str = ""
    time_trace_granularity: str = "0"
    export_device_code: bool = False
    gc_kernels: bool = False
    as_hip_link: bool = False
    compress: bool = False
    no_ptx: bool = False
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
    def of_the_whole_build(self) -> list[str]:
        """Return the options that were given for every link of the build, and not for this link in particular."""
        return [word.partition("=")[2] for word in self.spelled if word.startswith(BUILD_OPTION + "=")]

    @property
    def rewrite_fat_binaries(self) -> bool:
        """Tell whether the options ask us to prune or to compress the fat binaries that are already linked."""
        return bool(self.offload_archs or self.ptx_archs or self.no_ptx or self.compress)

    @property
    def compression(self) -> Compression | None:
        """Return how to compress fat binaries, or None if they are not to be compressed."""
        if not self.compress:
            return None
        from pylinkwrap.formats.compression import Compression

        level = int(self.compression_level) if self.compression_level else None
        return Compression(self.compression_format or None, level)

    @property
    def are_from_clang(self) -> bool:
        """Tell whether clang has called us as its wrapper. It then passes device options whether or not they apply."""
        return self.as_hip_link or bool(self.host_triple)

    @property
    def changes_nvlinks_image(self) -> bool:
        """Tell whether the options would give another image than a build's own `nvcc -dlink` has made."""
        return self.gc_kernels or (bool(self.device_linker) and not self.are_from_clang)

    @property
    def keeps_ptx(self) -> bool:
        """Tell whether an image of clang's CUDA code may have to come with its PTX."""
        return bool(self.ptx_archs or self.included_ptx)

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
    optional_value: str = ""  # the choices, as a|b, that may follow a flag after `=`


OFFLOAD_ARCH = "--offload-arch"
COMPRESS = "--compress"
PTX_PREFIX = "compute_"
BUILD_OPTION = "--build-option"
OPTION_GROUPS = {
    "Size of the output": {
        "--gc-kernels": Option("gc_kernels", "", "Drop the kernels that no host code can launch."),
        "--keep-kernel": Option("kept_kernels", "PATTERN", "Keep the matching kernels in spite of --gc-kernels."),
        OFFLOAD_ARCH: Option(
            "offload_archs", "GPU[,GPU]", "Keep code only for these GPUs, also in linked fat binaries."
        ),
        "--device-arch": Option("device_archs", "GPU", "Link an image for this GPU, and not for its vendor's others."),
        "--cuda-include-ptx": Option("included_ptx", "GPU|all", "Keep the PTX of clang's CUDA code, for later GPUs."),
        "--no-ptx": Option("no_ptx", "", "Remove the PTX that no listed GPU depends on."),
        COMPRESS: Option("compress", "", "Compress HIP's and CUDA's fat binaries.", optional_value="zstd|lz4"),
        "--compression-level": Option("compression_level", "N", "Set the level of --compress."),
    },
    "Speed of the link": {
        "--device-lto": Option(
            "device_lto", "full|incremental|off", "Optimise the files together, in partitions, or each alone."
        ),
        "--device-workers": Option("device_workers", "ADDRESS", "Compile the partitions on this Dask cluster."),
        "--wrapper-jobs": Option("jobs", "N", "Run at most N device jobs at once. N may be 'jobserver'."),
        "--offload-jobs": Option("jobs", "N", "The same as --wrapper-jobs, under clang's name."),
    },
    "Shared libraries": {
        "--export-device-code": Option("export_device_code", "", "Let other modules use this library's device code."),
        "--no-runtime-rpath": Option(
            "no_runtime_rpath", "", "Add no rpath for a runtime library that pylinkwrap adds."
        ),
    },
    "Checks": {
        "--missing-kernels": Option(
            "missing_kernels", "error|warn|ignore", "Set what happens if a kernel would not launch."
        ),
        "--device-leaks": Option(
            "device_leaks", "warn|error|stub|ignore", "Set what happens if host code uses a device symbol."
        ),
    },
    "Tools": {
        "--linker-path": Option("linker_path", "PATH", "Run this real linker or compiler driver."),
        "--link-style": Option("link_style", "STYLE", "Read the other arguments in this style: ld, cc, link or other."),
        "--toolchain": Option("toolchain", "NAME", "Use this toolchain profile: a name or a .toml file."),
        "--cuda-path": Option("cuda_path", "DIR", "Use this CUDA installation."),
        "--rocm-path": Option("rocm_path", "DIR", "Use this ROCm installation."),
    },
    "Finding out what a link does": {
        "--explain": Option("explain", "", "Say where the device code came from, and what was cached."),
        "--dry-run": Option("dry_run", "", "Print the link's commands instead of writing the output."),
        "--wrapper-verbose": Option("verbose", "", "Print each command as it runs."),
        "--save-temps": Option("save_temps", "", "Keep the intermediate files in OUTPUT.temps."),
        "--wrapper-reproduce": Option(
            "reproduce", "FILE.tar", "Archive the link's inputs and command, for a bug report."
        ),
        "--wrapper-time-trace": Option("time_trace", "FILE", "Write the time of each tool as a Chrome trace."),
        "--wrapper-time-trace-granularity": Option(
            "time_trace_granularity", "N", "Omit trace events under N microseconds."
        ),
        "--help-hidden": Option("help", "", "List all options."),
    },
    "Options for the device link": {
        "--device-compiler": Option(
            "device_compiler", "[TRIPLE[:ARCH]=]ARG", "Give the device link an option of clang's."
        ),
        "--device-linker": Option("device_linker", "[TRIPLE[:ARCH]=]ARG", "Give the device linker an option."),
        "--compiler-arg": Option("device_compiler", "ARG", "The same as --device-compiler=ARG."),
        "--linker-arg": Option("device_linker", "ARG", "The same as --device-linker=ARG."),
        "--offload-opt": Option("llvm_options", "ARG", "Give device LTO an LLVM option. -mllvm ARG is the same."),
        "--opt-level": Option("device_compiler", "O0|O1|O2|O3", "Set the optimisation level of device LTO.", "-{}"),
        "--device-debug": Option("device_compiler", "", "The same as --device-compiler=-g.", "-g"),
        "--pass-remarks": Option(
            "device_compiler", "REGEX", "The same as --device-compiler=-Rpass=REGEX.", "-Rpass={}"
        ),
        "--pass-remarks-missed": Option("device_compiler", "REGEX", "The same for -Rpass-missed.", "-Rpass-missed={}"),
        "--pass-remarks-analysis": Option(
            "device_compiler", "REGEX", "The same for -Rpass-analysis.", "-Rpass-analysis={}"
        ),
        "--ptxas-arg": Option("ptxas_options", "ARG", "Give ptxas an option."),
        "--bitcode-library": Option(
            "bitcode_libraries", "KIND-TRIPLE-ARCH=FILE", "Link the needed functions of this bitcode."
        ),
        "--builtin-bitcode": Option("bitcode_libraries", "TRIPLE=FILE", "The same, for every processor of the triple."),
        "--embed-bitcode": Option("embed_bitcode", "", "Register linked bitcode, for OpenMP's JIT compiler."),
        "--clang-backend": Option("clang_backend", "", "Let clang run the device links."),
    },
    "Device code from other compilers": {
        "--device-input": Option(
            "device_inputs", "TRIPLE[:ARCH]=FILE", "Link a file of device code that no object embeds."
        ),
        "--kernel": Option(
            "kernels", "HOST[=DEVICE]", "Bind the entry HOST, creating it if need be, to the symbol DEVICE."
        ),
        "--kernel-runtime": Option(
            "kernel_runtime", "openmp|hip|cuda", "Choose the runtime of entries that --kernel creates."
        ),
        "--override-image": Option("override_images", "KIND=FILE", "Register this image instead of linking one."),
        "--emit-fatbin-only": Option("fatbin_only", "", "Write the fat binary as the output, with no host link."),
    },
    "Options that compilers and pylinkwrap itself pass": {
        BUILD_OPTION: Option("", "OPTION", "Apply OPTION if it concerns this link, as `pylinkwrap run` does."),
        "--as-hip-link": Option("as_hip_link", "", "Accept and resolve device code as clang --hip-link does."),
        "--device-order": Option(
            "device_order", "FILE", "With --as-hip-link, link the files' device code in this order."
        ),
        "--wrapper-prepare": Option("prepare_only", "", "Fill OUTPUT.temps, and stop before the host link."),
        "--host-triple": Option("host_triple", "TRIPLE", "Name the host's target."),
        "--should-extract": Option("", "ARCH", "No effect: device code follows the host's archive members."),
        "--whole-program": Option("", "", "No effect: a device link always sees all of its code."),
        "--no-canonical-prefixes": Option("", "", "No effect: tools are started by the paths at which they are found."),
    },
}
OPTIONS: dict[str, Option] = {}
for _group in OPTION_GROUPS.values():
    OPTIONS.update(_group)
# These name the files or the form of one particular link, so they cannot be given to all links of a build.
_FOR_ONE_LINK = (
    "--linker-path", "--link-style", "--dry-run", "--wrapper-reproduce", "--wrapper-time-trace", "--help-hidden",
    "--device-input", "--kernel", "--override-image", "--emit-fatbin-only", "--as-hip-link", "--device-order",
    "--wrapper-prepare", "--host-triple", BUILD_OPTION,
)  # fmt: skip
BUILD_VARIABLE = "PYLINKWRAP_OPTIONS"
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
    gpu_name = pattern(r"gfx\d[\da-f]+(:[a-z]+[-+])*|gfx[-\d]+generic(:[a-z]+[-+])*|(sm|compute)_\d+[af]?")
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
        spelled.append(name if value is None else f"{name}={value}")
        if name == BUILD_OPTION and value is not None:
            name, value = parse_build_option(value)
        if name in REFUSED:
            raise UsageError(f"{name} is not supported: {REFUSED[name]}")
        option = OPTIONS[name]
        _check_value(name, option, value)
        if name == OFFLOAD_ARCH:
            for arch in str(value).split(","):
                lists.setdefault("ptx_archs" if arch.startswith(PTX_PREFIX) else option.field, []).append(arch)
        elif name == COMPRESS and value is not None:
            values.update(compress=True, compression_format=value)
        elif isinstance(getattr(defaults, option.field, None), tuple):
            lists.setdefault(option.field, []).append(option.stored.format(value))
        elif option.field:
            values[option.field] = True if value is None else value

    values.update({field: tuple(items) for field, items in lists.items()})
    values["spelled"] = tuple(spelled)
    return defaults._replace(**values)  # type: ignore[arg-type]


def parse_build_option(word: str) -> tuple[str, str | None]:
    """Return the name and the value of an option that is meant for every link of a build. Raise UsageError."""
    name, equals, value = word.partition("=")
    if name not in OPTIONS:
        similar = similar_option(name)
        advice = f"Did you mean {similar}?" if similar else "`pylinkwrap help options` lists them"
        raise UsageError(
            f"{word} was given for every link of the build, and is not an option of pylinkwrap. {advice}", 2
        )
    if name in _FOR_ONE_LINK:
        advice = "Set PYLINKWRAP_LINKER instead" if name == "--linker-path" else f"Add -Wl,{word} to that link"
        raise UsageError(f"{name} concerns one particular link, so it cannot apply to a whole build. {advice}", 2)
    try:
        _check_value(name, OPTIONS[name], value if equals else None)
    except UsageError as error:
        raise UsageError(error.message, 2) from None
    return name, value if equals else None


def similar_option(name: str) -> str | None:
    """Return the option of ours that this name may be a misspelling of, or None if none is close."""
    import difflib  # only an error needs it

    matches = difflib.get_close_matches("--" + name.lstrip("-"), [*OPTIONS, "--help", "--version"], n=1, cutoff=0.8)
    return matches[0] if matches and matches[0] != name else None


def build_options_in(environment: dict[str, str]) -> list[str]:
    """Return the options in `PYLINKWRAP_OPTIONS`, which are quoted as for a shell."""
    if not environment.get(BUILD_VARIABLE):
        return []
    import shlex  # it imports `re`, which an ordinary link does without

    try:
        return shlex.split(environment[BUILD_VARIABLE])
    except ValueError as error:
        raise UsageError(f"{BUILD_VARIABLE} cannot be split into options: {error}", 2) from None


def _check_value(name: str, option: Option, value: str | None) -> None:
    """Raise UsageError if the option does not accept this value. None means that no value was given."""
    if option.optional_value and value is not None:
        option = option._replace(value=option.optional_value)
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
