"""A new producer and a new runtime each take one module and one row."""

import json

import pytest
from harness import SUPPORT

pytestmark = pytest.mark.any_llvm


WITH_TWO_MORE_ROWS = f"""
import sys
from pylinkwrap.main import main
from pylinkwrap.producers import table as producers
from pylinkwrap.runtimes import table as runtimes

producers.PRODUCERS["toy"] = producers.ProducerInfo("toy_producer", markers=(b".toy_code",))
runtimes.RUNTIMES["toy"] = runtimes.RuntimeInfo("toy_runtime", "Toy", (64,), "toy_register", image_section=".toy_image")
sys.path.append({str(SUPPORT / "toy")!r})
sys.argv.pop(0)
main()
"""
FAT = r"""
__asm__(".section .toy_code,\"e\"\n.incbin \"NAME_device.o\"\n.text");
const char NAME = 0;
struct { long zero; short version, kind; int flags; const void *address, *name; long rest[3]; }
  static entry __attribute__((section("llvm_offload_entries"), used, aligned(8))) = {0, 1, 64, 0, &NAME, "NAME"};
"""
RUNTIME_AND_MAIN = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>
extern const char answer;
static int (*kernel)(void);
void toy_register(const void *image, size_t size, const void *handle, const char *name) {
  char path[64];
  int file = memfd_create("image", 0);
  write(file, image, size);
  sprintf(path, "/proc/self/fd/%d", file);
  if (handle == &answer)
    kernel = dlsym(dlopen(path, RTLD_NOW), name);
}
int main(void) { printf("%d", kernel()); }
"""


def pylinkwrap(*arguments):
    return "python", "-c", WITH_TWO_MORE_ROWS, "pylinkwrap", *arguments


def fat_object(project, name, device_code):
    project.compile(f"{name}_device", device_code, suffix=".cpp")
    return project.compile(name, FAT.replace("NAME", name))


def test_a_toy_producer_and_a_toy_runtime(project):
    main = project.compile("main", RUNTIME_AND_MAIN)
    members = (
        fat_object(project, "answer", "namespace toy { int answer() { return 42; } }"),
        fat_object(project, "unused", "int nowhere(); int unused() { return nowhere(); }"),
    )
    assert project.run(*pylinkwrap(main, project.archive("libtoy.a", *members), "-o", "app")).err == ""
    assert project.output() == "42"
    (image,) = json.loads(project.run(*pylinkwrap("inspect", "--json", "app")).out)["files"][0]["images"]
    assert (image["kind"], [kernel["demangled"] for kernel in image["kernels"]]) == ("toy", ["toy::answer()"])
    project.run(*pylinkwrap("verify", "app"))
    misnamed = fat_object(project, "answer", "int question() { return 0; }")
    assert "kernel answer has a host entry but is missing" in project.fails(*pylinkwrap(main, misnamed))
