import os
import shutil
from pathlib import Path

import pytest
from emulator_harness import Emulator
from harness import BIN, CUDA, LLVM, Project, folder_of_the_run
from hypothesis import HealthCheck, settings
from nvidia_harness import NvidiaGpu, Toolkit
from plumbum import local
from quick_tests import is_quick
from rust_harness import empty_except_cargo_targets
from shortcuts.command_server import CommandServer
from shortcuts.object_cache import ObjectCache
from shortcuts.small_libllvm import build_small_libllvm
from windows_harness import build_runtime

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def environment(tmp_path_factory):
    """The variables that every command of a test gets."""
    home = tmp_path_factory.mktemp("home")
    library_path = [build_small_libllvm(LLVM.parent / "lib/libomptarget.so", tmp_path_factory.mktemp("libllvm"))]
    if os.environ.get("LD_LIBRARY_PATH"):
        library_path.append(os.environ["LD_LIBRARY_PATH"])
    return {
        "LD_LIBRARY_PATH": os.pathsep.join(library_path),
        "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        "XDG_CACHE_HOME": str(home / "cache"),
        "XDG_CONFIG_HOME": str(home / "config"),
        "XDG_DATA_HOME": str(home / "data"),
        "COLUMNS": "",
        "OMP_TARGET_OFFLOAD": "MANDATORY",
        "PYLINKWRAP_TRACEBACK": "1",
    }


@pytest.fixture(scope="session")
def shims(environment):
    return local[str(BIN / "pylinkwrap")]["shims"].with_env(**environment)().strip()


@pytest.fixture(scope="session")
def new_project(tmp_path_factory, environment, shims):
    """A function that makes a project in a given folder."""
    object_cache = ObjectCache(folder_of_the_run(tmp_path_factory) / "objects")
    command_server = CommandServer(tmp_path_factory.mktemp("commands"))
    yield lambda folder: Project(folder, environment, shims, object_cache, command_server)
    command_server.stop()


@pytest.fixture
def project(request, tmp_path, environment, new_project):
    """The test's own project."""
    # Tests get equal objects from the object cache, so an earlier test's device link could stand in for this test's.
    for area in ("results", "thinlto"):
        shutil.rmtree(Path(environment["XDG_CACHE_HOME"], "pylinkwrap", area), ignore_errors=True)

    folder = tmp_path
    if request.node.get_closest_marker("shares_cargo_target"):
        folder = tmp_path.with_name("cargo")
        empty_except_cargo_targets(folder)
    return new_project(folder)


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory, new_project):
    """A project for inputs that are slow to make and that a module's tests only read."""
    return new_project(tmp_path_factory.mktemp("shared"))


@pytest.fixture(scope="session")
def emulator(tmp_path_factory):
    return Emulator(tmp_path_factory.mktemp)


@pytest.fixture(scope="session")
def nvidia(tmp_path_factory, pytestconfig):
    return NvidiaGpu(tmp_path_factory.mktemp("nvidia"), is_real=pytestconfig.getoption("--real-gpu"))


@pytest.fixture(scope="session")
def toolkit(tmp_path_factory):
    return Toolkit(CUDA, tmp_path_factory.mktemp("toolkit"))


def pytest_addoption(parser):
    parser.addoption("--real-gpu", action="store_true", help="run NVIDIA kernels on this machine's GPU")


def pytest_xdist_auto_num_workers():
    """Start one worker more than there are processors, because tests also wait for signals, servers and the disk."""
    return len(os.sched_getaffinity(0)) + 1


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Add the markers that follow from a test's name and fixtures."""
    for item in items:
        if "nvidia" in item.fixturenames:
            item.add_marker("nvidia")
        if is_quick(item.nodeid):
            item.add_marker("quick")
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(worker_group(item)))


def worker_group(item):
    """Name the group of tests that run on one worker with this test, so that what they share is built only once."""
    if item.get_closest_marker("shares_cargo_target"):
        return "cargo"
    if "wine" in item.fixturenames:
        return "wine"
    return f"{item.path.parent.name}-{item.path.stem}"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"a skip is a failure in CI: {report.longrepr}"
    # A file name that is not UTF-8 would stop the whole run on its way from an xdist worker.
    if (
        report.failed
        and (text := report.longreprtext.encode(errors="backslashreplace").decode()) != report.longreprtext
    ):
        report.longrepr = text
    return report


@pytest.fixture(scope="session")
def wine(tmp_path_factory, environment, shims):
    """A Wine prefix with its server kept running, and the files of the recording runtime."""
    project = Project(tmp_path_factory.mktemp("wine"), environment, shims)
    variables = {"WINEPREFIX": str(project / "prefix"), "WINEDEBUG": "-all", "WINEDLLOVERRIDES": "mscoree,mshtml="}
    project.env |= variables
    build_runtime(project)
    (project / "prefix").mkdir()
    # Wine's services inherit the streams of the first program, and would keep a pipe open for ever.
    project.run("sh", "-c", "exec >/dev/null 2>&1 </dev/null; unset TMPDIR; wineserver -p && wineboot -i")
    yield project.folder, variables
    project.attempt("wineserver", "-k")


@pytest.fixture
def windows(project, wine):
    folder, variables = wine
    project.env |= variables
    for name in ("recorder.dll", "recorder.lib", "librecorder.dll.a", "start.obj", "dllstart.obj"):
        shutil.copy(folder / name, project / name)
    return project
