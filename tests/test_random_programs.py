"""Random programs that mix all features give the values of their reference link, and link without a message.

Each is then damaged, and `verify` has to tell whether it still runs.
"""

import os
import re
from collections import Counter

import pytest
from generator.compiling import AMD_GPUS, Objects
from generator.damage import damage_program
from generator.features import AMD, NVIDIA, Producer
from generator.layout import Packaging, Sharing
from generator.linking import link_with_pylinkwrap
from generator.program import generate_program
from generator.reference import Reference, choose_reference, link_reference
from harness import CUDA, CUDA_LIBRARIES
from nvidia_harness import OTHER_TOOLKITS, Toolkit, kernels_by_arch

TOOLKITS = {"13.0": CUDA, **OTHER_TOOLKITS}
# These run unless PYLINKWRAP_RANDOM_PROGRAMS is set. Together they have each producer, linker, option and reference.
USUAL_SEEDS = (
    *(0, 1, 2, 3, 4, 25, 26, 27, 28, 29, 45, 47, 60, 61, 62, 63, 64, 91, 200, 201, 326),  # OpenMP on the CPU
    *(30, 31),  # OpenMP on AMD's GPU
    *(5, 6, 7, 51, 68, 81, 82, 83, 97, 105),  # HIP
    *(8, 24, 67, 80),  # HIP objects that `ld -r` has merged
    *(9, 36),  # --gc-kernels with stripped HIP objects
    *(19, 52, 119),  # --gc-kernels with a member that only the device link extracts
    *(85, 86, 87),  # clang's CUDA
    *(14, 40, 41, 211),  # nvcc
    *(10, 11, 12, 13, 42, 210),  # nvcc, with libraries that export their device code
    *(23, 55, 56, 120),  # Two producers
    271,  # A library that has an image for clang's CUDA code, and leaves that for nvcc's to the program
    469,  # A library whose partitions use an undefined symbol that the full link removes
    359,  # A pasted dry run of a library whose incremental device link fails and is left to the program
)


def cases():
    """Return the seeds to run. The seeds that share their sources run on one worker, which compiles those once."""
    count = int(os.environ.get("PYLINKWRAP_RANDOM_PROGRAMS", 0))
    parameters = []
    for seed in range(count) or USUAL_SEEDS:
        program = generate_program(seed)
        marks = [pytest.mark.xdist_group(f"sources{program.sources_number}")]
        if program.sources.producers & NVIDIA:
            marks.append(pytest.mark.nvidia)
        parameters.append(pytest.param(seed, marks=marks, id=f"seed{seed:03}"))
    return parameters


@pytest.fixture(scope="module")
def compile_once(request, tmp_path_factory, new_project):
    """Return a function that gives a program's objects, and compiles them if no earlier seed has."""
    compiled = {}

    def objects_of(program):
        are_visible = Producer.NVCC in program.sources.producers and program.layout.sharing is Sharing.EXPORTED
        key = program.sources_number, are_visible
        if key not in compiled:
            toolkit = None
            nvidia_gpu = None
            if program.sources.producers & NVIDIA:
                toolkit = Toolkit(TOOLKITS[program.cuda_version], tmp_path_factory.mktemp("toolkit"))
                nvidia_gpu = request.getfixturevalue("nvidia").arch
            project = new_project(tmp_path_factory.mktemp("sources"))
            compiled[key] = Objects(project, program.sources, toolkit, nvidia_gpu, are_visible=are_visible)
        return compiled[key]

    return objects_of


@pytest.mark.parametrize("seed", cases())
def test_a_random_program_matches_its_reference(request, project, new_project, compile_once, seed):
    program = generate_program(seed)
    objects = compile_once(program)
    print(program, "The sources are in", objects.project.folder)  # pytest shows this if the test fails.

    (project / "reference").mkdir()
    reference = new_project(project / "reference")
    link_reference(reference, program, objects)
    expected = run(request, reference, program)
    assert (expected.status, expected.err) == (0, ""), expected

    link_with_pylinkwrap(project, program, objects)
    check_values(request, project, program, expected.out)
    assert verdict(request, project, program).startswith("ok")
    if program.options.gc_kernels:
        check_removed_kernels(project, program)
    elif choose_reference(program) is Reference.NVCC and program.layout.sharing is not Sharing.EXPORTED:
        check_kernels_against_nvcc(project, reference, program, objects)
    check_verdict_after_damage(request, project, program)


def check_values(request, project, program, expected):
    """Run the program, and check that it prints what the reference has printed."""
    project.env["HIP_ENABLE_DEFERRED_LOADING"] = str(int(program.options.has_deferred_loading))
    plugins = ["./libplugin.so"] if program.layout.plugin else []
    actual = run(request, project, program, *plugins)
    if plugins and actual.status == 127:
        # A plugin that would have to share an image with the running program stops it, and names the fix.
        assert actual.err.startswith("pylinkwrap: error: ") and ". Link " in actual.err
        return
    assert (actual.status, actual.err) == (0, ""), actual
    # Each line names its launch. Only the order of the host's constructors may differ.
    assert sorted(actual.out.splitlines()) == sorted(expected.splitlines())


