//! Compiles a package's library as device code, and hands it to the link of every program that uses it.
//! In `build.rs`:
//!
//! ```no_run
//! pylinkwrap_build::Kernels::new().devices(["gfx90a"]).build();
//! ```
//!
//! These variables override the script: `PYLINKWRAP_DEVICES` (such as `gfx90a,gfx1100`) and
//! `PYLINKWRAP_KERNEL_RUNTIME`. `PYLINKWRAP_RUST_SYSROOTS` names a folder that keeps `core` for each GPU.
//! `PYLINKWRAP_HOST_ONLY_FEATURES` (such as `log/kv,units/files`) keeps features of the host's build from the device's.

mod cargo;
mod device;
mod error;
mod host;
mod program;
mod sysroot;
mod tools;
mod watching;

use std::path::PathBuf;
use std::{env, fs, process};

use cargo::{NESTED, Package};
use device::Device;
pub use error::Error;
use error::about;
use program::Program;
use tools::{required, setting, text};

/// What to build.
#[derive(Debug, Default)]
pub struct Kernels {
    package: Option<PathBuf>,
    devices: Vec<String>,
    runtime: Option<String>,
}

impl Kernels {
    /// This package's own library, for the CPU device.
    pub fn new() -> Self {
        Self::default()
    }

    /// The library of the package in that folder instead.
    pub fn package(mut self, folder: impl Into<PathBuf>) -> Self {
        self.package = Some(folder.into());
        self
    }

    /// Each is `cpu`, an AMD GPU such as `gfx90a`, or an NVIDIA GPU such as `sm_80`.
    pub fn devices<Name: Into<String>>(mut self, names: impl IntoIterator<Item = Name>) -> Self {
        self.devices = names.into_iter().map(Into::into).collect();
        self
    }

    /// `hip`, `cuda` or `openmp`. By default it is the GPUs' vendor's, and OpenMP's for the CPU or a mixture.
    pub fn runtime(mut self, name: impl Into<String>) -> Self {
        self.runtime = Some(name.into());
        self
    }

    /// Ends the build script with a message if that fails.
    pub fn build(self) {
        if let Err(error) = self.try_build() {
            eprintln!("error: {error}");
            process::exit(1);
        }
    }

    pub fn try_build(self) -> Result<(), Error> {
        println!("cargo::rustc-check-cfg=cfg(pylinkwrap_device)");
        if env::var_os(NESTED).is_some() {
            println!("cargo::rerun-if-env-changed={NESTED}"); // rather than after every edit
            return Ok(());
        }
        self.build_for_each_device()
    }

    /// cargo gives a search folder to the link of every program that depends on this package. There pylinkwrap finds a
    /// description of the build, whose layout is in its `producers/rust/builds.py`.
    fn build_for_each_device(self) -> Result<(), Error> {
        let devices = self.chosen_devices()?;
        let runtime = device::runtime_for(&devices, setting("PYLINKWRAP_KERNEL_RUNTIME").or(self.runtime))?;
        let (own, out) = (PathBuf::from(required("CARGO_MANIFEST_DIR")?), PathBuf::from(required("OUT_DIR")?));
        let package = self.package.map(|folder| own.join(folder));
        let program = Program::that_builds_into(&out)?;
        let package = Package::find(package.as_deref(), &program)?;
        let mut description = format!("version 1\nscript {}\nruntime {runtime}\n", required("CARGO_PKG_NAME")?);
        for device in &devices {
            let sysroot = sysroot::for_device(device, &out)?;
            description += &format!("device {}\n", device.for_the_link());
            for library in &sysroot.libraries {
                description += &format!("library {}\n", text(library)?);
            }
            description += &package.build(device, &sysroot, &out)?;
        }
        let folder = out.join("pylinkwrap-kernels");
        fs::create_dir_all(&folder)
            .and_then(|()| fs::write(folder.join("build"), description))
            .map_err(about(&folder))?;
        println!("cargo::rustc-link-search=native={}", text(&folder)?);
        Ok(())
    }

    fn chosen_devices(&self) -> Result<Vec<Device>, Error> {
        let listed = setting("PYLINKWRAP_DEVICES").unwrap_or_else(|| self.devices.join(","));
        let mut names: Vec<&str> = listed.split([',', ' ']).filter(|name| !name.is_empty()).collect();
        if names.is_empty() {
            names.push("cpu");
        }
        names.sort_unstable();
        names.dedup();
        names.into_iter().map(Device::named).collect()
    }
}
