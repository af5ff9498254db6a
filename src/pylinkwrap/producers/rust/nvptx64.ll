; What pylinkwrap-launch needs of an NVIDIA GPU and Rust has no words for.

@__pylinkwrap_rust_shared = external addrspace(3) global [0 x i8], align 16

define hidden ptr @__pylinkwrap_rust_tiles() alwaysinline nounwind {
  ret ptr addrspacecast (ptr addrspace(3) @__pylinkwrap_rust_shared to ptr)
}

define hidden void @__pylinkwrap_rust_barrier() alwaysinline convergent nounwind {
  call void asm sideeffect "bar.sync 0;", "~{memory}"() convergent
  ret void
}

define hidden void @__pylinkwrap_rust_exit() alwaysinline convergent noreturn nounwind {
  call void asm sideeffect "exit;", "~{memory}"()
  unreachable
}
