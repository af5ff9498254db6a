//! Provides `core` and `compiler_builtins` for a device. For a GPU they are built once from rust-src, if that is there.
//!
//! cargo's own `-Zbuild-std` would ask the registry for the dependencies of all of `std`.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{fs, process};

use crate::device::Device;
use crate::error::{Error, about};
use crate::tools::{output_of, setting, tool};

/// Each crate's name, its source below `library`, and its features.
const CRATES: [(&str, &str, &[&str]); 2] = [
    ("core", "core/src/lib.rs", &[]),
    (
        "compiler_builtins",
        "compiler-builtins/compiler-builtins/src/lib.rs",
        &["compiler-builtins", "mem", "unmangled-names"],
    ),
];

/// A folder for rustc's `--sysroot`, and the paths of the two libraries in it.
pub struct Sysroot {
    pub folder: PathBuf,
    pub libraries: Vec<PathBuf>,
}

/// Returns the sysroot for the device, and builds it first if necessary.
pub fn for_device(device: &Device, out: &Path) -> Result<Sysroot, Error> {
    let installed = PathBuf::from(output_of(tool("RUSTC")?.arg("--print=sysroot"), "asking rustc for its sysroot")?);
    let sources = installed.join("lib/rustlib/src/rust/library");
    // An installed `core` for a GPU was compiled for some other processor, so it is the second choice.
    if device.processor.is_none() || !sources.is_dir() {
        let advice = match device.processor {
            Some(_) => "install its source with `rustup component add rust-src`",
            None => "install it with `rustup target add`",
        };
        return found_in(installed, device)
            .ok_or_else(|| Error(format!("there is no `core` for {}; {advice}", device.name())));
    }
    let mut hasher = DefaultHasher::new();
    output_of(tool("RUSTC")?.arg("-vV"), "asking rustc for its version")?.hash(&mut hasher);
    device.rustc_flags().hash(&mut hasher);
    let store = setting("PYLINKWRAP_RUST_SYSROOTS").map_or_else(|| beside_all_packages(out), PathBuf::from);
    let folder = std::path::absolute(store.join(format!("sysroot-{}-{:x}", device.name(), hasher.finish())));
    let folder = folder.map_err(about(&store))?;
    if !folder.exists() {
        fs::create_dir_all(&store).map_err(about(&store))?;
        // Other packages' scripts then wait for this one. A file system without locks only costs time.
        let _turn =
            fs::File::create(store.join(format!("{}.lock", device.name()))).and_then(|file| file.lock().map(|()| file));
        if !folder.exists() {
            build(&sources, device, &folder)?;
        }
    }
    let incomplete = Error(format!("{} is incomplete; remove it", folder.display()));
    found_in(folder, device).ok_or(incomplete)
}

/// Returns our folder inside cargo's target folder, which cargo marks with a `CACHEDIR.TAG`.
fn beside_all_packages(out: &Path) -> PathBuf {
    let is_tagged =
        |folder: &&Path| fs::read_to_string(folder.join("CACHEDIR.TAG")).is_ok_and(|tag| tag.contains("cargo"));
    out.ancestors().find(is_tagged).unwrap_or(out).join("pylinkwrap")
}

/// Returns the folder in which a sysroot keeps the device's libraries.
fn libraries_in(sysroot: &Path, device: &Device) -> PathBuf {
    sysroot.join("lib/rustlib").join(&device.target).join("lib")
}

/// Returns the sysroot in that folder, or None if it lacks one of the libraries for the device.
fn found_in(folder: PathBuf, device: &Device) -> Option<Sysroot> {
    let files: Vec<PathBuf> =
        fs::read_dir(libraries_in(&folder, device)).ok()?.flatten().map(|file| file.path()).collect();
    let library = |name: &str| {
        let is_named =
            |file: &str| file.split(['-', '.']).next() == Some(&format!("lib{name}")) && file.ends_with(".rlib");
        files.iter().find(|path| path.file_name().and_then(|file| file.to_str()).is_some_and(is_named)).cloned()
    };
    let libraries = CRATES.iter().map(|(name, ..)| library(name)).collect::<Option<_>>()?;
    Some(Sysroot { folder, libraries })
}

/// Builds a sysroot under a temporary name and renames it, so that no other build ever sees half a sysroot.
fn build(sources: &Path, device: &Device, folder: &Path) -> Result<(), Error> {
    let draft = folder.with_extension(format!("{}.draft", process::id()));
    let built = compile(sources, device, &draft).and_then(|()| match fs::rename(&draft, folder) {
        Err(error) if !folder.exists() => Err(about(folder)(error)),
        _ => Ok(()),
    });
    fs::remove_dir_all(&draft).ok();
    built
}

/// Runs rustc on each of `CRATES`, and writes the libraries into the sysroot.
fn compile(sources: &Path, device: &Device, sysroot: &Path) -> Result<(), Error> {
    let libraries = libraries_in(sysroot, device);
    fs::create_dir_all(&libraries).map_err(about(&libraries))?;
    for (name, source, features) in CRATES {
        let mut rustc = tool("RUSTC")?;
        rustc.arg(sources.join(source)).args(["--crate-name", name, "--target", &device.target]);
        rustc.args(["--edition=2024", "--crate-type=rlib", "-O", "-Awarnings", "-Zforce-unstable-if-unmarked"]);
        rustc.args(features.iter().map(|feature| format!("--cfg=feature=\"{feature}\""))).args(device.rustc_flags());
        rustc.arg("--sysroot").arg(sysroot).arg("--out-dir").arg(&libraries);
        output_of(&mut rustc, &format!("compiling `{name}` for {}", device.name()))?;
    }
    Ok(())
}
