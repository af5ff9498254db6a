"""Random programs, linked by nvcc and by g++ with us. The images have the same kernels, and give the same values.

The objects of fifty seeds come from one pool, so that each is compiled once and linked many times.
"""

import os
import random

import pytest
from gpu_harness import CUDA
from harness import Project
from nvidia_harness import OTHER_TOOLKITS, Toolkit, gencode, kernels_by_arch

FILES = 4
PROGRAMS = int(os.environ.get("PYLINKWRAP_RANDOM_PROGRAMS", 0))
TOOLKITS = {"13.0": CUDA, **OTHER_TOOLKITS}
CASES = [(list(TOOLKITS)[seed // 50 % 3], seed) for seed in range(PROGRAMS) or (0, 1, 50, 100)]
RELOCATABLE = """
extern __device__ int P_total; __device__ int P_f1(int), P_f2(int), P_f3(int);
{first}
__constant__ int P_table{n}[2] = {{{n}, 7}};
template <int> __device__ __noinline__ int P_pick() {{ return 1; }}
{pick}
template <int K> __global__ void P_same(int *p) {{ *p += K; }}
__device__ int P_f{n}(int v) {{
#if __CUDA_ARCH__ == 750
  return {old};
#else
  return {new} + P_table{n}[v & 1] + P_total++ + P_pick<0>();
#endif
}}
__global__ void P_own{n}(int *p) {{ *p = P_f{n}(*p); }}
__global__ void P_idle{n}(int *p) {{ *p = {n}; }}
__global__ void P_lent{n}(int *p) {{ *p = 1000 + P_f{n}(1); }}
static struct P_Start{n} {{ P_Start{n}() {{ {start} }} }} start;
extern "C" int P_run{n}() {{
  int *p = mapped<int>(1); *p = {n}; P_own{n}<<<1, 1>>>(p); P_same<{k}><<<1, 1>>>(p); finish(); return *p; }}
"""
LAUNCHER = """
void P_lent{n}(int *);
extern "C" int P_{name}() {{
  int *p = mapped<int>(1); void *arguments[] = {{&p}}; {own}
  check(cudaLaunchKernel((void *)P_lent{n}, 1, 1, arguments, 0, 0)); finish(); return *p; }}
"""
ENTRIES = [f"{prefix}_{name}" for prefix in "ab" for name in (*(f"run{n}" for n in range(FILES)), "whole", "host")]
MAIN = "".join(f'extern "C" __attribute__((weak)) int {name}();' for name in ENTRIES) + "int main() {"
MAIN += "".join(f'if ({name}) printf("{name}=%d ", {name}());' for name in ENTRIES) + "}"


class Pool:
    """Family a is for the program, and family b for its shared library."""

    def __init__(self, project, toolkit, number, arch):
        self.project, self.toolkit, self._number, self._made = project, toolkit, number, {}
        other = "sm_90a" if arch != "sm_90" else "sm_80"
        self.archs = {"one": [arch], "two": [arch, other], "all": ["sm_75", arch, other], "lto": [arch]}

    def get(self, prefix, name, form):
        if (key := f"{prefix}_{name}_{form}") not in self._made:
            self._made[key] = self.project / self._compile(key, self._source(prefix, name), name, form)
        return self._made[key]

    def _compile(self, key, source, name, form):
        if form == "host":
            return self.toolkit.compile_for_the_host(self.project, key, source)
        archs = self.archs[form]
        flags = {"one": [f"-arch={archs[0]}"], "lto": [f"-arch={archs[0]}", "-dlto"]}.get(form, gencode(*archs))
        return self.toolkit.compile(self.project, key, source, *flags, mode="-c" if name == "whole" else "-dc")

    def _source(self, prefix, name):
        chance = random.Random(f"{self._number} {prefix} {name}")
        if name == "main":
            return MAIN
        if name in ("whole", "host"):
            own = "P_alone<<<1, 1>>>();" * (name == "whole")
            source = "__global__ void P_alone() {}" * bool(own) + LAUNCHER.format(
                n=chance.randrange(FILES), name=name, own=own
            )
            return source.replace("P_", f"{prefix}_")
        old, new = (chance.choice(["v", *(f"P_f{later}(v + 1)" for later in range(name + 1, FILES))]) for _ in "ab")
        pick = "template <> __device__ __noinline__ int P_pick<0>() { return 20; }" * (name == chance.randrange(3, 5))
        start = f'printf("P_start{name} ");' * (chance.random() < 0.3)
        first = "__device__ int P_total = 5;" * (name == 0)
        source = RELOCATABLE.format(
            n=name, old=old, new=new, first=first, pick=pick, start=start, k=chance.randrange(2)
        )
        return source.replace("P_", f"{prefix}_")


@pytest.fixture(scope="module")
def pools(tmp_path_factory, environment, shims, nvidia):
    made = {}

    def pool(version, number):
        if (version, number) not in made:
            toolkit = Toolkit(TOOLKITS[version], tmp_path_factory.mktemp("toolkit"))
            project = Project(tmp_path_factory.mktemp("pool"), environment, shims)
            made[version, number] = Pool(project, toolkit, number, nvidia.arch)
        return made[version, number]

    return pool


def random_module(project, pool, chance, prefix):
    """Its inputs, nvcc's options for their architectures, and the functions that the program is to call."""
    own = chance.choice(["one", "two", "all", "lto"])
    wider = {"one": ["one", "two", "all"], "two": ["two", "all", "one"], "all": ["all"], "lto": ["lto", "one", "all"]}
    loose = chance.sample(range(FILES), chance.randint(1, FILES))
    forms = [own if number in loose else chance.choice(wider[own]) for number in range(FILES)]
    inputs, archives = [], {}
    names = [*range(FILES), *(name for name in ("whole", "host") if chance.random() < 0.3)]
    for name in chance.sample(names, len(names)):
        path = pool.get(prefix, name, {"whole": "two", "host": "host"}.get(name) or forms[name])
        is_loose = name in loose or (isinstance(name, str) and chance.random() < 0.5)
        (inputs if is_loose else archives.setdefault(f"lib{prefix}{chance.randrange(2)}.a", [])).append(path)
    inputs += [project.archive(name, *members) for name, members in archives.items()] * 2
    called = [f"{prefix}_{name if isinstance(name, str) else f'run{name}'}" for name in names if chance.random() < 0.6]
    options = [f"-arch={pool.archs[own][0]}", "-dlto"] if own == "lto" else gencode(*pool.archs[own])
    return inputs, options, [word for name in called for word in ("-Xlinker", f"--undefined={name}")]


@pytest.mark.parametrize(
    ("version", "seed"), [pytest.param(*case, marks=pytest.mark.xdist_group(f"pool{case[1] // 50}")) for case in CASES]
)
def test_a_random_program_is_as_nvcc_links_it(project, nvidia, pools, version, seed):
    pool, chance = pools(version, seed // 50), random.Random(seed)
    main = pool.get("a", "main", chance.choice(["host", "all"]))
    modules = {"libb.so": random_module(project, pool, chance, "b")} if chance.random() < 0.3 else {}
    inputs, options, called = random_module(project, pool, chance, "a")
    libraries = ["-Xlinker", "--no-as-needed", "-L.", "-lb"] if modules else []
    modules["app"] = [project.archive("libmain.a", main), *inputs, *libraries], options, called
    results = []
    for is_ours in (False, True):
        kernels = {}
        for name, (inputs, options, called) in modules.items():
            line = *inputs, *called, *["-shared", "-Xcompiler=-fPIC"][: (name != "app") * (2 - is_ours)], "-o", name
            project.run(*(pool.toolkit.our_link(project, *line) if is_ours else pool.toolkit.own_link(*options, *line)))
            kernels[name] = kernels_by_arch(project, name)
        results.append((kernels, sorted(nvidia.output(project).split())))
    (their_kernels, their_values), (our_kernels, our_values) = results
    assert our_values == their_values
    if (
        version == "12" and "libb.so" in modules
    ):  # it exports its kernels, which nvcc drops although others may launch them
        ours, theirs = our_kernels.pop("libb.so"), their_kernels.pop("libb.so")
        assert ours.keys() == theirs.keys() and all(ours[arch] >= theirs[arch] for arch in ours)
    assert our_kernels == their_kernels
