"""An incremental link uses its partitions on demanding code, and says so when it has to do the full link."""

import pytest
from emulator_harness import HIP_RUNTIME, hip_object
from gpu_harness import cuda, images
from harness import CUDA

WORK = """
#define EACH _Pragma("unroll") for (int i = 0; i < N; i++)
__device__ int leaf(const int *, int);
__device__ int inner(const int *, int);
template <int N, bool calls> __device__ inline int work(const int *p, int n) {
  unsigned v[N], sum = 0;
  EACH v[i] = p[i];
  for (int j = 0; j < n; j++) { unsigned t = calls ? leaf(p + j, n) : p[j]; EACH v[i] = v[i] * v[(i + 1) % N] + t; }
  EACH sum += v[i];
  return sum;
}
"""
LEAF = "__noinline__ __device__ int leaf(const int *p, int n) { return work<112, false>(p, n); }"
INNER = "__noinline__ __device__ int inner(const int *p, int n) { ASSEMBLY; return work<80, true>(p, n); }"
MAIN = """
__global__ void kernel(int *p, int n) { *p = leaf(p, n) + inner(p, n); }
int main() {
  int *p = mapped<int>(200);
  for (int i = 0; i < 200; i++) p[i] = i + 1;
  kernel<<<1, 1>>>(p, 2);
  finish();
  printf("%d", *p);
}
"""
WARNING = "warning: app gets a full device link in spite of --device-lto=off"


def demanding_objects(project, assembly="", main=MAIN):
    sources = {"main": main, "leaf": LEAF, "inner": INNER.replace("ASSEMBLY", assembly)}
    return [hip_object(project, name, WORK + source) for name, source in sources.items()]


def link(project, *arguments):
    return project.run("pylinkwrap", *arguments, *HIP_RUNTIME, "-o", "app").err


@pytest.mark.parametrize("mode", ["incremental", "off"])
def test_callees_that_need_many_registers(project, emulator, mode):
    objects = demanding_objects(project)
    link(project, *objects)
    expected = emulator.output(project)
    said = link(project, *objects, f"--device-lto={mode}", "--explain")
    assert "3 partitions for" in said and "warning" not in said
    assert emulator.output(project) == expected


def test_a_failure_is_reported_once_and_not_paid_for_twice(project):
    """One callee needs AGPRs, and another fills the kernel's share of the register file with VGPRs."""
    assembly = 'asm volatile("" ::: "a40")'
    objects = demanding_objects(project, assembly)
    assert WARNING in link(project, *objects, "--device-lto=off", "--dry-run")
    said = link(project, *objects, "--device-lto=off")
    assert said.count(WARNING) == 1 and "need more registers" in said

    demanding_objects(project, assembly, MAIN.replace("+ inner", "- inner"))
    said = link(project, *objects, "--device-lto=off", "--explain", "--wrapper-verbose")
    assert "the partitions were not tried" in said and "--lto-emit-asm" not in said and WARNING not in said


def test_an_option_that_rules_out_partitions_is_named(project):
    objects = demanding_objects(project)
    said = link(project, *objects, "--device-lto=off", "--device-linker=-Map=gpu.map")
    assert f"{WARNING}: a device option" in said


def test_assembly_with_agprs_may_be_inlined_into_another_file(project):
    small = '__device__ int moved(int v) { int a; asm("v_accvgpr_write_b32 %0, %1" : "=a"(a) : "v"(v)); return a; }'
    user = "__device__ int moved(int); __global__ void kernel(int *p) { *p = moved(*p); } int main() {}"
    objects = hip_object(project, "small", small), hip_object(project, "user", user)
    said = link(project, *objects, "--device-lto=incremental", "--explain")
    assert " for amdgcn-amd-amdhsa gfx90a, 0 reused" in said and "warning" not in said


@pytest.mark.parametrize("arch", ["sm_90", "sm_100", "sm_120"])
def test_a_static_kernel_for_nvidias_later_gpus(project, arch):
    flags = "-foffload-lto", "--cuda-feature=+ptx87"
    user = "__device__ int f(int); static __global__ void k(int *p) { *p = f(*p); } void *handle = (void *)k;"
    sources = {"a": user, "b": "__device__ int f(int x) { return 21 * x; } int main() {}"}
    objects = [cuda(project, name, source, *flags, arch=arch) for name, source in sources.items()]
    said = project.run("pylinkwrap", *objects, f"--cuda-path={CUDA}", "--device-lto=off", "--explain", "-o", "app").err
    assert "2 partitions for" in said and len(images(project)) == 1
    assert project.verdict("app").startswith("ok")
