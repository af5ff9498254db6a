"""Host entries find mangled kernels, and never by guessing."""

import pytest
from gpu_harness import AMDGPU
from harness import CLANG, CPU, EXAMPLES, LINKERS, LLVM, VERSION, need

pytestmark = pytest.mark.any_llvm


HOST = (EXAMPLES / "manual-link/host.c").read_text()  # launches the handle `triple` on 14 and prints the result
ENTRY = """
struct { unsigned long zero; unsigned short version, kind; unsigned flags; const void *address, *name;
  unsigned long rest[3]; } static entry __attribute__((section("llvm_offload_entries"), used, aligned(8)))
  = {0, 1, 1, 0, &triple, "NAME"};
const char triple = 0;
"""
CPP = """
namespace a { void same(void *, int *x) { *x += 1; } void only(void *, int *x) { *x += 2; } }
namespace b { void same(void *, int *x) { *x += 3; } }
void overloaded(void *, int *x) { *x += 4; }
void overloaded(void *, long *x) { *x += 5; }
template <int N> void generic(void *, int *x) { *x += N; }
template void generic<6>(void *, int *);
extern "C" void exact(void *, int *x) { *x += 7; }
namespace c { void exact(void *, int *x) { *x += 8; } }
"""
RUST = """#![no_std]
pub mod a { #[inline(never)] pub unsafe extern "C" fn same(_: *mut u8, x: *mut i32) { unsafe { *x += 1 } } }
pub mod b { #[inline(never)] pub unsafe extern "C" fn same(_: *mut u8, x: *mut i32) { unsafe { *x += 2 } } }
#[inline(never)] pub unsafe extern "C" fn size<T>(_: *mut u8, x: *mut i32) { unsafe { *x += size_of::<T>() as i32 } }
#[used] static INSTANCES: [unsafe extern "C" fn(*mut u8, *mut i32); 2] = [size::<f32>, size::<i64>];
"""


def host_with_entry(project, name):
    return project.compile("host", HOST + ENTRY.replace("NAME", name))


def rust_object(project, name, mangling, *flags):
    need("rustc")
    scheme = ("-Csymbol-mangling-version=" + mangling, "-Zunstable-options", f"-Cmetadata={name}")
    line = ("--edition=2024", "--crate-name=demo", "--crate-type=lib", "-O", *scheme, project.write("demo.rs", RUST))
    project.run("rustc", *line, *(flags or ["--emit=obj"]), "-o", name, env={"RUSTC_BOOTSTRAP": "1"})
    return name


def symbols(project, file, part):
    return [line.split()[-1] for line in project.run("nm", file).out.splitlines() if " T " in line and part in line]


def link(*arguments, device="dev.o"):
    return "pylinkwrap", *arguments, f"--device-input={CPU}={device}", "-o", "app"


@pytest.mark.parametrize(
    ("name", "option", "added"),
    [
        ("exact", "", 7),
        ("only", "", 2),
        ("b::same", "", 3),
        ("generic<6>", "", 6),
        ("exact", "--kernel=exact=c::exact", 8),
        ("same", "--kernel=same=_ZN1a4sameEPvPi", 1),
        ("k", "--kernel=k=overloaded(void*, int*)", 4),
        ("k", "-Wl,--kernel=k=only", 2),
    ],
)
@pytest.mark.llvm_22
def test_cpp_names(project, name, option, added):
    project.compile("dev", CPP, suffix=".cpp")
    assert project.run(*link(host_with_entry(project, name), *filter(None, [option]))).err == ""
    assert project.output() == str(14 + added)
    project.run("pylinkwrap", "verify", "app")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("same", ["ambiguous", "a::same(void*, int*)", "b::same(void*, int*)", "--kernel=same="]),
        ("overloaded", ["ambiguous", "overloaded(void*, long*)"]),
        ("generic", ["missing", "generic<6>"]),
        ("onyl", ["host.o: kernel onyl", "nearest names are:\n  a::only("]),
        ("_ZN1a4onlyEPvPl", ["missing"]),
    ],
)
def test_no_candidate_or_several(project, name, expected):
    project.compile("dev", CPP, suffix=".cpp")
    message = project.fails(*link(host_with_entry(project, name)))
    assert [text for text in expected if text not in message] == []


@pytest.mark.parametrize("host_scheme", ["legacy", "v0"])
@pytest.mark.parametrize("device_scheme", ["legacy", "v0"])
@pytest.mark.llvm_22
def test_rust_names_from_two_compilations(project, host_scheme, device_scheme):
    (name,) = symbols(project, rust_object(project, "first.o", host_scheme), "1b4same")
    assert name not in symbols(project, rust_object(project, "dev.o", device_scheme), "")
    project.run(*link(host_with_entry(project, name)))
    assert project.output() == "16"


@pytest.mark.llvm_22
def test_rust_generics_need_v0(project):
    rust_object(project, "dev.o", "v0")
    for name in (symbols(project, rust_object(project, "first.o", "v0"), "4sizex")[0], "demo::size::<i64>"):
        project.run(*link(host_with_entry(project, name)))
        assert project.output() == "22"
    legacy = host_with_entry(project, symbols(project, rust_object(project, "first.o", "legacy"), "4size")[0])
    for device in ("dev.o", rust_object(project, "old.o", "legacy")):
        assert "-Csymbol-mangling-version=v0" in project.fails(*link(legacy, device=device))


