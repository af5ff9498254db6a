//! Compiles a package's library as device code, and hands it to the link of its programs. In `build.rs`:
//!
//! ```no_run
//! pylinkwrap_build::Kernels::new().devices(["gfx90a"]).build();
//! ```
//!
//! These variables override the script: `PYLINKWRAP_DEVICES` (such as `gfx90a,gfx1100`) and
//! `PYLINKWRAP_KERNEL_RUNTIME`. `PYLINKWRAP_RUST_SYSROOTS` names a folder that keeps `core` for each GPU.

mod cargo;
mod device;
mod sysroot;
mod tools;

use std::path::PathBuf;
use std::{env, fmt, process};

use device::Device;
use tools::{required, setting};

/// Set while the kernels are compiled, which runs their package's build script again.
const NESTED: &str = "PYLINKWRAP_BUILDING_KERNELS";

/// Why the kernels could not be built.
#[derive(Debug)]
pub struct Error(String);

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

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
        let devices = self.chosen_devices()?;
        let runtime = device::runtime_for(&devices, setting("PYLINKWRAP_KERNEL_RUNTIME").or(self.runtime))?;
        println!("cargo::rustc-env=PYLINKWRAP_KERNEL_RUNTIME_IN_USE={runtime}");
        println!("cargo::rustc-link-arg=--kernel-runtime={runtime}");
        let out = PathBuf::from(required("OUT_DIR")?);
        for device in &devices {
            let sysroot = sysroot::for_device(device, &out)?;
            let kernels = cargo::build(self.package.as_deref(), device, &sysroot, &out.join(device.name()))?;
            for library in kernels.iter().chain(&sysroot.libraries) {
                println!("cargo::rustc-link-arg=--device-input={}={}", device.for_the_link(), tools::text(library)?);
            }
        }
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
