"""What `--device-compiler=` asks of one target's link."""

from __future__ import annotations

from pylinkwrap.device_link.request import DeviceLink
from pylinkwrap.device_link.understood import is_understood
from pylinkwrap.host.arguments import ld
from pylinkwrap.record import Record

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
                           "--rocm-path=", "--hip-path=", "-mcode-object-version=", "-gdwarf", "-ggdb",
                           "-gline-tables-only", "-gline-directives-only", "-g0", "-g1", "-g2", "-g3", "-gdwarf-2",
                           "-gdwarf-3", "-gdwarf-4", "-gdwarf-5", "-gcodeview", "-g", "--cuda-path=",
                           "-no-canonical-prefixes", "-use-spirv-backend", "-no-use-spirv-backend"})  # fmt: skip


class CompilerFlags(Record):
    level: str  # empty if none was asked for
    debug: bool
    cuda_path: str
    for_lld: list[str]
    for_ptxas: list[str]
    needs_clang: bool  # something here has no translation

    @property
    def is_understood(self) -> bool:
        """Whether we know all that the options for lld make it read."""
        return all(is_understood(word.name, word.value) for word in ld.split_words(self.for_lld))


def compiler_flags(link: DeviceLink) -> CompilerFlags:
    options = link.parent.options
    level, debug, cuda_path, needs_clang = "", False, options.cuda_path, options.clang_backend
    for_lld, for_ptxas = [], list(options.ptxas_options)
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
            debug = flag != "-g0" if flag.startswith("-g") else debug
            if name == "--cuda-path" and not cuda_path:
                cuda_path = value
        else:
            needs_clang = True
    return CompilerFlags(level, debug, cuda_path, for_lld, for_ptxas, needs_clang)
