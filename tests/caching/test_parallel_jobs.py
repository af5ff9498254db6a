"""Targets link side by side, within what the user and the build allow."""

import os

import pytest
from gpu_harness import CALLEE, hip
from harness import LLVM, VERSION

pytestmark = pytest.mark.any_llvm


ARCHS = "gfx1030,gfx1100,gfx908,gfx90a"


def line_with_lld(project, before, source=CALLEE):
    """A link of four targets whose ld.lld first runs `before`, with $cpu set."""
    script = f'#!/bin/sh\ncase "$1" in *mcpu=*) cpu=${{1##*=}}; {before};; esac\nexec {LLVM}/ld.lld "$@"\n'
    project.write("lld", script, executable=True)
    project.env["PYLINKWRAP_CACHE"] = "0"
    profile = project.write("p.toml", f"format = 1\nextends = 'llvm-{VERSION}'\ntools.lld = 'lld'")
    return "pylinkwrap", "-shared", hip(project, "a", source, arch=ARCHS), f"--toolchain={profile}"


def most_at_once(project):
    running = most = 0
    for step in (project / "log").read_text().split():
        running += int(step)
        most = max(most, running)
    (project / "log").unlink()
    return most


def until(condition):
    """A shell loop. The time limit only keeps a wrong link from hanging the tests."""
    return f"n=0; until {condition}; do n=$((n + 1)); [ $n -lt 6000 ] || exit 99; sleep 0.01; done"


def counting(expected):
    """No job ends before that many have begun."""
    return f"echo 1 >>log; {until(f'[ $(grep -c ^1 log) -ge {expected} ]')}; echo -1 >>log"


def test_the_number_of_jobs(project):
    for options, expected in (
        ([], min(4, len(os.sched_getaffinity(0)))),
        (["--wrapper-jobs=1"], 1),
        (["--wrapper-jobs=3"], 3),
    ):
        project.run(*line_with_lld(project, counting(expected)), *options)
        assert most_at_once(project) == expected


@pytest.mark.parametrize("kind", ["pipe", "fifo"])
@pytest.mark.parametrize("tokens", [b"", b"ab"])
def test_a_jobserver_limits_us_and_gets_its_tokens_back(project, kind, tokens):
    os.mkfifo(project / "jobs")
    both = os.open(project / "jobs", os.O_RDWR)
    os.write(both, tokens)
    address = f"{both},{both}" if kind == "pipe" else f"fifo:{project / 'jobs'}"
    env = {"MAKEFLAGS": f"-j3 --jobserver-auth={address}"}
    line = line_with_lld(project, counting(1 + len(tokens)))
    assert project.start(*line, "--wrapper-jobs=4", env=env, pass_fds=[both]).wait() == 0
    assert most_at_once(project) == 1 + len(tokens)
    os.write(both, b"z")
    assert bytes(sorted(os.read(both, 9))) == tokens + b"z"


def test_under_make(project):
    project.write("Makefile", f"all:\n\t+@{' '.join(line_with_lld(project, counting(2)))} --wrapper-jobs=4\n")
    project.run("make", "-j2")
    assert most_at_once(project) == 2


def test_messages_come_in_the_targets_order(project):
    others_have_spoken = until("[ $(cat said | wc -l) -ge 3 ]")
    project.write("said", "")
    line = line_with_lld(project, f"if [ $cpu = gfx1030 ]; then {others_have_spoken}; fi; echo $cpu >&2; echo >>said")
    assert project.run(*line, "--wrapper-jobs=4").err.split() == ARCHS.split(",")
    project.write("said", "")
    line = line_with_lld(project, f"if [ $cpu = gfx1030 ]; then {others_have_spoken}; exit 1; fi; echo >>said; exit 1")
    assert "gfx1030 failed" in project.fails(*line, "--wrapper-jobs=4")


def test_one_failure_stops_the_rest(project):
    project.write("pids", "")
    failing = f"{until('[ $(cat pids | wc -l) -ge 2 ]')}; exit 9"
    line = line_with_lld(project, f"if [ $cpu = gfx908 ]; then {failing}; fi; tail -f /dev/null & echo $! >>pids; wait")
    result = project.attempt(*line, "--wrapper-jobs=3")
    assert result.status == 9 and "gfx908 failed" in result.err
    pids = (project / "pids").read_text().split()
    assert len(pids) == 2 and not any(map(project.is_running, pids))
