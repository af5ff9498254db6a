//! How the host's copy of the kernels is compiled, as far as the device's copy has to agree.

use std::path::Path;
use std::{env, fs};

use crate::error::{Error, about};
use crate::program::Program;
use crate::tools::{output_of, required};

const MEANINGFUL_OPTIONS: [&str; 4] = ["--cfg", "--check-cfg", "-Cdebug-assertions", "-Coverflow-checks"];

pub struct Host {
    /// None if the package is not among the host's dependencies, and so gets its default ones.
    pub features: Option<String>,
    pub flags: Vec<String>,
}

impl Host {
    /// None is the package that is being built.
    pub fn of(package: Option<&Path>, program: &Program) -> Result<Host, Error> {
        let own = env::var("CARGO_CFG_FEATURE").unwrap_or_default();
        Ok(Host {
            features: match package {
                Some(folder) => features_of_dependency(folder, &own, program)?,
                None => Some(own),
            },
            flags: meaningful_flags(&env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default()),
        })
    }
}

fn meaningful_flags(encoded: &str) -> Vec<String> {
    let joined = encoded.replace("--codegen=", "-C").replace("--codegen\x1f", "-C").replace("-C\x1f", "-C");
    let joined = joined.replace("--cfg\x1f", "--cfg=").replace("--check-cfg\x1f", "--check-cfg=");
    let is_meaningful = |flag: &&str| MEANINGFUL_OPTIONS.iter().any(|name| flag.replace('_', "-").starts_with(name));
    joined.split('\x1f').filter(is_meaningful).map(String::from).collect()
}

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
    let is_that = |package: &str| {
        let path = package.split_once(" (").and_then(|(_, path)| path.strip_suffix(')'));
        path.and_then(|path| fs::canonicalize(path).ok()).is_some_and(|path| path == folder)
    };
    let mut rows = listed.lines().filter_map(|line| line.split_once(' '));
    Ok(rows.find(|(_, package)| is_that(package)).map(|(features, _)| features.into()))
}
