"""Runs pylinkwrap's reporting commands in a process that has already imported their modules.

Importing pydantic, rich and lief takes far longer than a command's work. The server imports them once, and forks for
each command. So a command still has a process, a folder and variables of its own, and starts at the real entry point.
"""

import importlib
import json
import os
import pkgutil
import subprocess
import sys

COMMANDS = ("extract", "inspect", "shrink", "size", "verify")


class CommandServer:
    """The tests' side of the server. The server starts with the first command, and ends when its input is closed."""

    def __init__(self, folder):
        self._output = folder / "stdout"
        self._errors = folder / "stderr"
        self._process = None

    def run(self, arguments, folder, variables):
        """Run `pylinkwrap ARGUMENTS`, and return its exit status, its output and its errors."""
        if self._process is None:
            command = [sys.executable, "-P", __file__, self._output, self._errors]
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

        request = [[str(argument) for argument in arguments], str(folder), os.environ | variables]
        print(json.dumps(request), file=self._process.stdin, flush=True)
        status = int(self._process.stdout.readline())
        return status, self._output.read_bytes(), self._errors.read_bytes()

    def stop(self):
        """End the server, if it has started."""
        if self._process:
            self._process.communicate()


def serve(output_path, errors_path):
    """Run the command of each line of the standard input, and answer with its exit status."""
    import_everything()
    for line in sys.stdin:
        child = os.fork()
        if child == 0:
            redirect(0, os.devnull, os.O_RDONLY)
            redirect(1, output_path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
            redirect(2, errors_path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
            run_command(*json.loads(line))
        _, status = os.waitpid(child, 0)
        print(os.waitstatus_to_exitcode(status), flush=True)


def import_everything():
    """Import the modules that the commands would import on demand."""
    package = importlib.import_module("pylinkwrap")
    for module in pkgutil.walk_packages(package.__path__, "pylinkwrap."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
    for name in ("rich.console", "rich.table"):
        importlib.import_module(name)


def redirect(descriptor, path, flags):
    """Make the descriptor refer to that file."""
    opened = os.open(path, flags)
    os.dup2(opened, descriptor)
    os.close(opened)


def run_command(arguments, folder, variables):
    """Become the command. Its entry point ends the process."""
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sys.argv = ["pylinkwrap", *arguments]
    importlib.import_module("pylinkwrap.main").main()


if __name__ == "__main__":
    serve(*sys.argv[1:])
