import pytest

from pylinkwrap.record import Record


class Point(Record):
    x: int
    y: int = 2


def test_records_behave_as_named_tuples():
    assert Point(1) == Point(y=2, x=1) == Point._make((1, 2)) == (1, 2)
    assert repr(Point(1)._replace(y=3)) == "Point(x=1, y=3)"
    with pytest.raises(AttributeError):
        Point(1).x = 2
    with pytest.raises(TypeError):
        Point(1, z=3)
