//! Asks pylinkwrap to compile the kernels' package and its dependencies, by a second cargo with its own target folder.
//!
//! The link repeats that build if the host's features have changed since, so we describe the build in a request.
//! Its layout is in pylinkwrap's `cargo/request.py`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::device::Device;
use crate::error::{Error, about};
use crate::host::Host;
use crate::program::{Program, root_above};
use crate::sysroot::Sysroot;
use crate::tools::{output_of, required, setting, text};
use crate::watching::{watch, watch_inputs};

/// This variable is set while the kernels are compiled. That runs their build script again, which must then do nothing.
pub const NESTED: &str = "PYLINKWRAP_BUILDING_KERNELS";
/// The settings in which the device's profile differs from the host's.
const SETTINGS: [&str; 4] = ["opt-level=3", "lto=false", "incremental=false", "codegen-units=16"];
/// The rustc options for all device code except `core`.
const FOR_KERNELS: [&str; 4] = [
    "--cfg=pylinkwrap_device",
    "-Cdebuginfo=0",
    "-Zmir-enable-passes=-JumpThreading", // it copies a barrier into two branches, which then wait apart
    "-Zmutable-noalias=no",               // other threads write to a slice, and a barrier shows that
];

/// The package with the kernels, and how the program builds it for the host.
pub struct Package<'a> {
    manifest: PathBuf,
    /// The manifest at the root of the workspace that chooses the versions and the profile.
    workspace: PathBuf,
    has_own_script: bool,
    host: Host,
    program: &'a Program,
}

impl<'a> Package<'a> {
    /// Finds the package in that folder, or else the package whose build script is running.
    pub fn find(folder: Option<&Path>, program: &'a Program) -> Result<Self, Error> {
        let own_folder = PathBuf::from(required("CARGO_MANIFEST_DIR")?);
        let manifest = folder.unwrap_or(&own_folder).join("Cargo.toml");
        let own_workspace = root_above(&manifest);
        for root in program.root.iter().chain(&own_workspace) {
            watch(root)?;
            watch(&root.with_file_name("Cargo.lock"))?;
        }
        let workspace = program.root.clone().or(own_workspace).unwrap_or_else(|| manifest.clone());
        let host = Host::of(folder, program)?;
        Ok(Package { manifest, workspace, has_own_script: folder.is_none(), host, program })
    }

    /// Compiles the package for the device. Returns the lines of the request, and those that describe the result.
    pub fn build(&self, device: &Device, sysroot: &Sysroot, out: &Path) -> Result<String, Error> {
        let folder = out.join(device.name());
        let request = self.request(device, sysroot, &folder)?;
        let request_file = out.join(format!("{}.request", device.name()));
        fs::write(&request_file, &request).map_err(about(&request_file))?;

        let linker = env::var_os("RUSTC_LINKER");
        let pylinkwrap = linker.filter(|path| Path::new(path).file_stem() == Some("pylinkwrap".as_ref()));
        let mut helper = Command::new(pylinkwrap.unwrap_or("pylinkwrap".into()));
        helper.args(["cargo-workspace", "--build"]).arg(&request_file);
        let result = output_of(&mut helper, &format!("compiling the kernels for {}", device.name()))?;

        watch_inputs(&folder.join(&device.target), &folder)?;
        Ok(format!("{request}{result}\n"))
    }

    /// Returns the text of the request to compile the package for the device in that folder.
    fn request(&self, device: &Device, sysroot: &Sysroot, folder: &Path) -> Result<String, Error> {
        let mut lines = vec![
            format!("cargo {}", required("CARGO")?),
            format!("directory {}", text(&self.program.directory()?)?),
            format!("manifest {}", text(&self.manifest)?),
            format!("workspace {}", text(&self.workspace)?),
            format!("profile {}", self.program.profile),
            format!("host {}", required("TARGET")?),
            format!("target {}", device.target),
            format!("build-folder {}", text(folder)?),
            format!("variable {NESTED}=1"),
            format!("variable CARGO_ENCODED_RUSTFLAGS={}", self.rustc_flags(device, sysroot)?.join("\x1f")),
            format!("variable RUSTC={}", required("RUSTC")?),
            "variable CARGO_INCREMENTAL=0".into(),
        ];
        if self.has_own_script {
            lines.push(format!("release {}", required("CARGO_PKG_VERSION")?));
        }
        if let Some(features) = &self.host.features {
            lines.push(format!("features {features}"));
        }
        for option in self.program.options() {
            lines.push(format!("option {option}"));
        }
        for setting in SETTINGS {
            lines.push(format!("option --config=profile.{}.{setting}", self.program.profile));
        }
        let host_only = setting("PYLINKWRAP_HOST_ONLY_FEATURES").unwrap_or_default();
        for feature in host_only.replace(',', " ").split_whitespace() {
            lines.push(format!("host-only {feature}"));
        }
        // Only an option in TOML can have a line break, and a space does as well there.
        Ok(lines.iter().map(|line| line.replace('\n', " ") + "\n").collect())
    }

    /// Returns rustc's options for each crate of the device's build.
    fn rustc_flags(&self, device: &Device, sysroot: &Sysroot) -> Result<Vec<String>, Error> {
        let mut flags = [device.rustc_flags(), self.host.flags.clone(), FOR_KERNELS.map(String::from).into()].concat();
        flags.push(format!("--sysroot={}", text(&sysroot.folder)?));
        // A panic then names its file as on the host, where cargo gives rustc paths from the workspace's root.
        if let Some(root) = self.workspace.parent() {
            flags.push(format!("--remap-path-prefix={}=", text(root)?));
        }
        Ok(flags)
    }
}
