"""Links a program's objects with pylinkwrap."""

import re

from emulator_harness import HIP_RUNTIME
from gpu_harness import AMDGPU, openmp_for
from harness import CLANGXX, OFFLOAD, UNPACKED, need

from generator.compiling import AMD_GPUS
from generator.features import AMD, NVIDIA, Producer
from generator.layout import Packaging, Sharing
from generator.options import Driver, History

OTHER_LLVM = UNPACKED / "llvm-21"
# What --explain says when an incremental link has predicted wrongly and starts again.
WRONG_PREDICTIONS = ("do not fit", "partitions is wrong", "unforeseen")
# Files that include header_kernel.h have different kernels under one name. The link repairs that, and says so.
# It also says when host LTO, stripping or -dlto leaves --gc-kernels nothing to judge, when it cannot use partitions,
# and when an archive member has brought a GPU for which the other objects have only older PTX.
EXPECTED_WARNINGS = re.compile(
    r"^pylinkwrap: warning: (.* under one name, \S*local1.*They were renamed|--gc-kernels keeps \w+ kernels that"
    r"|--gc-kernels drops nothing here|\S+ gets a full device link in spite of|.* for sm_90a the PTX version 80)"
    r".*\n(    together because .*\n)*",
    re.MULTILINE,
)
# pylinkwrap hides this line of nvlink's. A pasted dry run starts nvlink itself, so the line appears there.
PARTIAL_LTO_NOTE = re.compile(r"^nvlink info +: requested LTO but .* so doing partial LTO\n", re.MULTILINE)


class CommandLines:
    """Writes the arguments that the link under test and the reference link have in common.

    The reference gets the objects as they were compiled. Only the link under test gets stripped and merged objects.
    """

    def __init__(self, project, program, objects, *, is_reference):
        self.project = project
        self.program = program
        self.objects = objects
        self.is_reference = is_reference

    def inputs(self, inputs):
        """Create the inputs' archives and merged objects, and return the arguments that name them."""
        arguments = []
        for input in inputs:
            arguments += self._input(input)
        return arguments

    def module_inputs(self, module):
        """Return the arguments that name a module's objects, archives and shared libraries."""
        arguments = []
        for name in module.required_symbols:
            arguments += ["-Xlinker", f"--undefined={name}"]
        arguments += self.inputs(module.inputs)

        libraries = [f"-l{name}" for name in module.needed]
        archives = self.inputs(module.common_archives)
        if module.has_common_archives_first:
            arguments += archives + libraries
        else:
            arguments += libraries + archives
        return arguments

    def host_arguments(self, inputs, *, is_library=False):
        """Return the inputs with the options for the host's linker and the runtimes around them."""
        sources = self.program.sources
        if self.program.options.has_group:
            inputs = ["-Wl,--start-group", *inputs, "-Wl,--end-group"]
        arguments = [f"-fuse-ld={self.program.options.linker}", "-L.", "-Wl,--no-as-needed", *inputs]

        if is_library:
            arguments += ["-shared", "-Wl,-rpath,$ORIGIN"]
        elif sources.plugin or self.program.layout.sharing is Sharing.EXPORTED:
            arguments += ["-rdynamic", "-Wl,-rpath,$ORIGIN"]
        if any(file.has_host_lto for file in sources.all_files()):
            arguments.append("-flto")
        if Producer.HIP in sources.producers:
            arguments += HIP_RUNTIME
        return arguments

    def required_options(self, module):
        """Return the options of pylinkwrap without which the module cannot be linked."""
        options = []
        if self.program.sources.producers & NVIDIA:
            options.append(f"--cuda-path={self.objects.toolkit.root}")
        for component in self.program.sources.components:
            if component.files[0] in module.files:
                for file in component.device_inputs:
                    options.append(f"--device-input={AMDGPU}={self.objects.path(file)}")
        return options

    def hip_link_flags(self):
        """Return the flags with which clang links HIP's device code by itself."""
        gpus = ",".join(self.objects.gpus(self.program.sources.components[0]))
        # ROCm 6.3 cannot find the kernels of some images that clang's LTO has cut into its usual eight partitions.
        return ["--hip-link", "-no-hip-rt", "-fgpu-rdc", f"--offload-arch={gpus}", "-flto-partitions=1"]

    def offloading_flags(self):
        """Return the flags with which clang links an OpenMP program."""
        if Producer.OPENMP_AMD in self.program.sources.producers:
            return list(openmp_for(AMD_GPUS[0])[1])
        return list(OFFLOAD)

    def _input(self, input):
        paths = [self._object(file, input) for file in input.files]
        if input.packaging is Packaging.OBJECTS:
            return paths
        if input.packaging is Packaging.WHOLE_ARCHIVE and self.is_reference:
            return paths  # nvcc's own link cannot be given --whole-archive in the right place
        if input.packaging is Packaging.PARTIAL_LINK:
            if self.is_reference:
                return paths
            self.project.run("ld", "-r", *paths, "-o", f"merged_{input.name}.o")
            return [f"merged_{input.name}.o"]

        archive = f"lib{input.name}.a"
        if not (self.project / archive).exists():
            self.project.archive(archive, *paths)
        if input.packaging is Packaging.SEARCHED_ARCHIVE:
            return [f"-l{input.name}"]
        if input.packaging is Packaging.WHOLE_ARCHIVE:
            return ["-Wl,--whole-archive", archive, "-Wl,--no-whole-archive"]
        return [archive]

    def _object(self, file, input):
        if self.is_reference or not input.strip_option:
            return self.objects.path(file)
        self.project.run("strip", input.strip_option, self.objects.path(file), "-o", f"{file.name}.o")
        return f"{file.name}.o"


