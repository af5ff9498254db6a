"""Runs one job on a Dask worker. Requests and answers are plain dictionaries, which any version can unpack.

request  pylinkwrap (its version), role and program (path, version, parts) of the tool, the tool's key, settings
         (NAME=VALUE), arguments, the sender's folder in them, inputs (bytes by name), output (a name)
answer   worker (its address), refusal (why, or empty), printed, output (bytes, or None if the tool failed)
"""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from pylinkwrap import __version__
from pylinkwrap.errors import ToolchainError
from pylinkwrap.formats import response
from pylinkwrap.formats.binary import decode
from pylinkwrap.jobs.cache import user_cache
from pylinkwrap.jobs.hidden_inputs import settings_of_tools
from pylinkwrap.jobs.job import Program
from pylinkwrap.jobs.keys import Keys
from pylinkwrap.system.process import ENGLISH
from pylinkwrap.system.recursion import recursion_markers
from pylinkwrap.toolchain.cuda import CUDA_TOOLS, find_cuda_tool
from pylinkwrap.toolchain.resolved import Toolchains
from pylinkwrap.toolchain.toolchain import profile_folders

_MAJOR_VERSION = re.compile(r"(\d+)\.\d+")


def work(request: dict[str, Any]) -> dict[str, Any]:
    """Run the job of a request, or refuse it if this worker has another pylinkwrap or another build of the tool."""
    from distributed import get_worker  # a link imports this module only to name this function

    answer: dict[str, Any] = {"worker": get_worker().address, "refusal": "", "printed": "", "output": None}
    if request["pylinkwrap"] != __version__:
        return answer | {"refusal": f"it has pylinkwrap {__version__}, not {request['pylinkwrap']}"}
    try:
        tool = _same_tool(request)
    except ToolchainError as error:
        return answer | {"refusal": error.message}
    with tempfile.TemporaryDirectory(prefix="pylinkwrap-") as temporary:
        return answer | _run(tool, request, Path(temporary))


def _same_tool(request: dict[str, Any]) -> str:
    """Return the path of this worker's copy of the sender's tool. Raise ToolchainError if it is not the same build.

    The sender's own path is tried first, unless a toolchain was chosen for the worker.
    """
    cache = user_cache()
    keys = Keys(cache, {})
    role = request["role"]
    path, version, parts = request["program"]
    chosen = os.environ.get("PYLINKWRAP_TOOLCHAIN", "")
    senders_tool = Program(path, version, tuple(parts))
    has_chosen = chosen or os.path.isfile(os.path.join(profile_folders()[0], "default.toml"))
    if not has_chosen and all(map(os.path.isfile, (path, *parts))) and keys.of_program(senders_tool) == request["key"]:
        return senders_tool.path
    major = _MAJOR_VERSION.search(version)
    toolchain = Toolchains(cache).get(chosen, int(major[1]) if major else 0)
    local_tool = Program(find_cuda_tool(role, toolchain, "")) if role in CUDA_TOOLS else toolchain.program(role)
    if keys.of_program(local_tool) != request["key"]:
        difference = f"its {_describe(local_tool)} is not the same build as {_describe(senders_tool)}"
        raise ToolchainError(f"it has another toolchain: {difference}")
    return local_tool.path


def _describe(tool: Program) -> str:
    return f"{tool.path} ({tool.version})" if tool.version else tool.path


def _run(tool: str, request: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Run the tool in a folder with the request's inputs. Return what it printed and made, or nothing if it failed."""
    for name, content in request["inputs"].items():
        (folder / os.path.basename(name)).write_bytes(content)
    local_folder = os.path.join(folder, "")
    senders_folder = request["folder"]
    argv = [tool, *(word.replace(senders_folder, local_folder) for word in request["arguments"])]
    if response.command_size(argv) > response.MAX_COMMAND:
        (folder / "arguments").write_bytes(response.render(argv[1:], response.NATIVE))
        argv[1:] = [f"@{folder / 'arguments'}"]
    workers_settings = {setting.partition("=")[0] for setting in settings_of_tools(dict(os.environ))}
    environment = {name: value for name, value in os.environ.items() if name not in workers_settings}
    environment |= dict(setting.split("=", 1) for setting in request["settings"])
    environment |= {**ENGLISH, **recursion_markers(argv), "TMPDIR": str(folder)}
    finished = subprocess.run(argv, cwd=folder, env=environment, capture_output=True, check=False)
    output = folder / os.path.basename(request["output"])
    if finished.returncode or not output.is_file():
        return {}
    return {
        "printed": decode(finished.stdout + finished.stderr).replace(local_folder, senders_folder),
        "output": output.read_bytes(),
    }
