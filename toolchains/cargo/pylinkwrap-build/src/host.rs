//! How the host's copy of the kernels is compiled, as far as the device's copy has to agree.

use std::hint::black_box;
use std::ops::Add;
use std::path::Path;
use std::{env, fs, panic};

use crate::error::{Error, about};
use crate::tools::{output_of, required, tool};

const MEANINGFUL_OPTIONS: [&str; 4] = ["--cfg", "--check-cfg", "-Cdebug-assertions", "-Coverflow-checks"];

pub struct Host {
    /// None if the package is not among the host's dependencies, and so gets its default ones.
    pub features: Option<String>,
    pub flags: Vec<String>,
    pub has_debug_assertions: bool,
    pub has_overflow_checks: bool,
}

impl Host {
    /// None is the package that is being built.
    pub fn of(package: Option<&Path>, has_overflow_checks: bool) -> Result<Host, Error> {
        let own = env::var("CARGO_CFG_FEATURE").unwrap_or_default();
        Ok(Host {
            features: match package {
                Some(folder) => features_of_dependency(folder, &own)?,
                None => Some(own),
            },
            flags: meaningful_flags(&env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default()),
            has_debug_assertions: env::var_os("CARGO_CFG_DEBUG_ASSERTIONS").is_some(),
            has_overflow_checks,
        })
    }
}

/// cargo does not tell. But inline code is compiled with the script, and so with its package's profile.
#[inline(always)]
pub fn has_overflow_checks() -> bool {
    let hook = panic::take_hook();
    panic::set_hook(Box::new(|_| ()));
    let has_checks = panic::catch_unwind(|| black_box(u8::MAX).add(1)).is_err();
    panic::set_hook(hook);
    has_checks
}

fn meaningful_flags(encoded: &str) -> Vec<String> {
    let joined = encoded.replace("--codegen=", "-C").replace("--codegen\x1f", "-C").replace("-C\x1f", "-C");
    let joined = joined.replace("--cfg\x1f", "--cfg=").replace("--check-cfg\x1f", "--check-cfg=");
    let is_meaningful = |flag: &&str| MEANINGFUL_OPTIONS.iter().any(|name| flag.replace('_', "-").starts_with(name));
    joined.split('\x1f').filter(is_meaningful).map(String::from).collect()
}

fn features_of_dependency(folder: &Path, own: &str) -> Result<Option<String>, Error> {
    let manifest = required("CARGO_MANIFEST_PATH")?;
    println!("cargo::rerun-if-changed={manifest}");
    let mut cargo = tool("CARGO")?;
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
