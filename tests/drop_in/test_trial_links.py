"""A trial link leaves no trace among the user's files, and one that died leaves none in the cache."""

import pytest
from harness import CLANG, LINKERS, OFFLOAD, VERSION, kernel_source, sum_source

pytestmark = pytest.mark.any_llvm


def files_in(project):
    paths = (path for path in project.folder.rglob("*") if path.is_file() and "cache" not in path.parts)
    return {path.name: path.read_bytes() for path in paths}


@pytest.mark.parametrize("driver", [CLANG, "gcc", "pylinkwrap"])
@pytest.mark.parametrize("linker", LINKERS)
def test_a_dry_run_writes_nothing(project, linker, driver):
    main, *members = project.two_kernels()
    options = ["-Wl,-Map,map", "-Xlinker", "--dependency-file=deps", "-Wl,--wrapper-time-trace=trace"]
    options += {
        "bfd": ["-Wl,--out-implib", "-Wl,implib"],
        "gold": ["-Wl,--print-symbol-counts=counts"],
        "lld": ["-Wl,--why-extract=why,--print-archive-stats=stats,--reproduce=all.tar,--time-trace=times"],
        "mold": ["-Wl,@" + project.write("more.rsp", "--Map map")],
    }[linker]
    for name in ("map", "deps", "app"):
        project.write(name, "mine")
    line = f"-fuse-ld={linker}", main, project.archive("libk.a", *members), *options, "-o", "app"
    folders = [f"-B{project.shims}"] if driver != "pylinkwrap" else [f"-B/usr/lib/llvm-{VERSION}/bin"]
    before = files_in(project)
    project.run(driver, *folders, *line, "-Wl,--dry-run", env={"PYLINKWRAP_CACHE": "0", "LLD_REPRODUCE": "env.tar"})
    assert files_in(project) == before
    project.run(driver, *folders, *line)
    assert project.output() == "21" and b"libk.a" in (project / "map").read_bytes()


def test_a_trial_with_lto_writes_none_of_its_stages(project):
    main, *members = project.two_kernels("-flto=thin")
    options = "-Wl,--thinlto-cache-dir=thin,--lto-obj-path=lto.o,--plugin-opt=save-temps,--opt-remarks-filename,remarks"
    line = "-fuse-ld=lld", "-r", main, project.archive("libk.a", *members), options, "-o", "part.o"
    before = files_in(project)
    project.run(*project.clang(*line, "-Wl,--dry-run"))
    assert files_in(project) == before


def test_a_dry_run_for_windows_writes_nothing(project):
    fat = project.kernel("a", 1, "", "--target=x86_64-pc-windows-msvc", "-fno-PIC")
    line = project.archive("k.lib", fat), "/dll", "/noentry", "/include:a", "/force:unresolved", "/machine:x64"
    before = files_in(project)
    more = "/out:k.dll", "/export:a", "/implib:k.imp", "/map:k.map", "/debug", "/pdb:k.pdb", "--dry-run"
    project.run("pylinkwrap-link", *line, *more, env={"_LINK_": "/lldmap:k.lldmap"})
    assert files_in(project) == before


@pytest.mark.parametrize(
    ("death", "fails"),
    [
        ("echo ld: libk.a: error adding symbols: memory exhausted >&2; exit 1", True),
        ("echo collect2: fatal error: ld terminated with signal 9 >&2; exit 1", True),
        ("kill -KILL $$", True),
        ("exit 1", False),
    ],
)
def test_a_trial_that_died_is_not_remembered(project, death, fails):
    own = project.kernel("own", "policy()", "__attribute__((weak)) int policy(void) { return 1; }")
    over = project.device_function("over", "int policy(void) { return 2; } int extra(void) { return 0; }")
    script = (
        f'#!/bin/sh\ncase "$*" in *main.o*) if [ -e ill ]; then echo main.o; {death}; fi;; esac\nexec ld.bfd "$@"\n'
    )
    project.write("tools/ld.bfd", script, executable=True)
    line = project.raw_line(project.main("own", "extra"), own, project.archive("libk.a", over), "-o", "app")
    project.env["PYLINKWRAP_CACHE_DIR"] = str(project / "cache")
    project.write("ill", "")
    said = project.fails("pylinkwrap", "--linker-path=tools/ld.bfd", *line)
    assert ("while it chose archive members" in said) == fails
    (project / "ill").unlink()
    project.run("pylinkwrap", "--linker-path=tools/ld.bfd", *line)
    assert project.output() == "2"


