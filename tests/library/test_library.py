"""`pylinkwrap.link`, `inspect` and `verify`."""

import json
import os
import pickle
import pkgutil
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from gpu_harness import CALLEE, hip
from harness import LLVM, ROOT, kernel_source

import pylinkwrap
from pylinkwrap import errors
from pylinkwrap.commands.schema import InspectReport, VerifyReport


def link(project, *arguments, **variables):
    return pylinkwrap.link(arguments, cwd=project.folder, env=os.environ | project.env | variables)


def test_a_link_returns_its_output_and_prints_nothing(project, capfd):
    result = link(project, *project.two_kernels(), "-o", Path("app"))
    assert (result.output, result.warnings, result.log) == (project / "app", [], "")
    assert project.output() == "21" and capfd.readouterr() == ("", "")


def test_the_defaults_are_the_callers_folder_and_environment(project, monkeypatch):
    inputs = project.two_kernels()
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("PYLINKWRAP_CACHE_DIR", str(project / "own"))
    assert pylinkwrap.link(inputs).output == project / "a.out"
    assert (project / "own/results").is_dir()


def test_an_environment_replaces_the_callers(project, monkeypatch):
    monkeypatch.setenv("PYLINKWRAP_LINKER", "/no/such/linker")
    pylinkwrap.link(project.two_kernels(), cwd=project.folder, env={"PYLINKWRAP_CACHE_DIR": str(project / "cache")})
    assert project.output("a.out") == "21"


def test_warnings_are_ours_and_the_tools(project, capfd):
    leak = project.compile("leak", "float __nv_sinf(float); float f(void) { return __nv_sinf(1); }")
    result = link(project, "-shared", leak, "-Wl,-z,unheard-of", "--explain", "-o", "libleak.so")
    linkers, ours = result.warnings
    assert "warning: -z unheard-of" in linkers
    assert ours.startswith("libleak.so: host code refers") and "used by f in leak.o" in ours
    assert "there is no device code" in result.log and capfd.readouterr() == ("", "")


def test_failures_have_classes_messages_and_statuses(project, capfd):
    main, a, b = project.two_kernels()
    project.run(LLVM / "llvm-objcopy", "--remove-section=.llvm.offloading", b, "stripped.o")
    undefined = project.kernel("c", "nowhere()", "int nowhere(void);")
    project.write("failing-ld", "#!/bin/sh\nexit 42\n", executable=True)
    for arguments, kind, status, text in [
        ([main, a], errors.ToolFailed, 1, "undefined reference to `b'"),
        ([main, a, "stripped.o"], errors.LaunchError, 1, "target region in b"),
        ([undefined], errors.Undefined, 1, "nowhere is used by the device code of c.o"),
        ([a, "--wrapper-jobs=none"], errors.UsageError, 1, "--wrapper-jobs"),
        ([a, "--linker-path=./absent"], errors.ToolchainError, 127, "./absent"),
        ([a, "--linker-path=./failing-ld"], errors.ToolFailed, 42, "status 42"),
        ([], errors.UsageError, 2, "needs arguments"),
    ]:
        with pytest.raises(pylinkwrap.LinkError) as caught:
            link(project, *arguments)
        failure = pickle.loads(pickle.dumps(caught.value))
        assert (type(failure), failure.status) == (kind, status) and text in failure.message == str(failure)
        assert kind is not errors.Undefined or failure.symbols == ("nowhere",)
    assert capfd.readouterr() == ("", "")


def test_mistakes_of_the_caller(project):
    with pytest.raises(TypeError):
        pylinkwrap.link("a.o -o app")
    with pytest.raises(pylinkwrap.LinkError, match="absent: No such file"):
        pylinkwrap.link(["a.o"], cwd=project / "absent")


def test_odd_names_and_more_arguments_than_a_command_can_hold(project):
    name = os.fsdecode(b"\xff app")
    padding = [f"-Wl,--defsym=s{number}_{'x' * 400}=1" for number in range(8000)]
    assert link(project, *project.two_kernels(), "-fuse-ld=gold", *padding, "-o", name).output == project / name
    assert project.output(name) == "21"


def test_from_threads(project):
    inputs = project.two_kernels()

    def build(number):
        output = link(project, *inputs, "-o", f"app{number}").output
        return (
            pylinkwrap.verify(output).ok,
            len(pylinkwrap.inspect(output).files[0].images),
            project.output(output.name),
        )

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(build, range(6))) == [(True, 1, "21")] * 6


def test_the_callers_signals_and_children_are_left_alone(project):
    script = """
import gc, signal, subprocess, sys, pylinkwrap
signal.signal(signal.SIGTERM, print)
handlers = [signal.getsignal(number) for number in signal.valid_signals()]
sleeper, quick = subprocess.Popen(["cat"], stdin=subprocess.PIPE), subprocess.Popen(["sh", "-c", "exit 7"])
try:
    pylinkwrap.link(sys.argv[1:])
except pylinkwrap.LinkError:
    print(sleeper.poll(), quick.wait(), gc.isenabled())
sleeper.kill()
print(handlers == [signal.getsignal(number) for number in signal.valid_signals()])
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
print(pylinkwrap.link(["-shared", "fine.o"]).output.name)
"""
    project.kernel("fine", 1)
    failing = hip(project, "a", "__device__ void f(); __global__ void k() { f(); }", arch="gfx90a,gfx1100")
    assert project.run("python", "-c", script, "-shared", failing) == (0, "None 7 True\nTrue\na.out\n", "")


def test_inspect_and_verify_return_what_json_prints(project, capfd):
    library = project / link(project, "-shared", hip(project, "a", CALLEE), "-o", "libk.so").output
    for function, model in ((pylinkwrap.inspect, InspectReport), (pylinkwrap.verify, VerifyReport)):
        report = function(library)
        printed = project.run("pylinkwrap", function.__name__, "--json", library).out
        assert isinstance(report, model) and report.model_dump() == json.loads(printed)
    assert not pylinkwrap.verify(library, archs=["gfx1100"]).ok and not pylinkwrap.verify(project / "absent").ok
    with pytest.raises(errors.InputError, match="absent"):
        pylinkwrap.inspect(project / "absent")
    assert capfd.readouterr() == ("", "")


def test_importing_the_package_loads_nothing(project):
    script = "import sys; before = set(sys.modules); import pylinkwrap; print(*set(sys.modules) - before)"
    assert project.run("python", "-c", script).out == "pylinkwrap\n"


def test_no_module_has_the_name_of_one_of_the_functions():
    """Importing it would put it in that function's place."""
    assert not {module.name for module in pkgutil.iter_modules(pylinkwrap.__path__)} & set(pylinkwrap.__all__)


def test_the_manuals_example(project):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.DOTALL)
    (project / "build").mkdir()
    project.compile("build/kernels", kernel_source("scale", 1), "-fopenmp", "-fopenmp-targets=x86_64-pc-linux-gnu")
    assert project.run("python", "-c", example).out.startswith("x86_64-pc-linux-gnu scale, line")
