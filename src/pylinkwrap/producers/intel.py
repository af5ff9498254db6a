"""Objects from Intel's icx and icpx. Its tools link their SYCL code, as `icpx -fsycl-link`.

    __CLANG_OFFLOAD_BUNDLE__KIND-TRIPLE[-GPU]   bitcode, from the default driver; the new one uses .llvm.offloading
    __CLANG_OFFLOAD_BUNDLE__KIND-MACHINE        finished images, one after another; the new driver names it MACHINE
    .tgtimg                                     the address and size of each finished image
    .tgtsym                                     KIND-TRIPLE.SYMBOL for each device function, ended by NUL

No symbol shows that the device code is unlinked, so a plain link succeeds, and the program fails at its first kernel.
"""

from __future__ import annotations

import glob
import os

from pylinkwrap.cmdline.calling_driver import driver_words
from pylinkwrap.cmdline.line import RELOCATABLE, SHARED_LIBRARY
from pylinkwrap.context import Context
from pylinkwrap.devices.table import arguments_for, parse_target, read_contents
from pylinkwrap.errors import LaunchError, ToolchainError, Unsupported
from pylinkwrap.formats import bundle, identify, intel_image, offload, spirv
from pylinkwrap.formats.binary import Extent, Place, contains, decode, encode, pattern
from pylinkwrap.formats.data_object import DataSection
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.elf_writer import write_elf
from pylinkwrap.formats.mangling import describe
from pylinkwrap.formats.object_file import ELF, OFFLOAD_SECTION, ObjectFile
from pylinkwrap.inputs.collect import Inputs
from pylinkwrap.inputs.index import open_elf, reader_of
from pylinkwrap.inputs.objects import Holdings, HostObject
from pylinkwrap.jobs.job import Argument, Extracted, Job, Outcome, Output, Program
from pylinkwrap.model.code import DeviceCode, needed_code
from pylinkwrap.model.image import OPAQUE, Image
from pylinkwrap.producers.base import Completion, Producer
from pylinkwrap.runtimes.table import kind_numbered
from pylinkwrap.system.places import calling_program, first_program_in, listed_folders

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    Sections = Callable[[str], list[memoryview]]

_MACHINES, _FINISHED, _SYMBOLS = ("spir64", "spir-"), ".tgtimg", ".tgtsym"
_IMAGES = rf"(?:{bundle.SECTION_PREFIX}(sycl|openmp)-)?(spir(?:64|v)?(?:_\w+)?)"
_START_OF_BITCODE = rb"BC\xc0\xde\x35\x14\0\0"
_TOOLS = ("clang", "llvm-link", "sycl-post-link", "llvm-spirv", "clang-offload-wrapper")
_HOST_ARCHIVES = ("sycl-devicelib-host", "svml", "irng", "imf", "irc", "irc_s")
_ACROSS_MODULES = "-fsycl-allow-device-image-dependencies"
_WITHOUT_FILES = r"-(O\w|g\w*|f(no-)?sycl-[-\w]+(=\w+)?)"


