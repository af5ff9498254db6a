"""--device-workers, with a real Dask scheduler and workers on loopback."""

import json
import os
import signal
import subprocess
import time

import pytest
from emulator_harness import HIP_RUNTIME, hip_object
from gpu_harness import cuda
from harness import LLVM, VERSION

FILES = 6
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "start_new_session": True}


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class Cluster:
    """Each worker has a cache and a temporary folder of its own, so it shares no file of a link."""

    def __init__(self, project):
        self.project, self.workers = project, []
        options = "--host=127.0.0.1", "--port=0", "--no-dashboard", "--dashboard-address=127.0.0.1:0"
        self.scheduler = project.start("dask", "scheduler", *options, "--scheduler-file=cluster.json", **QUIET)
        wait_for(lambda: (project / "cluster.json").exists() and (project / "cluster.json").read_text().endswith("}"))
        self.address = json.loads((project / "cluster.json").read_text())["address"]

    def add_workers(self, *variables, waits=True):
        from distributed import Client

        for own in variables:
            home = self.project / f"worker{len(self.workers)}"
            home.mkdir()
            options = (
                "--host=127.0.0.1",
                "--nthreads=1",
                "--no-nanny",
                "--no-dashboard",
                "--dashboard-address=127.0.0.1:0",
            )
            env = {"PYLINKWRAP_CACHE_DIR": str(home), "TMPDIR": str(home), **own}
            self.workers.append(self.project.start("dask", "worker", self.address, *options, env=env, **QUIET))
        with Client(self.address, set_as_default=False) as client:
            if waits:
                client.wait_for_workers(len(self.workers), timeout=120)

    def has_a_paused_worker(self):
        from distributed import Client

        with Client(self.address, set_as_default=False) as client:
            return any(worker["status"] == "paused" for worker in client.scheduler_info()["workers"].values())

    def stop(self):
        for process in (*self.workers, self.scheduler):
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@pytest.fixture
def cluster(project):
    project.env["PYLINKWRAP_CACHE_DIR"] = str(project / "cache")
    started = Cluster(project)
    yield started
    started.stop()


@pytest.fixture(scope="module")
def line(shared_project):
    def source(number):
        own = f"__device__ int step{number}(int v) {{ return v * {number + 2}; }}"
        following = f"step{(number + 1) % FILES}"
        return f"{own} __device__ int {following}(int); __global__ void k{number}(int *p) {{ *p = {following}(*p); }}"

    objects = [shared_project / hip_object(shared_project, f"f{number}", source(number)) for number in range(FILES)]
    return "pylinkwrap", "-shared", *objects, *HIP_RUNTIME, "--device-lto=incremental", "--explain"


def assert_as_a_local_link(project, line, *options):
    project.run(*line, *options, "-o", "local", env={"PYLINKWRAP_CACHE": "0"})
    assert (project / "app").read_bytes() == (project / "local").read_bytes()


def test_workers_make_the_same_bytes_and_fill_the_local_cache(project, cluster, line):
    cluster.add_workers({}, {})
    said = project.run(*line, f"--device-workers={cluster.address}", "-o", "app").err
    assert said.count("compiled on tcp://127.0.0.1") == FILES and "warning" not in said
    assert_as_a_local_link(project, line)
    assert f"{FILES} reused" in project.run(*line, "-o", "app").err

    sources = {name: f"__global__ void {name}(int *p) {{ *p = 1; }}" for name in "ab"}
    objects = [cuda(project, *named, "-foffload-lto") for named in sources.items()]
    nvidia = "gcc", f"-B{project.shims}", "-shared", *objects
    said = project.run(*nvidia, "-Wl,--explain", "-o", "app", env={"PYLINKWRAP_DEVICE_WORKERS": "cluster.json"}).err
    assert said.count("compiled on") == 2 and "warning" not in said
    assert_as_a_local_link(project, nvidia, "-Wl,--device-lto=incremental")


