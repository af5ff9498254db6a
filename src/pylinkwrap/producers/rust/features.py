"""Keeps the features of the device's build equal to the host's, even if cargo has not run the build script again."""

from __future__ import annotations

from pylinkwrap.cargo.crates import Crate, may_have_features
from pylinkwrap.cargo.features import HostFeatures
from pylinkwrap.cargo.request import split_lines
from pylinkwrap.errors import LaunchError
from pylinkwrap.model.link import Link
from pylinkwrap.producers.rust.builds import Build, DeviceBuild, with_result


def with_host_features(build: Build, link: Link) -> Build:
    """Return the build, compiled again for each device for which a crate has other features than on the host."""
    if not any(_crates_to_compare(device) for device in build.devices):
        return build

    # Few links get here, and these modules are slow to import.
    from pylinkwrap.cargo.compiling import compile_kernels
    from pylinkwrap.cargo.features import HostFeatures

    link_inputs = [file.path for file in link.inputs.files]
    host = HostFeatures(build.script, build.out_dir, build.devices[0].request, link_inputs, link.children)
    devices = []
    for device in build.devices:
        difference = _first_difference(device, host)
        if difference is None:
            devices.append(device)
        elif device.request is None:
            raise LaunchError(
                f"the feature {difference} is not the same on the host and in the kernels of {build.script}, which an"
                " earlier release of the crate pylinkwrap-build compiled. Update that crate"
            )
        else:
            # The script's own result stays as it is, for a later build with the earlier features.
            request = device.request._replace(build_folder=device.request.build_folder + "-at-link")
            lines = compile_kernels(request, host, link.children)
            devices.append(with_result(device, split_lines("\n".join(lines))))
    return build._replace(devices=devices)


def _crates_to_compare(device: DeviceBuild) -> list[Crate]:
    """Return the crates whose features can change without cargo running the build script again."""
    crates = device.crates + device.build_time_crates
    if device.request and device.request.has_own_script:
        crates = crates[1:]
    return [crate for crate in crates if may_have_features(crate)]


def _first_difference(device: DeviceBuild, host: HostFeatures) -> str | None:
    """Return a feature, as PACKAGE/FEATURE, that the device's build should gain or lose."""
    for crate in _crates_to_compare(device):
        is_the_kernels_package = crate is device.crates[0]
        wanted = host.of_kernels(crate) if is_the_kernels_package else host.of_dependency(crate)
        if wanted is None:
            continue

        # A dependency keeps a feature that a manifest asks for on the device only.
        surplus = crate.features - wanted
        if not is_the_kernels_package:
            surplus = frozenset(feature for feature in surplus if (crate.package, feature) in device.added)
        differing = (wanted - crate.features) | surplus
        if differing:
            return f"{crate.package_name}/{min(differing)}"
    return None