class Intel(Producer):
    def scan(self, place: Place, reader: ObjectFile) -> Holdings | None:
        is_ours = reader.container == ELF and (reader.sections_named(_FINISHED) or _code_in(place, reader))
        return Holdings(has_own_linker=True) if is_ours else None

    def merge(self, earlier: Holdings, own: Holdings) -> Holdings:
        """Intel's runtime reads the entries of its OpenMP, and Intel's tools register them."""
        others = tuple(code for code in earlier.code if not code.triple.startswith(_MACHINES))
        return earlier._replace(code=others).merged(own) if others or earlier.awaits or earlier.registers else own

    def own_wrapper(self, option: str) -> str:
        """It gets options for its tools that only it understands."""
        return os.path.join(option.partition("=")[2], os.pardir, "bin", "compiler", "clang-linker-wrapper")

    def check(self, taken: list[HostObject], inputs: Inputs, context: Context) -> None:
        is_ours_to_judge = inputs.line.output_kind != RELOCATABLE and not _is_driven_by_intel(inputs)
        for code in _unlinked(taken, "openmp") if is_ours_to_judge else ():
            if _kernels(code):
                raise Unsupported(
                    f"{code.label}: only icx can link its OpenMP code for {code.target.machine}. Compile without"
                    f" --offload-new-driver, and finish all such objects with `icx -fiopenmp -fopenmp-targets="
                    f"{code.target.machine} -r -fPIC OBJECTS -o all.o`."
                    " Link that with Intel's -liomp5 -lomptarget"
                )

    def code_linked_by_its_compiler(self, host: HostObject, machine: str = "") -> list[DeviceCode]:
        reader = reader_of(host.place.extent.view())
        return [] if machine or reader is None or reader.sections_named(OFFLOAD_SECTION) else _code_of(host, lazy=True)

    def finished_images(self, names: list[str], sections_named: Sections) -> list[Image]:
        images = []
        for found in filter(None, map(pattern(_IMAGES).fullmatch, names)) if _FINISHED in names else ():
            kind, target = found[1] or "sycl", parse_target(found[2].replace("spirv", "spir64") + "-unknown-unknown")
            for module in (module for section in sections_named(found[0]) for module in _modules_in(section)):
                contents = read_contents(module, target) if _holds_spirv(module) else OPAQUE
                # OpenMP's image has a table of its own, by which the entries find variables of other names.
                contents = contents._replace(is_opaque=contents.is_opaque or kind == "openmp")
                images.append(Image(target, (kind,), Extent.of_view(module), contents))
        return images

    def lost_code(self, images: list[Image], sections_named: Sections, imports: frozenset[str]) -> str:
        own = [
            image.contents for image in images if image.target.triple.startswith(_MACHINES) and "sycl" in image.kinds
        ]
        listed = (text.partition(".") for section in sections_named(_SYMBOLS) for text in decode(section).split("\0"))
        kernels = {name for side, _, name in listed if side.startswith("sycl-") and name.startswith("_ZTS")}
        lost = kernels.difference(*(contents.kernels for contents in own))
        if not lost or any(contents.is_opaque for contents in own):
            return ""
        return f"has no image with the SYCL kernel {describe(min(lost))}. Link it with pylinkwrap, or with icpx -fsycl"

    def own_device_link(
        self,
        taken: list[HostObject],
        left: list[HostObject],
        dead: frozenset[str],
        inputs: Inputs,
        context: Context,
        *,
        may_guess: bool,
    ) -> Completion:
        if _is_driven_by_intel(inputs) or not any(_has_sycl(host) for host in taken):
            return Completion()
        own, icpx = _unlinked(taken, "sycl"), _find_icpx(inputs, context)
        is_offered = context.options.export_device_code and inputs.line.output_kind == SHARED_LIBRARY
        libraries = _libraries_with_images(inputs)
        is_wanted = is_offered or any(contains(file.view, b"SYCL/imported symbols") for file in libraries)
        first = next((code for code in own if _kernels(code) or (is_wanted and code.symbols())), None)
        if first and not icpx:
            raise ToolchainError(
                f"{first.label} has SYCL code that only Intel's tools can link, and icpx was not found. Put it on PATH,"
                " as oneAPI's setvars.sh does, or name its lib folder with -L"
            )
        if not icpx:
            return Completion()
        objects = []
        if first:
            spare = [code for host in left for code in _code_of(host, lazy=True) if code.kind == "sycl"]
            code = _needed(own + spare)
            objects.append(_link(code, icpx, libraries, inputs, context, is_offered=is_offered, is_wanted=is_wanted))
        folder = os.path.join(os.path.dirname(os.path.dirname(icpx)), "lib")
        archives = filter(os.path.isfile, (os.path.join(folder, f"lib{name}.a") for name in _HOST_ARCHIVES))
        # The objects name one of these archives themselves, and lld looks for it.
        options = ("--start-group", *archives, "--end-group", f"-L{folder}")
        return Completion(tuple(objects), options, ("sycl",), folders=(folder,))