def test_a_worker_with_another_toolchain_is_refused(project, cluster, line):
    cluster.add_workers({"PYLINKWRAP_TOOLCHAIN": "llvm-19"})
    said = project.run(*line, f"--device-workers={cluster.address}", "-o", "app", env={"PYLINKWRAP_CACHE": "0"}).err
    assert said.count("is refused: it has another toolchain") == 1 and "compiled on" not in said
    assert_as_a_local_link(project, line)
    cluster.add_workers({})
    said = project.run(*line, f"--device-workers={cluster.address}", "-o", "app").err
    assert said.count("compiled on") == FILES
    assert_as_a_local_link(project, line)


@pytest.mark.parametrize("lost", ["one worker", "all workers", "the scheduler"])
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_a_loss_in_mid_link_costs_only_time(project, cluster, line, lost, how):
    """On a worker the linker waits at a gate, so the link is sure to be under way."""
    waiting = f"echo >>{project / 'arrivals'}; while [ -e {project / 'gate'} ]; do sleep 0.05; done"
    script = f'#!/bin/sh\n[ -z "$IS_WORKER" ] || {{ {waiting}; }}\nexec {LLVM / "ld.lld"} "$@"\n'
    project.write("bin/ld.lld", script, executable=True)
    project.write("gate", "")
    project.write("arrivals", "")
    profile = project.write(
        "gated.toml", f'format = 1\nextends = "llvm-{VERSION}"\n[tools]\nlld = "{project / "bin/ld.lld"}"'
    )
    cluster.add_workers({"IS_WORKER": "1"}, {"IS_WORKER": "1"})
    link = project.start(*line, f"--toolchain={profile}", f"--device-workers={cluster.address}", "-o", "app")
    wait_for(lambda: link.poll() is not None or len((project / "arrivals").read_text()) >= 2)
    assert link.poll() is None, link.communicate()
    victims = {"one worker": cluster.workers[:1], "all workers": cluster.workers, "the scheduler": [cluster.scheduler]}
    for process in victims[lost]:
        os.killpg(process.pid, how)
    if lost == "one worker":
        time.sleep(7 * (how == signal.SIGSTOP))  # the other's job is longer than any silence that we put up with
        (project / "gate").unlink()
    said = link.communicate(timeout=120)[1].decode()
    (project / "gate").unlink(missing_ok=True)
    assert link.returncode == 0 and "Traceback" not in said, said
    assert said.count("compiled on") == (FILES if lost == "one worker" else 0)
    assert said.count("the link goes on locally") == (lost != "one worker")
    assert_as_a_local_link(project, line, f"--toolchain={profile}")


def test_a_paused_worker_gets_no_job(project, cluster, line):
    cluster.add_workers({"DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE": "0.000001"}, waits=False)
    wait_for(cluster.has_a_paused_worker)
    said = project.run(*line, f"--device-workers={cluster.address}", "-o", "app").err
    assert "has no worker that can do the work" in said
    assert_as_a_local_link(project, line)


def test_a_scheduler_that_is_gone_costs_only_time(project, cluster, line):
    cluster.stop()
    said = project.run(*line, f"--device-workers={cluster.address}", "-o", "app").err
    assert f"warning: the cluster at {cluster.address} cannot be reached" in said
    assert_as_a_local_link(project, line)
    assert "warning" not in project.run(*line, f"--device-workers={cluster.address}", "-o", "app").err


def test_without_dask_only_a_link_with_parts_asks_for_it(project, line):
    without = "import sys; sys.modules['distributed'] = None; from pylinkwrap.main import main; sys.argv.pop(0); main()"
    workers = {"PYLINKWRAP_DEVICE_WORKERS": "tcp://127.0.0.1:1"}
    assert project.run("python", "-c", without, "pylinkwrap", *project.two_kernels(), env=workers).err == ""
    assert "needs Dask; install pylinkwrap with its extra [dask]" in project.fails(
        "python", "-c", without, *line, env=workers
    )
