"""The fragments of device code from which programs are made.

In a fragment, `$n` stands for the number of the file, and `$c` for the name of the component.
"""

from dataclasses import dataclass
from enum import Enum


class Producer(Enum):
    """A compiler together with the device that it compiles for."""

    OPENMP_CPU = "OpenMP on the CPU"
    OPENMP_AMD = "OpenMP on AMD's GPU"
    HIP = "HIP"
    CUDA = "clang's CUDA"
    NVCC = "nvcc"


ALL = frozenset(Producer)
ONLY_HIP = frozenset({Producer.HIP})
OPENMP = frozenset({Producer.OPENMP_CPU, Producer.OPENMP_AMD})
NVIDIA = frozenset({Producer.CUDA, Producer.NVCC})
AMD = frozenset({Producer.HIP, Producer.OPENMP_AMD})
WITH_WEAK_SYMBOLS = ALL - {Producer.NVCC}  # nvcc ignores the attribute in device code.


@dataclass(frozen=True)
class Feature:
    """A definition that a file may contain, and an expression of the integer `v` that uses the definition."""

    name: str
    definition: str
    term: str
    producers: frozenset[Producer] = ALL
    # At most one file has this definition instead, which wins over all the others.
    override: str | None = None


OPTIONAL_FUNCTION = Feature(
    "undefined weak function",
    "WEAK __device__ int optional();",
    "(optional ? optional() : 0)",
    ALL - NVIDIA,
    override="__device__ int optional() { return 9; }",
)
WEAK_FUNCTION = Feature(
    "weak function",
    'extern "C" WEAK __device__ int ${c}_policy(int v) { return "a${n}"[v & 1] + $n; }',
    "${c}_policy(v)",
    WITH_WEAK_SYMBOLS,
    override='extern "C" __device__ int ${c}_policy(int v) { return 70; }',
)
WEAK_VARIABLE = Feature(
    "weak variable",
    'extern "C" { WEAK __device__ int ${c}_level = 10 * $n; }',
    "${c}_level++",
    WITH_WEAK_SYMBOLS,
    override='extern "C" { __device__ int ${c}_level = 500; }',
)
# This breaks the one-definition rule. Every link of one image still has to choose the same copy.
INLINE_OVER_STATIC = Feature(
    "inline function over a static variable",
    "static __device__ int ticks; inline __device__ NOINLINE int tick() { return ++ticks; }",
    "tick()",
    ONLY_HIP,
)
# These two functions are in an archive that every module of the program is linked with.
MEMBER_WITH_STATE = Feature("archive member with a variable", "", "member($n + 1)")
MEMBER_WITH_RIVAL = Feature(
    "archive member with a rival", "", "choice()", override="__device__ int choice() { return 40; }"
)
COMMON_MEMBERS = {
    MEMBER_WITH_STATE: "static __device__ int uses; __device__ int member(int by) { return uses += by; }",
    MEMBER_WITH_RIVAL: "__device__ int choice() { return 3; }",
}

# Several files define each of these, so the link has to choose one definition.
SHARED_FEATURES = (
    WEAK_FUNCTION,
    WEAK_VARIABLE,
    OPTIONAL_FUNCTION,
    MEMBER_WITH_STATE,
    MEMBER_WITH_RIVAL,
    Feature(
        "equal weak functions",
        'WEAK __device__ int letter(int v) { return "ab"[v & 1]; }',
        "letter(v)",
        WITH_WEAK_SYMBOLS,
    ),
    Feature("inline variable", "inline __device__ int tally = 0;", "++tally"),
    # For OpenMP, clang leaves the instances of a variable template undefined on the device.
    Feature("variable template", "template <int K> __device__ int total = K;", "total<$n % 2>++", ALL - OPENMP),
    Feature(
        "static variable of an inline function",
        "inline __device__ NOINLINE int ticket() { static int next; return ++next; }",
        "ticket()",
    ),
    Feature(
        "function template",
        "template <int K> __device__ NOINLINE int scale(int v) { static int sum; return v + (sum += K); }",
        "scale<2 + $n % 2>(v)",
    ),
    Feature(
        "specialised template",
        "template <int> __device__ NOINLINE int pick() { return 1; }",
        "pick<0>()",
        frozenset({Producer.NVCC}),
        override="template <int> __device__ int pick(); template <> __device__ NOINLINE int pick<0>() { return 20; }",
    ),
    INLINE_OVER_STATIC,
    Feature(
        "shared memory",
        "inline __device__ NOINLINE int relay(int v) { __shared__ volatile int cell; cell = v; return cell + 1; }",
        "relay(v)",
        ALL - OPENMP,
    ),
    Feature(
        "inline constructor",
        "struct Span { int low, high; __device__ NOINLINE Span(int v) : low(v), high(2 * v) {} };",
        "Span(v).high",
    ),
)

