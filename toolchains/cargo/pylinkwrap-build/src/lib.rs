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

/// A builder that says which package to compile, for which devices and for which runtime.
#[derive(Debug, Default)]
pub struct Kernels {
    package: Option<PathBuf>,
    devices: Vec<String>,
    runtime: Option<String>,
}

impl Kernels {
    /// Returns a builder for this package's own library and the CPU device.
    pub fn new() -> Self {
        Self::default()
    }

    /// Compiles the library of the package in that folder, instead of this package's.
    pub fn package(mut self, folder: impl Into<PathBuf>) -> Self {
        self.package = Some(folder.into());
        self
    }

    /// Chooses the devices. Each name is `cpu`, an AMD GPU such as `gfx90a`, or an NVIDIA GPU such as `sm_80`.
    pub fn devices<Name: Into<String>>(mut self, names: impl IntoIterator<Item = Name>) -> Self {
        self.devices = names.into_iter().map(Into::into).collect();
        self
    }

    /// Chooses the runtime: `hip`, `cuda` or `openmp`.
    ///
    /// The default is `hip` for AMD GPUs, `cuda` for NVIDIA GPUs, and `openmp` for the CPU or a mixture.
    pub fn runtime(mut self, name: impl Into<String>) -> Self {
        self.runtime = Some(name.into());
        self
    }

    /// Compiles the kernels. If that fails, prints the error and ends the build script.
    pub fn build(self) {
        if let Err(error) = self.try_build() {
            eprintln!("error: {error}");
            process::exit(1);
        }
    }

    /// Compiles the kernels, and returns the error if that fails.
    pub fn try_build(self) -> Result<(), Error> {
        println!("cargo::rustc-check-cfg=cfg(pylinkwrap_device)");
        if env::var_os(NESTED).is_some() {
            println!("cargo::rerun-if-env-changed={NESTED}"); // rather than after every edit
            return Ok(());
        }
        self.build_for_each_device()
    }

    /// Compiles the kernels for each device, and writes a description of the build into a library search folder.
    ///
    /// cargo passes that folder to the link of every program that depends on this package, and so pylinkwrap finds it.
    /// pylinkwrap's `producers/rust/builds.py` has the layout of the description.
    fn build_for_each_device(self) -> Result<(), Error> {
        let devices = self.chosen_devices()?;
        let runtime = device::runtime_for(&devices, setting("PYLINKWRAP_KERNEL_RUNTIME").or(self.runtime))?;
        let manifest_folder = PathBuf::from(required("CARGO_MANIFEST_DIR")?);
        let out = PathBuf::from(required("OUT_DIR")?);
        let package = self.package.map(|folder| manifest_folder.join(folder));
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

    /// Returns the devices that `PYLINKWRAP_DEVICES` or else the script names, sorted and without duplicates.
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
