//! Compiling the kernels' package, with its dependencies, by a second cargo that has a target folder of its own.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use crate::device::Device;
use crate::error::Error;
use crate::host::Host;
use crate::program::{Program, root_above};
use crate::sysroot::Sysroot;
use crate::tools::{output_of, text};
use crate::watching::{watch, watch_inputs};

/// Set while the kernels are compiled, which runs their package's build script again.
pub const NESTED: &str = "PYLINKWRAP_BUILDING_KERNELS";
/// Where the device's profile differs from the host's.
const SETTINGS: [&str; 4] = ["opt-level=3", "lto=false", "incremental=false", "codegen-units=16"];
const FOR_KERNELS: [&str; 4] = [
    "--cfg=pylinkwrap_device",
    "-Cdebuginfo=0",
    "-Zmir-enable-passes=-JumpThreading", // it copies a barrier into two branches, which then wait apart
    "-Zmutable-noalias=no",               // other threads write to a slice, and a barrier shows that
];

/// The arguments that make cargo build the package with the program's versions of its dependencies.
pub fn selection(package: &Path, host: &Host, program: &Program, out: &Path) -> Result<Vec<OsString>, Error> {
    let (manifest, own_root) = (package.join("Cargo.toml"), root_above(package));
    for root in program.root.iter().chain(&own_root) {
        watch(root)?;
        watch(&root.with_file_name("Cargo.lock"))?;
    }
    let is_the_same =
        |root: &Path| own_root.as_ref().is_some_and(|own| fs::canonicalize(own).ok() == fs::canonicalize(root).ok());
    let Some(root) = program.root.as_ref().filter(|root| !is_the_same(root)) else {
        let features = host.features.iter().flat_map(|features| ["--no-default-features", "--features", features]);
        return Ok(["--manifest-path".into(), manifest.into()]
            .into_iter()
            .chain(features.map(OsString::from))
            .collect());
    };
    let workspace = out.join("workspace");
    let linker = env::var_os("RUSTC_LINKER").filter(|path| Path::new(path).file_stem() == Some("pylinkwrap".as_ref()));
    let mut helper = Command::new(linker.unwrap_or("pylinkwrap".into()));
    helper.arg("cargo-workspace").args([&workspace, root, &manifest]).args(&host.features);
    let name = output_of(&mut helper, "making a workspace for the kernels")?;
    Ok(vec!["--manifest-path".into(), workspace.join("Cargo.toml").into(), "--package".into(), name.into()])
}

/// Returns cargo's messages in JSON, from which the link learns the libraries.
pub fn build(
    selection: &[OsString],
    host: &Host,
    program: &Program,
    device: &Device,
    sysroot: &Sysroot,
    folder: &Path,
) -> Result<String, Error> {
    let mut flags = [device.rustc_flags(), host.flags.clone(), FOR_KERNELS.map(String::from).into()].concat();
    flags.push(format!("--sysroot={}", text(&sysroot.folder)?));

    let mut cargo = program.cargo()?;
    cargo.args(SETTINGS.map(|setting| format!("--config=profile.{}.{setting}", program.profile)));
    cargo.args(["rustc", "--lib", "--crate-type=rlib", "--quiet", "--message-format=json-render-diagnostics"]);
    cargo.args(["--profile", &program.profile, "--target", &device.target]).args(selection);
    // The scripts of other packages would take these for their own.
    for (name, _) in env::vars_os() {
        if ["CARGO_FEATURE_", "CARGO_CFG_", "DEP_"].iter().any(|start| name.to_string_lossy().starts_with(start)) {
            cargo.env_remove(name);
        }
    }
    cargo.env(NESTED, "1").env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")).env_remove("RUSTC_WORKSPACE_WRAPPER");
    cargo.env("CARGO_TARGET_DIR", folder).env("CARGO_BUILD_BUILD_DIR", folder).env("CARGO_INCREMENTAL", "0");
    let messages = output_of(&mut cargo, &format!("compiling the kernels for {}", device.name()))?;
    watch_inputs(&folder.join(&device.target), folder)?;
    Ok(messages)
}
