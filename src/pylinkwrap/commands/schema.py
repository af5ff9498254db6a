"""Defines the reports that `--json` prints and the library returns. Within a schema version, fields are only added."""

from __future__ import annotations

import json
from typing import Literal

from pydantic import BaseModel


class Report(BaseModel):
    """What all reports have in common."""

    schema_version: Literal[1] = 1

    def as_json(self) -> str:
        """Return the text that `--json` prints."""
        # Not pydantic's writer, which refuses the surrogates that stand for bytes that are not UTF-8.
        return json.dumps(self.model_dump(), indent=2)


class KernelInfo(BaseModel):
    """One kernel of an image, with its resource use where the image records that."""

    host_name: str | None  # None if no host entry names it
    device_name: str | None  # None if the image lacks it
    demangled: str
    descriptor: str | None = None
    vgprs: int | None = None
    sgprs: int | None = None
    lds_bytes: int | None = None
    scratch_bytes: int | None = None


class GlobalInfo(BaseModel):
    """One device variable that host code registers."""

    host_name: str
    device_name: str | None
    demangled: str
    size: int | None


class ImageInfo(BaseModel):
    """One device image. `kind` is its runtime, such as `hip`."""

    kind: str
    triple: str
    arch: str
    format: Literal["elf", "bitcode", "ptx", "spirv", "tile-ir"]
    size: int
    linked: bool
    kernels: list[KernelInfo]
    globals: list[GlobalInfo]


class EntryInfo(BaseModel):
    """One offload entry of the host code. `kind` is its runtime, and `size` is 0 for a kernel."""

    name: str
    kind: str
    size: int


class SharedCodeInfo(BaseModel):
    """The device code that one shared library exports."""

    library: str
    build: str  # changes when its device code does
    has_mutable_state: bool
    targets: list[str]  # this and the next two are empty where the file does not have the code
    functions: list[str]
    globals: list[str]


class FileInfo(BaseModel):
    """One inspected file. `offers` is the device code that it exports, and `took_in` what it imported."""

    path: str  # ARCHIVE(MEMBER) for a member
    type: Literal["object", "binary"]
    images: list[ImageInfo]
    entries: list[EntryInfo]
    notes: list[str] = []
    offers: SharedCodeInfo | None = None
    took_in: list[SharedCodeInfo] = []


class InspectReport(Report):
    """The result of `inspect`."""

    files: list[FileInfo]


class Problem(BaseModel):
    """One thing that `verify` found wrong with a file."""

    severity: Literal["error", "warning"]
    message: str


class CheckInfo(BaseModel):
    """The outcome of checking the things of one kind in one file, such as its registered kernels."""

    name: str  # the things, in the plural
    outcome: Literal["passed", "failed", "not checked"]
    count: int | None  # how many were checked, or were not; None if that is not known
    file: str  # the verified file, or one of its libraries or members
    reason: str | None  # why they were not checked


class GpuInfo(BaseModel):
    """How well a file and its libraries serve one GPU."""

    gpu: str
    status: Literal["native", "JIT", "partial", "missing", "not checked"]
    kernels: int  # of all fat binaries for the GPU's vendor
    jit_kernels: int  # those that the driver has to compile
    kernels_without_code: int
    examples: list[str]  # the first few kernels without code, demangled
    files: list[str]  # the files that lack code
    notes: list[str]  # such as the driver that the compression needs


class Verdict(BaseModel):
    """The result of `verify` for one file."""

    path: str
    ok: bool
    problems: list[Problem]
    has_device_code: bool = True  # in the file or in one of its libraries
    checks: list[CheckInfo] = []
    gpus: list[GpuInfo] = []


class VerifyReport(Report):
    """The result of `verify`."""

    ok: bool
    files: list[Verdict]


class KernelSize(BaseModel):
    """The code size and the resource use of one kernel on one GPU."""

    name: str  # demangled, and without what tells one build from another
    template: str  # the same for all instances
    copies: int  # in several fat binaries; `code_bytes` is their sum, and the other figures are their largest
    code_bytes: int
    registers: int | None
    scalar_registers: int | None
    spills: int | None  # AMD: registers. NVIDIA: instructions that spill or refill.
    shared_bytes: int | None  # LDS or static shared memory
    stack_bytes: int | None  # scratch or stack, for each thread
    repeated_bytes: int = 0  # the part of `code_bytes` that is in copies of equal size, beyond the first of each
    omits_callees: bool = False  # it calls functions that `code_bytes` and `spills` do not include


class GpuSize(BaseModel):
    """The total size of a file's images for one GPU in one form."""

    gpu: str
    form: str  # elf, unlinked, bitcode, ptx, spirv, tile-ir or NVIDIA's IR
    images: int
    stored_bytes: int  # in the file: the next three, less the fourth
    code_bytes: int
    debug_bytes: int
    other_bytes: int
    compression_saves_bytes: int
    kernels: list[KernelSize]


class SizeChange(BaseModel):
    """One figure that differs between a file and its baseline."""

    gpu: str  # empty for the total
    kernel: str  # empty for a GPU's own bytes
    figure: str
    old: int | None  # None if it is new
    new: int | None  # None if it has gone
    is_too_much: bool


class SizeReport(Report):
    """The result of `size`."""

    path: str
    file_bytes: int
    device_bytes: int
    gpus: list[GpuSize]
    changes: list[SizeChange] | None = None  # against a baseline
    notes: list[str] = []


class ShrunkGpu(BaseModel):
    """The stored bytes of one GPU's machine code or PTX, before and after `shrink`."""

    gpu: str
    is_ptx: bool
    bytes_before: int
    bytes_after: int


class ShrinkReport(Report):
    """The result of `shrink`."""

    path: str
    output: str
    bytes_before: int  # of the whole file
    bytes_after: int
    gpus: list[ShrunkGpu]
    warnings: list[str]  # such as the parts that were left alone, with the reasons


class ExtractReport(Report):
    """The paths of the files that `extract` wrote."""

    written: list[str]


class Check(BaseModel):
    """One row of `doctor`'s table."""

    group: Literal["tool", "runtime", "target", "trial", "compiler"]
    name: str
    ok: bool
    detail: str


class DoctorReport(Report):
    """The result of `doctor`."""

    ok: bool
    version: str
    toolchain: str
    profile: str
    checks: list[Check]


class CacheReport(Report):
    """The result of `cache stats`."""

    folder: str
    enabled: bool
    entries: int
    bytes: int
    limit_bytes: int
    thinlto_bytes: int
    hits: int
    misses: int
    evictions: int
