"""Device-only symbols in host code."""

import pytest
from harness import LINKERS, VERSION
from windows_harness import MINGW, MINGW_LIB, compile_for_windows

pytestmark = pytest.mark.any_llvm


LEAK = """
long state() __asm__("julia.gpu.state_getter");
namespace app { long on_device(int) { return state(); } }
extern "C" int fine() { return 42; }
extern "C" long leaks() { return app::on_device(0); }
"""
LOADER = """#include <dlfcn.h>
#include <stdio.h>
int main(int argc, char **argv) {
  void *library = dlopen("./ka.so", RTLD_NOW);
  if (!library) return puts(dlerror()), 1;
  printf("%d\\n", ((int (*)(void))dlsym(library, argv[1]))());
}"""


def shared(project, *arguments, linker="bfd"):
    return "gcc", f"-B{project.shims}", f"-fuse-ld={linker}", "-shared", "-o", "ka.so", *arguments


def leaking_archive(project):
    member = project.compile("member", LEAK, "-ffunction-sections", suffix=".cpp")
    return "-Wl,--whole-archive", project.archive("libka.a", member), "-Wl,--no-whole-archive"


@pytest.mark.parametrize("linker", LINKERS)
def test_a_leak_is_a_warning_that_names_its_user(project, linker):
    warning = project.run(*shared(project, *leaking_archive(project), linker=linker)).err
    assert "warning: ka.so: host code refers to the device-only symbol julia.gpu.state_getter, of Julia" in warning
    assert "used by app::on_device(int) in libka.a(member.o)" in warning
    assert "julia.gpu.state_getter" in project.attempt("pylinkwrap", "verify", "ka.so").out


def test_error_and_ignore(project):
    line = shared(project, *leaking_archive(project))
    assert "error: ka.so" in project.fails(*line, "-Wl,--device-leaks=error")
    assert not (project / "ka.so").exists()
    assert project.run(*line, "-Wl,--device-leaks=ignore").err == ""


@pytest.mark.parametrize("flags", [(), ("-Wl,-z,defs",)])
def test_stubs_let_the_library_load(project, flags):
    odd = project.compile(
        "odd", '.text\ncall "llvm.nvvm.barrier0"@PLT\ncall "__nv_a b\\";x"@PLT\n.section .note.GNU-stack', suffix=".s"
    )
    assert (
        project.run(
            *shared(project, *leaking_archive(project), odd, *flags, "-Wl,--device-leaks=stub", linker="lld")
        ).err
        == ""
    )
    project.run("gcc", project.write("loader.c", LOADER), "-o", "loader")
    assert project.run("./loader", "fine").out == "42\n"
    result = project.attempt("./loader", "leaks")
    assert result.status == -6 and "julia.gpu.state_getter" in result.err
    assert "julia" not in project.run("nm", "-D", "ka.so").out


@pytest.mark.parametrize("linker", LINKERS)
def test_no_false_alarms(project, linker):
    alike = "".join(
        f"void {name}(void); void *use_{name} = {name};"
        for name in ("__kmpc_fork_call", "gpu_init", "my__nv_x", "__nvvm_x")
    )
    weak = project.compile("weak", alike + "__attribute__((weak)) void __nv_sin(void); void f(void) { __nv_sin(); }")
    assert project.run(*shared(project, weak, linker=linker)).err == ""
    collected = (
        *leaking_archive(project),
        "-Wl,--gc-sections,--version-script=" + project.write("v.map", "{ global: fine; local: *; };"),
    )
    assert project.run(*shared(project, *collected, linker=linker)).err == ""
    project.run(
        "gcc",
        "-shared",
        project.compile("p", 'void s(void) __asm__("julia.gpu.state_getter"); void s(void) {}'),
        "-o",
        "libp.so",
    )
    assert project.run(*shared(project, *leaking_archive(project), "-L.", "-lp", linker=linker)).err == ""


def test_a_failed_link_is_explained_only_if_a_leak_failed_it(project):
    archive = leaking_archive(project)[1]
    main = project.compile("main", "long leaks(void); int main(void) { return leaks(); }")
    assert "used by app::on_device(int) in libka.a(member.o)" in project.fails("pylinkwrap", main, archive)
    other = project.compile("main", "int absent(void); int main(void) { return absent(); }")
    assert "pylinkwrap" not in project.fails("pylinkwrap", other, archive)


def test_a_profile_adds_a_family(project):
    profile = project.write(
        "p.toml",
        f"format = 1\nextends = 'llvm-{VERSION}'\n[[device_symbols]]\nfamily = 'our SDK'\nfunctions = ['sdk_*_dev']",
    )
    user = project.compile("user", "void sdk_x_dev(void), sdk_x(void); void f(void) { sdk_x_dev(); sdk_x(); }")
    warning = project.run("pylinkwrap", "-shared", user, env={"PYLINKWRAP_TOOLCHAIN": profile}).err
    assert warning.count("warning") == 1 and "sdk_x_dev, of our SDK" in warning


def test_the_line_of_julias_package_images(project):
    line = ("-flavor", "gnu", "", "-shared", "-o", "ka.so", "--whole-archive", leaking_archive(project)[1])
    assert "julia.gpu.state_getter" in project.run("pylinkwrap", *line).err


@pytest.mark.parametrize("style", ["link", "mingw"])
def test_windows(windows, style):
    source = LEAK + 'extern "C" void say(const char *); int main() { say("loaded"); return leaks(); }'
    if style == "link":
        line = (
            "pylinkwrap-link",
            compile_for_windows(windows, "k", source, suffix=".cpp"),
            "start.obj",
            "recorder.lib",
            f"{MINGW_LIB}/libmsvcrt-os.a",
            "/out:app.exe",
        )
    else:
        line = (
            "pylinkwrap",
            f"--linker-path={MINGW}-gcc",
            compile_for_windows(windows, "k", source, target=MINGW, suffix=".cpp"),
            "-L.",
            "-lrecorder",
            "-oapp.exe",
        )
    message = windows.fails(*line)
    assert "device-only symbol julia.gpu.state_getter" in message and "app::on_device(int) in k.obj" in message
    assert windows.run(*line, "--device-leaks=stub").err == ""
    result = windows.attempt("wine", "./app.exe")
    assert result.out.strip() == "loaded" and "julia.gpu.state_getter" in result.err and result.status != 0
