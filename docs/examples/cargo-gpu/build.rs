fn main() {
    // PYLINKWRAP_DEVICES=gfx90a or sm_80 chooses a GPU instead.
    pylinkwrap_build::Kernels::new().devices(["cpu"]).build();
}
