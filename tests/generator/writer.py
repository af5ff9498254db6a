"""Writes the source files of one component, from the fragments in features.py."""

from dataclasses import dataclass, field
from string import Template

from generator import features
from generator.component import HEADER_KERNEL, Language, Launcher, SourceFile
from generator.features import NVIDIA, OPENMP, Producer

FILE_COUNT = 4
FUNCTION_COUNT = 7


@dataclass
class _Draft:
    """A file that is being written."""

    number: int
    file: SourceFile
    terms: list[str] = field(default_factory=list)
    device_code: list[str] = field(default_factory=list)
    host_code: list[str] = field(default_factory=list)


class ComponentWriter:
    """Fills a component with files."""

    def __init__(self, chance, component, is_alone):
        self.chance = chance
        self.component = component
        self.producer = component.producer
        self.is_alone = is_alone
        self.has_pointers = self.producer is not Producer.OPENMP_AMD and chance.random() < 0.3
        self.has_shapes = self.producer is not Producer.OPENMP_AMD and chance.random() < 0.3
        self.drafts = [_Draft(number, SourceFile(f"{component.name}{number}")) for number in range(FILE_COUNT)]
        self.plugin = None
        if is_alone and self.producer is not Producer.NVCC and chance.random() < 0.15:
            self.plugin = _Draft(FILE_COUNT, SourceFile("plugin"))

    def write(self):
        """Write all files, and choose the launchers that `main` calls."""
        component = self.component
        component.header = self._header()
        self._add_own_features()
        self._add_shared_features()
        self._add_base()
        self._add_functions()
        for draft in self.drafts:
            self._add_kernels(draft)
            component.files.append(self._finish(draft))
        self._add_other_languages()

        count = self.chance.randint(2, len(component.launchers) - 1)
        component.called = self.chance.sample(component.launchers, count)
        if self.plugin:
            self._add_work(self.plugin, self.plugin.terms)
            self.plugin.host_code.append("KERNEL(, plain99, work(shape))")
            self.plugin.host_code.append(_launcher_text(Launcher("a_plugin", "plain99", "plugin")))
            component.plugin = self._finish(self.plugin)
        self._choose_compiler_modes()

    def _all_drafts(self):
        if self.plugin:
            return [*self.drafts, self.plugin]
        return self.drafts

    def _fill(self, text, number=0, **more):
        return Template(text).substitute(n=number, c=self.component.name, **more)

    def _in_namespace(self, device_code, host_code=()):
        lines = ["#pragma omp begin declare target", *device_code, "#pragma omp end declare target", *host_code]
        if self.component.namespace:
            lines = [f"namespace {self.component.namespace} {{", *lines, "}"]
        return "\n".join(lines) + "\n"

    def _include(self):
        return f'#include "{self.component.name}.h"\n'

    def _header(self):
        declarations = [self._fill(features.BASE_DECLARATIONS)]
        for number in range(FUNCTION_COUNT):
            declarations.append(f"__device__ int function{number}(int);")
        for number in range(FILE_COUNT):
            declarations.append(f"extern __device__ int global{number};")
        generic_kernel = "KERNEL(template <int N>, generic, step(N))"
        return '#include "prelude.h"\n' + self._in_namespace(declarations, [generic_kernel])

    def _finish(self, draft):
        text = self._include() + self._in_namespace(draft.device_code, draft.host_code)
        draft.file.text = self._fill(text, draft.number)
        return draft.file

    def _choose_features(self, candidates, probability):
        chosen = []
        for feature in candidates:
            if self.producer in feature.producers and self.chance.random() < probability:
                chosen.append(feature)
        return chosen

    def _add_own_features(self):
        probability = self.chance.choice([0.05, 0.25])
        for draft in self._all_drafts():
            draft.device_code.append("static __device__ int mine; __device__ int global$n = $n;")
            draft.file.defines.add(f"global{draft.number}")
            draft.terms.append(self.chance.choice(["mine++", "$n"]))
            for feature in self._choose_features(features.PRIVATE_FEATURES, probability):
                draft.device_code.append(feature.definition)
                draft.terms.append(feature.term)

    def _add_shared_features(self):
        chosen = self._choose_features(features.SHARED_FEATURES, self.chance.choice([0.15, 0.4]))
        if self.producer is Producer.OPENMP_CPU and self.chance.random() < 0.5:
            # Only here does the reference show which definition the host's linker chose.
            chosen = list(dict.fromkeys([features.WEAK_FUNCTION, features.WEAK_VARIABLE, *chosen]))
        self.component.shared_features = chosen

        for feature in chosen:
            overrider = None
            if feature.override and self.chance.random() < 0.6:
                overrider = self.chance.choice(self._all_drafts())
            if feature is features.MEMBER_WITH_RIVAL and self.producer is Producer.NVCC:
                overrider = None  # nvcc links every member of an archive, so a rival would be a duplicate.
            self._spread(feature, overrider)
            if feature in features.COMMON_MEMBERS:
                self._add_common_member(feature, overrider)

    def _spread(self, feature, overrider):
        """Give the feature to some of the files, and its overriding definition to `overrider`."""
        for draft in self._all_drafts():
            if draft is overrider:
                draft.device_code.append(feature.override)
                draft.terms.append(feature.term.replace("optional ?", "1 ?"))
            elif self.chance.random() < 0.6:
                draft.device_code.append(feature.definition)
                draft.terms.append(feature.term)

    def _add_common_member(self, feature, overrider):
        name = f"{self.component.name}_member{len(self.component.common_members)}"
        text = self._include() + self._in_namespace([features.COMMON_MEMBERS[feature]])
        self.component.common_members.append(SourceFile(name, text))
        if overrider:
            overrider.file.defines.add("choice")
            self.component.rival = overrider.file

    def _add_base(self):
        """Give the last file the definitions that every other file may use."""
        base = self.drafts[-1]
        pointer = f"function{FUNCTION_COUNT - 1}" if self.has_pointers else "0"
        base.device_code.append(features.BASE_DEFINITIONS)
        base.device_code.append(f"__device__ int (*slot)(int) = {pointer};")
        if self.producer is Producer.HIP:
            base.device_code.append(features.PRINTF_ALLOCATOR)
        for name in features.BASE_NAMES:
            base.file.defines.add(self._fill(name))

    def _add_functions(self):
        """Spread device functions over the files. Each may call the functions with higher numbers."""
        for number in range(FUNCTION_COUNT):
            draft = self.chance.choice(self.drafts)
            inlining = self.chance.choice(["", "NOINLINE"])
            body = self._function_body(draft, number)
            draft.device_code.append(f"__device__ {inlining} int function{number}(int v) {{\n{body}\n}}")
            draft.file.defines.add(f"function{number}")

    def _function_body(self, draft, number):
        terms = [*draft.terms, *features.BASE_TERMS, f"global{self.chance.randrange(FILE_COUNT)}++"]
        calls = self._possible_calls(number)
        lines = ["assert(v != -5);", "unsigned x = v;"]
        for candidates in (terms, calls or terms):
            lines.append(f"x = 3 * x + {self.chance.choice(candidates)};")

        if self.producer is Producer.NVCC and calls:
            # Each GPU's code then needs different functions.
            lines += ["#if __CUDA_ARCH__ == 750", f"x += {self.chance.choice(calls)};", "#endif"]
        if self.chance.random() < 0.3:
            # An incremental link treats a large function differently.
            for shift in range(30):
                lines.append(f"x = x * 3 + (x >> {shift % 7});")
        if self.chance.random() < 0.3:
            lines.append(f"volatile int stack[{self.chance.randrange(8, 40)}]; stack[v & 7] = x; x += stack[v & 7];")
        lines.append("return x & 1023;")
        return "\n".join(lines)

    def _possible_calls(self, caller):
        calls = [f"function{callee}(v + 1)" for callee in range(caller + 1, FUNCTION_COUNT)]
        if calls and self.has_pointers:
            calls.append("slot(v)")
        # nvlink warns of recursion, and OpenMP gives a GPU's kernel no room for it.
        if calls and self.producer in (Producer.HIP, Producer.OPENMP_CPU):
            calls.append(f"(v < 3 ? function{caller}(v + 9) : 0)")
        return calls

    def _add_work(self, draft, terms):
        """Define the static function that the file's kernels call, which combines the values of all the terms."""
        lines = ["static __device__ long work(long shape) {", "int v = 2;"]
        for term in terms:
            lines.append(f"v = (3u * v + {term}) % 100003;")
        if self.has_shapes and self.chance.random() < 0.6:
            lines.append(f"v += {features.VIRTUAL_CALL};")
        lines += ["return v;", "}"]
        draft.device_code.append("\n".join(lines))

    def _add_kernels(self, draft):
        terms = list(draft.terms)
        if self.chance.random() < 0.8:
            terms.insert(0, f"function{self.chance.randrange(FUNCTION_COUNT - 2)}(v)")
        self._add_work(draft, terms)

        for form in self.chance.sample(["plain", "static", "static in a header", "template"], 2):
            launcher = self._new_launcher(draft.file, self._define_kernel(draft, form))
            draft.host_code.append(_launcher_text(launcher))

        if self.has_shapes and self.chance.random() < 0.5:
            registers = 60 + 10 * draft.number
            draft.device_code.append(self._fill(features.SUBCLASS, draft.number, registers=registers))
            draft.host_code.append("KERNEL(, make$n, (long)new (Place{room}) Square$n)")
            launcher = self._new_launcher(draft.file, f"make{draft.number}")
            draft.host_code.append(_launcher_text(launcher, "shape = RUN(make$n);"))

        if self.chance.random() < 0.3:
            draft.host_code.append('static struct Start$n { Start$n() { printf("${c}$n starts\\n"); } } start;')

    def _define_kernel(self, draft, form):
        """Define a kernel of that form in the file, and return its name."""
        if form == "template":
            return f"generic<{self.chance.randrange(3)}>"
        if form == "static in a header":
            draft.host_code.append(HEADER_KERNEL)
            return "local1"

        head = ""
        if self.producer not in OPENMP and self.chance.random() < 0.3:
            head = "__launch_bounds__(64)"
        if form == "static":
            draft.host_code.append(f"KERNEL(static {head}, local0, work(shape))")
            return "local0"
        draft.host_code.append(f"KERNEL({head}, plain$n, work(shape))")
        return f"plain{draft.number}"

    def _new_launcher(self, file, kernel):
        launchers = self.component.launchers
        launcher = Launcher(f"{self.component.name}_launch{len(launchers)}", kernel, file.name)
        if launchers and self.chance.random() < 0.35:
            launcher.callee = self.chance.choice(launchers)
        launchers.append(launcher)
        file.defines.add(launcher.name)
        return launcher

    def _add_other_languages(self):
        if self.producer is Producer.OPENMP_CPU:
            for number in range(FILE_COUNT + 1, FILE_COUNT + 1 + self.chance.choice([0, 1, 3])):
                self._add_c_file(number)

        if self.producer is Producer.NVCC:
            for language in (Language.WHOLE_PROGRAM, Language.HOST):
                if self.chance.random() < 0.3:
                    self._add_foreign_launch(language)

        if self.producer is Producer.HIP and not self.plugin and self.chance.random() < 0.2:
            for number in range(2):
                text = self._fill(features.DEVICE_CONSTRUCTOR, number)
                name = f"{self.component.name}_constructor{number}"
                self.component.device_inputs.append(SourceFile(name, text, Language.GPU_C))

    def _add_c_file(self, number):
        """Add a file in C, which alone has common symbols."""
        file = SourceFile(f"{self.component.name}{number}", language=Language.OPENMP_C)
        launcher = self._new_launcher(file, f"plain{number}")
        launcher.callee = None
        level = self.chance.choice(["int ${c}_level;", "WEAK int ${c}_level = $n;"])
        lines = [
            '#include "prelude.h"',
            "#pragma omp begin declare target",
            level,
            "WEAK int ${c}_policy(int v) { return 100 * $n; }",
            "#pragma omp end declare target",
            "KERNEL(static, plain$n, 1000 * ${c}_policy(1) + ${c}_level++)",
            _launcher_text(launcher).removeprefix('extern "C" '),
        ]
        file.text = self._fill("\n".join(lines) + "\n", number)
        self.component.files.append(file)

    def _add_foreign_launch(self, language):
        """Add a file without relocatable device code, which launches a kernel that another file defines."""
        number = 10 + len(self.component.files)
        lender = self.chance.choice(self.component.files[:FILE_COUNT])
        kernel = f"plain{number}"
        lender.text += self._in_namespace([], [f"KERNEL(, {kernel}, 1000 + work(shape))"])
        lender.defines.add(kernel)

        file = SourceFile(f"{self.component.name}{number}", language=language)
        launcher = self._new_launcher(file, kernel)
        statements = self._fill(features.FOREIGN_LAUNCH, kernel=kernel) + _printing(launcher, "*cell")
        host_code = [f"void {kernel}(long *);"]
        if language is Language.WHOLE_PROGRAM:
            launcher.permanent_kernels = (f"plain{number + 10}",)
            host_code.append(f"KERNEL(, plain{number + 10}, 5)")
            statements = f"RUN(plain{number + 10});" + statements
        host_code.append(_launcher_text(launcher, statements))
        file.text = '#include "prelude.h"\n' + self._in_namespace([], host_code)
        self.component.files.append(file)

    def _choose_compiler_modes(self):
        """Choose the driver and the kinds of LTO. A mode applies to no file, to about half of them, or to all."""
        chance = self.chance
        default_driver_share = chance.choice([0, 0.5, 1]) if self.producer is Producer.HIP else 0
        host_lto_share = chance.choice([0, 0, 0.5, 1]) if self.producer is Producer.OPENMP_CPU else 0
        device_lto_share = 0
        if self.producer is Producer.OPENMP_CPU or self.producer in NVIDIA:
            device_lto_share = chance.choice([0, 0, 0, 0.5, 1, 1])
        if self.producer is Producer.NVCC and self.component.settings.gpu_count > 1:
            device_lto_share = 0  # -dlto takes one architecture.

        for file in self.component.all_files():
            if file.language in (Language.DEVICE, Language.OPENMP_C):
                file.has_default_driver = chance.random() < default_driver_share
                file.has_host_lto = chance.random() < host_lto_share
                file.has_device_lto = chance.random() < device_lto_share
            if host_lto_share:
                # pylinkwrap cannot rename a kernel in host bitcode, so it refuses two that OpenMP gives one name.
                file.text = file.text.replace(HEADER_KERNEL, "KERNEL(static, local1, work(shape) + 1)")

        if self.producer is Producer.NVCC:
            for file in self.component.files[1:FILE_COUNT]:
                file.has_more_gpus = not file.has_device_lto and chance.random() < 0.2


def _printing(launcher, value):
    return f'printf("{launcher.name} %d: %ld\\n", round, {value});'


def _launcher_text(launcher, statements=None):
    """Return a launcher's definition. Unless statements are given, it prints the result of its kernel."""
    lines = []
    if launcher.callee:
        lines.append(f'extern "C" long {launcher.callee.name}(long shape, int round);')
    lines.append(f'extern "C" long {launcher.name}(long shape, int round) {{')
    lines.append(statements or _printing(launcher, f"RUN({launcher.kernel})"))
    if launcher.callee:
        lines.append(f"shape = {launcher.callee.name}(shape, 10 * round + 5);")
    lines += ["return shape;", "}"]
    return "\n".join(lines)
