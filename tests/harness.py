"""Provides `Project`, a folder in which a test compiles, links and runs programs with the real tools."""

import json
import os
import re
import shlex
import shutil
import sys
import sysconfig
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
ROCM = Path(os.environ.get("PYLINKWRAP_TEST_ROCM", UNPACKED / "rocm"))
LLVM_19_LIB = UNPACKED / "llvm-19/usr/lib/llvm-19/lib"


def _find_cuda():
    """Return the CUDA installation under test: the one that a variable names, NVIDIA's wheels, or the nvcc on PATH."""
    if named := os.environ.get("PYLINKWRAP_TEST_CUDA"):
        return Path(named).resolve()
    wheels = Path(sysconfig.get_path("purelib")) / "nvidia" / "cu13"
    nvcc = shutil.which("nvcc")
    if (wheels / "bin/nvcc").exists() or not nvcc:
        return wheels
    steps = local[nvcc].run(["--dryrun", "-E", "-x", "cu", os.devnull], retcode=None)[2]  # it may be a script
    here = re.search(r"_HERE_=(.*)", steps)
    return Path(here[1]).resolve().parent if here else Path(nvcc).resolve().parent.parent


def cuda_libraries(root):
    """Return the folder in which a CUDA installation has its runtime."""
    folders = *root.glob("targets/*/lib"), root / "lib64", root / "lib" / f"{os.uname().machine}-linux-gnu"
    for folder in folders:
        if any(folder.glob("libcudart.so*")):
            return folder
    return root / "lib"


CUDA = _find_cuda()
CUDA_LIBRARIES = cuda_libraries(CUDA)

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
    """The exit status of a command, and what it printed."""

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
    """Return C source for `int name(void)`, which evaluates the expression in an OpenMP kernel.

    If the kernel falls back to the host, the function returns a large negative number instead.
    """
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
    """Return C source for a `main` that prints the sum of what these functions return."""
    declarations = "".join(f"int {name}(void);" for name in names)
    total = "+".join(f"{name}()" for name in names)
    return f'int printf(const char *, ...);{declarations}\nint main(void) {{ printf("%d\\n", {total}); return 0; }}\n'


