//! Tells cargo to run the script again when a file or variable changes that the device's build has read.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::error::{Error, about};
use crate::tools::text;

const VARIABLE_LINES: [&str; 3] = ["# env-dep:", "cargo::rerun-if-env-changed=", "cargo:rerun-if-env-changed="];

/// Tells cargo to watch the file, if it exists. A missing file would count as changed every time.
pub fn watch(file: &Path) -> Result<(), Error> {
    if file.exists() {
        println!("cargo::rerun-if-changed={}", text(file)?);
    }
    Ok(())
}

/// Tells cargo to watch every source, manifest and variable that the build in the target folder `built` has read.
///
/// Files in `generated` are left out, because they are always newer than the start of this script.
pub fn watch_inputs(built: &Path, generated: &Path) -> Result<(), Error> {
    for profile in files_in(built) {
        for rule in files_in(&profile).filter(|path| is_a_rule(path)) {
            for source in sources_in(&rule)?.iter().filter(|source| !source.starts_with(generated)) {
                watch(source)?;
                let mut manifests = source.ancestors().map(|above| above.join("Cargo.toml"));
                manifests.find(|file| file.is_file()).map_or(Ok(()), |manifest| watch(&manifest))?;
            }
        }
        let of_crates = files_in(&profile.join("deps")).filter(|path| is_a_rule(path));
        let of_scripts = files_in(&profile.join("build")).map(|script| script.join("output"));
        for name in of_crates.chain(of_scripts).flat_map(|file| variables_in(&file)).collect::<BTreeSet<_>>() {
            println!("cargo::rerun-if-env-changed={name}");
        }
    }
    Ok(())
}

/// Returns the paths in a folder, or none if it cannot be read.
fn files_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|file| file.path())
}

/// Tells whether this is a dependency file, which holds a Make rule.
fn is_a_rule(path: &Path) -> bool {
    path.extension() == Some("d".as_ref())
}

/// Returns the sources in a Make rule, `LIBRARY: SOURCE SOURCE…`, where a backslash keeps a space in a name.
fn sources_in(rule: &Path) -> Result<Vec<PathBuf>, Error> {
    let rule = fs::read_to_string(rule).map_err(about(rule))?.replace("\\ ", "\0");
    let listed = rule.split_once(": ").map_or("", |(_, listed)| listed).trim_end().split(' ');
    Ok(listed.filter(|source| !source.is_empty()).map(|source| source.replace('\0', " ").into()).collect())
}

/// Returns the variables that a dependency file or a build script's output says the build has read.
fn variables_in(file: &Path) -> Vec<String> {
    let content = fs::read_to_string(file).unwrap_or_default();
    let settings = content.lines().filter_map(|line| VARIABLE_LINES.iter().find_map(|start| line.strip_prefix(start)));
    settings.filter_map(|setting| setting.split('=').next()).map(String::from).collect()
}
