"""Divides a program's files among objects, archives and shared libraries."""

from dataclasses import dataclass, field
from enum import Enum

from generator.component import HEADER_KERNEL, Language, SourceFile
from generator.features import INLINE_OVER_STATIC, Producer


class Packaging(Enum):
    """How some object files reach the command line."""

    OBJECTS = "as they are"
    PARTIAL_LINK = "merged by ld -r"
    ARCHIVE = "in an archive that is named by its path"
    SEARCHED_ARCHIVE = "in an archive that is named with -l"
    WHOLE_ARCHIVE = "in an archive under --whole-archive"


class Sharing(Enum):
    """Whether a program has shared libraries, and what they share."""

    NONE = "no shared libraries"
    SEPARATE = "the second component is a library with an image of its own"
    EXPORTED = "the modules call each other's device code, through --export-device-code"


@dataclass
class Input:
    packaging: Packaging
    files: list[SourceFile]
    strip_option: str | None = None

    @property
    def name(self):
        return self.files[0].name

    def __repr__(self):
        names = " ".join(file.name for file in self.files)
        return f"<{names}: {self.packaging.value}, strip {self.strip_option}>"


@dataclass
class Module:
    """The program or one of its shared libraries."""

    name: str
    inputs: list[Input] = field(default_factory=list)
    needed: list[str] = field(default_factory=list)
    # What a library has to extract from its archives, because the program calls it.
    required_symbols: list[str] = field(default_factory=list)
    # The archives of members that any module may need.
    common_archives: list[Input] = field(default_factory=list)
    has_common_archives_first: bool = False

    @property
    def is_library(self):
        return self.name != "app"

    @property
    def file_name(self):
        return f"lib{self.name}.so" if self.is_library else self.name

    @property
    def files(self):
        return [file for input in self.inputs for file in input.files]


@dataclass
class Layout:
    sharing: Sharing
    # The program comes first. A module needs only modules that come after it.
    modules: list[Module]
    plugin: Module | None = None

    def in_load_order(self):
        """Return the modules in the order in which the dynamic loader searches them."""
        by_name = {module.name: module for module in self.modules}
        order = ["app"]
        for name in order:
            order += [needed for needed in by_name[name].needed if needed not in order]
        modules = [by_name[name] for name in order]
        if self.plugin:
            modules.append(self.plugin)
        return modules


def generate_layout(chance, sources):
    """Return a random division of the sources among modules and their inputs."""
    if _can_export(sources) and chance.random() < (0.8 if sources.plugin else 0.35):
        return _exporting_layout(chance, sources)

    if len(sources.components) == 2 and chance.random() < 0.5:
        first, second = sources.components
        program = _static_module(chance, "app", [first], sources.main)
        program.needed.append("second")
        library = _static_module(chance, "second", [second])
        library.required_symbols = [launcher.name for launcher in second.called]
        return Layout(Sharing.SEPARATE, [program, library])

    program = _static_module(chance, "app", sources.components, sources.main)
    if sources.plugin:
        program.inputs.append(Input(Packaging.OBJECTS, [sources.plugin]))
    return Layout(Sharing.NONE, [program])


def _can_export(sources):
    """Return whether --export-device-code accepts the program, and promises the values of its static link."""
    for component in sources.components:
        if component.device_inputs or INLINE_OVER_STATIC in component.shared_features:
            return False
    return True


def _common_archives(components):
    archives = []
    for component in components:
        if component.common_members:
            archives.append(Input(Packaging.ARCHIVE, component.common_members))
    return archives


