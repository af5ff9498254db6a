"""pylinkwrap itself on Windows: conda-forge's Python and the LLVM in ziglang's wheel, under Wine."""

import shutil

import pytest
from harness import CLANG, LLVM, ROOT, SUPPORT, need
from windows_harness import MINGW_GCC, MSVC, events, kernel, main_calling

# Wine 8 lacks this DLL, which pydantic's Rust core imports.
RANDOM_DLL = """int __stdcall SystemFunction036(void *, unsigned long);
__declspec(dllexport) int ProcessPrng(void *buffer, unsigned long long size) {
  return SystemFunction036(buffer, size); }"""


def install(windows):
    """Python 3.11, because later ones call Windows functions that Wine 8 lacks."""
    need("micromamba")
    windows.run(
        "micromamba", "create", "-qy", "-p", windows / "python", "--platform=win-64", "-c", "conda-forge", "python=3.11"
    )
    windows.run(
        MINGW_GCC, "-shared", windows.write("random.c", RANDOM_DLL), "-o", "python/bcryptprimitives.dll", "-ladvapi32"
    )
    pip, for_windows = ("python", "-m", "pip"), ("--platform=win_amd64", "--python-version=3.11", "--only-binary=:all:")
    windows.run(*pip, "wheel", "--no-deps", ROOT, "-w", "wheels")
    windows.run(
        *pip, "download", *for_windows, "-d", "wheels", "pip", "pywin32", *(windows / "wheels").glob("pylinkwrap*")
    )
    windows.run(*pip, "install", *for_windows, "--target", "llvm dir", "ziglang==0.15.2")
    windows.run(MINGW_GCC, SUPPORT / "zig_tool.c", "-o", "tool.exe")
    for name in ("clang", "ld.lld", "lld-link"):
        shutil.copy(windows / "tool.exe", windows / "llvm dir" / f"{name}.exe")
    (own_pip,) = (windows / "wheels").glob("pip-*")
    windows.env["WINEPATH"] = ";".join(
        f"Z:{windows / each}" for each in ("python", "python/Library/bin", "python/Scripts", "llvm dir")
    )
    windows.run(
        "wine",
        "python/python.exe",
        f"wheels/{own_pip.name}/pip",
        "install",
        "--isolated",
        "--no-index",
        "--find-links=wheels",
        "pylinkwrap",
    )


@pytest.mark.windows_python
def test_whole_links_on_windows(windows):
    install(windows)
    here = "Z:" + str(windows.folder).replace("/", "\\")
    unused = kernel(windows, "unused", body="nowhere()", declarations="int nowhere(void);")
    windows.run(LLVM / "llvm-lib", "/out:k.lib", unused, kernel(windows, "b"))
    source = windows.write("gpu.cl", "kernel void k(void) {}")
    for arch in ("gfx90a", "gfx1030"):  # more targets, so that they link side by side
        windows.run(CLANG, "--target=amdgcn-amd-amdhsa", f"-mcpu={arch}", "-nogpulib", "-c", source, "-o", f"{arch}.o")
    inputs = main_calling(windows, "a", "b"), f"{here}\\{kernel(windows, 'a')}", "start.obj", "recorder.lib"

    line = (
        "wine",
        "python/Scripts/pylinkwrap-link.exe",
        *inputs,
        f"/LIBPATH:{here}",
        "k.lib",
        f"/OUT:{here}\\app.exe",
        "--explain",
    )
    assert "cache miss" in windows.run(*line).err and "cache hit" in windows.run(*line).err
    assert events(windows) == ["register 1", "a", "b", "constructor", "unregister 1"]
    assert "app.exe: ok" in windows.run("wine", "python/Scripts/pylinkwrap.exe", "verify", "app.exe").out
    gpus = [f"--device-input=amdgcn-amd-amdhsa={here}\\{arch}.o" for arch in ("gfx90a", "gfx1030")]
    windows.run(*line, *gpus, "--missing-kernels=ignore", "/out:gpus.exe")
    assert len(windows.inspect("gpus.exe")["images"]) == 3

    shims = windows.run("wine", "python/Scripts/pylinkwrap.exe", "shims").out.strip()
    windows.run(
        "wine",
        "llvm dir/clang.exe",
        f"--target={MSVC}",
        f"-B{shims}",
        "-fuse-ld=lld",
        "-nostdlib",
        *inputs,
        "k.lib",
        "-o",
        "shim.exe",
    )
    assert events(windows, "shim.exe") == events(windows)
    assert not list((windows / windows.env["WINEPREFIX"]).rglob("pylinkwrap-????????????"))
