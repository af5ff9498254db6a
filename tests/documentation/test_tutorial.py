"""The tutorial's commands print what the tutorial shows."""

import re

from harness import ROOT

TUTORIAL = (ROOT / "docs/tutorial.md").read_text()
SEPARATOR = "--- next command ---"


def without_machine_details(text):
    """Replace what differs between machines and builds of LLVM: ids, figures and column widths."""
    text = re.sub(r"(__omp_offloading)_[0-9a-f]+_[0-9a-f]+", r"\1_ID", text)
    text = re.sub(r"[\d.]+ (B|KiB|libraries)\b|\d+%", "FIGURE", text)
    return text.split()


def test_the_tutorial(project):
    sources = re.findall(r"(?sm)^`(\w+\.c)`[^\n]*\n\n```c\n(.*?)```", TUTORIAL)
    assert [name for name, _ in sources] == ["sum.c", "square.c", "main.c"]
    for name, text in sources:
        project.write(name, text)

    session = "".join(re.findall(r"(?s)```console\n(.*?)```", TUTORIAL))
    steps = [step.partition("\n") for step in re.split(r"(?m)^\$ ", session)[1:]]
    script = "".join(f"{command} 2>&1\necho '{SEPARATOR}'\n" for command, _, _ in steps)
    # The reader has none of the tests' settings.
    variables = {"LD_LIBRARY_PATH": "", "OMP_TARGET_OFFLOAD": "DEFAULT", "LC_ALL": "C.UTF-8"}
    outputs = project.run("bash", "-c", script, env=variables).out.split(SEPARATOR)[:-1]

    for (command, _, shown), printed in zip(steps, outputs, strict=True):
        assert without_machine_details(printed) == without_machine_details(shown), command
