"""An emulated NVIDIA GPU, sm_80, below a stand-in for NVIDIA's documented driver API.

    program -> libomptarget's CUDA plugin, or runtime.c in libcudart's place -> driver.c -> gpu.py

    machine.py     builds the two libraries
    gpu.py         the GPU's process; module.py loads a cubin, and launch.py runs a kernel's blocks
    listing.py     nvdisasm's text, parsed
    thread.py      registers and memories, each only as large as the link has made the kernel's
    integers.py, floats.py, transfers.py, warps.py, control.py   the instructions
    services.py    the functions that the driver supplies to kernels

The meaning given to each instruction is ours, not NVIDIA's, and approximate instructions are more exact than a GPU's.
"""
