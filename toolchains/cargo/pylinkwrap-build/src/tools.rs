//! Reads cargo's environment variables, and runs its tools.

use std::env;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::error::{Error, about};

/// Returns the value of a variable that cargo gives to every build script.
pub fn required(variable: &str) -> Result<String, Error> {
    env::var(variable).map_err(|error| Error(format!("{variable}, which cargo gives to build scripts: {error}")))
}

/// Returns the value of one of the user's variables, and tells cargo to run the script again when it changes.
pub fn setting(variable: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={variable}");
    env::var(variable).ok().filter(|value| !value.is_empty())
}

/// Returns the path as text that a build script can print for cargo.
pub fn text(path: &Path) -> Result<&str, Error> {
    let usable = path.to_str().filter(|text| !text.contains('\n'));
    usable.ok_or_else(|| Error(format!("{path:?}: cargo takes only paths in UTF-8, on one line")))
}

/// Returns a command for the tool that a variable names, with the unstable features allowed that GPU targets need.
pub fn tool(variable: &str) -> Result<Command, Error> {
    let mut command = Command::new(required(variable)?);
    command.env("RUSTC_BOOTSTRAP", "1");
    Ok(command)
}

/// Runs the command and returns its standard output. Its standard error goes to the user.
pub fn output_of(command: &mut Command, purpose: &str) -> Result<String, Error> {
    let output = command.stderr(Stdio::inherit()).output().map_err(about(Path::new(command.get_program())))?;
    if !output.status.success() {
        return Err(Error(format!("{purpose} failed")));
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim_end().into())
}
