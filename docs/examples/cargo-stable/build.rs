//! Compiles the library a second time, as device code, and hands the object to the linker.
use std::{env, process::Command};

fn main() {
    let object = format!("{}/kernels.o", env::var("OUT_DIR").unwrap());
    let target = env::var("TARGET").unwrap();
    let status = Command::new(env::var("RUSTC").unwrap())
        .args(["src/lib.rs", "--crate-name=demo", "--crate-type=lib", "--edition=2024", "--cfg=device"])
        // Only v0 names tell generic instances apart.
        .args(["-O", "-Cpanic=abort", "-Csymbol-mangling-version=v0", "--emit=obj", "--target", &target, "-o", &object])
        .status();
    assert!(status.unwrap().success(), "the kernels did not compile");
    println!("cargo::rustc-link-arg=--device-input={target}={object}");
    println!("cargo::rustc-check-cfg=cfg(device)");
    println!("cargo::rerun-if-changed=src/lib.rs");
}
