"""Defines the interface of a runtime, and the base class of HIP and CUDA, which take all images in one fat binary.

For those two, the registration object holds these records:

    wrapper    u32 magic, u32 1, ptr fat binary, ptr 0
    payload    ptr wrapper, and then a word in which the registration code keeps the runtime's handle
"""

from __future__ import annotations

import os
from struct import pack

from pylinkwrap.devices.table import parse_target, read_contents, target_told_by
from pylinkwrap.errors import InputError
from pylinkwrap.formats import offload
from pylinkwrap.formats.binary import ByteRange
from pylinkwrap.formats.data_object import HIDDEN, DataObject, DataSection
from pylinkwrap.formats.entries import Entry
from pylinkwrap.formats.identify import is_linked_elf
from pylinkwrap.formats.object_file import OFFLOAD_SECTION, SEALED_OFFLOAD_SECTION
from pylinkwrap.host.arguments.options import Options
from pylinkwrap.jobs.job import Extracted, Job, Outcome
from pylinkwrap.model.image import BITCODE, OPAQUE, SPIRV, Image, ImageContents, form_of
from pylinkwrap.model.link import Link
from pylinkwrap.model.target import Target
from pylinkwrap.record import Record
from pylinkwrap.toolchain.toolchain import Toolchain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Iterable, Iterator

    from pylinkwrap.formats.compression import Compression

SOURCES = os.path.dirname(os.path.abspath(__file__))  # registration.h is here, for any runtime's source
FAT_BINARY_SOURCE = os.path.join(SOURCES, "fat_binary.c")

# The flags of a HIP or CUDA entry.
_TYPE_MASK = 7
_MANAGED = 1
_EXTERN = 8


class Payload(Record):
    """The place in the registration object where a runtime stores its images.

    `struct plan` in registration.h points at `label`.
    """

    data: DataObject
    entries: DataSection  # for a runtime whose entries we write, because the host objects have none
    label: str
    kind_number: int
    image_section: str
    is_relocatable: bool
    registration_symbols: tuple[str, ...] = ()  # the symbols that self-registering objects leave undefined


class StoredImage(Record):
    """A device image as a file holds it. Its content is not read until `load` or `read` is called."""

    runtime: str
    triple: str  # empty if only the image's content tells its target
    arch: str
    size: int  # its share of the file's bytes
    load: Callable[[], memoryview] | None  # returns the decompressed content; None if we cannot read that
    is_machine_code: bool = True
    is_opaque: bool = False  # the content does not show all that a runtime will find in it
    needs: str | None = None  # the oldest driver or runtime that can decompress it, if some cannot
    is_ptx: bool = False
    stored: memoryview | None = None  # its bytes in the file, which may be compressed; None if it shares them

    @staticmethod
    def of_content(runtime: str, triple: str, arch: str, content: memoryview) -> StoredImage:
        """Describe an image that is stored without compression."""
        return StoredImage(runtime, triple, arch, len(content), lambda: content)

    def target_of(self, content: memoryview) -> Target:
        """Return the image's target, given the content that `load` has returned."""
        return parse_target(self.triple, self.arch) if self.triple else target_told_by(ByteRange.of_view(content))

    def read(self) -> Image | None:
        """Return the image with its kernels and variables, or None if it cannot be loaded.

        The result does not hold the content, and loads it again on demand. So a caller can keep all images of a
        library.
        """
        if self.load is None:
            return None
        content = self.load()
        target = self.target_of(content)
        contents = read_contents(content, target) if not self.is_opaque else _readable_part(content, target)
        return Image(
            target,
            (self.runtime,),
            ByteRange("", 0, len(content), self.load),
            contents,
            stated_form=form_of(ByteRange("", 0, len(content), content)),
            stated_is_linked_elf=is_linked_elf(content),
            needs=self.needs,
        )