def run(request, project, program, *arguments, amd_gpu=AMD_GPUS[0]):
    """Run the linked program with every GPU that it needs."""
    variables = {"LD_LIBRARY_PATH": library_path(request, project, program, amd_gpu)}
    if program.sources.producers & NVIDIA:
        variables = request.getfixturevalue("nvidia").variables | variables
    if program.sources.producers & AMD:
        variables = request.getfixturevalue("emulator").variables(amd_gpu) | variables
    return project.attempt("sh", "-c", 'ulimit -c 0; exec "$@"', "sh", "./app", *arguments, env=variables)


def library_path(request, project, program, amd_gpu=AMD_GPUS[0]):
    """Return the value of LD_LIBRARY_PATH under which the program runs."""
    folders = [project.folder]
    if program.sources.producers & NVIDIA:
        folders += [request.getfixturevalue("nvidia").variables["LD_LIBRARY_PATH"], CUDA_LIBRARIES]
    if program.sources.producers & AMD:
        folders.append(request.getfixturevalue("emulator").variables(amd_gpu)["LD_LIBRARY_PATH"])
    return ":".join(map(str, folders))


def verdict(request, project, program, amd_gpu=AMD_GPUS[0]):
    """Return what `pylinkwrap verify` says of the program, for the GPUs that it runs on."""
    options = []
    if program.sources.producers & NVIDIA:
        options.append(f"--arch={request.getfixturevalue('nvidia').arch}")
    if program.sources.producers & AMD:
        options.append(f"--arch={amd_gpu}")
    return project.verdict(*options, "app", env={"LD_LIBRARY_PATH": library_path(request, project, program, amd_gpu)})


def check_verdict_after_damage(request, project, program):
    """Damage the program, and check that `verify` fails exactly if a run does, or says that it has not checked all."""
    if program.layout.plugin:
        return  # `verify` does not know which plugins a program will open
    damage = damage_program(project, program)
    result = run(request, project, program, amd_gpu=damage.amd_gpu)
    said = verdict(request, project, program, damage.amd_gpu)
    print(f"Damage: {damage.description}. Status: {result.status}. Verdict: {said}")
    if said != "ok, but not fully checked":
        has_failed = result.status != 0 or "omptarget error" in result.err  # it goes on without a variable
        assert said == ("failed" if has_failed else "ok"), result


def check_kernels_against_nvcc(project, reference, program, objects):
    """Check that each module has the kernels that nvcc's link gives it, for the same GPUs."""
    for module in program.layout.modules:
        ours = kernels_by_arch(project, module.file_name)
        theirs = kernels_by_arch(reference, module.file_name)
        if program.options.offload_arch:
            theirs = {objects.nvidia_gpu: theirs[objects.nvidia_gpu]}

        if program.cuda_version == "12" and module.is_library:
            # This version exports a library's kernels. nvcc drops them although other modules may launch them.
            assert ours.keys() == theirs.keys()
            assert all(ours[gpu] >= theirs[gpu] for gpu in ours)
        else:
            assert ours == theirs


def check_removed_kernels(project, program):
    """Check that --gc-kernels has kept the kernels that `main` can launch and, where it can tell, no others."""
    if program.layout.sharing is not Sharing.NONE or len(program.sources.components) > 1:
        return
    (component,) = program.sources.components
    reached = kernels_launched_by(component.reached_launchers())
    # clang's CUDA takes the address of each template kernel, which only LTO can undo.
    has_machine_code = not all(file.has_device_lto for file in component.files)
    keeps_templates = component.producer is Producer.CUDA and has_machine_code

    kept_by_gpu = {}
    for image in project.inspect()["images"]:
        for kernel in image["kernels"]:
            if kernel["device_name"] not in (None, "", "amdgcn.device.init"):
                name = re.search(r"generic<\d+>|(plain|local|make)\d+", kernel["demangled"])[0]
                kept_by_gpu.setdefault(image["arch"], Counter())[name] += 1
            if keeps_templates and not kernel["host_name"]:
                # Only a template of a member that the host does not extract may stay without an entry.
                assert name.startswith("generic") and name not in reached
                assert f"__device_stub__{name}" not in project.attempt("nm", "-C", "app").out

    assert kept_by_gpu
    for kept in kept_by_gpu.values():
        assert not reached - kept
        if can_find_all_dead_kernels(program, component):
            for name in kept - reached:
                is_permanent = any(name in launcher.permanent_kernels for launcher in component.launchers)
                assert is_permanent or (keeps_templates and name.startswith("generic")), f"{name} is not removed"


def kernels_launched_by(launchers):
    """Count the kernels of each name. Static kernels of one name are different kernels, and template instances not."""
    kernels = Counter()
    for launcher in launchers:
        if launcher.kernel.startswith("local"):
            kernels[launcher.kernel] += 1
        else:
            kernels[launcher.kernel] = 1
    return kernels


def can_find_all_dead_kernels(program, component):
    """Return whether the program is free of the cases in which, by docs/size.md, unused kernels stay."""
    if program.sources.plugin or not component.settings.has_function_sections:
        return False
    for file in component.files:
        if file.has_host_lto or (file.has_device_lto and component.producer is Producer.NVCC):
            return False
    for input in program.layout.modules[0].inputs:
        if input.packaging is Packaging.PARTIAL_LINK:  # `ld -r` merges the sections of static functions of one name
            return False
        if component.producer is Producer.NVCC and input.strip_option == "--discard-all":
            return False
    return True
