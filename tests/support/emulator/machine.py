"""Makes the folder that gives programs one emulated GPU."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

from emulator.processor import Processor

HERE = Path(__file__).resolve().parent


def install_gpu(folder, arch, rocm):
    """Fills `folder` and returns the variables that a program needs. `rocm` is the prefix of AMD's runtimes."""
    _write_topology(folder / "topology", Processor.named(arch))
    _write(folder / "include/drm/drm.h", "")  # kfd_ioctl.h includes it, and uses nothing of it
    driver = folder / "libdriver.so"
    subprocess.run(["gcc", "-shared", "-fPIC", f"-I{folder}/include", HERE / "driver.c", "-o", driver], check=True)
    command = shlex.join([sys.executable, "-S", "-P", "-m", "emulator.gpu", arch])
    variables = f"PYTHONPATH={shlex.quote(str(HERE.parent))} LLVM={int(os.environ.get('PYLINKWRAP_TEST_LLVM', 22))}"
    _write(folder / "gpu", f"#!/bin/sh\n{variables} exec {command}\n")
    (folder / "gpu").chmod(0o755)
    return {
        "EMULATOR_FOLDER": str(folder),
        "LD_PRELOAD": str(driver),
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, [f"{rocm}/lib", os.environ.get("LD_LIBRARY_PATH")])),
        "AMD_COMGR_CACHE": "0",  # Debian's comgr 7.0.2 takes all compressed bundles for the first that it has cached
        "HSA_ENABLE_SDMA": "0",  # copies become kernels
        "HSA_DISABLE_IMAGE": "1",  # ROCr's image support needs more of the driver
        "LIBOMPTARGET_AMDGPU_STREAM_BUSYWAIT": "0",  # OpenMP sleeps while a kernel runs, instead of spinning
    }


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def _write_properties(path, **properties):
    _write(path, "".join(f"{name} {value}\n" for name, value in properties.items()))


def _write_topology(folder, processor):
    """What the driver shows in sysfs: node 0 is the CPU, node 1 the GPU."""
    _write(folder / "generation_id", "1\n")
    _write_properties(folder / "system_properties", platform_oem=0, platform_id=0, platform_rev=0)
    cpu = {"cpu_cores_count": os.cpu_count(), "simd_count": 0, "cpu_core_id_base": 0}
    for number, properties in enumerate((cpu, _gpu_properties(processor))):
        node = folder / f"nodes/{number}"
        _write(node / "gpu_id", f"{number}\n")
        caches = 2 * number  # ROCm 6.4 asserts that a GPU has some
        _write_properties(node / "properties", mem_banks_count=1, caches_count=caches, io_links_count=1, **properties)
        for cache in range(caches):
            shape = {"level": cache + 1, "size": 16, "cache_line_size": 64, "type": 9}
            _write_properties(node / f"caches/{cache}/properties", processor_id_low=4096, **shape)
        _write_properties(
            node / "mem_banks/0/properties", heap_type=number, size_in_bytes=1 << 32, flags=0, width=64, mem_clk_max=1
        )
        _write_properties(
            node / "io_links/0/properties", type=2, node_from=number, node_to=1 - number, weight=20, flags=1
        )


def _gpu_properties(processor):
    """As few compute units as can be, because the runtime sizes its own copy kernels by them."""
    return {
        "gfx_target_version": processor.major * 10000 + processor.minor * 100 + processor.stepping,
        "wave_front_size": 32 if processor.is_rdna else 64,
        "cu_per_simd_array": 2 if processor.is_rdna else 1,
        "simd_per_cu": 2 if processor.is_rdna else 4,
        "cpu_cores_count": 0,
        "simd_count": 4,
        "simd_id_base": 4096,
        "max_waves_per_simd": 8,
        "lds_size_in_kb": 64,
        "array_count": 1,
        "simd_arrays_per_engine": 1,
        "max_slots_scratch_cu": 32,
        "vendor_id": 0x1002,
        "device_id": 1,
        "location_id": 256,
        "drm_render_minor": 128,
        "num_sdma_engines": 0,
        "num_cp_queues": 8,
        "max_engine_clk_fcompute": 1000,
        "local_mem_size": 0,
        "fw_version": 2000,
        "capability": 2 << 12,  # the doorbell type of AQL queues
        "num_xcc": 1,
    }
