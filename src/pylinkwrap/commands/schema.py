"""Defines the reports that `--json` prints and the library returns. Within a schema version, fields are only added."""

from __future__ import annotations

import json
from typing import Literal

from pydantic import BaseModel


class Report(BaseModel):
    schema_version: Literal[1] = 1

    def as_json(self) -> str:
        # Not pydantic's writer, which refuses the surrogates that stand for bytes that are not UTF-8.
        return json.dumps(self.model_dump(), indent=2)


class KernelInfo(BaseModel):
    host_name: str | None  # None if no host entry names it
    device_name: str | None  # None if the image lacks it
    demangled: str
    descriptor: str | None = None
    vgprs: int | None = None
    sgprs: int | None = None
    lds_bytes: int | None = None
    scratch_bytes: int | None = None


class GlobalInfo(BaseModel):
    host_name: str
    device_name: str | None
    demangled: str
    size: int | None


class ImageInfo(BaseModel):
    kind: str
    triple: str
    arch: str
    format: Literal["elf", "bitcode", "ptx", "spirv"]
    size: int
    linked: bool
    kernels: list[KernelInfo]
    globals: list[GlobalInfo]


class EntryInfo(BaseModel):
    name: str
    kind: str
    size: int


class SharedCodeInfo(BaseModel):
    library: str
    build: str  # changes when its device code does
    has_mutable_state: bool
    targets: list[str]  # this and the next two are empty where the file does not have the code
    functions: list[str]
    globals: list[str]


class FileInfo(BaseModel):
    path: str  # ARCHIVE(MEMBER) for a member
    type: Literal["object", "binary"]
    images: list[ImageInfo]
    entries: list[EntryInfo]
    notes: list[str] = []
    offers: SharedCodeInfo | None = None
    took_in: list[SharedCodeInfo] = []


class InspectReport(Report):
    files: list[FileInfo]


class Problem(BaseModel):
    severity: Literal["error", "warning"]
    message: str


class Verdict(BaseModel):
    path: str
    ok: bool
    problems: list[Problem]


class VerifyReport(Report):
    ok: bool
    files: list[Verdict]


class KernelSize(BaseModel):
    name: str  # demangled, and without what tells one build from another
    template: str  # the same for all instances
    copies: int  # in several fat binaries; `code_bytes` is their sum, and the other figures are their largest
    code_bytes: int
    registers: int | None
    scalar_registers: int | None
    spills: int | None  # AMD: registers. NVIDIA: instructions that spill or refill.
    shared_bytes: int | None  # LDS or static shared memory
    stack_bytes: int | None  # scratch or stack, for each thread


class GpuSize(BaseModel):
    gpu: str
    form: str  # elf, unlinked, bitcode, ptx, spirv or NVIDIA's IR
    images: int
    stored_bytes: int  # in the file: the next three, less the fourth
    code_bytes: int
    debug_bytes: int
    other_bytes: int
    compression_saves_bytes: int
    kernels: list[KernelSize]


class SizeChange(BaseModel):
    gpu: str  # empty for the total
    kernel: str  # empty for a GPU's own bytes
    figure: str
    old: int | None  # None if it is new
    new: int | None  # None if it has gone
    is_too_much: bool


class SizeReport(Report):
    path: str
    file_bytes: int
    device_bytes: int
    gpus: list[GpuSize]
    changes: list[SizeChange] | None = None  # against a baseline


class ExtractReport(Report):
    written: list[str]


class Check(BaseModel):
    group: Literal["tool", "runtime", "target", "trial"]
    name: str
    ok: bool
    detail: str


class DoctorReport(Report):
    ok: bool
    version: str
    toolchain: str
    profile: str
    checks: list[Check]


class CacheReport(Report):
    folder: str
    enabled: bool
    entries: int
    bytes: int
    limit_bytes: int
    thinlto_bytes: int
    hits: int
    misses: int
    evictions: int