# Each of these is a file's own, although other files may use the same names.
PRIVATE_FEATURES = (
    Feature("constant table", "static __device__ const int table[] = {1, $n};", "table[v & 1]"),
    Feature("constant memory", "__constant__ int setting$n[2] = {$n, 7};", "setting$n[v & 1]"),
    Feature(
        "structs of one name with different layouts",
        "namespace { struct Record { char padding[1 + 8 * $n]; int value; }; }"
        "static __device__ NOINLINE int bump(Record *at) { return at->value++; }"
        "static __device__ int recorded(int v) { Record record = {{1}, v}; bump(&record); return record.value; }",
        "recorded(v)",
    ),
    Feature(
        "alias",
        'extern "C" __device__ int ${c}_real$n(int v) { return v + mine++; }'
        'extern "C" __device__ int ${c}_alias$n(int) __attribute__((alias("${c}_real$n")));',
        "${c}_alias$n(v)",
        frozenset({Producer.HIP, Producer.OPENMP_CPU}),
    ),
    Feature("used function", "USED __device__ NOINLINE int kept$n(int v) { return v ^ mine++; }", "kept$n(v)"),
    Feature("used static function", "USED static __device__ int quiet(int v) { return v + 3; }", "quiet(v)"),
    Feature("used static variable", "USED static __device__ int idle = 4;", "idle++"),
    Feature("custom section", '__attribute__((section("rows"))) __device__ int row$n = 6;', "row$n++", ALL - NVIDIA),
    Feature(
        "assembly",
        'static __device__ int moved(int v) { asm volatile("v_mov_b32 %0, %0" : "+v"(v)); return v; }',
        "moved(v)",
        ONLY_HIP,
    ),
    Feature(
        "assembly that needs many registers",
        'static __device__ int wide(int v) { asm volatile("v_mov_b32 v5$n, 0" ::: "v5$n"); return v; }',
        "wide(v)",
        ONLY_HIP,
    ),
    Feature(
        "assembly with a label",
        'static __device__ int jumps(int v) { asm volatile("s_branch over%=\\nover%=:" :::); return v; }',
        "jumps(v)",
        ONLY_HIP,
    ),
    Feature("printf", "", '(v == -77 ? printf("$n %d", v) : 1)', ONLY_HIP),
)

# Every file of a component has these declarations. The component's last file has the definitions.
BASE_DECLARATIONS = """
struct Pair { short first; long second; };
struct Counter { int count; __device__ Counter(int start); __device__ ~Counter(); __device__ Pair split(); };
struct Shape { __device__ virtual int area(int side) { return side; } };
extern __device__ int (*slot)(int);
extern __device__ const char *cursor;
UNMANGLED { extern __device__ int ${c}_started; }
__device__ const char *text(int);
__device__ int step(int), member(int), choice();
"""
BASE_DEFINITIONS = """
static __device__ int steps;
__device__ int step(int by) { return steps += by; }
__device__ Counter::Counter(int start) : count(start + steps) {}
__device__ Counter::~Counter() { steps++; }
__device__ Pair Counter::split() { return {short(count & 7), count / 8}; }
__device__ const char *cursor;
__device__ const char *text(int at) { return "0123456789" + (at & 7); }
UNMANGLED { __device__ int ${c}_started = 1; }
"""
BASE_NAMES = ("Counter", "slot", "cursor", "text", "step", "generic", "${c}_started")
BASE_TERMS = (
    "step(v & 3)",
    "Counter(v).split().second",
    "${c}_started",
    "(cursor = text(v), 0)",
    "(cursor ? text(3) - cursor : 0)",
)

# HIP's printf needs this function, which is otherwise in ROCm's device libraries.
PRINTF_ALLOCATOR = """
extern "C" __device__ __attribute__((address_space(1), weak)) void *__printf_alloc(unsigned) { return 0; }
"""

# A class whose virtual function needs more registers than the kernels that call it from other files.
SUBCLASS = """
struct Square$n : Shape {
  __device__ int area(int side) override {
#if defined(__AMDGCN__) && defined(__OPTIMIZE__)  // at -O0, LLVM reserves these registers
    asm volatile("v_mov_b32 v${registers}, 0" ::: "v${registers}");
#endif
    return side * ($n + 2);
  }
};
static __device__ long room[2];
"""
VIRTUAL_CALL = "(shape ? ((Shape *)shape)->area(v & 7) : 0)"

# C for the GPU, which is compiled without HIP and reaches the link through --device-input=.
DEVICE_CONSTRUCTOR = """
__attribute__((visibility("default"))) extern volatile int ${c}_started;
__attribute__((constructor)) static void start(void) { ${c}_started = 5 * ${c}_started + $n; }
"""

# Host code that launches another file's kernel through the runtime's function.
FOREIGN_LAUNCH = """
long *cell = mapped<long>(1);
void *arguments[] = {&cell};
*cell = shape;
check(cudaLaunchKernel((void *)$kernel, 1, 1, arguments, 0, 0));
finish();
"""