@pytest.mark.parametrize("form", ["--emit=link", "--emit=llvm-bc"])
@pytest.mark.llvm_22
def test_an_rlib_or_bitcode_as_device_input(project, form):
    project.run(
        *link(host_with_entry(project, "demo::a::same"), device=rust_object(project, "libdemo.rlib", "v0", form))
    )
    assert project.output() == "15"


@pytest.mark.llvm_22
def test_only_wanted_members_of_a_device_archive_are_linked(project):
    members = [
        project.compile("k", "int helper(int); void triple(void *c, int *x) { *x = helper(*x); }"),
        project.compile("helper", "int helper(int x) { return 3 * x; }"),
        project.compile("broken", "int nowhere(void); int broken(void) { return nowhere(); }"),
    ]
    project.run(*link(project.compile("host", HOST), "--kernel=triple", device=project.archive("libdev.a", *members)))
    assert project.output() == "42"


@pytest.mark.parametrize("linker", LINKERS)
@pytest.mark.llvm_22
def test_a_created_entry_survives_garbage_collection(project, linker):
    project.compile("dev", CPP, suffix=".cpp")
    project.run(
        *link(
            project.compile("host", HOST),
            f"-B{LLVM}",
            f"-fuse-ld={linker}",
            "-Wl,--gc-sections,--kernel=triple=only,--dependency-file=app.d",
        )
    )
    assert project.output() == "16"
    assert "dev.o" in (project / "app.d").read_text()


@pytest.mark.llvm_22
def test_images_may_mangle_a_kernel_differently(project, emulator):
    source = 'void k(long, int *) __asm__("_ZN3gpu4onlyEv"); KERNEL void k(long context, int *x) { *x += 100; }'
    flags = f"--target={AMDGPU}", "-mcpu=gfx90a", "-nogpulib", "-O1"
    gpu = project.compile("gpu", "#define KERNEL __attribute__((amdgpu_kernel))\nKERNEL " + source, *flags)
    project.compile("dev", CPP, suffix=".cpp")
    line = link(host_with_entry(project, "only"), f"--device-input={AMDGPU}:gfx90a={gpu}")
    project.run(*line)
    assert project.output() == "16"
    table = [
        (k["host_name"], k["device_name"], k["descriptor"])
        for image in project.inspect()["images"]
        for k in image["kernels"]
    ]
    assert table == [("only", "_ZN3gpu4onlyEv", "_ZN3gpu4onlyEv.kd"), ("only", "_ZN1a4onlyEPvPi", None)]
    assert emulator.output(project) == "114"


@pytest.mark.llvm_22
def test_device_code_in_an_allocated_section(project):
    """As Rust's #[link_section] makes it."""
    project.run(
        LLVM / "llvm-offload-binary",
        "-o",
        "dev.bin",
        f"--image=file={project.compile('dev', CPP, suffix='.cpp')},triple={CPU},kind=openmp",
    )
    holder = project.compile(
        "holder", '.section .llvm.offloading,"a"\n.balign 8\n.incbin "dev.bin"\n.section .note.GNU-stack', suffix=".s"
    )
    project.run("pylinkwrap", host_with_entry(project, "only"), holder, "-o", "app")
    assert project.output() == "16"
    project.run("pylinkwrap", "verify", "app")


@pytest.mark.parametrize("linker", ["bfd", "lld"])
def test_an_object_that_registers_its_own_image(project, linker):
    """As rustc's nightlies emit it: entries, a linked image and the registration in one object."""
    main, a, b = project.two_kernels()
    project.run(CLANG, "-fopenmp", "--offload-link", "-shared", a, "-o", "theirs.so", "-Wl,--save-temps")
    project.run(LLVM / "llvm-objcopy", "--remove-section=.llvm.offloading", a)
    project.run(LLVM / "ld.lld", "-r", a, *project.folder.glob("*.image.wrapper.o"), "-o", "own.o")
    line = (
        f"-fuse-ld={linker}",
        "own.o",
        project.compile("m", (project / "main.c").read_text().replace("+b()", "")),
        f"-L/usr/lib/llvm-{VERSION}/lib",
        "-lomptarget",
    )
    project.run("gcc", f"-B/usr/lib/llvm-{VERSION}/bin", *line, "-o", "plain")
    project.run("pylinkwrap", f"-B/usr/lib/llvm-{VERSION}/bin", *line, "-o", "app")
    assert (project / "app").read_bytes() == (project / "plain").read_bytes()
    project.link(f"-fuse-ld={linker}", main, "own.o", b)
    assert project.output() == "21"


@pytest.mark.llvm_22
def test_a_kernel_that_the_compiler_kept_local(project):
    project.compile("dev", "__attribute__((used)) static void triple(void *c, int *x) { *x *= 3; }")
    project.run(*link(project.compile("host", HOST), "--kernel=triple"))
    assert project.output() == "42"
