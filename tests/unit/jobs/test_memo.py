"""A remembered value is used again only for the same purpose, inputs and tools."""

import re
from itertools import count

import pytest
from harness import ROOT
from unit_values import link_in

from pylinkwrap.formats.binary import ByteRange
from pylinkwrap.jobs import cache as cache_module
from pylinkwrap.jobs.cache import Cache, DoNotStore
from pylinkwrap.jobs.job import Program


@pytest.fixture
def cache(tmp_path):
    return Cache(str(tmp_path / "cache"))


@pytest.fixture
def compute():
    """Return a computation that gives 0, 1, 2 and so on."""
    return count().__next__


def tool(folder, content, name="tool"):
    (folder / name).write_text(content)
    return str(folder / name)


def test_the_purpose_the_inputs_and_the_tools_are_the_key(cache, compute, tmp_path):
    path = tool(tmp_path, "one")
    assert cache.memo("p", ["a", "b"], [path], compute) == cache.memo("p", ["a", "b"], [path], compute) == 0
    assert cache.memo("q", ["a", "b"], [path], compute) == 1
    assert cache.memo("p", ["a b"], [path], compute) == 2
    assert cache.memo("p", [["a"], "b"], [path], compute) == 3
    assert cache.memo("p", ["a", "b"], [tool(tmp_path, "upgraded")], compute) == 4


def test_a_value_may_be_kept_out_of_the_cache(cache, compute):
    def out_of_memory():
        raise DoNotStore("half an answer")

    assert cache.memo("p", [], [], out_of_memory) == "half an answer"
    assert cache.memo("p", [], [], compute) == 0


def test_a_value_that_is_no_longer_valid_is_replaced(cache, compute):
    answers = [cache.memo("p", [], [], compute, is_valid=lambda value: value > 0) for _ in range(3)]
    assert answers == [0, 1, 1]


@pytest.mark.parametrize(("is_settled", "expected"), [(True, [0, 0, 1]), (False, [0, 1, 2])])
def test_a_fact_lasts_while_its_file_does(cache, compute, tmp_path, monkeypatch, is_settled, expected):
    monkeypatch.setattr(cache_module, "is_settled", lambda _: is_settled)
    path = tool(tmp_path, "one")
    answers = [cache.memo_of_file("p", path, compute) for _ in range(2)]
    answers.append(cache.memo_of_file("p", tool(tmp_path, "edited"), compute))
    assert answers == expected


def test_the_tools_and_the_files_of_a_step_count_by_their_content(compute, tmp_path):
    def memo(tool_content, input_content, name):
        program = Program(tool(tmp_path, tool_content, name))
        source = ByteRange.of_file(tool(tmp_path, input_content, name + ".bc"))
        return link_in(tmp_path).runner.memo("p", [source], [program], compute)

    assert memo("clang", "code", "here") == memo("clang", "code", "elsewhere") == 0
    assert memo("another clang", "code", "third") == 1
    assert memo("clang", "other code", "fourth") == 2


@pytest.mark.parametrize("uses_cache", [True, False])
def test_a_step_is_skipped_only_if_the_runner_uses_the_cache(compute, tmp_path, uses_cache):
    runner = link_in(tmp_path).runner
    runner.cache.reuses_results = uses_cache

    def file_content():
        made = runner.slot("file", [], []).file_or(
            lambda: ByteRange.of_bytes(b"%d" % compute()), str(tmp_path / "copy")
        )
        return bytes(made.view())

    assert (runner.memo("p", [], [], compute) == runner.memo("p", [], [], compute)) == uses_cache
    assert (file_content() == file_content()) == uses_cache


def test_only_the_folder_jobs_handles_keys():
    source = ROOT / "src/pylinkwrap"
    handles_keys = re.compile(r"\b(?:make_key|key_of|Slot)\(|\.(?:recall|remember|fetch|store)\(")
    paths = {path for path in source.rglob("*.py") if handles_keys.search(path.read_text())}
    assert {path for path in paths if path.parent != source / "jobs"} == {source / "system/digests.py"}
