"""Builds the Rust examples with cargo, and with a real `core` for each GPU."""

import shutil

from emulator_harness import DEVICE_LIBRARIES
from harness import ROCM, ROOT, RUST, folder_of_the_run, need

EXAMPLE = "docs/examples/cargo-gpu"
WORKSPACE = "docs/examples/cargo-workspace"
PROGRAM = f"./{EXAMPLE}/target/debug/demo"
RIGHT = "200 sums and 128 sines are right"


def empty_except_cargo_targets(folder):
    """Remove what the last test left in the folder, except for what cargo has built for the examples.

    cargo reuses a build only at the same path. A test that runs in this folder need not compile our crates again.
    """
    old_folder = folder.with_name(folder.name + ".old")
    folder.mkdir(exist_ok=True)
    folder.rename(old_folder)
    folder.mkdir()
    for example in (EXAMPLE, WORKSPACE):
        if (old_folder / example / "target").exists():
            (folder / example).mkdir(parents=True)
            (old_folder / example / "target").rename(folder / example / "target")
    shutil.rmtree(old_folder)


class Package:
    """A test's copy of a cargo example, which the test can edit, build and run."""

    def __init__(self, project, tmp_path_factory, folder=EXAMPLE):
        need(RUST, ROCM, DEVICE_LIBRARIES)
        sysroots = folder_of_the_run(tmp_path_factory) / "rust-sysroots"
        self.project, self.sysroots, self._folder = project, sysroots, folder
        project.copy(folder, "toolchains/cargo")
        # cargo goes by the files' times, and the target folder may hold another test's version of the example.
        for source in (ROOT / folder).rglob("*"):
            copy = project / source.relative_to(ROOT)
            if copy.is_file() and "target" not in source.relative_to(ROOT).parts:
                copy.touch()
        project.env |= {
            "PATH": f"{RUST / 'bin'}:{project.env['PATH']}",
            "ROCM_PATH": f"{ROCM}:{DEVICE_LIBRARIES}",
            "PYLINKWRAP_RUST_SYSROOTS": str(sysroots),
            "RUSTFLAGS": "-Dlinker-messages",
            "RUSTC_BOOTSTRAP": "1",
        }

    def replace(self, file, old, new):
        """Replace text in one of the example's files. The old text must be there."""
        path = self.project / self._folder / file
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def write(self, kernels, main):
        """Replace the example's kernels, and the body of its `main`, which can use `device`."""
        imports = "use pylinkwrap_launch::*;\n"
        self.project.write(f"{EXAMPLE}/src/lib.rs", f"#![no_std]\n{imports}{kernels}")
        program = f"{imports}fn main() -> Result<()> {{ let device = device!()?;\n{main}\nOk(()) }}"
        self.project.write(f"{EXAMPLE}/src/main.rs", program)

    def cargo(self, devices, command="build --quiet", **variables):
        """Run cargo for these devices, and return its result whether or not it succeeds."""
        script = f"cd {self._folder} && cargo --offline {command}"
        return self.project.attempt("sh", "-c", script, env={"PYLINKWRAP_DEVICES": devices, **variables})

    def build(self, devices, **variables):
        """Build the example for these devices. The build must succeed silently."""
        result = self.cargo(devices, **variables)
        assert (result.status, result.err) == (0, "")

    def run(self, device, emulator, runtime=""):
        """Build the example for one device, run it there, and return the result."""
        self.build(device, PYLINKWRAP_KERNEL_RUNTIME=runtime)
        return self.project.attempt(PROGRAM) if device == "cpu" else emulator.attempt(self.project, PROGRAM)
