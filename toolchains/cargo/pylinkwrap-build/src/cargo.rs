//! Compiling the kernels' package, with its dependencies, by a second cargo that has a target folder of its own.

use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::device::Device;
use crate::sysroot::Sysroot;
use crate::tools::{about, output_of, required, text, tool};
use crate::{Error, NESTED};

/// The rlibs, the package's own first. None is the package that is being built.
pub fn build(package: Option<&Path>, device: &Device, sysroot: &Sysroot, folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let manifest =
        Path::new(&required("CARGO_MANIFEST_DIR")?).join(package.unwrap_or(Path::new(""))).join("Cargo.toml");
    let mut flags = device.rustc_flags();
    flags.extend(["--cfg=pylinkwrap_device".into(), format!("--sysroot={}", text(&sysroot.folder)?)]);

    let mut cargo = tool("CARGO")?;
    cargo.args(["rustc", "--lib", "--crate-type=rlib", "--release", "--quiet", "--target", &device.target]);
    cargo.arg("--message-format=json-render-diagnostics").arg("--manifest-path").arg(&manifest);
    if package.is_none() {
        cargo.args(["--no-default-features", "--features", &env::var("CARGO_CFG_FEATURE").unwrap_or_default()]);
    }
    cargo.env(NESTED, "1").env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")).env_remove("RUSTC_WORKSPACE_WRAPPER");
    cargo.env("CARGO_TARGET_DIR", folder).env("CARGO_BUILD_BUILD_DIR", folder);
    cargo.env("CARGO_PROFILE_RELEASE_LTO", "false").env("CARGO_PROFILE_RELEASE_DEBUG", "false");
    let messages = output_of(&mut cargo, &format!("compiling {} for {}", manifest.display(), device.name()))?;

    let files = messages.lines().rev().flat_map(file_names).map(PathBuf::from);
    let is_device_code = |path: &PathBuf| path.starts_with(folder.join(&device.target));
    let libraries: Vec<_> =
        files.filter(|path| path.extension() == Some("rlib".as_ref())).filter(is_device_code).collect();
    let own = libraries.first().ok_or_else(|| Error(format!("{} gave no library", manifest.display())))?;
    for source in sources_of(&own.with_extension("d"))?.iter().map(Path::new).chain([manifest.as_path()]) {
        // What the second build generates is always newer than the start of this script.
        if !source.starts_with(folder) {
            println!("cargo::rerun-if-changed={}", text(source)?);
        }
    }
    if let Some(lock) = manifest.ancestors().map(|above| above.join("Cargo.lock")).find(|lock| lock.is_file()) {
        println!("cargo::rerun-if-changed={}", text(&lock)?);
    }
    Ok(libraries)
}

/// Of one of cargo's messages in JSON: `"filenames":["…","…"]`.
fn file_names(message: &str) -> Vec<String> {
    let mut letters = message.split_once(r#""filenames":["#).map_or("", |(_, list)| list).chars();
    let mut names = Vec::new();
    while letters.next() == Some('"') {
        let mut name = String::new();
        while let Some(letter) = letters.next().filter(|letter| *letter != '"') {
            name.extend(if letter == '\\' { letters.next() } else { Some(letter) });
        }
        names.push(name);
        if letters.next() != Some(',') {
            break;
        }
    }
    names
}

/// Of a dependency file: `LIBRARY: SOURCE SOURCE…`, where a backslash keeps a space in a name.
fn sources_of(path: &Path) -> Result<Vec<String>, Error> {
    let rule = fs::read_to_string(path).map_err(about(path))?.replace("\\ ", "\0");
    let sources = rule.split_once(": ").map_or("", |(_, sources)| sources);
    Ok(sources.split_ascii_whitespace().map(|source| source.replace('\0', " ")).collect())
}
