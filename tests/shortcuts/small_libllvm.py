"""Spares GNU ld from reading all of libLLVM's symbols for every OpenMP program.

libomptarget needs libLLVM. GNU ld therefore opens libLLVM, to check that it defines what libomptarget uses, and that
takes several times as long as the rest of a small link. We let ld find a library with only those symbols instead.

Both ld and the dynamic loader search LD_LIBRARY_PATH, but only the loader expands `$PLATFORM` there. The small library
is in a folder with that literal name. So ld finds the small library, and every program still loads the real one.
"""

import re
import subprocess


def build_small_libllvm(libomptarget, folder):
    """Build the library below `folder`, and return the entry for LD_LIBRARY_PATH that leads GNU ld to it."""
    hidden_folder = folder / "$PLATFORM"
    hidden_folder.mkdir()
    if not libomptarget.exists():
        return str(hidden_folder)

    listing = subprocess.check_output(["readelf", "--dynamic", "--dyn-syms", "--wide", libomptarget], text=True)
    soname = re.search(r"\[(libLLVM[.-].*)\]", listing)
    imports = re.findall(r"UND (\w+)@(LLVM_[\d.]+)", listing)
    if soname and imports:
        (folder / "symbols.c").write_text("".join(f"char {name};\n" for name, _ in imports))
        (folder / "versions").write_text(f"{imports[0][1]} {{ global: *; }};")
        options = f"-Wl,--version-script=versions,-soname,{soname[1]}"
        subprocess.check_call(["gcc", "-shared", "symbols.c", options, "-o", hidden_folder / soname[1]], cwd=folder)
    return str(hidden_folder)
