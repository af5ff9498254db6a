; What pylinkwrap-launch needs of an AMD GPU and Rust has no words for.

; A Rust kernel has no LDS of a fixed size, so what the launch gives it begins at address 0.
define hidden ptr @__pylinkwrap_rust_tiles() alwaysinline nounwind {
  %start = addrspacecast ptr addrspace(3) null to ptr
  ret ptr %start
}

define hidden void @__pylinkwrap_rust_barrier() alwaysinline convergent nounwind {
  fence syncscope("workgroup") release
  call void @llvm.amdgcn.s.barrier()
  fence syncscope("workgroup") acquire
  ret void
}

define hidden void @__pylinkwrap_rust_exit() alwaysinline convergent noreturn nounwind {
  fence syncscope("agent") release
  call void @llvm.amdgcn.endpgm()
  unreachable
}

declare void @llvm.amdgcn.s.barrier()
declare void @llvm.amdgcn.endpgm()
