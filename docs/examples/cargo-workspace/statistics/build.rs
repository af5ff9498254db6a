fn main() {
    pylinkwrap_build::Kernels::new().build();
}