def test_a_toolchain_whose_linker_died_is_not_remembered(project):
    script = f'#!/bin/sh\n[ -e {project / "ill"} ] && kill -KILL $$\nexec ld.lld-{VERSION} "$@"\n'
    project.write("tools/ld.lld", script, executable=True)
    project.write("own.toml", f'format = 1\n[tools]\nlld = "tools/ld.lld"\nclang = "/usr/bin/clang-{VERSION}"\n')
    project.env["PYLINKWRAP_CACHE_DIR"] = str(project / "cache")
    line = "pylinkwrap", "--toolchain=own.toml", *project.two_kernels()
    project.write("ill", "")
    project.fails(*line)
    assert not any(b"own.toml" in path.read_bytes() for path in (project / "cache").glob("notes/*"))


def test_data_from_a_pipe_reaches_the_real_link(project):
    main, *members = project.two_kernels()
    words = f"{main} {project.archive('libk.a', *members)} -Wl,-b,binary,/dev/stdin,-b,elf"
    project.run("sh", "-c", f"echo piped-data | clang-{VERSION} -B{project.shims} -fuse-ld=lld {words} -o app")
    assert project.output() == "21" and b"piped-data" in (project / "app").read_bytes()


@pytest.mark.parametrize(
    "command",
    [
        "gcc --for-linker=-Map=F",
        "gcc -Wl,-Ma=F",
        "gcc -Wl,--Ma,F",
        "gcc -time=F",
        f"clang-{VERSION} -fproc-stat-report=F",
    ],
)
def test_rarer_spellings_of_a_side_file(project, command):
    (driver, option), (main, *members) = command.split(), project.two_kernels()
    line = (
        f"--linker-path={driver}",
        main,
        project.archive("libk.a", *members),
        option,
        "-o",
        project.write("F", "mine") + ".out",
    )
    project.run("pylinkwrap", "--dry-run", *line, env={"PYLINKWRAP_CACHE": "0"})
    assert (project / "F").read_text() == "mine"


@pytest.mark.parametrize("more", [(), ("-Wl,--gc-sections",)])
def test_gnu_ld_with_lto_looks_at_a_member_for_a_common_symbol(project, more):
    """Its plugin then links that member's entries. The next member has one of them too, and is never looked at."""
    project.write("h.h", kernel_source("shared", 1).replace("int shared", "static inline int shared"))
    flags, start = (*OFFLOAD, "-flto", "-fcommon"), "__attribute__((constructor)) static void start(void) {}"
    members = [
        project.compile(name, f'#include "h.h"\n{own} int {name}(void) {{ return shared(); }}', *flags)
        for name, own in (("looked_at", "int c;"), ("other", start))
    ]
    main = project.compile("main", sum_source("a") + "int c;", "-flto", "-fcommon")
    library = project.archive("libk.a", project.kernel("a", 7, "", "-flto"), *members)
    project.link("-fuse-ld=bfd", "-flto", main, library, *more)
    assert project.output() == "7"


STARTS_BY_ITSELF = """int printf(const char *, ...);
%s
__attribute__((constructor)) static void start(void) {
  int result = -1;
#pragma omp target map(tofrom : result)
  result = %d;
  printf("%%d ", result);
}
"""


@pytest.mark.parametrize("way", ["-lparts", "script", "thin archive in a script"])
@pytest.mark.parametrize("more", [(), ("-Wl,--gc-sections",)])
def test_the_output_shows_which_members_the_lto_plugin_has_loaded(project, way, more):
    """GNU ld never extracts the first member, and yet may run its constructor. The plain link is the reference."""
    unwanted = project.compile("unwanted", STARTS_BY_ITSELF % ("int optional;", 2), *OFFLOAD, "-flto")
    uses = "extern int optional __attribute__((weak)); void *wanted = &optional;"
    wanted = project.compile("wanted", STARTS_BY_ITSELF % (uses, 1), *OFFLOAD, "-flto")
    main = project.compile("main", "extern void *wanted; int main(void) { return wanted == main; }")
    archive = project.archive("libparts.a", unwanted, wanted, mode="rcsT" if "thin" in way else "rcs")
    library = way if way == "-lparts" else project.write("parts.ld", f"GROUP({project / archive})")
    runtime = f"-L/usr/lib/llvm-{VERSION}/lib", "-lomptarget", "-fopenmp"
    line = "-fuse-ld=bfd", "-flto", main, "-L.", library, *more, *runtime

    project.run(CLANG, *line, "-o", "plain")
    expected = project.run("./plain", env={"OMP_TARGET_OFFLOAD": "DISABLED"}).out.strip()
    project.link(*line)
    assert project.output() == expected and "1" in expected
    project.run("pylinkwrap", "verify", "app")
