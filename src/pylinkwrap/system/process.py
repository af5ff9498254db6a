"""Starts tools, and makes sure that none of them outlives the link.

On POSIX we call `posix_spawn` directly, because importing `subprocess` takes as long as a small link.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` itself would import `enum`
import errno
import os
import sys
import time
from _thread import allocate_lock

from pylinkwrap.errors import LinkError, ToolchainError
from pylinkwrap.formats.binary import decode
from pylinkwrap.record import Record
from pylinkwrap.system.recursion import recursion_markers

if sys.platform == "win32":
    import subprocess
else:
    import select

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

ENGLISH = {"LC_ALL": "C"}  # for a tool whose messages we read
# These variables make a linker write a report, even for --version. The value None removes them.
NO_REPORTS = dict.fromkeys(("LLD_REPRODUCE", "MOLD_REPRO", "LD_STATS"))
_GRACE_SECONDS = 1.0
# After many small reads in a row, we pause so that a tool's output can collect in the pipe.
_SMALL_READ = 16384
_MANY_READS = 500
_PAUSE_SECONDS = 0.001
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024  # of `ru_maxrss`, in bytes


class Finished(Record):
    """How a tool ended, and what it printed if that was captured."""

    status: int  # negative: killed by that signal
    stdout: str = ""
    stderr: str = ""
    peak_memory: int = 0  # the most resident bytes of the tool or of one of its children; 0 if not known

    @property
    def printed(self) -> str:
        return self.stdout + self.stderr

    @property
    def exit_status(self) -> int:
        """Return the status as a shell reports it."""
        return self.status if self.status >= 0 else 128 - self.status

    @property
    def ending(self) -> str:
        """Describe how the tool ended, as the rest of a sentence that begins with its name."""
        if self.status >= 0:
            return f"exited with status {self.status}"
        return f"was killed by signal {-self.status} ({_signal.strsignal(-self.status)})"


class Children:
    """Starts the tools of one link, and remembers those that are still running."""

    def __init__(self, environment: dict[str, str]) -> None:
        self.environment = environment
        self._running: set[int] = set()
        self._starting = allocate_lock()
        self._stopping = False
        self._needed_soon: list[str] = []

    def import_meanwhile(self, *modules: str) -> None:
        """Import these modules while the next tool runs, which saves time in a small link."""
        self._needed_soon += modules

    def run(
        self,
        argv: list[str],
        *,
        capture: bool,
        variables: Mapping[str, str | None] | None = None,
        program: str | None = None,
    ) -> Finished:
        """Run a tool, and wait for it.

        `variables` are added to the environment, and those whose value is None are removed. If `program` is given, that
        file is run under the name `argv[0]`.
        """
        merged = {**self.environment, **recursion_markers(argv), **(variables or {})}
        try:
            environment = {name: value for name, value in merged.items() if value is not None}
            return self._run(program or argv[0], argv, capture, environment)
        except (OSError, ValueError) as error:
            raise _cannot_run(argv[0], error) from None

    def ask(self, argv: list[str], program: str | None = None) -> Finished:
        """Run a tool that only answers a question, and capture its answer in English."""
        return self.run(argv, capture=True, variables={**ENGLISH, **NO_REPORTS}, program=program)

    def stop(self) -> None:
        """End every running tool and its descendants, by SIGTERM and then by SIGKILL.

        No tool can start until `resume` is called.
        """
        with self._starting:
            self._stopping = True
        targets = _descendants(self._running)
        _send(targets, _signal.SIGTERM)
        deadline = time.monotonic() + _GRACE_SECONDS
        while targets & _parents().keys() and time.monotonic() < deadline:
            time.sleep(0.01)
        if sys.platform != "win32":
            _send(_descendants(targets & _parents().keys()), _signal.SIGKILL)

    def resume(self) -> None:
        """Allow tools to start again after `stop`."""
        self._stopping = False

    def _refuse_if_stopping(self) -> None:
        if self._stopping:
            raise LinkError("the link is being stopped")

    if sys.platform == "win32":

        def _run(self, program: str, argv: list[str], capture: bool, environment: dict[str, str]) -> Finished:
            pipe = subprocess.PIPE if capture else None
            with self._starting:
                self._refuse_if_stopping()
                child = subprocess.Popen(argv, executable=program, stdout=pipe, stderr=pipe, env=environment)
                self._running.add(child.pid)
            stdout, stderr = (decode(data or b"").replace("\r\n", "\n") for data in child.communicate())
            self._running.discard(child.pid)
            return Finished(child.returncode, stdout, stderr)

    else:

        def _run(self, program: str, argv: list[str], capture: bool, environment: dict[str, str]) -> Finished:
            pipes = [os.pipe(), os.pipe()] if capture else []
            actions = [(os.POSIX_SPAWN_DUP2, writer, stream) for stream, (_, writer) in enumerate(pipes, 1)]
            ignored_by_python = (_signal.SIGPIPE, _signal.SIGXFSZ)
            try:
                with self._starting:
                    self._refuse_if_stopping()
                    pid = os.posix_spawn(program, argv, environment, file_actions=actions, setsigdef=ignored_by_python)
                    self._running.add(pid)
            finally:
                for _, writer in pipes:
                    os.close(writer)
            self._import_while_waiting()
            streams = self._drain([reader for reader, _ in pipes])
            _, status, usage = os.wait4(pid, 0)
            self._running.discard(pid)
            stdout, stderr = streams or ("", "")
            return Finished(os.waitstatus_to_exitcode(status), stdout, stderr, usage.ru_maxrss * _RSS_UNIT)

        def _import_while_waiting(self) -> None:
            modules, self._needed_soon = self._needed_soon, []
            for module in modules:
                __import__(module)

        def _drain(self, readers: list[int]) -> list[str]:
            """Read these pipes until all are closed, and return the text from each."""
            received = {reader: bytearray() for reader in readers}
            waiting = len(readers)
            poll = select.poll()
            for reader in readers:
                poll.register(reader, select.POLLIN)
            small_reads = 0
            while waiting:
                if small_reads > _MANY_READS:  # clang writes a long answer a word at a time
                    time.sleep(_PAUSE_SECONDS)
                for reader, _ in poll.poll():
                    data = os.read(reader, 1 << 16)
                    received[reader] += data
                    small_reads = small_reads + 1 if len(data) < _SMALL_READ else 0
                    if not data:
                        poll.unregister(reader)
                        os.close(reader)
                        waiting -= 1
            return [decode(bytes(received[reader])) for reader in readers]


def given_environment() -> dict[str, str]:
    """Return the environment exactly as our caller gave it.

    In the C locale, Python adds LC_CTYPE to `os.environ` as it starts. Linux still shows the original.
    """
    if sys.platform != "linux" or not os.path.exists("/proc/self/environ"):
        return dict(os.environ)
    with open("/proc/self/environ", "rb") as file:
        variables = (entry.partition("=") for entry in os.fsdecode(file.read()).split("\0"))
    return {name: value for name, equals, value in variables if name and equals}


def replace_process(argv: list[str], environment: dict[str, str], program: str | None = None) -> int:
    """Replace this process by another program.

    Windows cannot do that. There, run the program and return its exit status.
    """
    try:
        if sys.platform == "win32":
            return subprocess.call([program or argv[0], *argv[1:]], env=environment)
        for number in (_signal.SIGPIPE, _signal.SIGXFSZ):  # Python ignores these, and the program would inherit that
            _signal.signal(number, _signal.SIG_DFL)
        os.execve(program or argv[0], argv, environment)
    except OSError as error:
        if error.errno == errno.ENOEXEC:  # a shell would run such a file as a script
            return replace_process(["/bin/sh", program or argv[0], *argv[1:]], environment)
        raise _cannot_run(argv[0], error) from None


def _cannot_run(program: str, error: Exception) -> ToolchainError:
    """Return the error for a tool that did not start, with the status that a shell would give."""
    reason = getattr(error, "strerror", None) or error
    return ToolchainError(f"cannot run {program}: {reason}", 127 if isinstance(error, FileNotFoundError) else 126)


def _send(pids: set[int], number: int) -> None:
    """Send a signal to these processes."""
    for pid in pids:
        try:
            os.kill(pid, number)
        except OSError:
            pass  # it has ended by itself


def _parents() -> dict[int, int]:
    """Map the id of every live process to that of its parent. The result is empty without /proc."""
    if sys.platform != "linux" or not os.path.isdir("/proc/self"):
        return {}

    parents = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb") as file:
                state, parent, *_ = file.read().rpartition(b")")[2].split()
        except (OSError, ValueError):
            continue
        if state != b"Z":
            parents[int(name)] = int(parent)
    return parents


def ancestors() -> list[int]:
    """Return the ids of the processes above this one, nearest first, where /proc tells."""
    parents = _parents()
    pids: list[int] = []
    pid = parents.get(os.getpid())
    while pid and pid not in pids:
        pids.append(pid)
        pid = parents.get(pid)
    return pids


def _descendants(known: set[int]) -> set[int]:
    """Return the known processes, their descendants, and all other descendants of this process.

    A signal may have come between starting a tool and noting its id. All our children belong to the link.
    """
    parents = _parents()
    family = {os.getpid(), *known}
    while children := {pid for pid, parent in parents.items() if parent in family} - family:
        family |= children
    return family - {os.getpid()}
