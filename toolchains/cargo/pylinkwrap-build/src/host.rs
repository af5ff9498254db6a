//! Finds the features and rustc options of the host's copy of the kernels, which the device's copy must have too.

use std::path::Path;
use std::{env, fs};

use crate::error::{Error, about};
use crate::program::Program;
use crate::tools::{output_of, required};

/// The rustc options that change what code does.
const MEANINGFUL_OPTIONS: [&str; 4] = ["--cfg", "--check-cfg", "-Cdebug-assertions", "-Coverflow-checks"];

/// The settings with which the kernels' package is compiled for the host.
pub struct Host {
    /// The features, with commas. None if the host does not depend on the package, which then gets its default features.
    pub features: Option<String>,
    pub flags: Vec<String>,
}

impl Host {
    /// Returns the settings of the package in that folder, or with None, of the package whose build script is running.
    pub fn of(package: Option<&Path>, program: &Program) -> Result<Host, Error> {
        let own_features = env::var("CARGO_CFG_FEATURE").unwrap_or_default();
        Ok(Host {
            features: match package {
                Some(folder) => features_of_dependency(folder, &own_features, program)?,
                None => Some(own_features),
            },
            flags: meaningful_flags(&env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default()),
        })
    }
}

/// Returns the options in `CARGO_ENCODED_RUSTFLAGS` that change what code does, each as one word.
fn meaningful_flags(encoded: &str) -> Vec<String> {
    let joined = encoded.replace("--codegen=", "-C").replace("--codegen\x1f", "-C").replace("-C\x1f", "-C");
    let joined = joined.replace("--cfg\x1f", "--cfg=").replace("--check-cfg\x1f", "--check-cfg=");
    let is_meaningful = |flag: &&str| MEANINGFUL_OPTIONS.iter().any(|name| flag.replace('_', "-").starts_with(name));
    joined.split('\x1f').filter(is_meaningful).map(String::from).collect()
}

/// Asks `cargo tree` which features the package in that folder has, given this package's `own` features.
fn features_of_dependency(folder: &Path, own: &str, program: &Program) -> Result<Option<String>, Error> {
    let manifest = required("CARGO_MANIFEST_PATH")?;
    println!("cargo::rerun-if-changed={manifest}");
    let mut cargo = program.cargo()?;
    cargo.args([
        "tree",
        "--quiet",
        "--edges=normal",
        "--prefix=none",
        "--format={f} {p}",
        "--manifest-path",
        &manifest,
    ]);
    cargo.args(["--target", &required("TARGET")?, "--no-default-features", "--features", own]);
    let listed = output_of(&mut cargo, "asking cargo for the features of the kernels")?;
    let folder = fs::canonicalize(folder).map_err(about(folder))?;
    let is_in_folder = |package: &str| {
        let path = package.split_once(" (").and_then(|(_, path)| path.strip_suffix(')'));
        path.and_then(|path| fs::canonicalize(path).ok()).is_some_and(|path| path == folder)
    };
    let mut rows = listed.lines().filter_map(|line| line.split_once(' '));
    Ok(rows.find(|(_, package)| is_in_folder(package)).map(|(features, _)| features.into()))
}
