//! Compiling the kernels' package, with its dependencies, by a second cargo that has a target folder of its own.

use std::fs;
use std::path::{Path, PathBuf};

use crate::device::Device;
use crate::error::{Error, about};
use crate::host::Host;
use crate::sysroot::Sysroot;
use crate::tools::{output_of, text, tool};

/// Set while the kernels are compiled, which runs their package's build script again.
pub const NESTED: &str = "PYLINKWRAP_BUILDING_KERNELS";

/// Returns cargo's messages in JSON, from which the link learns the libraries.
pub fn build(package: &Path, host: &Host, device: &Device, sysroot: &Sysroot, folder: &Path) -> Result<String, Error> {
    let manifest = package.join("Cargo.toml");
    let mut flags = [device.rustc_flags(), host.flags.clone()].concat();
    flags.extend(["--cfg=pylinkwrap_device".into(), format!("--sysroot={}", text(&sysroot.folder)?)]);

    let mut cargo = tool("CARGO")?;
    cargo.args(["rustc", "--lib", "--crate-type=rlib", "--release", "--quiet", "--target", &device.target]);
    cargo.arg("--message-format=json-render-diagnostics").arg("--manifest-path").arg(&manifest);
    if let Some(features) = &host.features {
        cargo.args(["--no-default-features", "--features", features]);
    }
    cargo.env(NESTED, "1").env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")).env_remove("RUSTC_WORKSPACE_WRAPPER");
    cargo.env("CARGO_TARGET_DIR", folder).env("CARGO_BUILD_BUILD_DIR", folder);
    cargo.env("CARGO_PROFILE_RELEASE_LTO", "false").env("CARGO_PROFILE_RELEASE_DEBUG", "false");
    cargo.env("CARGO_PROFILE_RELEASE_DEBUG_ASSERTIONS", host.has_debug_assertions.to_string());
    cargo.env("CARGO_PROFILE_RELEASE_OVERFLOW_CHECKS", host.has_overflow_checks.to_string());
    let messages = output_of(&mut cargo, &format!("compiling {} for {}", manifest.display(), device.name()))?;

    let sources = sources_in(&folder.join(&device.target).join("release"))?;
    // What the second build generates is always newer than the start of this script.
    for source in sources.iter().map(Path::new).filter(|source| !source.starts_with(folder)) {
        println!("cargo::rerun-if-changed={}", text(source)?);
        if let Some(manifest) = nearest("Cargo.toml", source) {
            println!("cargo::rerun-if-changed={}", text(&manifest)?);
        }
    }
    if let Some(lock) = nearest("Cargo.lock", &manifest) {
        println!("cargo::rerun-if-changed={}", text(&lock)?);
    }
    Ok(messages)
}

fn nearest(name: &str, below: &Path) -> Option<PathBuf> {
    below.ancestors().map(|above| above.join(name)).find(|file| file.is_file())
}

/// From the folder's dependency file: `LIBRARY: SOURCE SOURCE…`, where a backslash keeps a space in a name.
fn sources_in(folder: &Path) -> Result<Vec<String>, Error> {
    let files = fs::read_dir(folder).map_err(about(folder))?.flatten().map(|file| file.path());
    let mut sources = Vec::new();
    for path in files.filter(|path| path.extension() == Some("d".as_ref())) {
        let rule = fs::read_to_string(&path).map_err(about(&path))?.replace("\\ ", "\0");
        let listed = rule.split_once(": ").map_or("", |(_, listed)| listed).trim_end().split(' ');
        sources.extend(listed.filter(|source| !source.is_empty()).map(|source| source.replace('\0', " ")));
    }
    Ok(sources)
}
