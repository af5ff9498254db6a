"""A folder in which tests compile, link and run programs with the real tools."""

import json
import os
import re
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from plumbum import local
from shortcuts.command_server import COMMANDS

ROOT = Path(__file__).resolve().parent.parent
SUPPORT = ROOT / "tests" / "support"
EXAMPLES = ROOT / "docs" / "examples"
UNPACKED = Path(os.environ.get("PYLINKWRAP_TEST_TOOLS", ROOT / ".test-tools"))
BIN = Path(sys.executable).parent
VERSION = int(os.environ.get("PYLINKWRAP_TEST_LLVM", 22))
LLVM, CLANG, CLANGXX = Path(f"/usr/lib/llvm-{VERSION}/bin"), f"clang-{VERSION}", f"clang++-{VERSION}"
RUST = UNPACKED / "rust"  # with the source of core, and llvm-bitcode-linker
LLVM_19_LIB = UNPACKED / "llvm-19/usr/lib/llvm-19/lib"

CPU = "x86_64-pc-linux-gnu"
OFFLOAD = ("-fopenmp", f"-fopenmp-targets={CPU}")
LINKERS = ("bfd", "gold", "lld", "mold")

PRELUDE = """\
#ifdef __cplusplus
extern "C" {
#endif
int printf(const char *, ...);
static inline int on_device(int value) { return -1000000; }
#pragma omp begin declare variant match(device = {kind(nohost)})
static inline int on_device(int value) { return value; }
#pragma omp end declare variant
#ifdef __cplusplus
}
#endif
"""


class Result(NamedTuple):
    status: int
    out: str
    err: str


def need(*things):
    """Skip unless these programs or paths exist. In CI a skip fails the run."""
    for thing in map(str, things):
        if not (os.path.exists(thing) or shutil.which(thing)):
            pytest.skip(f"{thing} is missing; toolchains/bootstrap test installs it")


def folder_of_the_run(tmp_path_factory):
    """Return the temporary folder that all workers of this run share."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


def kernel_source(name, expression, declarations=""):
    """`int name(void)` gives the expression's value if the kernel ran on the device, else far less."""
    return f"""{PRELUDE}
#pragma omp begin declare target
{declarations}
#pragma omp end declare target
int {name}(void) {{
  int result = -2;
#pragma omp target map(tofrom : result)
  result = on_device({expression});
  return result;
}}
"""


def sum_source(*names):
    declarations = "".join(f"int {name}(void);" for name in names)
    total = "+".join(f"{name}()" for name in names)
    return f'int printf(const char *, ...);{declarations}\nint main(void) {{ printf("%d\\n", {total}); return 0; }}\n'


