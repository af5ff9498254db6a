"""Building an example with cargo, and with a real `core` for each GPU."""

import os

from emulator_harness import DEVICE_LIBRARIES, ROCM
from harness import RUST, need

EXAMPLE = "docs/examples/cargo-gpu"
PROGRAM = f"./{EXAMPLE}/target/debug/demo"
RIGHT = "200 sums and 128 sines are right"


class Package:
    def __init__(self, project, tmp_path_factory, folder=EXAMPLE):
        need(RUST, ROCM, DEVICE_LIBRARIES)
        base = tmp_path_factory.getbasetemp()
        sysroots = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "rust-sysroots"
        self.project, self.sysroots, self._folder = project, sysroots, folder
        project.copy(folder, "toolchains/cargo")
        project.env |= {
            "PATH": f"{RUST / 'bin'}:{project.env['PATH']}",
            "ROCM_PATH": f"{ROCM}:{DEVICE_LIBRARIES}",
            "PYLINKWRAP_RUST_SYSROOTS": str(sysroots),
            "RUSTFLAGS": "-Dlinker-messages",
            "RUSTC_BOOTSTRAP": "1",
        }

    def replace(self, file, old, new):
        path = self.project / self._folder / file
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def write(self, kernels, main):
        imports = "use pylinkwrap_launch::*;\n"
        self.project.write(f"{EXAMPLE}/src/lib.rs", f"#![no_std]\n{imports}{kernels}")
        program = f"{imports}fn main() -> Result<()> {{ let device = device!()?;\n{main}\nOk(()) }}"
        self.project.write(f"{EXAMPLE}/src/main.rs", program)

    def cargo(self, devices, command="build --quiet", **variables):
        script = f"cd {self._folder} && cargo --offline {command}"
        return self.project.attempt("sh", "-c", script, env={"PYLINKWRAP_DEVICES": devices, **variables})

    def build(self, devices, **variables):
        result = self.cargo(devices, **variables)
        assert (result.status, result.err) == (0, "")

    def run(self, device, emulator, runtime=""):
        self.build(device, PYLINKWRAP_KERNEL_RUNTIME=runtime)
        return self.project.attempt(PROGRAM) if device == "cpu" else emulator.attempt(self.project, PROGRAM)
