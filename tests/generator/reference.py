"""Links a program's objects in the way that pylinkwrap has to match.

Every reference is linked without the cache, and without the options that only make a link faster or smaller.
Libraries that export their device code are replaced by a static link of the same objects.
"""

from enum import Enum

from harness import CLANGXX, LLVM

from generator.compiling import nvcc_gpu_flags
from generator.features import Producer
from generator.layout import Module, Sharing
from generator.linking import EXPECTED_WARNINGS, CommandLines
from generator.options import Driver


class Reference(Enum):
    HOST = "the plain linker's program, which runs each kernel's host copy"
    NVCC = "nvcc's own link"
    HIP_LINK = "clang --hip-link"
    UNCHANGED = "pylinkwrap's link without options"


def choose_reference(program):
    """Return a reference that owes nothing to pylinkwrap, if another tool can link the program."""
    sources = program.sources
    if sources.producers == {Producer.OPENMP_CPU}:
        return Reference.HOST
    if sources.producers == {Producer.NVCC}:
        return Reference.NVCC
    if program.options.driver is Driver.HIP_LINK:
        return Reference.HIP_LINK
    return Reference.UNCHANGED


def link_reference(project, program, objects):
    """Link the reference's modules. If the order of the archives does not suit the linker, put them in a group."""
    reference = choose_reference(program)
    lines = CommandLines(project, program, objects, is_reference=True)
    project.env["PYLINKWRAP_CACHE"] = "0"
    if reference is Reference.HOST:
        project.env["OMP_TARGET_OFFLOAD"] = "DISABLED"

    for module in reversed(_modules(program.layout)):
        result = project.attempt(*_command(lines, reference, module))
        if "undefined reference" in result.err and not program.options.has_group:
            program.options.has_group = True
            result = project.attempt(*_command(lines, reference, module))
        assert result.status == 0, result.err
        if reference is Reference.UNCHANGED:
            assert EXPECTED_WARNINGS.sub("", result.err) == "", result.err


def _modules(layout):
    if layout.sharing is not Sharing.EXPORTED:
        return layout.modules

    static_program = Module("app", common_archives=layout.modules[0].common_archives)
    for module in layout.in_load_order():
        static_program.inputs += module.inputs
    return [static_program]


def _command(lines, reference, module):
    inputs = lines.module_inputs(module)
    if reference is Reference.NVCC:
        return _nvcc_command(lines, module, inputs)

    command = [CLANGXX, *lines.host_arguments(inputs, is_library=module.is_library), "-o", module.file_name]
    if reference is Reference.HOST:
        return [*command, "-fopenmp", f"-L{LLVM.parent}/lib", "-lomptarget"]
    if reference is Reference.HIP_LINK:
        return [*command, *lines.hip_link_flags()]

    command.append(f"-B{lines.project.shims}")
    if Producer.OPENMP_AMD in lines.program.sources.producers:
        command += lines.offloading_flags()
    return command + [f"-Wl,{option}" for option in lines.required_options(module)]


def _nvcc_command(lines, module, inputs):
    gpus = []
    for component in lines.program.sources.components:
        if component.files[0] in module.files:
            gpus += lines.objects.gpus(component)
    has_lto = any(file.has_device_lto for file in module.files)

    arguments = [*nvcc_gpu_flags(list(dict.fromkeys(gpus)), has_lto), "-L.", "-Xlinker=--no-as-needed", *inputs]
    if module.is_library:
        arguments += ["-shared", "-Xcompiler=-fPIC"]
    elif lines.program.sources.plugin:
        arguments.append("-Xlinker=--export-dynamic")  # `main` looks for the plugin's function in the program itself
    return lines.objects.toolkit.own_link(*arguments, "-o", module.file_name)
