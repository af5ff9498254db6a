"""Coverage-guided fuzzing of our parsers: run.py [SECONDS PER PARSER] [PARSER...]

A crashing input is left in the working directory as crash-PARSER-*.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
with atheris.instrument_imports(include=["pylinkwrap"]):
    from parsers import PARSERS

    from pylinkwrap.commands import inspection, sizing, verification  # noqa: F401
    from pylinkwrap.devices import amdgpu, other, spirv  # noqa: F401
    from pylinkwrap.devices.cpu import device as cpu  # noqa: F401
    from pylinkwrap.devices.nvptx import device as nvptx  # noqa: F401
    from pylinkwrap.errors import LinkError
    from pylinkwrap.formats import bitcode, coff, compression, pe  # noqa: F401
    from pylinkwrap.producers import hip_bundles  # noqa: F401
    from pylinkwrap.producers.intel import producer  # noqa: F401


def fuzz_one(name, arguments):
    def feed(data):
        with contextlib.suppress(LinkError):
            PARSERS[name](memoryview(data))

    atheris.Setup([name, *arguments], feed)
    atheris.Fuzz()


def survives(name, corpus, seconds):
    limits = f"-max_total_time={seconds}", "-timeout=10", "-rss_limit_mb=1024", f"-artifact_prefix=crash-{name}-"
    result = subprocess.run([sys.executable, __file__, "--one", name, corpus, *limits], capture_output=True)
    lines = (result.stdout[-1500:] + result.stderr[-200:]) if result.returncode else result.stderr.splitlines()[-1]
    print(f"{name}: {lines.decode(errors='replace')}", flush=True)
    return result.returncode == 0


def fuzz_all(seconds="60", *names):
    from harness import BIN, Project
    from specimens import make_specimens

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        project = Project(Path(folder), {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}, "")
        specimens, runs = make_specimens(project), {}
        for name in names or specimens:
            for number, seed in enumerate(specimens[name]):
                project.write(f"corpus-{name}/{number}", seed)
            runs[name] = pool.submit(survives, name, f"{folder}/corpus-{name}", seconds)
        failed = [name for name, run in runs.items() if not run.result()]
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if sys.argv[1:2] == ["--one"]:
    fuzz_one(sys.argv[2], sys.argv[3:])
else:
    fuzz_all(*sys.argv[1:])