def _static_module(chance, name, components, main=None):
    """Return a module with all files of the components, many of them in archives that the linker has to search."""
    module = Module(name, common_archives=_common_archives(components))
    packagings = [Packaging.OBJECTS, Packaging.PARTIAL_LINK, Packaging.ARCHIVE, Packaging.SEARCHED_ARCHIVE]
    # nvcc's own link cannot be given --whole-archive in the right place.
    if all(component.producer is not Producer.NVCC for component in components):
        packagings.append(Packaging.WHOLE_ARCHIVE)

    for component in components:
        files = chance.sample(component.files, len(component.files))
        if component.producer is Producer.NVCC:
            # The objects on the command line choose the GPUs, so there has to be one.
            files.remove(component.files[0])
            module.inputs.append(Input(Packaging.OBJECTS, [component.files[0]]))
        module.inputs += _package(chance, files, packagings)

    chance.shuffle(module.inputs)
    if main:
        packaging = Packaging.ARCHIVE if main.language is Language.DEVICE else Packaging.OBJECTS
        module.inputs.insert(0, Input(packaging, [main]))
    return module


def _package(chance, files, packagings):
    """Cut the list of files into inputs, each with one of the packagings."""
    inputs = []
    while files:
        count = chance.randint(1, 3)
        chosen = files[:count]
        files = files[count:]

        packaging = chance.choice(packagings)
        has_host_lto = any(file.has_host_lto for file in chosen)
        # Kernels of one name cannot be told apart once `ld -r` has merged their handles, so pylinkwrap refuses that.
        has_clashing_kernels = sum(HEADER_KERNEL in file.text for file in chosen) > 1
        if any(file.has_more_gpus for file in chosen):
            packaging = Packaging.ARCHIVE
        elif packaging is Packaging.PARTIAL_LINK and (has_host_lto or has_clashing_kernels):
            packaging = Packaging.OBJECTS

        strip_option = None
        if not has_host_lto and chance.random() < 0.25:
            strip_option = chance.choice(["--strip-debug", "--strip-unneeded", "--discard-all"])
        inputs.append(Input(packaging, chosen, strip_option))
    return inputs


def _exporting_layout(chance, sources):
    """Return a program that is cut into libraries at random. A module may end up without device code."""
    modules = [Module("app", [Input(Packaging.OBJECTS, [sources.main])])]
    for number in range(chance.randint(1, 3)):
        modules.append(Module(f"part{number}"))

    files_of = {module.name: [] for module in modules}
    for component in sources.components:
        for file in chance.sample(component.files, len(component.files)):
            files_of[chance.choice(modules).name].append(file)

    # An ordinary archive would give a library other members than it gives the static link.
    packagings = [Packaging.OBJECTS, Packaging.OBJECTS, Packaging.PARTIAL_LINK, Packaging.WHOLE_ARCHIVE]
    for module in modules:
        for input in _package(chance, files_of[module.name], packagings):
            owner = modules[0] if input.packaging is Packaging.ARCHIVE else module  # a member with more GPUs
            owner.inputs.append(input)
    _connect(chance, modules)

    layout = Layout(Sharing.EXPORTED, modules)
    if sources.plugin:
        needed = [module.name for module in chance.sample(modules[1:], chance.randrange(2))]
        layout.plugin = Module("plugin", [Input(Packaging.OBJECTS, [sources.plugin])], needed)

    # Before a library that has a rival of its member, an archive would be a duplicate in the static link.
    has_rival = any(component.rival for component in sources.components)
    for module in layout.in_load_order():
        module.common_archives = _common_archives(sources.components)
        module.has_common_archives_first = not has_rival and chance.random() < 0.5
    return layout


def _connect(chance, modules):
    """Choose the libraries on each module's command line.

    The program has to name every library that it uses. A library may leave its symbols to any other module.
    """
    program = modules[0]
    for position, library in enumerate(modules[1:], start=1):
        users = [chance.choice(modules[:position]), chance.choice(modules[:position])]
        if _uses(program, library):
            users.append(program)
        for user in users:
            if library.name not in user.needed:
                user.needed.insert(chance.randrange(2), library.name)


def _uses(user, library):
    return any(file.uses(other) for file in user.files for other in library.files)