class Project:
    """A test's folder and environment. Without an object cache and a command server, every command really starts."""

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
        """Write text or bytes to a file in the folder, and return the file's name."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else os.fsencode(content))
        if executable:
            path.chmod(0o755)
        return name

    def copy(self, *folders):
        """Copy folders of the repository to the same relative paths in this folder."""
        ignore = shutil.ignore_patterns("target", "Cargo.lock")
        for folder in folders:
            shutil.copytree(ROOT / folder, self.folder / folder, ignore=ignore, dirs_exist_ok=True)

    def start(self, tool, *arguments, env=None, **options):
        """Start a command in the folder, and return its process without waiting."""
        variables = {**self.env, **(env or {})}
        if tool in ("wine", "wineserver"):  # Debian's Wine 10 aborts if TMPDIR is set
            tool, arguments = "env", ("-u", "TMPDIR", tool, *arguments)
        path = self.folder / tool if "/" in str(tool) else shutil.which(tool, path=variables["PATH"])
        if path is None or os.path.isabs(tool):
            need(tool)
        for linker in LINKERS:
            if f"-fuse-ld={linker}" in arguments and not (LLVM / f"ld.{linker}").exists():
                need(f"ld.{linker}")
        command = local[str(path)][[str(argument) for argument in arguments]]
        return command.with_cwd(self.folder).with_env(**variables).popen(**options)

    def attempt(self, *command, env=None):
        """Run a command, and return its result whether or not it succeeds."""
        variables = dict(self.env)
        if command[:2] == ("pylinkwrap", "verify"):  # it has to find the runtimes, as a program on an emulator does
            variables["LD_LIBRARY_PATH"] += f":{ROCM}/lib:{CUDA_LIBRARIES}"

        if self._can_be_served(command, env):
            status, out, err = self.command_server.run(command[1:], self.folder, variables)
        else:
            process = self.start(*command, env=variables | (env or {}))
            out, err = process.communicate(timeout=300)
            status = process.returncode
        return Result(status, os.fsdecode(out), os.fsdecode(err))

    def _can_be_served(self, command, env):
        """Return whether the command server can run this. A command's own variables may affect how Python starts."""
        if self.command_server is None or env or len(command) < 2:
            return False
        return command[0] == "pylinkwrap" and command[1] in COMMANDS

    def run(self, *command, env=None):
        """Run a command that must succeed, and return its result."""
        result = self.attempt(*command, env=env)
        assert result.status == 0, f"{command} gave {result.status}:\n{result.out}{result.err}"
        return result

    def fails(self, *command, env=None):
        """Run a command that must fail without a traceback or leftover files, and return its message."""
        result = self.attempt(*command, env=env)
        assert result.status > 0, f"{command} gave {result.status}:\n{result.err}"
        assert "Traceback" not in result.err and "internal error" not in result.err, result.err
        assert not [path for path in self.temp.iterdir() if path.name.startswith("pylinkwrap")]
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
        """Compile `kernel_source` for the CPU device, and return the name of the object."""
        return self.compile(name, kernel_source(name, expression, declarations), *OFFLOAD, *flags, **options)

    def device_function(self, name, code, *flags):
        """Compile code for both the host and the CPU device, and return the name of the object."""
        source = f"{PRELUDE}#pragma omp begin declare target\n{code}\n#pragma omp end declare target\n"
        return self.compile(name, source, *OFFLOAD, *flags)

    def main(self, *names, flags=()):
        """Compile `main.o`, which prints the sum of what these functions return."""
        return self.compile("main", sum_source(*names), *flags)

    def two_kernels(self, *flags):
        """Compile a plain main.o, and a.o and b.o with a kernel each. A program from those must print 21."""
        return self.main("a", "b", flags=flags), self.kernel("a", 1, "", *flags), self.kernel("b", 20, "", *flags)

    def archive(self, name, *members, mode="rcs"):
        """Make an archive of the members, and return its name."""
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        self.run(LLVM / "llvm-ar" if LLVM.exists() else "ar", mode, name, *members)
        return name

    def clang(self, *arguments):
        """Return the command for an OpenMP link in which clang finds pylinkwrap through -B."""
        return CLANG, f"-B{self.shims}", *OFFLOAD, *arguments

    def link(self, *arguments, output="app", env=None):
        """Run an OpenMP link that must succeed silently, and return the name of the output."""
        result = self.run(*self.clang(*arguments, "-o", output), env=env)
        assert result.err == "", result.err
        return output

    def link_error(self, *arguments, env=None):
        """Run an OpenMP link that must fail, and return its message."""
        return self.fails(*self.clang(*arguments, "-o", "app"), env=env)

    def output(self, program="app"):
        """Run a program from the folder, and return what it printed."""
        return self.run("./" + program, env={"LD_LIBRARY_PATH": str(self.folder)}).out.strip()

    def inspect(self, name="app"):
        """Return the JSON that `pylinkwrap inspect` prints for one file."""
        return json.loads(self.run("pylinkwrap", "inspect", "--json", name).out)["files"][0]

    def verdict(self, *arguments, env=None):
        """Run `pylinkwrap verify` on one file, and return the words after its name, such as "ok" or "failed"."""
        result = self.attempt("pylinkwrap", "verify", *arguments, env=env)
        verdict = result.out.partition("\n")[0].rpartition(": ")[2]
        print(result.out)  # pytest shows this if the test fails
        assert (result.status, result.err) == (verdict.startswith("failed"), ""), result
        return verdict

    def raw_line(self, *arguments):
        """Return the arguments that clang would pass to a plain ld."""
        return shlex.split(self.run(CLANG, "-###", *arguments).err.splitlines()[-1])[1:]

    @staticmethod
    def is_running(pid):
        """Tell whether a process exists and is not a zombie."""
        try:
            return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
        except OSError:
            return False
