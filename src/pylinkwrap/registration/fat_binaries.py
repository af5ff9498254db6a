"""All images of HIP, or of CUDA, in the one container that its runtime takes."""

from __future__ import annotations

from pylinkwrap.devices.images import Image
from pylinkwrap.devices.job import Argument, Extracted, Job, Output, run_job
from pylinkwrap.devices.target import arguments_for
from pylinkwrap.errors import LinkError
from pylinkwrap.formats import bundle
from pylinkwrap.formats.binary import Extent, write_extents
from pylinkwrap.formats.entries import CUDA, HIP
from pylinkwrap.system import console
from pylinkwrap.toolchain.cuda import find_cuda_tool

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.cmdline.options import Options
    from pylinkwrap.system.workspace import Workspace
    from pylinkwrap.toolchain.resolved import Toolchain


def fat_binary(
    kind: str, images: list[Image], options: Options, toolchain: Toolchain, workspace: Workspace
) -> list[Extent]:
    if kind == HIP and not options.compress:
        return bundle.write_bundle([(image.target.arch, image.content) for image in images])
    if kind == HIP:
        job = _compress_bundle(images, options, toolchain)
    else:
        job = _fatbinary(images, options, toolchain, '"' if "," in workspace.path() else "")
    outcome = run_job(job, toolchain, workspace)
    console.write(outcome.printed)
    return [outcome.content]


def emit_fat_binary(
    images: list[Image], output: str, options: Options, toolchain: Toolchain, workspace: Workspace
) -> None:
    """What clang asks for while it compiles HIP without -fgpu-rdc."""
    kinds = {kind for image in images for kind in image.kinds}
    if kinds not in ({HIP}, {CUDA}):
        raise LinkError(f"{output}: --emit-fatbin-only needs HIP or CUDA device code, and only one of the two")
    parts = fat_binary(kinds.pop(), images, options, toolchain, workspace)
    if not workspace.dry_run:
        write_extents(output, parts)


def _operand(image: Image, prefix: str, suffix: str = "") -> Extracted:
    return Extracted(image.file_name, image.content, str(image.target), prefix, suffix)


def _compress_bundle(images: list[Image], options: Options, toolchain: Toolchain) -> Job:
    targets = ",".join([bundle.HOST_ID, *(bundle.bundle_id(image.target.arch) for image in images)])
    arguments: list[Argument] = ["-type=o", f"-bundle-align={bundle.ALIGNMENT}", "-compress", f"-targets={targets}"]
    arguments += [f"-compression-level={options.compression_level}"] * bool(options.compression_level)
    arguments.append(Extracted("host.empty", Extent.of_bytes(b""), "the host", "-input="))
    arguments += [_operand(image, "-input=") for image in images]
    return Job(toolchain.tool("bundler"), [*arguments, Output("-output=")], "hip.fatbin", "bundling the HIP images")


def _fatbinary(images: list[Image], options: Options, toolchain: Toolchain, quote: str) -> Job:
    """Commas separate the parts of --image3, so a path with one needs quotes."""
    named = [
        flag for flag in arguments_for(images[0].target, options.device_compiler) if flag.startswith("--cuda-path=")
    ]
    tool = find_cuda_tool("fatbinary", toolchain, options.cuda_path or "".join(named[-1:]).partition("=")[2])
    arguments: list[Argument] = ["-64", *["--compress-all"] * options.compress, "--create", Output()]
    for image in images:
        arguments.append(_operand(image, f"--image3=kind=elf,sm={image.target.processor[3:]},file={quote}", quote))
    return Job(tool, arguments, "cuda.fatbin", "bundling the CUDA images")
