"""When the machine fails us, the link is right or says why not, and the next one works."""

import os
import signal
import time

import pytest
from harness import CLANG, LLVM, VERSION

pytestmark = pytest.mark.any_llvm


# Each step is a tool, and a pattern that only its arguments in that step match.
STEPS = {
    "trial link": ("ld", "*--trace*"),
    "device link": ("lld", "*-Bsymbolic*"),
    "registration": ("clang", "*openmp.c*"),
    "host link": ("ld", "*registration.o*"),
}


def line_that_stalls(project, step, action):
    """A link that does `action` in the given step, as long as the file `armed` exists."""
    for name, real in (("ld", "/usr/bin/ld"), ("lld", LLVM / "ld.lld"), ("clang", LLVM / "clang")):
        pattern = STEPS[step][1] if STEPS[step][0] == name else "never"
        project.write(
            name,
            f'#!/bin/sh\ncase "$*" in {pattern}) if [ -e armed ]; then {action}; fi;; esac\nexec {real} "$@"\n',
            executable=True,
        )
    project.write("armed", "")
    project.env["PYLINKWRAP_CACHE_DIR"] = str(project / "cache")
    profile = project.write("p.toml", f"format = 1\nextends = 'llvm-{VERSION}'\n[tools]\nlld = 'lld'\nclang = 'clang'")
    main, a, b = project.two_kernels()
    line = project.raw_line(main, a, project.archive("libb.a", b), "-o", "app")
    return "pylinkwrap", "--linker-path=./ld", f"--toolchain={profile}", *line


def assert_next_link_works(project, line):
    (project / "armed").unlink()
    project.run(*line)
    assert project.output() == "21"


def start_and_wait_for_the_step(project, line):
    process = project.start(*line, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    while not ((project / "pid").exists() and (project / "pid").read_text()):
        assert process.poll() is None, process.communicate()
        time.sleep(0.02)
    return process, int((project / "pid").read_text())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"])
@pytest.mark.parametrize("step", STEPS)
def test_a_signal_at_each_step(project, step, number):
    line = line_that_stalls(project, step, "echo half >app; sleep 1000 & echo $! >pid; wait; exit 1")
    before = {name: (project / name).read_bytes() for name in ("main.o", "a.o", "libb.a")}
    process, grandchild = start_and_wait_for_the_step(project, line)
    process.send_signal(number)
    assert (*process.communicate(timeout=60), process.returncode) == (b"", b"", -number)
    assert not project.is_running(grandchild) and not (project / "app").exists() and not os.listdir(project.temp)
    assert before == {name: (project / name).read_bytes() for name in before}
    assert_next_link_works(project, line)


def test_a_link_after_sigkill(project):
    line = line_that_stalls(project, "device link", "echo $$ >pid; exec sleep 1000")
    process, child = start_and_wait_for_the_step(project, line)
    process.kill()
    os.kill(child, signal.SIGKILL)
    process.communicate()
    assert_next_link_works(project, line)


@pytest.mark.parametrize("step", STEPS)
def test_a_tool_that_is_killed(project, step):
    line = line_that_stalls(project, step, "echo half >app; kill -9 $$")
    result = project.attempt(*line)
    assert result.status == 137 and "killed by signal 9" in result.err
    assert not (project / "app").exists() and not os.listdir(project.temp)
    assert_next_link_works(project, line)


def test_a_tool_that_disappears_or_is_replaced(project):
    line = line_that_stalls(project, "device link", "true")
    project.run(*line)
    project.write("lld", "not a program")
    assert "cannot run" in project.fails(*line)
    (project / "lld").unlink()
    assert "ld.lld was not found" in project.fails(*line)
    (project / "ld").unlink()
    assert "./ld does not exist" in project.fails(*line)


def test_an_unusable_temporary_folder(project):
    inputs = project.two_kernels()
    assert "cannot create temporary files in /proc" in project.fails("pylinkwrap", *inputs, env={"TMPDIR": "/proc"})
    plain = project.raw_line(project.compile("plain", "int main(void) {}"))
    project.run("ld.pylinkwrap", *plain, env={"TMPDIR": "/proc"})


def test_no_room_to_write(project):
    project.link(*project.two_kernels())
    message = project.fails("sh", "-c", "ulimit -f 1; exec pylinkwrap main.o a.o b.o -o app")
    assert f"error: {project.temp}/pylinkwrap-" in message and "File too large" in message
    assert not (project / "app").exists()


def test_nothing_is_run_or_loaded_from_the_working_directory(project):
    inputs = project.two_kernels()
    for name in ("ld", "cc", "clang", CLANG, "ld.lld", f"ld.lld-{VERSION}", "llvm-objcopy"):
        project.write(name, "#!/bin/sh\ntouch trapped\n", executable=True)
    for name in ("struct.py", "pylinkwrap/__init__.py", "pydantic.py", "sitecustomize.py"):
        project.write(name, "open('trapped', 'w')")
    project.write(f"llvm-{VERSION}.toml", "nonsense")
    line = project.raw_line(*inputs, "-o", "app")
    for program in (f"{project.shims}/ld", "pylinkwrap"):
        path = {
            "PATH": f".::{project.env['PATH']}",
            "PYLINKWRAP_CACHE_DIR": str(project / f"cache{len(program)}"),
            "PYLINKWRAP_TOOLCHAIN": f"llvm-{VERSION}",
        }
        project.run(program, *line, env=path)
    assert not (project / "trapped").exists() and project.output() == "21"


def test_an_internal_error_says_that_it_is_ours(project):
    script = "import pylinkwrap.linking.bind as b, pylinkwrap.main as m, sys; b.Bindings = 0; sys.argv.pop(0); m.main()"
    result = project.attempt(
        "python", "-c", script, "pylinkwrap", *project.two_kernels(), env={"PYLINKWRAP_TRACEBACK": ""}
    )
    assert result.status == 70 and "Traceback" not in result.err
    assert "bug in pylinkwrap" in result.err and "--wrapper-reproduce" in result.err
