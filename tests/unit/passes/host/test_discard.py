import pytest
from unit_values import context_in

from pylinkwrap.host.arguments.invocation import read_invocation
from pylinkwrap.host.real import RealLinker
from pylinkwrap.jobs.partial import PreparingRunner
from pylinkwrap.jobs.runner import Runner
from pylinkwrap.linking.host.discard import discard_output


@pytest.mark.parametrize(
    ("output", "runner", "survives"),
    [("old", Runner, False), ("old", PreparingRunner, True), ("./a.o", Runner, True), ("link", Runner, True)],
)
def test_only_a_regular_file_that_is_no_input_is_discarded(project, monkeypatch, output, runner, survives):
    monkeypatch.chdir(project.folder)
    (project / "link").symlink_to(project.write("old", ""))
    context = context_in(project.folder, runner)
    invocation = read_invocation(
        ["ld", project.write("a.o", ""), "-o", output], lambda _: "ld", context.children, context.cache
    )
    discard_output(RealLinker(invocation, context), context, "")
    assert (project / output).exists() == survives
