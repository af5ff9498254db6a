"""Links Rust kernels, as the crates in toolchains/cargo write and build them."""
