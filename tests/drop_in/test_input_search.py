"""Inputs are found as the real linker finds them."""

import os

import pytest
from harness import LINKERS, LLVM, OFFLOAD, kernel_source

pytestmark = pytest.mark.any_llvm


def test_objects_and_archives_under_any_name(project):
    main, a, b = project.two_kernels()
    project.archive("b.rlib", project.write("lib.rmeta", "not an object"), b)
    os.rename(project / a, project / "kernels")
    project.link(main, "kernels", "b.rlib")
    assert project.output() == "21"


@pytest.mark.parametrize("linker", LINKERS)
@pytest.mark.parametrize("lto", ["-flto=full", "-flto=thin"])
def test_host_bitcode(project, lto, linker):
    main, a, b = project.two_kernels("-O2", lto)
    unused = project.kernel("unused", "nowhere()", "int nowhere(void);", "-O2", lto)
    project.link("-O2", lto, f"-fuse-ld={linker}", main, a, project.archive("libb.a", unused, b))
    assert project.output() == "21"


@pytest.mark.parametrize(
    "flags",
    [
        ("-foffload-lto",),
        ("-foffload-lto=thin",),
        ("-Wa,--crel,--allow-experimental-crel",),
        ("-flto", "-ffat-lto-objects"),
    ],
)
def test_other_forms_of_object(project, flags):
    project.link("-fuse-ld=lld", *project.two_kernels("-O2", "-Wno-unused-command-line-argument", *flags))
    assert project.output() == "21"


@pytest.mark.parametrize("linker", ["ld.bfd", LLVM / "ld.lld"])
def test_objects_merged_by_a_plain_linker(project, linker):
    main, a, b = project.two_kernels()
    project.run(linker, "-r", a, b, "-o", "both.o")
    project.link(main, "both.o")
    assert project.output() == "21"


def test_more_sections_than_sixteen_bits_can_count(project):
    filler = "".join(f'.section .data.s{number},\\"aw\\"\\n.byte 0\\n' for number in range(66000))
    big = project.compile("a", f'__asm__("{filler}.text");\n' + kernel_source("a", 21), *OFFLOAD)
    project.link("-fuse-ld=lld", project.main("a"), big)
    assert project.output() == "21"
    assert project.inspect(big)["entries"][0]["name"].startswith("__omp_offloading_")


@pytest.mark.parametrize("linker", LINKERS)
def test_library_search(project, linker):
    main, a, b = project.two_kernels()
    project.archive("lib/libb.a", b)
    project.archive("thin/libthin.a", b, mode="rcsT")
    project.archive("both/libb.a", b)
    project.link("-shared", project.compile("other", "int b(void) { return 300; }"), output="both/libb.so")
    project.write("scripts/libgroup.so", "/* a comment */ OUTPUT_FORMAT(elf64-x86-64)\nGROUP ( AS_NEEDED ( -lb ) )")
    project.write("input.ld", 'INPUT("lib/libb.a")')
    for arguments, expected in [
        ("-Llib -lb -lb", "21"),
        ("-Llib -l:libb.a", "21"),
        ("-lb -Wl,--library-path=lib", "21"),
        ("-Lthin -lthin", "21"),
        ("-Lboth -lb -Wl,-rpath,both", "301"),
        ("-Lboth -Wl,-Bstatic -lb -Wl,-Bdynamic", "21"),
        ("-Lboth -Wl,--push-state,--whole-archive,--pop-state -lb -Wl,-rpath,both", "301"),
        ("-Lboth -Wl,--push-state,-Bstatic -lb -Wl,--pop-state,-Bdynamic", "21"),
        ("-Llib -Wl,--whole-archive -lb -Wl,--no-whole-archive", "21"),
        ("-Llib -Lscripts -lgroup", "21"),
        ("input.ld", "21"),
    ]:
        project.link(f"-fuse-ld={linker}", main, a, *arguments.split())
        assert project.output() == expected, arguments


@pytest.mark.parametrize("linker", ["bfd", "lld"])
def test_search_dir_and_include_in_scripts(project, linker):
    main, a, b = project.two_kernels()
    project.archive("deep/libb.a", b)
    project.write("outer.ld", f"INCLUDE {project.write('inner.ld', f'SEARCH_DIR({project.folder}/deep)')}\n")
    project.link(f"-fuse-ld={linker}", main, a, "outer.ld", "-lb")
    assert project.output() == "21"


@pytest.mark.parametrize(
    ("linker", "arguments"), [("bfd", ["-L=/usr/local/lib"]), ("lld", ["-L=/usr/local/lib"]), ("bfd", [])]
)
def test_sysroot_and_the_linkers_own_folders(project, linker, arguments):
    main, a, b = project.two_kernels()
    project.archive("root/usr/local/lib/libb.a", b)
    for name in ("lib", "lib64", "usr/lib", "usr/lib64"):
        (project / "root" / name).symlink_to("/" + name)
    project.link(f"-fuse-ld={linker}", f"--sysroot={project / 'root'}", main, a, *arguments, "-lb")
    assert project.output() == "21"


def test_a_library_for_another_machine_is_passed_over(project):
    main, a, b = project.two_kernels()
    project.archive("arm/libb.a", project.compile("arm", "int b;", "--target=aarch64-linux-gnu"))
    project.archive("x86/libb.a", b)
    project.run(*project.clang(main, a, "-Larm", "-Lx86", "-lb", "-o", "app"))
    assert project.output() == "21"


def test_a_library_that_an_object_asks_for(project):
    main, a, b = project.two_kernels()
    project.archive("libb.a", b)
    project.link("-fuse-ld=lld", main, a, project.compile("asks", '#pragma comment(lib, "b")\n'), "-L.")
    assert project.output() == "21"


def test_option_values_are_not_inputs(project):
    main, a, b = project.two_kernels()
    bad = project.kernel("bad", "nowhere()", "int nowhere(void);")
    for option in ("-soname", "--sonam", "-h", "-rpath", "-rpath-link", "-y", "--exclude-libs"):
        project.link(main, a, b, f"-Wl,{option},{bad}")
    project.link(main, a, b, f"-Wl,-b,binary,{bad},-b,default,-z,noexecstack")
    assert project.output() == "21"


def test_nested_response_files_with_our_options_in_them(project):
    main, a, b = project.two_kernels()
    (project / "d é").mkdir()
    os.rename(project / b, project / "d é/b's.o")
    project.write("inner.rsp", '"d é/b\'s.o"\r\n--missing-kernels=error')
    project.link(main, "-Wl,@" + project.write("outer.rsp", f"\ufeff{a}\n\n@inner.rsp"))
    assert project.output() == "21"


@pytest.mark.parametrize("style", ["ld", "cc"])
def test_a_line_longer_than_the_system_allows(project, style):
    main, a, b = project.two_kernels()
    prefix = "-Wl," if style == "cc" else ""
    padding = [f"{prefix}--defsym=s{number}_{'x' * 400}=1" for number in range(8000)]
    inputs = [main, a, project.archive("libb.a", b), "-o", "app"]
    words = project.raw_line(*inputs) if style == "ld" else ["-fuse-ld=gold", *inputs]
    project.run("pylinkwrap", "@" + project.write("big.rsp", "\n".join([*words, *padding, "--wrapper-jobs=1"])))
    assert project.output() == "21"


def test_a_response_file_that_is_a_pipe(project):
    project.two_kernels()
    project.run("bash", "-c", "pylinkwrap @<(echo main.o a.o b.o) -o app")
    assert project.output() == "21"
