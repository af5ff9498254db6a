//! Describes the devices that kernels can be compiled for, and chooses the runtime that runs them.

use crate::error::Error;
use crate::tools::required;

/// A CPU or GPU that kernels are compiled for.
pub struct Device {
    pub target: String,
    /// The GPU's name, such as `gfx90a`, or None for the CPU.
    pub processor: Option<String>,
    usual_runtime: &'static str,
}

impl Device {
    /// Returns the device with a name such as `cpu`, `gfx90a` or `sm_80`.
    pub fn named(name: &str) -> Result<Device, Error> {
        let is_plain = name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_".contains(letter));
        let (target, usual_runtime) = match name {
            "cpu" => return Ok(Device { target: required("TARGET")?, processor: None, usual_runtime: "openmp" }),
            _ if is_plain && name.starts_with("gfx") => ("amdgcn-amd-amdhsa", "hip"),
            _ if is_plain && name.starts_with("sm_") => ("nvptx64-nvidia-cuda", "cuda"),
            _ => return Err(Error(format!("{name} is no device; name cpu, or a GPU such as gfx90a or sm_80"))),
        };
        Ok(Device { target: target.into(), processor: Some(name.into()), usual_runtime })
    }

    /// Returns the name that the user gave the device.
    pub fn name(&self) -> &str {
        self.processor.as_deref().unwrap_or("cpu")
    }

    /// Returns the device as `TRIPLE[:ARCH]`, which is how `--device-input=` spells it.
    pub fn for_the_link(&self) -> String {
        match &self.processor {
            Some(processor) => format!("{}:{processor}", self.target),
            None => self.target.clone(),
        }
    }

    /// Returns the rustc options that both `core` and the kernels need for this device.
    pub fn rustc_flags(&self) -> Vec<String> {
        let mut flags = vec![
            "-Csymbol-mangling-version=v0", // only these names tell generic instances apart
            "-Zmerge-functions=disabled",   // two kernels with the same code must stay two
            "-Cpanic=abort",
            "--cap-lints=warn", // the host's compilation already enforces the lints
        ];
        if self.processor.is_some() {
            flags.push("-Cembed-bitcode=yes");
        }
        let processor = self.processor.iter().map(|name| format!("-Ctarget-cpu={name}"));
        flags.into_iter().map(String::from).chain(processor).collect()
    }
}

/// Returns the runtime that was asked for, or else the usual one. Fails if it cannot run all the devices.
pub fn runtime_for(devices: &[Device], asked: Option<String>) -> Result<String, Error> {
    let are_alike = devices.iter().all(|device| device.usual_runtime == devices[0].usual_runtime);
    let runtime = asked.unwrap_or_else(|| if are_alike { devices[0].usual_runtime } else { "openmp" }.into());
    if !["openmp", "hip", "cuda"].contains(&runtime.as_str()) {
        return Err(Error(format!("{runtime} is no runtime; name openmp, hip or cuda")));
    }
    match devices.iter().find(|device| runtime != "openmp" && runtime != device.usual_runtime) {
        Some(device) => Err(Error(format!("the {runtime} runtime cannot run kernels for {}", device.name()))),
        None => Ok(runtime),
    }
}