def link_with_pylinkwrap(project, program, objects):
    """Link every module of the program, and fail if a link prints anything."""
    lines = CommandLines(project, program, objects, is_reference=False)
    project.env["PYLINKWRAP_DEVICE_LTO"] = program.options.device_lto
    if program.options.history is History.OTHER_TOOLCHAIN:
        project.env["PYLINKWRAP_CACHE_DIR"] = str(project / "cache")

    modules = list(reversed(program.layout.modules))
    if program.layout.plugin:
        modules.insert(-1, program.layout.plugin)
    for module in modules:
        command = _command(lines, module)
        _fill_cache(project, program.options.history, module, command)
        if program.options.driver is Driver.DRY_RUN:
            script = project.run(*command, "--dry-run").err
            command = "sh", "-e", project.write(f"{module.name}.sh", script)
        result = project.run(*command)
        printed = EXPECTED_WARNINGS.sub("", result.out + result.err)
        if program.options.driver is Driver.DRY_RUN:
            printed = PARTIAL_LTO_NOTE.sub("", printed)
        assert printed == "", f"{printed}was printed by {command}"


def _command(lines, module):
    program = lines.program
    arguments = lines.host_arguments(lines.module_inputs(module), is_library=module.is_library)
    if program.options.host_option:
        arguments.append(program.options.host_option)
    for option in lines.required_options(module) + _chosen_options(lines, module):
        arguments.append(f"-Wl,{option}")
    return [*_driver_command(lines), *arguments, "-o", module.file_name]


def _driver_command(lines):
    driver = lines.program.options.driver
    shims = f"-B{lines.project.shims}"
    if driver in (Driver.PYLINKWRAP, Driver.DRY_RUN):
        return ["pylinkwrap", f"--linker-path={CLANGXX}"]
    if driver is Driver.GCC:
        return ["g++", shims]
    if driver is Driver.HIP_LINK:
        return [CLANGXX, shims, *lines.hip_link_flags()]
    if driver is Driver.CLANG_WITH_OFFLOADING:
        return [CLANGXX, shims, *lines.offloading_flags()]
    return [CLANGXX, shims]


def _chosen_options(lines, module):
    """Return the options of pylinkwrap that must not change what the program computes."""
    program = lines.program
    options = []
    if program.layout.sharing is Sharing.EXPORTED:
        options.append("--export-device-code")
        if any(file.has_more_gpus for file in module.files):  # The libraries lack that member's other GPUs.
            options += [f"--device-arch={gpu}" for gpu in _first_gpus(lines)]
    if program.options.gc_kernels:
        options.append("--gc-kernels")
    if program.options.compress:
        options.append("--compress")
    if program.options.offload_arch and program.sources.producers & AMD:
        options.append(f"--offload-arch={AMD_GPUS[0]}")
    if program.options.offload_arch and program.sources.producers & NVIDIA:
        options.append(f"--offload-arch={lines.objects.nvidia_gpu}")
    return options


def _first_gpus(lines):
    """Return the GPU on which the tests run each of the program's components."""
    return sorted({lines.objects.gpus(component)[0] for component in lines.program.sources.components})


def _fill_cache(project, history, module, command):
    """Run the link that, according to the history, has come before this one."""
    if history is History.SAME_LINK:
        explanation = project.run(*command, "-Wl,--explain").err
        assert "warning:" not in EXPECTED_WARNINGS.sub("", explanation), explanation
        # The parts of a library do not fit together if the library leaves a function to another module.
        if not module.is_library:
            assert not any(phrase in explanation for phrase in WRONG_PREDICTIONS), explanation

    if history is History.OTHER_TOOLCHAIN:
        need(OTHER_LLVM)
        profile = project.write("other.toml", f'format = 1\nllvm = 21\n[tools]\ndirs = ["{OTHER_LLVM}/bin"]\n')
        # The older tools cannot read all of the objects, so this link may fail. It must not affect the next one.
        project.attempt(*command, env={"PYLINKWRAP_TOOLCHAIN": str(project / profile)})
