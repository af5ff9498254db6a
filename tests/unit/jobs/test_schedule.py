import sys

import pytest
from unit_values import link_in

from pylinkwrap.errors import JobFailed
from pylinkwrap.formats.binary import ByteRange
from pylinkwrap.jobs import memory
from pylinkwrap.jobs.job import Extracted, Job, Output, Program, just
from pylinkwrap.jobs.schedule import run_recipes


def shell(name, script, *inputs):
    return Job(Program("/bin/sh"), ["-c", script, Output(), *inputs], name, name)


def text(outcome):
    return bytes(outcome.content.view()).decode()


def test_jobs_that_one_recipe_yields_together_run_side_by_side(tmp_path):
    """Each waits for the other."""

    def recipe():
        meet = 'touch "$0"; for i in $(seq 500); do [ -e "$(dirname "$0")/OTHER" ] && exit; sleep 0.02; done; exit 1'
        yield [shell("a", meet.replace("OTHER", "b")), shell("b", meet.replace("OTHER", "a"))]
        return (yield from just(shell("c", 'echo met >"$0"')))

    assert list(map(text, run_recipes([recipe()], link_in(tmp_path).runner, limit=2))) == ["met\n"]


@pytest.mark.parametrize("limit", [1, 3])
def test_a_recipe_may_recover_from_a_failure(tmp_path, limit):
    def recipe(name):
        try:
            yield [shell(f"{name}1", "exit 3"), shell(f"{name}2", 'touch "$0"')]
        except JobFailed as failure:
            return (yield from just(shell(name, f'printf {name}{failure.status} >"$0"')))

    assert list(map(text, run_recipes([recipe("a"), recipe("b")], link_in(tmp_path).runner, limit))) == ["a3", "b3"]


def test_a_job_is_keyed_by_content_and_its_messages_follow_the_labels(tmp_path):
    def copy(name, content):
        source = Extracted(f"{name}.in", ByteRange.of_bytes(content), f"lib.a({name})")
        return link_in(tmp_path).runner.perform(shell(f"{name}.out", 'cp "$1" "$0"; echo "read $1."', source))

    outcomes = copy("first", b"same"), copy("second", b"same"), copy("first", b"other")
    assert [(text(outcome), outcome.cached, outcome.printed) for outcome in outcomes] == [
        ("same", False, "read lib.a(first).\n"),
        ("same", True, "read lib.a(second).\n"),
        ("other", False, "read lib.a(first).\n"),
    ]


ALONE = 'mkdir "$(dirname "$0")/busy" || kill -9 $$; sleep 0.3; rmdir "$(dirname "$0")/busy"; echo done >"$0"'


def test_a_job_that_is_killed_beside_another_runs_again_alone(tmp_path):
    recipes = [just(shell(name, f": {name}; {ALONE}")) for name in "abc"]
    assert list(map(text, run_recipes(recipes, link_in(tmp_path).runner, limit=3))) == ["done\n"] * 3


def test_a_job_that_is_killed_when_alone_fails_with_advice(tmp_path):
    recipes = [just(shell(name, f": {name}; sleep 0.1; kill -9 $$")) for name in "ab"]
    with pytest.raises(JobFailed, match="may have run out of memory"):
        run_recipes(recipes, link_in(tmp_path).runner, limit=2)


@pytest.mark.parametrize(("gigabytes", "overlaps"), [(3, False), (5, True)])
def test_jobs_start_as_far_as_their_last_peaks_fit_into_memory(tmp_path, monkeypatch, gigabytes, overlaps):
    runner = link_in(tmp_path).runner
    script = 'cd "$(dirname "$0")"; touch $1.on; sleep 0.5; ls *.on >"$0"; sleep 0.1; rm $1.on'
    jobs = [shell(name, script, name) for name in "ab"]
    for job in jobs:
        memory.record_peak(job, 2 << 30, runner.cache)
    monkeypatch.setattr(memory, "available_memory", lambda: gigabytes << 30)
    first, _ = run_recipes(list(map(just, jobs)), runner, limit=2)
    assert ("b.on" in text(first)) == overlaps


def test_a_jobs_peak_is_recorded(tmp_path):
    runner = link_in(tmp_path).runner
    job = shell("large", f"{sys.executable} -c 'b\"x\" * (300 << 20)'; touch $0")
    runner.perform(job)
    assert 300 << 20 < memory.expected_peak(job, runner.cache) < 600 << 20
