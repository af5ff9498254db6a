// A static kernel that several files include. OpenMP names a kernel after its file and line, so all get one name.
KERNEL(static, local1, work(shape) + 1)
