"""Chooses how each component of a program is compiled, has its files written, and writes `main`."""

from dataclasses import dataclass

from generator.component import Component, Language, Settings, SourceFile
from generator.features import NVIDIA, OPENMP, Producer
from generator.writer import ComponentWriter

# In a mangled name, an L also marks a static symbol, and digits also give a name's length.
NAMESPACES = (None, "solver", "GL", "SYCL::detail", "v2L::L", "x86_64::ZL3")


@dataclass
class Sources:
    components: list[Component]
    main: SourceFile

    @property
    def producers(self):
        return {component.producer for component in self.components}

    @property
    def plugin(self):
        return self.components[0].plugin

    def all_files(self):
        """Return the files of all components, without `main`."""
        return [file for component in self.components for file in component.all_files()]


def generate_sources(chance, producers):
    """Return a program with one component for each of the producers."""
    namespaces = chance.sample(NAMESPACES, len(producers))
    components = []
    for name, producer, namespace in zip("ab", producers, namespaces, strict=False):
        component = Component(name, producer, namespace, _choose_settings(chance, producer))
        if components and set(producers) <= NVIDIA:
            component.settings.gpu_count = components[0].settings.gpu_count  # They may end up in one image.
        ComponentWriter(chance, component, is_alone=len(producers) == 1).write()
        components.append(component)

    main = SourceFile("main", _main_text(components), Language.HOST)
    # nvcc drops unused kernels only if it compiled every object.
    if producers[0] is Producer.NVCC and chance.random() < 0.5:
        main.language = Language.DEVICE
    return Sources(components, main)


def _choose_settings(chance, producer):
    optimisation = chance.choice(["-O0", "-O1", "-O2", "-O2", "-O3"])
    if producer is Producer.OPENMP_AMD:
        optimisation = "-O2"  # The emulator takes too long over the unoptimised device runtime.

    gpu_count = 1
    if producer is Producer.NVCC:
        gpu_count = chance.choice([1, 1, 2, 3])
    elif producer not in OPENMP and chance.random() < 0.25:
        gpu_count = 2

    return Settings(
        optimisation,
        has_debug_information=chance.random() < 0.2,
        has_vendor_headers=producer is Producer.NVCC or (producer not in OPENMP and chance.random() < 0.1),
        has_function_sections=chance.random() < 0.6,
        gpu_count=gpu_count,
    )


def _main_text(components):
    """Return a `main` that calls the launchers twice, with the plugin's launcher in between."""
    lines = ['extern "C" void *dlopen(const char *, int);', 'extern "C" void *dlsym(void *, const char *);']
    calls = []
    for index, component in enumerate(components):
        for launcher in component.called:
            lines.append(f'extern "C" long {launcher.name}(long shape, int round);')
            calls.append(f"  shapes[{index}] = {launcher.name}(shapes[{index}], round);")

    lines += ["int main(int, char **arguments) {", "long shapes[2] = {};", "for (int round = 0; round < 2; round++) {"]
    lines += calls
    if components[0].plugin:
        # Without an argument, dlopen returns the program itself, into which the reference links the plugin.
        lines.append('  auto in_plugin = (long (*)(long, int))dlsym(dlopen(arguments[1], 2), "a_plugin");')
        lines.append("  if (round == 0) shapes[0] = in_plugin(shapes[0], round);")
    lines += ["}", "}"]
    return "\n".join(lines) + "\n"
