"""The available memory is read from files that are laid out as Linux lays them out."""

import pytest

from pylinkwrap.system.memory import available_memory

MACHINE = {"proc/meminfo": "MemTotal: 9000 kB\nMemAvailable: 8000 kB\nHugePages_Total: 0\n"}
CASES = {
    "no cgroup": ({}, 8000 * 1024),
    "version 2, with the limit on a parent": (
        {
            "proc/self/cgroup": "0::/job/step\n",
            "sys/fs/cgroup/job/memory.max": "5000\n",
            "sys/fs/cgroup/job/memory.current": "3000\n",
            "sys/fs/cgroup/job/memory.stat": "anon 2000\nactive_file 400\ninactive_file 600\n",
            "sys/fs/cgroup/job/step/memory.max": "max\n",
        },
        3000,
    ),
    "version 1, in a container that sees its group as the root": (
        {
            "proc/self/cgroup": "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "7000\n",
            "sys/fs/cgroup/memory/memory.usage_in_bytes": "1000\n",
        },
        6000,
    ),
}


@pytest.mark.parametrize(("files", "expected"), CASES.values(), ids=CASES)
def test_the_tightest_limit_counts(tmp_path, files, expected):
    for name, text in (MACHINE | files).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert available_memory(str(tmp_path)) == expected


def test_a_system_without_these_files_has_no_answer(tmp_path):
    assert available_memory(str(tmp_path)) is None
