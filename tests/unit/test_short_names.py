"""Shortened kernel names stay different, and keep the part that tells them apart."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pylinkwrap.commands.short_names import shorten_names, with_lambdas_named
from pylinkwrap.system.wording import in_bytes


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("void run<main::'lambda'(int)>(main::'lambda'(int))", "void run<{lambda in main}>({lambda in main})"),
        ("run<int, Grid::fill(int, float) const::'lambda0'(int)>", "run<int, {lambda 2 in Grid::fill}>"),
        ("run<main::$_1>", "run<{lambda 2 in main}>"),
        ("run<f()::'lambda'()::operator()() const::'lambda'(int)>", "run<{lambda in {lambda in f}}>"),
        ("run<(anonymous namespace)::g()::'lambda'(auto)>", "run<{lambda in (anonymous namespace)::g}>"),
        ("run<main::'lambda'<typename $T>($T)>", "run<{lambda in main}>"),
    ],
)
def test_a_lambda_is_named_by_its_function(name, expected):
    assert with_lambdas_named(name) == expected


def test_the_difference_between_instances_stays_visible():
    padding = "cub::detail::policy_hub<thrust::plus<void>, unsigned long>::Policy900, " * 40
    types = ("float", "double", "unsigned char")
    names = [
        f"void cub::detail::ReduceKernel<{padding}thrust::device_ptr<{type}>, {padding}int>(int*)" for type in types
    ]
    for short_name, type in zip(shorten_names(names, 60), types, strict=True):
        assert "ReduceKernel<" in short_name and f"device_ptr<{type}" in short_name


@given(st.lists(st.text("ab<>(), :", max_size=120), max_size=12, unique=True), st.integers(10, 50))
def test_any_names_fit_and_differ(names, width):
    short_names = shorten_names(names, width)
    assert all(len(short_name) <= width for short_name in short_names) and len(set(short_names)) == len(names)


@given(st.lists(st.sampled_from(["::'lambda'", "::$_0", "(", ")", "<", ">", ",", "f", " const"]), max_size=12))
def test_any_text_can_have_its_lambdas_named(words):
    assert "::'lambda'" not in with_lambdas_named("".join(words))


@pytest.mark.parametrize(
    ("size", "text"),
    [(0, "0 B"), (1023, "1023 B"), (-1536, "-1.5 KiB"), ((1 << 20) - 1, "1.0 MiB"), (5 << 30, "5.0 GiB")],
)
def test_sizes_have_units(size, text):
    assert in_bytes(size) == text
