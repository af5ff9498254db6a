"""Compiles each fixture once in a run, for all tests and all workers.

An object depends on more than its source's text. OpenMP names a kernel after the inode of its source file, and HIP and
nvcc derive ids from the file's path. So all sources of one name are compiled from one file in the cache's folder, which
is overwritten in place. A test then sees what it would see in its own folder: an edit keeps the names and the ids, and
files with different names have different ones.
"""

import contextlib
import fcntl
import hashlib
import os
import re
import shutil
import subprocess

# These flags neither make the compiler read a file of the test's, nor write a second file, nor record its folder.
SAFE_FLAG = re.compile(
    r"""-c | -dc | -w | -W[\w-]+ | -O\w | -[DU].* | -std=.* | -m(cpu|arch|code-object-version)=.* | --target=.*
    | (-Xcompiler=)?-f(PIC|function-sections|data-sections|common|visibility=\w+|no-[\w-]+)
    | -fopenmp | -fopenmp-targets=.* | -f(offload-)?lto(=\w+)? | -fgpu-rdc | --(no-)?offload-new-driver
    | --offload-arch=.* | -nogpu(inc|lib) | -arch=.* | -gencode=.* | -dlto
    | --cuda-path=/.*/nvidia/cu13 | -include | /.*/tests/support/\w+\.h""",
    re.VERBOSE,
)
READS_A_FILE = re.compile(r'include\s*\\?"|incbin', re.IGNORECASE)


class ObjectCache:
    def __init__(self, folder):
        self._folder = folder
        folder.mkdir(exist_ok=True)

    def compile(self, compiler, flags, source_path, object_path, run_compiler):
        """Write the object from the cache if possible, and otherwise call `run_compiler`.

        A compilation that fails is also left to `run_compiler`, so that the test gets to see the compiler's errors.
        """
        flags = [str(flag) for flag in flags]
        source = source_path.read_bytes()
        is_cacheable = all(SAFE_FLAG.fullmatch(flag) for flag in flags) and not READS_A_FILE.search(os.fsdecode(source))
        if is_cacheable:
            cached = self._cached_object([str(compiler), *flags], source_path)
            if cached.exists():
                object_path.unlink(missing_ok=True)
                shutil.copyfile(cached, object_path)
                return

        if "-fopenmp" in flags:
            self._run_with_shared_inode(source_path, run_compiler)
        else:
            run_compiler()

    def _cached_object(self, command, source_path):
        """Return the object's place in the cache, after trying to compile it if it is not there."""
        key = repr((command, source_path.name, source_path.read_bytes()))
        cached = self._folder / hashlib.sha256(key.encode()).hexdigest()
        if cached.exists():
            return cached

        with self._shared_source(source_path) as shared:
            # Another worker may have compiled it while we waited for the lock.
            if not cached.exists():
                # The output's name is the same each time, because HIP's ids also depend on the command line.
                output = f"{shared.name}.o"
                result = subprocess.run([*command, shared.name, "-o", output], cwd=self._folder, capture_output=True)
                if result.returncode == 0:
                    (self._folder / output).rename(cached)
        return cached

    def _run_with_shared_inode(self, source_path, run_compiler):
        """Run the compiler in the test's folder, so that its kernels get the same names as in the cached objects."""
        with self._shared_source(source_path) as shared:
            original = source_path.rename(source_path.with_suffix(".original"))
            source_path.hardlink_to(shared)
            try:
                run_compiler()
            finally:
                original.replace(source_path)

    @contextlib.contextmanager
    def _shared_source(self, source_path):
        """Lock the cache's file of that name, and fill it with the source."""
        shared = self._folder / source_path.name
        with open(shared, "ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.truncate(0)
            file.write(source_path.read_bytes())
            file.flush()
            yield shared
