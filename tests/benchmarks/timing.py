"""Timing whole processes in alternation."""

import contextlib
import os
import shlex
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import workloads
from plumbum import local

PYLINKWRAP = str(Path(sys.executable).with_name("pylinkwrap"))
CACHE_OFF, CACHE_ON = {"PYLINKWRAP_CACHE": "0"}, {}


@contextlib.contextmanager
def fresh_folder():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), local.cwd(folder):
        yield


def wrapper_line(arguments):
    Path("clang.rsp").write_text(shlex.join(map(str, arguments)))
    return shlex.split(workloads.clang.run(["-###", "-fuse-ld=lld", "@clang.rsp", "-o", "app"])[2].splitlines()[-1])


def seconds(argv, variables):
    start = time.perf_counter()
    status = os.waitpid(os.posix_spawnp(argv[0], argv, {**os.environ, **variables}), 0)[1]
    if status:
        sys.exit(f"failed: {shlex.join(argv)[:300]}")
    return time.perf_counter() - start


def medians(commands, variables, rounds, between=lambda number: None, measure=seconds):
    times = [[] for _ in commands]
    for number in range(rounds + 1):  # the first round warms up
        between(number)
        for argv, taken in zip(commands, times, strict=True):
            taken.append(measure(argv, variables))
    return [statistics.median(taken[1:]) for taken in times]


def shim(name="clang-linker-wrapper"):
    return str(Path(local[PYLINKWRAP]("shims").strip()) / name)


def empty_cache(_number):
    local[PYLINKWRAP]("cache", "clear")


def forget_results(_number):
    """What was learned about the machine stays."""
    shutil.rmtree(Path(os.environ["PYLINKWRAP_CACHE_DIR"], "results"), ignore_errors=True)


def cpu_seconds(argv, variables):
    before = os.times()
    seconds(argv, variables)
    return sum(os.times()[2:4]) - sum(before[2:4])
