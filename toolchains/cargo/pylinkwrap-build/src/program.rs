//! Describes the cargo command that runs this script. Its workspace chooses all versions, patches and the profile.
//!
//! cargo does not tell a build script about that command. On Linux we read its command line. Elsewhere we go by the
//! target folder.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, iter};

use crate::error::Error;
use crate::tools::{required, tool};

/// The cargo command that builds the user's program.
pub struct Program {
    /// The manifest at the root of its workspace.
    pub root: Option<PathBuf>,
    pub profile: String,
    folder: Option<PathBuf>,
    arguments: Vec<String>,
}

impl Program {
    /// Describes the cargo that gave this script `out` as its output folder.
    pub fn that_builds_into(out: &Path) -> Result<Program, Error> {
        let process = parent_process();
        let folder = fs::read_link(process.join("cwd")).ok();
        let line = fs::read(process.join("cmdline")).unwrap_or_default();
        let words = String::from_utf8_lossy(&line).split('\0').map(String::from).collect::<Vec<_>>();
        let arguments: Vec<String> = words.into_iter().skip(1).take_while(|word| word != "--").collect();
        let mut program = Program { root: None, profile: profile_of(out, &arguments), folder, arguments };

        let named = program.values_of("--manifest-path").chain(program.values_of("--path")).next().unwrap_or(".");
        let starts = program.folder.iter().map(|folder| folder.join(named)).chain(iter::once(out.into()));
        let entry = format!("name = \"{}\"", required("CARGO_PKG_NAME")?);
        let has_us = |root: &PathBuf| {
            fs::read_to_string(root.with_file_name("Cargo.lock")).is_ok_and(|lock| lock.contains(&entry))
        };
        program.root = starts.filter_map(|start| root_above(&start)).find(has_us);
        Ok(program)
    }

    /// Returns a command for cargo with the same configuration.
    pub fn cargo(&self) -> Result<Command, Error> {
        let mut cargo = tool("CARGO")?;
        cargo.current_dir(self.directory()?).args(self.options());
        Ok(cargo)
    }

    /// Returns the working directory, above which cargo looks for its configuration.
    pub fn directory(&self) -> Result<PathBuf, Error> {
        match &self.folder {
            Some(folder) => Ok(folder.clone()),
            None => Ok(required("CARGO_MANIFEST_DIR")?.into()),
        }
    }

    /// Returns the options that change cargo's configuration.
    pub fn options(&self) -> Vec<String> {
        let mut options: Vec<String> = self.values_of("--config").map(|value| format!("--config={value}")).collect();
        if self.arguments.iter().any(|word| word == "--offline" || word == "--frozen") {
            options.push("--offline".into());
        }
        options
    }

    /// Returns the values of an option on cargo's command line, whether written `--name=value` or `--name value`.
    fn values_of(&self, option: &str) -> impl Iterator<Item = &str> {
        self.arguments.iter().enumerate().filter_map(move |(at, word)| match word.strip_prefix(option)? {
            "" => self.arguments.get(at + 1).map(String::as_str),
            rest => rest.strip_prefix('='),
        })
    }
}

#[cfg(unix)]
fn parent_process() -> PathBuf {
    format!("/proc/{}", std::os::unix::process::parent_id()).into()
}

#[cfg(not(unix))]
fn parent_process() -> PathBuf {
    PathBuf::new()
}

/// Returns the manifest of the workspace that this path is in, or None if cargo finds no workspace for it.
pub fn root_above(path: &Path) -> Option<PathBuf> {
    let manifest = path.ancestors().map(|above| above.join("Cargo.toml")).find(|file| file.is_file())?;
    let mut cargo = tool("CARGO").ok()?;
    cargo.args(["locate-project", "--workspace", "--message-format=plain", "--manifest-path"]).arg(manifest);
    let printed = String::from_utf8(cargo.stderr(Stdio::null()).output().ok()?.stdout).ok()?;
    Some(PathBuf::from(printed.strip_suffix('\n')?))
}

/// Returns the profile that cargo builds with, from the script's output folder, which is below `PROFILE/build`.
///
/// The profiles `test` and `bench` use the folders of `dev` and `release`, so the subcommand tells those apart.
fn profile_of(out: &Path, arguments: &[String]) -> String {
    let scripts = out.ancestors().skip(2).filter(|above| above.ends_with("build")).take(1);
    let folder = scripts.filter_map(|above| above.parent()?.file_name()?.to_str()).next().unwrap_or("release");
    let command = arguments.iter().find(|word| word.chars().all(|letter| letter.is_ascii_lowercase()));
    match (folder, command.map_or("", String::as_str)) {
        ("debug", "test" | "t") => "test",
        ("debug", _) => "dev",
        ("release", "bench") => "bench",
        (other, _) => other,
    }
    .into()
}
