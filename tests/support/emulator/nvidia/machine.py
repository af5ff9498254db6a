"""Makes the folder that gives programs one emulated NVIDIA GPU."""

import os
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

ARCH = "sm_80"
HERE = Path(__file__).resolve().parent
WHEELS = Path(sysconfig.get_path("purelib")) / "nvidia" / "cu13"
_RUNTIME_VERSIONS = (12, 13)


def install_gpu(folder, nvdisasm):
    """Fills `folder` and returns the variables that a program needs."""
    _build(HERE / "driver.c", folder / "libcuda.so.1")
    (folder / "libcuda.so").symlink_to("libcuda.so.1")  # libomptarget opens this name
    for name in (f"libcudart.so.{version}" for version in _RUNTIME_VERSIONS):
        (folder / "versions").write_text(f"{name} {{ global: *; }};")
        _build(
            HERE / "runtime.c",
            folder / name,
            "-Xlinker",
            f"--version-script={folder}/versions",
            folder / "libcuda.so.1",
        )
    command = shlex.join([sys.executable, "-P", "-m", "emulator.nvidia.gpu", str(nvdisasm)])
    (folder / "gpu").write_text(f"#!/bin/sh\nPYTHONPATH={shlex.quote(str(HERE.parent.parent))} exec {command}\n")
    (folder / "gpu").chmod(0o755)
    libraries = os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
    return {"NVIDIA_EMULATOR_FOLDER": str(folder), "LD_LIBRARY_PATH": libraries}


def _build(source, library, *more):
    flags = "-shared", "-fPIC", f"-Wl,-soname,{library.name},-z,nodelete"
    subprocess.run(["gcc", *flags, source, *more, "-o", library], check=True)
