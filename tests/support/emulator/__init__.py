"""An emulated AMD GPU below AMD's real runtimes, which still pick, load and launch the code.

    program -> libamdhip64 or libomptarget -> libhsa-runtime64 -> driver.c (preloaded) -> gpu.py

    machine.py     builds the driver and describes the GPU to the runtime
    gpu.py         the GPU's process; queues.py and dispatch.py turn packets into waves
    copies.py      the runtime's own copy kernel, which is not interpreted
    decoding.py    LLVM's disassembly, parsed
    wave.py        registers, LDS and scratch, each only as large as the kernel's descriptor says
    scalar.py, vector.py, transfers.py, shuffles.py   the instructions; arithmetic.py has what they share

nvidia/ is an NVIDIA GPU, and shares bits.py, faults.py and memory.py.
The meaning given to each instruction is ours, not AMD's, and floating-point rounding is not exact.
"""