def _readable_part(content: memoryview, target: Target) -> ImageContents:
    """Return the kernels and variables that we can read from an opaque image."""
    try:
        return read_contents(content, target)._replace(is_opaque=True)
    except InputError:
        return OPAQUE


def read_images(images: Iterable[StoredImage]) -> list[Image]:
    """Read the images that can be loaded."""
    return list(filter(None, map(StoredImage.read, images)))


class FatBinary(Record):
    """A container with the same code for several targets, of which the runtime chooses one."""

    offset: int  # in its section
    content: memoryview
    images: list[StoredImage]


def store_offload_binary(image: Image, payload: Payload) -> str:
    """Store the image inside an offload binary, and return the label of the image itself.

    A runtime gets only the image. The offload binary around it lets tools find the image and tell its target.
    """
    store = payload.data.section(SEALED_OFFLOAD_SECTION if payload.is_relocatable else OFFLOAD_SECTION, 16)
    form = {BITCODE: offload.BITCODE, SPIRV: offload.SPIRV}.get(image.form, offload.OBJECT)
    target = image.target
    head, *rest = offload.write_offload_binary(payload.kind_number, form, target.triple, target.arch, image.content)

    label = f"pylinkwrap.image{len(store.labels)}"
    store.add_ranges([head])
    store.label(label)

    # A CPU image can hold pointers to host symbols. They are weak, so that they extract no archive member.
    store.pointers += [pointer._replace(offset=store.size + pointer.offset) for pointer in image.pointers]
    store.weak.update(imported.host_name for imported in image.imports)
    store.writable = store.writable or bool(image.pointers)

    store.add_ranges(rest)
    return label


class RegistrationSource(Record):
    """The C code that registers images with a runtime when the program starts."""

    files: tuple[str, ...]  # the source, and then the headers that only this source includes
    defines: tuple[str, ...] = ()


class RegistrationFunctions(Record):
    """The functions by which an object registers its own fat binary, kernels and variables with a runtime."""

    fat_binary: str
    kernel: str
    variable: str
    managed_variable: str
    end: str  # the code for each fat binary ends with a call to this
    passes_host_size: bool = True  # when it registers a variable; nvcc passes the size that the device has


class Runtime:
    """The interface that each offloading runtime implements.

    Whatever is peculiar to one runtime is in its own module.
    """

    devices: tuple[str, ...]  # the rows of `devices/table.py` that it can run
    libraries: tuple[str, ...] = ()  # the library that registers images, then others that its host code calls
    package: str = ""  # where users can get the libraries
    symbolless_flags = 0  # an entry with one of these flags has no device symbol
    launch_functions: tuple[str, ...] = ()  # the functions that take a kernel's host handle
    alignment = 1  # of a fat binary
    wrapper_magic = 0  # the first word of a fat binary's wrapper
    registration_functions: RegistrationFunctions | None = None  # if objects can register their kernels by themselves
    can_share = False  # its source includes sharing.h, so shared libraries can export their device code
    finds_variables_lazily = False  # it looks a variable up only when the host first uses it

    def registration_source(self, entries: Iterable[Entry]) -> RegistrationSource:
        """Return the C code that registers these entries."""
        raise NotImplementedError

    def library_dirs(self, toolchain: Toolchain, options: Options) -> list[str]:
        """Return the folders in which to look for the runtime's libraries."""
        return toolchain.runtime_dirs

    def why_not_registered(self, entry: Entry) -> str | None:
        """Return the rest of a sentence about an entry that cannot be registered, or None if it can."""
        return None

    def advice_on_symbol(self, symbol: str, target: Target, *, is_duplicate: bool) -> str | None:
        """Return advice if a device link found one of the runtime's own symbols undefined or defined twice."""
        return None

    def is_bookkeeping(self, symbol: str) -> bool:
        """Tell whether compilers add this device symbol for the runtime. It is harmless to have several copies."""
        return False

    def add_images(self, images: list[Image], payload: Payload, link: Link) -> None:
        """Store the images in the registration object, in the form that the runtime's registration code expects."""
        raise NotImplementedError

    def fat_binary(self, images: list[Image], link: Link) -> list[ByteRange] | None:
        """Return the bytes of one fat binary with all the images, or None if the runtime has no such container."""
        return None

    def fat_binaries_in(self, section: memoryview) -> Iterator[FatBinary]:
        """Yield the fat binaries in a section: the runtime's `image_section`, or one of its `unlinked_sections`."""
        start = offload.skip_zeros(section, 0)
        while start < len(section):
            fat_binary = self.fat_binary_at(section, start)
            yield fat_binary
            start = offload.skip_zeros(section, start + len(fat_binary.content))

    def fat_binary_at(self, data: memoryview, offset: int) -> FatBinary:
        """Return the fat binary that starts at an offset in any data. Raise FormatError if none does."""
        raise NotImplementedError

    def rewritten(
        self, fat_binary: FatBinary, kept: Collection[int], compression: Compression | None
    ) -> tuple[bytes, str | None]:
        """Return the fat binary with only the images at the `kept` positions, and compressed if that is asked for.

        The second result is a sentence that says why the compression is not as it was asked for, or else None.
        """
        raise NotImplementedError


