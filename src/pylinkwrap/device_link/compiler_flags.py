"""Translates the options of `--device-compiler=` into those of the tools that link one image.

LLVM's wrapper hands these options to clang. We run ld.lld or ptxas directly, which is quicker and can be cached. The
common options are translated here, and clang is asked about the rest. If that does not help, clang runs the link.
"""

from __future__ import annotations

from pylinkwrap.device_link.request import DeviceLink
from pylinkwrap.device_link.understood import is_understood
from pylinkwrap.host.arguments import ld
from pylinkwrap.record import Record

# Maps what follows -O to the level of LTO.
_LEVELS = {"": "1", "0": "0", "1": "1", "2": "2", "3": "3", "g": "1", "s": "2", "z": "2", "fast": "3"}
# Compiler options as ld.lld takes them; a name that ends in = has a value.
_FOR_LLD = {
    "-flto=thin": "-plugin-opt=thinlto",
    "-flto-partitions=": "--lto-partitions={}",
    "-flto-jobs=": "-plugin-opt=jobs={}",
    "-ffunction-sections": "-plugin-opt=-function-sections=1",
    "-fdata-sections": "-plugin-opt=-data-sections=1",
    "-Rpass=": "-plugin-opt=-pass-remarks={}",
    "-Rpass-missed=": "-plugin-opt=-pass-remarks-missed={}",
    "-Rpass-analysis=": "-plugin-opt=-pass-remarks-analysis={}",
}
# These act while compiling; clang's own link ignores them too.
_COMPILE_TIME = frozenset({"-flto", "-flto=full", "-fno-lto", "-v", "-w", "-nogpulib", "-nogpuinc", "-fPIC",
                           "--rocm-path=", "--hip-path=", "-mcode-object-version=", "-gdwarf",
                           "-gline-tables-only", "-gline-directives-only", "-g0", "-g1", "-g2", "-g3", "-gdwarf-2",
                           "-gdwarf-3", "-gdwarf-4", "-gdwarf-5", "-gcodeview", "-g", "--cuda-path=",
                           "-no-canonical-prefixes", "-use-spirv-backend", "-no-use-spirv-backend"})  # fmt: skip


class CompilerFlags(Record):
    """The compiler options for one target, sorted by the tool that has to get them."""

    level: str  # of optimisation; empty if none was asked for
    debug: bool
    cuda_path: str
    for_lld: list[str]
    for_ptxas: list[str]
    needs_clang: bool  # one of the options has no translation

    @property
    def is_understood(self) -> bool:
        """Tell whether we know every file that the options make ld.lld read, so that its result may be cached."""
        return all(is_understood(word.name, word.value) for word in ld.split_words(self.for_lld))


def compiler_flags(link: DeviceLink) -> CompilerFlags:
    """Parse the compiler options that are meant for this link's target."""
    options = link.parent.options
    level = ""
    debug = False
    cuda_path = options.cuda_path
    needs_clang = options.clang_backend
    for_lld = []
    unknown = []
    for_ptxas = list(options.ptxas_options)

    pending = iter(link.plan.compiler_arguments)
    for flag in pending:
        name, equals, value = flag.partition("=")
        if flag.startswith("-O") and flag[2:] in _LEVELS:
            level = _LEVELS[flag[2:]]
        elif flag == "-Xcuda-ptxas":
            for_ptxas.append(next(pending, ""))
        elif flag == "-mllvm":
            for_lld += ["-mllvm", next(pending, "")]
        elif flag in _FOR_LLD or name + equals in _FOR_LLD:
            for_lld.append(_FOR_LLD.get(flag, "") or _FOR_LLD[name + equals].format(value))
        elif flag in _COMPILE_TIME or name + equals in _COMPILE_TIME:
            if flag.startswith("-g"):
                debug = flag != "-g0"
            if name == "--cuda-path" and not cuda_path:
                cuda_path = value
        else:
            unknown.append(flag)

    if unknown and not needs_clang:
        from pylinkwrap.device_link.clang_translation import translated_by_clang  # few links have such options

        translated = translated_by_clang(unknown, link)
        needs_clang = translated is None
        debug = debug or "-g" in (translated or ())
        for_lld += [option for option in translated or () if option != "-g"]
    return CompilerFlags(level, debug, cuda_path, for_lld, for_ptxas, needs_clang)
