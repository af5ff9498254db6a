"""Targets link side by side, within what the user and the build allow."""

import os

import pytest
from gpu_harness import CALLEE, CALLER, hip
from harness import LLVM

ARCHS = "gfx1030,gfx1100,gfx908,gfx90a"


def line_with_lld(project, before, source=CALLEE):
    """A link of four targets whose ld.lld first runs `before`, with $cpu set."""
    script = f'#!/bin/sh\ncase "$1" in *mcpu=*) cpu=${{1##*=}}; {before};; esac\nexec {LLVM}/ld.lld "$@"\n'
    project.write("lld", script, executable=True)
    project.env["PYLINKWRAP_CACHE"] = "0"
    profile = project.write("p.toml", "format = 1\nextends = 'llvm-22'\ntools.lld = 'lld'")
    return "pylinkwrap", "-shared", hip(project, "a", source, arch=ARCHS), f"--toolchain={profile}"


def most_at_once(project):
    running = most = 0
    for step in (project / "log").read_text().split():
        running += int(step)
        most = max(most, running)
    (project / "log").unlink()
    return most


COUNTING = "echo 1 >>log; sleep 0.5; echo -1 >>log"


def test_the_number_of_jobs(project):
    line = line_with_lld(project, COUNTING)
    for options, expected in (
        ([], min(4, len(os.sched_getaffinity(0)))),
        (["--wrapper-jobs=1"], 1),
        (["--wrapper-jobs=3"], 3),
    ):
        project.run(*line, *options)
        assert most_at_once(project) == expected


@pytest.mark.parametrize("kind", ["pipe", "fifo"])
@pytest.mark.parametrize("tokens", [b"", b"ab"])
def test_a_jobserver_limits_us_and_gets_its_tokens_back(project, kind, tokens):
    os.mkfifo(project / "jobs")
    both = os.open(project / "jobs", os.O_RDWR)
    os.write(both, tokens)
    address = f"{both},{both}" if kind == "pipe" else f"fifo:{project / 'jobs'}"
    env = {"MAKEFLAGS": f"-j3 --jobserver-auth={address}"}
    assert project.start(*line_with_lld(project, COUNTING), "--wrapper-jobs=4", env=env, pass_fds=[both]).wait() == 0
    assert most_at_once(project) == 1 + len(tokens)
    os.write(both, b"z")
    assert bytes(sorted(os.read(both, 9))) == tokens + b"z"


def test_under_make(project):
    project.write("Makefile", f"all:\n\t+@{' '.join(line_with_lld(project, COUNTING))} --wrapper-jobs=4\n")
    project.run("make", "-j2")
    assert most_at_once(project) == 2


def test_messages_come_in_the_targets_order(project):
    line = line_with_lld(project, "[ $cpu = gfx1030 ] && sleep 0.5; echo $cpu >&2")
    assert project.run(*line, "--wrapper-jobs=4").err.split() == ARCHS.split(",")
    line = line_with_lld(project, "[ $cpu = gfx1030 ] && sleep 0.2", CALLER)
    assert "gfx1030 failed" in project.fails(*line, "--wrapper-jobs=4")


def test_one_failure_stops_the_rest(project):
    line = line_with_lld(project, "if [ $cpu = gfx908 ]; then sleep 0.3; exit 9; fi; sleep 1000 & echo $! >>pids; wait")
    result = project.attempt(*line, "--wrapper-jobs=3")
    assert result.status == 9 and "gfx908 failed" in result.err
    pids = (project / "pids").read_text().split()
    assert len(pids) == 2 and not any(map(project.is_running, pids))