def is_ordinary_variable(entry: Entry) -> bool:
    """Tell whether the entry's size is that of a variable which the device has too, and not of a pointer or texture."""
    return bool(entry.size) and not entry.flags & (_TYPE_MASK | _EXTERN)


def is_managed(entry: Entry) -> bool:
    """Tell whether the entry is a `__managed__` variable of HIP or CUDA."""
    return bool(entry.size) and entry.flags & _TYPE_MASK == _MANAGED


class FatBinaryRuntime(Runtime):
    """A runtime that takes the images for all targets in one fat binary."""

    can_share = True
    symbolless_flags = _EXTERN
    finds_variables_lazily = True
    wrapper_section: str

    def why_not_registered(self, entry: Entry) -> str | None:
        if is_managed(entry) and not entry.layout.has_kind:
            return (
                "is a managed variable, and LLVM 19's entries do not say where its pointer is. Compile it with"
                " clang 20 or later, or without --offload-new-driver"
            )
        return None

    def add_images(self, images: list[Image], payload: Payload, link: Link) -> None:
        self.add_fat_binary(images, payload, link, [], [])

    def add_fat_binary(
        self, images: list[Image], payload: Payload, link: Link, names: list[str], names_of_handle: list[str]
    ) -> None:
        """Store the fat binary, its wrapper and the runtime's handle.

        `names` become hidden symbols for the fat binary, and `names_of_handle` become hidden symbols for the handle.
        """
        store = payload.data.section(payload.image_section, self.alignment)
        wrapper = payload.data.section(self.wrapper_section, writable=True)
        store.label(f"{payload.label}.content")
        for name in names:
            store.label(name, HIDDEN)
        store.add_ranges((self.fat_binary(images, link) or []) if images else [])

        wrapper.label(f"{payload.label}.wrapper")
        wrapper.add(pack("<II", self.wrapper_magic, 1))
        wrapper.add_pointer(f"{payload.label}.content")
        wrapper.add_words(0)

        variables = payload.data.variables
        variables.label(payload.label)
        variables.add_pointer(f"{payload.label}.wrapper")
        for name in names_of_handle:
            variables.label(name, HIDDEN)
        variables.add_words(0)


def image_as_file(image: Image, prefix: str, suffix: str = "") -> Extracted:
    """Return a tool argument that writes the image to a file, and expands to `prefix`, the path and `suffix`."""
    return Extracted(image.file_name, image.content, str(image.target), prefix, suffix)


def run_job(job: Job, link: Link) -> Outcome:
    """Run the job, pass on what the tool printed, and return the result."""
    outcome = link.runner.perform(job)
    link.diagnostics.write(outcome.printed)
    return outcome
