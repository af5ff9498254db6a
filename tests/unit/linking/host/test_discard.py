import pytest
from unit_values import link_in

from pylinkwrap.commands.discard import discard_output
from pylinkwrap.jobs.partial import PreparingRunner
from pylinkwrap.jobs.runner import Runner


@pytest.mark.parametrize(
    ("output", "runner", "survives"),
    [("old", Runner, False), ("old", PreparingRunner, True), ("./a.o", Runner, True), ("link", Runner, True)],
)
def test_only_a_regular_file_that_is_no_input_is_discarded(project, monkeypatch, output, runner, survives):
    monkeypatch.chdir(project.folder)
    (project / "link").symlink_to(project.write("old", ""))
    discard_output(link_in(project.folder, runner, [project.write("a.o", ""), "-o", output]).linker, "")
    assert (project / output).exists() == survives
