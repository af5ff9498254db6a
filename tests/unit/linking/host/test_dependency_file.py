import pytest

from pylinkwrap.linking.host.dependency_file import corrected


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (
            "app: \\\n /t\\ mp/r.o \\\n a.o\n\n/t\\ mp/r.o:\n\na.o:\n",
            "app: \\\n a.o \\\n k\\#.bc\n\na.o:\n\nk\\#.bc:\n",
        ),
        ("app: /t mp/r.o a.o\n\n/t mp/r.o:\n\na.o:\n", "app: a.o \\\n k\\#.bc\n\na.o:\n\nk\\#.bc:\n"),
    ],
    ids=["continued and escaped", "on one line"],
)
def test_our_objects_go_and_plain_device_code_comes(written, expected):
    assert corrected(written, ["/t mp/r.o"], ["k#.bc"]) == expected