def _code_in(place: Place, reader: ObjectFile, *, lazy: bool = False) -> list[DeviceCode]:
    """`ld -r` puts the modules of several objects into one section."""
    stored = [
        (kind_numbered(image.kind_number), image.triple, image.arch, image.content)
        for section in reader.sections_named(OFFLOAD_SECTION)
        for image in offload.read_offload_binaries(section)
        if image.triple.startswith(_MACHINES)
    ]
    for name in (name for name in bundle.section_names(reader) if not pattern(_IMAGES).fullmatch(name)):
        kind, *words = name.removeprefix(bundle.SECTION_PREFIX).split("-")
        triple, arch = "-".join(words[:3]), "-".join(filter(None, words[3:]))
        for section in reader.sections_named(name) if kind == "sycl" else ():
            starts = [0, *(found.start() for found in pattern(_START_OF_BITCODE).finditer(section, 1))]
            ends = [*starts[1:], len(section)]
            stored += [(kind, triple, arch, section[start:end]) for start, end in zip(starts, ends, strict=True)]
    if not reader.sections_named(_FINISHED):  # OpenMP's names have no more than the machine, finished or not
        for found in filter(None, map(pattern(_IMAGES).fullmatch, bundle.section_names(reader))):
            stored += [(found[1], found[2], "", section) for section in reader.sections_named(found[0])]
    return [
        DeviceCode(place, parse_target(triple, arch), kind, Extent.of_view(content), lazy)
        for kind, triple, arch, content in stored
    ]


def _code_of(host: HostObject, *, lazy: bool = False) -> list[DeviceCode]:
    reader = reader_of(host.place.extent.view())
    return _code_in(host.place, reader, lazy=lazy) if reader else []


def _has_sycl(host: HostObject) -> bool:
    return any(code.kind == "sycl" for code in _code_of(host)) or contains(
        host.place.extent.view(), b"__sycl_register_lib"
    )


def _kernels(code: DeviceCode) -> list[str]:
    return code.ask(lambda reader: reader.kernels(), list[str]())


def _unlinked(taken: list[HostObject], kind: str) -> list[DeviceCode]:
    """Without the code whose kernels an earlier device link on the line has."""
    readers = ((host.place.extent.view(), reader_of(host.place.extent.view())) for host in taken)
    finished = [view for view, reader in readers if reader and reader.sections_named(_FINISHED)]

    def is_linked(code: DeviceCode) -> bool:
        names = [encode(name) + b"\0" for name in _kernels(code)] if finished else []
        return bool(names) and all(any(contains(view, name) for view in finished) for name in names)

    return [code for host in taken for code in _code_of(host) if code.kind == kind and not is_linked(code)]


def _needed(code: list[DeviceCode]) -> list[DeviceCode]:
    targets = dict.fromkeys(piece.target for piece in code if not piece.lazy)
    return [each for target in targets for each in needed_code([piece for piece in code if piece.target == target])]


def _modules_in(section: memoryview) -> list[memoryview]:
    """What was compiled ahead of time stays one piece."""
    modules, start = [], offload.skip_zeros(section, 0)
    while start < len(section):
        rest = section[start:]
        modules.append(rest[: spirv.module_size(rest)] if identify.is_spirv(rest) else rest)
        start = offload.skip_zeros(section, start + len(modules[-1]))
    return modules


def _holds_spirv(module: memoryview) -> bool:
    return identify.is_spirv(module) or (identify.is_elf(module) and contains(module, encode(intel_image.SECTION)))


def _is_driven_by_intel(inputs: Inputs) -> bool:
    """Whether its own driver calls us, or is called by us, and so links the device code."""
    asking = ("-fsycl", "-sycl-device-librar", "-fopenmp-targets=spir")
    is_the_caller = os.path.exists(os.path.join(os.path.dirname(calling_program()), "sycl-post-link"))
    return any(word.startswith(asking) for word in (*inputs.line.words, *(driver_words() if is_the_caller else ())))


def _find_icpx(inputs: Inputs, context: Context) -> str:
    """First the one whose runtime the line names."""
    of_the_line = [os.path.dirname(file.path) for file in inputs.files if "libsycl" in file.path] + inputs.search_dirs
    named = filter(None, map(context.environment.get, ("CMPLR_ROOT", "CONDA_PREFIX")))
    folders = [
        os.path.join(folder, os.pardir, "bin") for folder in of_the_line if glob.glob("libsycl.so*", root_dir=folder)
    ]
    folders += listed_folders("PATH")
    folders += [os.path.join(root, "bin") for root in (*named, "/opt/intel/oneapi/compiler/latest")]
    found = first_program_in(folders, "icpx")
    return found and os.path.realpath(found)


