import os
import shutil

import pytest
from emulator_harness import Emulator
from gpu_harness import CUDA
from harness import BIN, Project
from hypothesis import HealthCheck, settings
from nvidia_harness import NvidiaGpu, Toolkit
from plumbum import local
from windows_harness import build_runtime

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def environment(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    return {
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


@pytest.fixture
def project(tmp_path, environment, shims):
    return Project(tmp_path, environment, shims)


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory, environment, shims):
    """For inputs that are slow to make and that a module's tests only read."""
    return Project(tmp_path_factory.mktemp("shared"), environment, shims)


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


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in (item for item in items if "nvidia" in item.fixturenames):
        item.add_marker("nvidia")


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