class Project:
    """A folder and its variables. Without an object cache and a command server, every command really starts."""

    def __init__(self, folder, environment, shims, object_cache=None, command_server=None):
        self.folder = folder
        self.shims = shims
        self.object_cache = object_cache
        self.command_server = command_server
        self.temp = folder / "tmp"
        self.temp.mkdir()
        self.env = {**environment, "TMPDIR": str(self.temp)}

    def __truediv__(self, name):
        return self.folder / name

    def write(self, name, content, executable=False):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else os.fsencode(content))
        if executable:
            path.chmod(0o755)
        return name

    def copy(self, *folders):
        """From the repository, to the same places here."""
        ignore = shutil.ignore_patterns("target", "Cargo.lock")
        for folder in folders:
            shutil.copytree(ROOT / folder, self.folder / folder, ignore=ignore, dirs_exist_ok=True)

    def start(self, tool, *arguments, env=None, **options):
        variables = {**self.env, **(env or {})}
        if tool in ("wine", "wineserver"):  # Debian's Wine 10 aborts if TMPDIR is set
            tool, arguments = "env", ("-u", "TMPDIR", tool, *arguments)
        path = self.folder / tool if "/" in str(tool) else shutil.which(tool, path=variables["PATH"])
        if path is None:
            need(tool)
        command = local[str(path)][[str(each) for each in arguments]]
        return command.with_cwd(self.folder).with_env(**variables).popen(**options)

    def attempt(self, *command, env=None):
        """Run a command, and return its result whether or not it succeeds."""
        if self._can_be_served(command, env):
            status, out, err = self.command_server.run(command[1:], self.folder, self.env)
        else:
            process = self.start(*command, env=env)
            out, err = process.communicate(timeout=300)
            status = process.returncode
        return Result(status, os.fsdecode(out), os.fsdecode(err))

    def _can_be_served(self, command, env):
        """Return whether the command server can run this. A command's own variables may affect how Python starts."""
        if self.command_server is None or env or len(command) < 2:
            return False
        return command[0] == "pylinkwrap" and command[1] in COMMANDS

    def run(self, *command, env=None):
        result = self.attempt(*command, env=env)
        assert result.status == 0, f"{command} gave {result.status}:\n{result.out}{result.err}"
        return result

    def fails(self, *command, env=None):
        """The message of a command that must fail cleanly."""
        result = self.attempt(*command, env=env)
        assert result.status > 0, f"{command} gave {result.status}:\n{result.err}"
        assert "Traceback" not in result.err and "internal error" not in result.err, result.err
        assert not [each for each in self.temp.iterdir() if each.name.startswith("pylinkwrap")]
        return result.err

    def compile(self, name, source, *flags, suffix=".c", clang=CLANG):
        """Write the source to a file, compile it, and return the name of the object."""
        return self.compile_file(clang, ("-fPIC", "-c", *flags), self.write(name + suffix, source), name + ".o")

    def compile_file(self, compiler, flags, source_name, object_name):
        """Compile a file of this folder, or copy its object from the cache. Return the name of the object."""

        def run_compiler():
            self.run(compiler, source_name, "-o", object_name, *flags)

        # Other compilers may depend on the test's PATH, and the cache knows a source only by its base name.
        is_usual_compiler = compiler == CLANG or Path(compiler).name == "nvcc"
        if self.object_cache and is_usual_compiler and re.fullmatch(r"[\w.]+", source_name, re.ASCII):
            need(compiler)
            self.object_cache.compile(compiler, flags, self / source_name, self / object_name, run_compiler)
        else:
            run_compiler()
        return object_name

    def kernel(self, name, expression, declarations="", *flags, **options):
        return self.compile(name, kernel_source(name, expression, declarations), *OFFLOAD, *flags, **options)

    def device_function(self, name, code, *flags):
        source = f"{PRELUDE}#pragma omp begin declare target\n{code}\n#pragma omp end declare target\n"
        return self.compile(name, source, *OFFLOAD, *flags)

    def main(self, *names, flags=()):
        return self.compile("main", sum_source(*names), *flags)

    def two_kernels(self, *flags):
        """main.o is plain; a.o and b.o have kernels. A right program prints 21."""
        return self.main("a", "b", flags=flags), self.kernel("a", 1, "", *flags), self.kernel("b", 20, "", *flags)

    def archive(self, name, *members, mode="rcs"):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        self.run(LLVM / "llvm-ar", mode, name, *members)
        return name

    def clang(self, *arguments):
        """The command of a drop-in link."""
        return CLANG, f"-B{self.shims}", *OFFLOAD, *arguments

    def link(self, *arguments, output="app", env=None):
        result = self.run(*self.clang(*arguments, "-o", output), env=env)
        assert result.err == "", result.err
        return output

    def link_error(self, *arguments, env=None):
        return self.fails(*self.clang(*arguments, "-o", "app"), env=env)

    def output(self, program="app"):
        return self.run("./" + program, env={"LD_LIBRARY_PATH": str(self.folder)}).out.strip()

    def inspect(self, name="app"):
        return json.loads(self.run("pylinkwrap", "inspect", "--json", name).out)["files"][0]

    def raw_line(self, *arguments):
        """What clang would pass to a plain ld."""
        import shlex

        return shlex.split(self.run(CLANG, "-###", *arguments).err.splitlines()[-1])[1:]

    @staticmethod
    def is_running(pid):
        try:
            return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
        except OSError:
            return False