def _libraries_with_images(inputs: Inputs) -> list[ElfFile]:
    files = (open_elf(file.path) for file in inputs.files if file.kind == identify.SHARED)
    return [file for file in files if file and file.mentions(_FINISHED.encode())]


def _link(
    code: list[DeviceCode],
    icpx: str,
    libraries: list[ElfFile],
    inputs: Inputs,
    context: Context,
    *,
    is_offered: bool,
    is_wanted: bool,
) -> str:
    """Returns the object that registers the images. icpx only warns of an undefined function."""
    job = _job(code, icpx, context)
    outcome = context.runner.perform(job)
    undefined = set(pattern(r"Undefined function (\S+) found in").findall(outcome.printed))
    lacking = [name for name in sorted(undefined) if not any(_offers(file, name) for file in libraries)]
    if lacking and (not is_offered or inputs.line.refuses_undefined):
        users = (piece.label for piece in code if any(symbol.name == lacking[0] for symbol in piece.symbols()))
        raise LaunchError(
            f"the SYCL code of {next(users, code[0].label)} calls {describe(lacking[0])}, which no object defines"
            " for the device. Mark its definition SYCL_EXTERNAL; if that is in a shared library, link the library"
            " with --export-device-code"
        )
    if undefined or is_wanted:
        across = job._replace(arguments=[_ACROSS_MODULES, *job.arguments], output="sycl-across-modules.o")
        job, outcome = across, context.runner.perform(across)
    _report(outcome, code, context)
    return context.runner.workspace.path(job.output)


def _offers(library: ElfFile, name: str) -> bool:
    sections = (each for title in library.section_names(b"spir") for each in library.sections_named(title))
    return contains(library.view, b"SYCL/exported symbols") and any(contains(each, encode(name)) for each in sections)


def _job(code: list[DeviceCode], icpx: str, context: Context) -> Job:
    """icpx gets objects with nothing but the device code. So it reads no archive, and the key holds no host code."""
    targets, options = list(dict.fromkeys(piece.target for piece in code)), context.options
    given = (*options.device_compiler, *options.device_linker)
    words = max((arguments_for(target, given) for target in targets), key=len)
    names = (f"intel_gpu_{target.processor}" if target.processor else target.triple for target in targets)
    arguments: list[Argument] = ["-fsycl", "-fsycl-link", "-fPIC", f"-fsycl-targets={','.join(names)}", *words]
    arguments += [Extracted(f"sycl-{at}.o", _as_object(piece), piece.label) for at, piece in enumerate(code)]
    home = os.path.dirname(icpx)
    tools = filter(os.path.isfile, (os.path.join(home, "compiler", name) for name in _TOOLS))
    reads = sorted(glob.glob(os.path.join(glob.escape(home), os.pardir, "lib", "libsycl-*.bc")))
    return Job(
        Program(icpx, parts=tuple(tools)),
        [*arguments, "-o", Output()],
        "sycl-images.o",
        "the device link for Intel's SYCL",
        reads=(*reads, *filter(os.path.isfile, [icpx + ".cfg"])),
        hidden_variables=("COMPILER_PATH",),  # gcc lists its -B folders there, and they may hold another LLVM's tools
        cacheable=all(map(pattern(_WITHOUT_FILES).fullmatch, words)),
    )


def _as_object(code: DeviceCode) -> Extent:
    target = "-".join(filter(None, (code.target.triple, code.target.processor)))
    device, host = (
        DataSection(bundle.SECTION_PREFIX + name, 1) for name in (f"sycl-{target}", "host-x86_64-unknown-linux-gnu")
    )
    device.add_extents([code.content])
    host.add(b"\0")
    return Extent.of_bytes(b"".join(part.view() for part in write_elf("x86_64", [device, host])))


def _report(outcome: Outcome, code: list[DeviceCode], context: Context) -> None:
    context.diagnostics.write(outcome.printed)
    if context.options.explain:
        labels = ", ".join(dict.fromkeys(piece.label for piece in code))
        context.diagnostics.tell(f"SYCL code of {labels}: {'cache hit' if outcome.cached else 'linked by icpx'}")


PRODUCER = Intel()
